"""The steps of one request's life in a closed loop of scattered requests, under each scheduling policy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsv41sim.queueing.demand import TINY, Demand, largest_of, next_start
from dsv41sim.timing.inputs import Schedule

ROUNDS = 3  # of a fixed point
BULK_DEVIATIONS = 2  # of answers' lengths, which hold most of a group


@dataclass(frozen=True)
class StepCounts:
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


def scatter_share(use: Any, deviation: Any, away: Any) -> Any:
    """A busy server evens out its clients' returns. Only the `deviation` of their time away scatters them."""
    return 1 - use**2 * (1 - np.minimum(deviation / (away + TINY), 1))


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
        variance = neighbours * collision * scatter_share(use, np.sqrt(jitter), away)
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
    return StepCounts(
        decoding=life,
        plain=plain,
        prefill=life - plain,
        rank_prefill=np.minimum(rank_prefill, life - plain),
        queue=queue,
        stalled=median_overlap(1 - idle, answer / own, 1 - answer / life),
        alone=idle / (1 + gathered),
    )


def median_overlap(busy: Any, answer_prompts: Any, randomness: Any) -> Any:
    """The median over the mean share of an answer's steps that hold prompts, by a beta distribution's median.

    An answer that is short beside a prompt lies wholly inside another's prefill, or wholly outside.
    """
    return np.clip(busy + randomness * (2 * busy - 1) / (3 * answer_prompts + 1), 0, 1) / (busy + TINY)


def exclusive_steps(asked: Demand, policy: Schedule, delay: Any, pace: Any, exposed: Any) -> StepCounts:
    """Prompts stall all answers, and those that come back within one window are prefilled as a group.

    A prompt can be scheduled `delay` decode steps after its client's last answer. A busy front end
    delivers a prompt every `pace` prefill steps. Where prompts already wait for each slot, `exposed` is 0.
    """
    own, answer, period = asked.own_steps, asked.answer_steps, policy.wait_steps
    # Answers start on the period's beat, so those of nearly equal length end at the same point of it.
    in_phase = np.exp(-2 * np.minimum(np.pi * asked.answer_deviation / period, 10) ** 2)
    phased_wait = next_start(answer + delay, period) - answer
    longest_wait = in_phase * phased_wait + (1 - in_phase) * (delay + (period - 1) / 2)
    # Where steps are scheduled ahead, those that come back during a prompt of one step miss the next.
    joins = np.maximum(policy.blocks, np.minimum(own - 1, 1))
    gathering = joins * np.maximum(delay - 1, 0)
    window = gathering + period
    # A group ends once the scheduler has caught up with the tokeniser.
    supplied = np.where(period > 1, np.inf, 1 / np.maximum(pace - own, TINY))
    life = answer + longest_wait + TINY
    for _ in range(ROUNDS):
        joined = np.minimum(_companions(asked, window, life, 1 + largest_of(asked.running - 1)), supplied)
        life = answer + longest_wait - gathering / 2 * joined / (1 + joined) + TINY
    # The first prompt opens the window and starts alone, unless it is made to wait for a beat or a slot.
    # Then windows follow one another, and a group is one that is not empty.
    first = np.where(period > 1, 0, exposed)
    joined = joined - (1 - first) * period / window * _size_bias(joined, asked.running)
    groups = asked.running / (1 + joined)
    single = (1 - joined / (asked.running - 1 + TINY)) ** (asked.running - 1)  # groups of one prompt

    def group(companions: Any) -> tuple[Any, Any]:
        return _group_steps(asked, policy, np.maximum(companions / (1 - single + TINY), 1), pace, first)

    group_steps = single * own + (1 - single) * group(joined)[0]
    prefill = groups * group_steps
    # Stragglers make groups of their own, so the typical request is in a larger group than the mean one.
    beside = np.clip(_companions(asked, window, life, BULK_DEVIATIONS), joined, supplied)
    # A first token may wait for the group's next step. Then only a group of one meets no other prompt.
    queue = (beside * group(beside)[1] + policy.blocks * (1 - single)) / (1 + beside)
    missed = (1 - joins) * np.minimum(delay * (groups - 1) / life, 1)  # groups that it sits out
    queue = queue + missed * group_steps
    alone = np.where(policy.blocks, single, 1 - missed) / (1 + joined)
    rank_prefill = np.minimum(asked.per_rank * own, prefill)

    # An answer is stalled by the rest of its own group and by each other group. The median one may meet none.
    stalls = np.maximum(prefill - own - queue, 0) + TINY
    met = np.where(groups < 2, np.clip(5 * (groups - 1.4), 0, 1), groups - 1)
    stalled = np.maximum(1 + (met - (groups - 1)) * group_steps / stalls, 0)
    return StepCounts(life, life, prefill, rank_prefill, queue, stalled, alone)


def _size_bias(joined: Any, running: Any) -> Any:
    """A request meets `joined` others. The mean window that is not empty holds this many fewer."""
    odds = np.clip(joined / (running - 1 + TINY), TINY, 1)
    return np.clip(1 + joined - running * odds / (1 - (1 - odds) ** running), 0, joined)


def _companions(asked: Demand, window: Any, life: Any, deviations: Any) -> Any:
    """The other requests in a group. At random, each of them ends in its window with odds window : rest.

    But a group starts to decode together, and holds together while so many `deviations` fit in a window.
    """
    hold = np.minimum(window / (deviations * asked.answer_deviation + TINY), 10)
    return (asked.running - 1) / (1 + np.maximum(life / window - 1, 0) * np.exp(-(hold**2) / 4))


def _group_steps(asked: Demand, policy: Schedule, followers: Any, pace: Any, first: Any) -> tuple[Any, Any]:
    """The prefill steps of a group of 1 + `followers` prompts, and those that a follower waits for others."""
    chunks, own, ranks = asked.chunks, asked.own_steps, asked.ranks
    on_one_rank = np.maximum(chunks, first) + followers * chunks

    # Several ranks work at once. The group ends with the one that has the most prompts, or the longest.
    count = followers + 1 - first * (chunks < 1)
    uneven = np.where(policy.round_robin, (1 - 1 / ranks) / 2, largest_of(ranks) * np.sqrt(count / ranks))
    most = np.clip(count / ranks + uneven * np.minimum(count - 1, 1), 1, np.ceil(asked.per_rank))
    busy_ranks = np.minimum(count, ranks)
    longest = 1 + asked.length_variation * largest_of(busy_ranks) / np.sqrt(3 * most)
    apart = np.minimum(pace, own)  # steps with prompts between two that leave the tokeniser
    ramp = np.maximum((busy_ranks - 1) * apart, first)  # until the last of them has its first prompt
    # The ranks with the most prompts are those that start first, half of them on average.
    last_start = np.maximum(np.minimum(ramp, (ranks - 1) / 2 * apart), first)
    work = np.where(ranks > 1, last_start + most * chunks * longest, on_one_rank)
    # The last step is half empty, and no prompt starts before it is tokenised.
    steps = np.maximum(work + 0.5, own + np.maximum(first, first * followers * apart))

    # A follower is half-way through its rank's prompts, and its first token comes at the end of a step.
    ahead = np.where(ranks > 1, ramp / 2 + np.maximum(count / ranks - 1, 0) / 2 * chunks, (steps - own) / 2)
    late = policy.blocks * np.maximum(1 - 1 / np.clip(steps - own, 1, followers), 0)  # unless it is the last
    return steps, np.clip(np.maximum(ahead + 0.5, followers * pace / 2) + late, first, steps - own)
