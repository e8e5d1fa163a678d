"""The steps of one request's life when arrivals are scattered, under each of the two scheduling policies."""

from typing import Any, NamedTuple

import numpy as np

from dsv41sim.queueing.demand import TINY, Demand, largest_of

ROUNDS = 3  # of a fixed point


class StepCounts(NamedTuple):
    """From a request's send to its client's next. In that time every running request is prefilled once."""

    decoding: Any  # steps in which answers advance
    plain: Any  # steps without prompts
    prefill: Any  # steps with prompts on any rank
    rank_prefill: Any  # steps with prompts on one given rank
    queue: Any  # prefill steps that the mean prompt waits for others
    stalled: Any  # prefill steps of others during the median answer, over those during the mean answer
    alone: Any  # the share of prompts that meet no other


def queue_wait(away: Any, service: Any, clients: Any, variance: Any) -> Any:
    """The mean wait at a server whose clients each return after `away`.

    It is the root of wait * (wait + slack) = variance / 2. Far below saturation that is the
    Pollaczek-Khinchine wait; far above it, the wait that keeps the server always busy.
    """
    slack = away - np.maximum(clients - 1, 0) * service
    return (np.sqrt(slack**2 + 2 * variance) - slack) / 2


def mixed_steps(asked: Demand, slow_delay: Any, fast_delay: Any) -> StepCounts:
    """Answers advance in every step, so each rank is a queue that serves one chunk a step.

    A client's next prompt can be scheduled `slow_delay` steps after its answer ends if those steps hold
    prompts, and `fast_delay` steps after if they do not. The difference acts as an idle queue's set-up time.
    """
    chunks, own, answer = asked.chunks, asked.own_steps, asked.answer_steps
    neighbours, unused, setup = asked.per_rank - 1, own - chunks, fast_delay - slow_delay
    # Two prompts collide by no more than their answers' lengths differ, and by no more than a prompt.
    jitter = 2 * asked.answer_deviation**2 + (asked.length_variation * chunks) ** 2 / 3 + TINY
    collision = 1 / (1 / chunks**2 + 1 / jitter)
    idle, life = 1.0, answer + fast_delay + own
    for _ in range(ROUNDS):
        use = np.minimum(neighbours * chunks / (life - chunks + TINY), 1)
        gathered = (asked.running - 1) * setup / life  # others that come back during a set-up
        setup_steps = idle * setup * (1 + gathered / 2) / (1 + gathered)
        behind_setup = setup_steps * use / np.maximum(1 - use, idle + TINY)
        away = answer + slow_delay + setup_steps
        # A long queue evens out the returns, down to the share that the answers' lengths scatter.
        scatter = 1 - use**2 * (1 - np.minimum(np.sqrt(jitter) / (away + TINY), 1))
        variance = neighbours * collision * scatter
        queue = behind_setup + queue_wait(away + behind_setup + unused, chunks, asked.per_rank, variance)
        life = away + queue + own
        # While a request is away, its rank may have no work, and no half-empty last step of a prompt either.
        no_work = np.clip(1 - (neighbours * chunks - queue) / (away + unused + TINY), 0, 1)
        no_last_step = np.exp(-neighbours * unused / (life - chunks + TINY))
        rank_prefill = life - away * no_work * no_last_step
        # Ranks step together. A set-up lengthens the gaps between steps with prompts.
        quiet = no_last_step * (1 - rank_prefill / life) ** (asked.ranks - 1)
        idle = no_work * quiet * (1 + gathered) / (1 + quiet * gathered)
    plain = away * idle
    # An answer that is short beside a prompt lies wholly inside another's prefill, or wholly outside.
    busy, looks = 1 - idle, 1 + answer / own
    median = np.clip(busy + (2 * busy - 1) / (3 * looks - 2) * (1 - answer / life), 0, 1)
    return StepCounts(
        decoding=life,
        plain=plain,
        prefill=life - plain,
        rank_prefill=np.minimum(rank_prefill, life - plain),
        queue=queue,
        stalled=median / (busy + TINY),
        alone=idle / (1 + gathered),
    )


def exclusive_steps(asked: Demand, delay: Any, period: Any, round_robin: Any) -> StepCounts:
    """Prompts stall all answers, and those that come back within one window are prefilled as a group.

    A prompt can be scheduled `delay` decode steps after the last answer, on every `period`-th step.
    """
    chunks, own, answer, ranks = asked.chunks, asked.own_steps, asked.answer_steps, asked.ranks
    window = np.maximum(delay - 1, 0) + period
    # A group starts to decode together, so it stays together unless its answers' lengths differ by more.
    hold = window / (asked.answer_deviation * (1 + largest_of(asked.running - 1)) + TINY)
    cohesion = np.exp(np.minimum(hold**2 / 4, 30))
    life = answer + delay + (period - 1) / 2 + TINY
    for _ in range(ROUNDS):
        joined = (asked.running - 1) / (1 + np.maximum(life / window - 1, 0) / cohesion)
        waited = delay + (period - 1) / 2 - (window - period) * joined / (1 + joined) / 2
        life = answer + np.maximum(waited, 0) + TINY
    group = 1 + joined
    single = np.exp(-joined) * (1 - joined / np.maximum(asked.running - 1, TINY)) ** (1 / asked.running)
    followers = np.maximum(joined / (1 - single + TINY), 1)  # in a group that has any
    # The first prompt starts alone, unless the engine makes it wait. The group ends with its busiest rank.
    first = np.where(period > 1, 0, 1)
    sharing = followers + 1 - first
    uneven = np.where(round_robin, (1 - 1 / ranks) / 2, largest_of(ranks) * np.sqrt(sharing / ranks))
    most = np.clip(sharing / ranks + uneven * np.minimum(sharing - 1, 1), 1, np.ceil(asked.per_rank))
    longest = 1 + asked.length_variation * largest_of(np.minimum(sharing, ranks)) / np.sqrt(3 * most)
    one_rank = np.maximum(chunks, first) + followers * chunks
    several = np.where(ranks > 1, first + most * chunks * longest, one_rank)
    several = np.maximum(several + 0.5, own + first)
    group_steps = single * own + (1 - single) * several
    groups = asked.running / group
    prefill = groups * group_steps
    # The mean prompt is half-way through its group's work. Short prompts all end in its last step.
    in_parallel = np.minimum(ranks / (1 + followers) + 1 / np.maximum(several - own, 1), 1)
    place = np.where(
        ranks > 1,
        np.minimum(0.5 + in_parallel / 2, first / np.maximum(several - own, 1) + (most - 1) / most),
        (1 + 1 / np.maximum(several - own, 1)) / 2,
    )
    queue = (1 - 1 / group) * (several - own) * np.minimum(place, 1)
    rank_prefill = np.maximum(
        asked.per_rank * chunks, prefill * np.minimum(group / group_steps * own / ranks, 1)
    )
    # With under one other group to each answer, the median answer may meet none.
    others = groups - 1
    median = np.where(others < 1, np.clip(5 * (others - 0.4), 0, 1), others)
    own_group = group_steps - own - queue + 0.0
    stalled = (median * group_steps + np.maximum(own_group, 0)) / (
        others * group_steps + np.maximum(own_group, 0) + TINY
    )
    return StepCounts(life, life, prefill, np.minimum(rank_prefill, prefill), queue, stalled, 1 / group)
