"""The steady state of a fixed number of users."""

from typing import Any

import numpy as np

from dsv41sim.queueing.load import (
    Load,
    Steady,
    answer_steps,
    decode_batch,
    mean_prefill_ms,
    median_tpot_ms,
    new_tokens,
    prefill_batch,
)
from dsv41sim.timing.step import StepModel

RETURN_STEPS = 4  # from the end of an answer until the next prompt of its client can be scheduled
# Prefill ranks with unequal prompts wait for each other: 5.9% at two ranks and 13.6% at four (vLLM's blog).
LOCKSTEP_LOSS = 0.068  # for each doubling of the ranks


def _occupied(places: Any, throws: Any) -> Any:
    """Expected places that are hit by so many random throws."""
    places = np.maximum(places, 1 + 1e-9)
    return -places * np.expm1(throws * np.log1p(-1 / places))


def _largest(mean: Any, count: Any) -> Any:
    """About the largest of `count` Poisson draws with this mean."""
    return mean + 0.76 * np.log(count) ** 0.85 * np.sqrt(mean)


def _lone_share(places: Any, throws: Any, ranks: Any) -> Any:
    """Of the places that random throws hit, the share where no rank has more than one."""
    miss, each = 1 - 1 / np.maximum(places, 1 + 1e-9), np.maximum(throws / ranks, 1)
    at_most_one = (miss ** (each - 1) * (miss + each * (1 - miss))) ** ranks
    return np.clip((at_most_one - miss**throws) / (1 - miss**throws), 0, 1)


def _group_steps(steps: StepModel, prompts: Any, chunks: Any, in_waves: Any) -> Any:
    """Steps for a mean of so many prompts, at least two. The last step is partly empty."""
    own_steps = np.ceil(chunks)
    # Where prefill goes first and waits for nothing, a wave's first prompt starts alone.
    unused = (1 - steps.scheduling.mixes) * (steps.scheduling.wait_steps == 1) * (own_steps - chunks)
    mean_steps = np.maximum(prompts * chunks + np.maximum(1 - chunks, 0.5) / 2, np.ceil(2 * chunks))
    return np.where(in_waves, np.ceil(prompts * chunks + unused - 1e-9), mean_steps)


