"""The steps of one request's life when requests arrive at random times."""

from typing import Any

import numpy as np

from dsv41sim.queueing.demand import IN_FLIGHT_STEPS, TINY, Demand
from dsv41sim.queueing.step_counts import StepCounts, median_overlap
from dsv41sim.timing.step import StepModel

HALVINGS = 20
LOG_ODDS = (-40, 12)  # the range of a rank's utilisation
LEAST_IDLE_SHARE = 1e-6


def open_steps(steps: StepModel, asked: Demand, front: Any, decode: Any) -> StepCounts:
    """At the rate at which an arrival finds `running` - 1 others in the system.

    The unit of time is a prefill step: the front end takes `front` of them, and a decode step `decode`.
    """
    chunks, own, answer = asked.chunks, asked.own_steps, asked.answer_steps
    ranks, mixes, others = steps.layout.dp, steps.scheduling.mixes, asked.running - 1
    blocks = steps.scheduling.blocks
    low, high = (np.full_like(front, end) for end in LOG_ODDS)
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        use = 1 / (1 + np.exp(-middle))
        rate = use * ranks / chunks
        rank_idle = (1 - use) * np.exp(-rate / ranks * (own - chunks))
        no_prompts = np.maximum(rank_idle**ranks, LEAST_IDLE_SHARE)
        # That holds if all steps take as long. Quick ones end a gap sooner, so more steps are part empty.
        sooner = rate / -np.expm1(-rate) / (1 + rate * decode * (0.5 + blocks))
        idle = no_prompts / (no_prompts + (1 - no_prompts) * (1 + (1 - chunks / own) * (sooner - 1)))
        queue = chunks / 2 * use ** (np.sqrt(2 * ranks + 2) - 1) / ranks / (1 - use)  # Sakasegawa's M/D/c
        # An answer starts beside, or behind, the prompts that came during its own.
        behind = (1 - idle) / idle * (own + queue) * (1 + 1 / ranks) / 2
        behind = np.where(mixes, np.minimum(behind, (1 - idle) * answer), behind * np.minimum(answer, 1))
        arriving = front + np.minimum(others, 1) * IN_FLIGHT_STEPS * (idle * decode + 1 - idle)
        away = arriving + (answer - mixes * behind) / (idle / decode + mixes * (1 - idle))
        too_few = rate * (away + queue + own + behind) < others  # by Little's law
        low, high = np.where(too_few, middle, low), np.where(too_few, high, middle)

    plain, prefill = idle * away / decode, own + queue + behind + (1 - idle) * away
    all_ranks = own + (prefill - own) * np.maximum(ranks * (1 - rank_idle) / (1 - idle + TINY), 1)
    slow_share = 1 - np.minimum(idle * (away - arriving) / decode / (answer + TINY), 1)
    # Prompts that stall an answer are a Poisson count. Below a mean of log 2, the median answer meets none.
    met = rate * answer * decode - np.log(idle)
    stalled = np.maximum(met - np.log(2), 0) / np.maximum(met - np.log(2) / 2, TINY)
    return StepCounts(
        decoding=plain + mixes * prefill,
        plain=plain,
        prefill=prefill,
        rank_prefill=np.minimum(all_ranks / asked.ranks, prefill),
        queue=queue,
        stalled=np.where(mixes, median_overlap(slow_share, answer / (own + queue), 1), stalled),
        alone=idle * np.exp(-blocks * rate),
    )