def closed(steps: StepModel, load: Load) -> Steady:
    """A fixed number of users, each sending a request when the last one ends.

    Time is first counted in steps. Over one request's life every running request is prefilled once:
    the prompts that arrive in one step (or one waiting period) form an event, which takes one or
    more steps. Engines that mix carry the decoding requests along in those steps; others stall them.
    """
    k = steps.constants
    running = np.minimum(load.requests, load.slots * steps.layout.dp)
    per_rank, others = np.maximum(running / steps.layout.dp, 1), 1 - 1 / running
    # Some answers are harder to draft. The mean request sets the load, and the median one the TPOT.
    stretch = 1 + k.acceptance_spread * np.where(load.request_rate > 0, 1, others) * (
        steps.drafting.draft_tokens > 0
    )
    new, decode_steps = new_tokens(steps, load), stretch * answer_steps(steps, load)
    chunks = new / steps.scheduling.chunk_tokens
    own_steps, in_waves = np.ceil(chunks), (steps.drafting.draft_tokens == 0) & (load.varied == 0)

    # A rank prefills one chunk a step: a queue with constant service, which grows to match at saturation.
    slack = decode_steps + own_steps - per_rank * chunks
    queue_steps = steps.scheduling.mixes * (np.sqrt(slack**2 + 2 * chunks**2 * (per_rank - 1)) - slack) / 2
    # A wave comes back at the same point of every waiting period; other requests at any.
    away_steps = np.minimum(steps.scheduling.wait_steps, RETURN_STEPS)
    wave_vote_steps = (-decode_steps - away_steps) % steps.scheduling.wait_steps + away_steps - 1
    vote_steps = np.where(in_waves, wave_vote_steps, (steps.scheduling.wait_steps - 1) / 2)
    life_steps = np.maximum(
        decode_steps + vote_steps + steps.scheduling.mixes * own_steps + queue_steps, 1e-9
    )
    decoding = running * decode_steps / life_steps

    events = np.where(in_waves, 1, _occupied(life_steps / steps.scheduling.wait_steps, running))
    mean_requests = running / events / steps.layout.dp
    event_requests = np.where(
        in_waves, per_rank, np.clip(_largest(mean_requests, steps.layout.dp), 1, per_rank)
    )
    lone = np.where(
        in_waves,
        per_rank <= 1,
        _lone_share(life_steps / steps.scheduling.wait_steps, running, steps.layout.dp),
    )
    event_requests = np.maximum(event_requests, np.minimum(2 - lone, per_rank))
    group = (event_requests - lone) / np.maximum(1 - lone, 1e-9)
    event_steps = lone * own_steps + (1 - lone) * _group_steps(steps, group, chunks, in_waves)
    rank_steps = per_rank / event_requests * event_steps * np.minimum(running / steps.layout.dp, 1)
    rank_steps = np.where(steps.scheduling.mixes, np.minimum(rank_steps, life_steps), rank_steps)
    # Ranks step together, so one rank's prompt slows all; in a mixing engine their prompts overlap.
    overlapped = life_steps * (1 - (1 - np.minimum(rank_steps / life_steps, 1)) ** steps.layout.dp)
    prefill_steps = events * event_steps
    prefill_steps = np.where(
        steps.scheduling.mixes, np.minimum(prefill_steps, np.maximum(overlapped, event_steps)), prefill_steps
    )
    ranks = steps.layout.dp * rank_steps / prefill_steps
    tokens = running * new / (steps.layout.dp * rank_steps)

    decode = decode_batch(steps, load, np.maximum(decoding, 1))
    riders = steps.scheduling.mixes * decoding * others
    prefill = prefill_batch(steps, load, tokens, ranks, riders)
    step_ms, prefill_ms = (
        steps.step_ms(decode),
        mean_prefill_ms(steps, load, prefill, riders, lone / event_steps),
    )
    prefill_ms *= 1 + load.varied * LOCKSTEP_LOSS * np.log2(prefill.prefill_ranks)
    plain_steps = np.maximum(life_steps - steps.scheduling.mixes * prefill_steps, 0)
    busy_ms = plain_steps * step_ms + prefill_steps * prefill_ms

    host_ms = steps.host_ms(load.input_tokens)
    # Mixing staggers a repeated wave. Without it the wave stays whole, and its median request is halfway.
    ahead_steps = (event_steps - own_steps) * np.where(steps.scheduling.mixes, k.wave_share, 0.5)
    ahead_steps = np.minimum(
        ahead_steps, np.where(in_waves & (steps.scheduling.mixes > 0), k.wave_steps, np.inf)
    )
    prefill_step_share = prefill_steps * prefill_ms / busy_ms
    # The median request waits out a step with prompts once those take half of the time.
    behind_prefill = prefill_step_share**4 / (prefill_step_share**4 + (1 - prefill_step_share) ** 4)
    inflight_ms = others * (k.inflight_steps * step_ms + behind_prefill * prefill_ms)
    own_ms = (own_steps + steps.layout.pp - 1 + np.maximum(ahead_steps, queue_steps)) * prefill_ms
    ttft_ms = host_ms + inflight_ms + vote_steps * step_ms + own_ms
    idle_ms = (host_ms + (steps.layout.pp - 1) * prefill_ms) / running
    decode_ms = np.maximum(busy_ms + idle_ms - ttft_ms, decode_steps * step_ms)
    decode_ms = np.minimum(
        decode_ms, np.where(steps.scheduling.mixes, decode_steps * np.maximum(prefill_ms, step_ms), np.inf)
    )
    ttft_ms = np.where(
        decode_steps > 0, np.maximum(ttft_ms, busy_ms + idle_ms - decode_ms), busy_ms + idle_ms
    )
    ttft_ms = np.maximum(ttft_ms, host_ms + (own_steps + steps.layout.pp - 1) * prefill_ms)
    life_ms = ttft_ms + decode_ms
    riding_ms = steps.scheduling.mixes * np.minimum(step_ms, prefill_ms) * np.minimum(decoding * others, 1)
    return Steady(
        step_ms=step_ms,
        ttft_ms=ttft_ms + (load.requests / running - 1) * life_ms,
        tpot_ms=median_tpot_ms(steps, load, decode_ms / stretch, step_ms),
        request_rate=1e3 * running / life_ms,
        running=running,
        prefill_share=prefill_steps * (prefill_ms - riding_ms) / busy_ms,
        saturated=load.requests > running,
        decode=decode,
        prefill=prefill,
        prefill_step_share=prefill_step_share,
        backlog=(steps.scheduling.mixes > 0) & (slack < 0) & (decode_steps > 0),
    )
