"""Requests that come at scattered times: at random, or after answers that differ in length."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsv41sim.queueing.demand import IN_FLIGHT_STEPS, TINY, Demand, demand, largest_of
from dsv41sim.queueing.load import (
    QUANTILES,
    Load,
    Steady,
    constant,
    decode_batch,
    prefill_batch,
    prefill_step_ms,
    select,
    tpot_ms,
    where,
)
from dsv41sim.queueing.open_queue import open_steps
from dsv41sim.queueing.step_counts import StepCounts, exclusive_steps, mixed_steps, queue_wait
from dsv41sim.timing.batch import Batch
from dsv41sim.timing.step import StepModel


@dataclass(frozen=True)
class _StepTimes:
    decode_ms: Any
    prefill_ms: Any  # the mean step with prompts
    prompt_ms: Any  # all the steps of a prompt that meets no other
    decode: Batch
    prefill: Batch


def scattered(steps: StepModel, load: Load) -> Steady:
    """Count the steps of a request's life, time them, and divide the life into TTFT and decoding."""
    asked, mixes = demand(steps, load, burst=False), steps.scheduling.mixes > 0
    grouped = ~mixes & ~_arrives_at_random(steps, load)
    decode_ms, chunk_ms = _rough_step_ms(steps, load, asked)
    front_ms = asked.front_ms + (steps.layout.pp - 1) * chunk_ms  # a pipeline has to fill
    counts = _count_steps(steps, load, asked, front_ms, decode_ms, np.maximum(chunk_ms, decode_ms))
    # While requests wait for a tokeniser, the others take further steps, and fewer of them run.
    rough_wait_ms = _tokeniser_wait_ms(
        steps, grouped, asked, counts.plain * decode_ms + counts.prefill * chunk_ms
    )
    decoding = asked.running * asked.answer_steps / (counts.decoding + rough_wait_ms / decode_ms)
    times = _time_steps(steps, load, asked, counts, decoding, chunk_ms)
    plain_ms, prefill_ms = counts.plain * times.decode_ms, counts.prefill * times.prefill_ms
    life_ms = plain_ms + prefill_ms
    wait_ms = _tokeniser_wait_ms(steps, grouped, asked, life_ms)

    exposed = _exposed_share(load, asked)
    lone_ms, ttft_ms = _first_token_ms(steps, asked, counts, times, front_ms, exposed, grouped)
    unstalled_ms = asked.answer_steps * times.decode_ms
    slowest_ms = asked.answer_steps * np.maximum(times.prefill_ms, times.decode_ms)
    slowest_ms = np.where(mixes | (asked.answer_steps == 0), slowest_ms, np.inf)
    stalled_ms = np.clip(life_ms - ttft_ms, unstalled_ms, slowest_ms) - unstalled_ms
    stalled_ms = stalled_ms * counts.decoding / (counts.decoding + wait_ms / times.decode_ms)
    answer_ms = unstalled_ms + stalled_ms
    ttft_ms = np.maximum(life_ms + wait_ms - answer_ms, times.prompt_ms + exposed * asked.front_ms)
    life_ms = ttft_ms + answer_ms
    median_answer_ms = np.minimum(unstalled_ms + counts.stalled * stalled_ms, slowest_ms)

    slot_ms = (load.concurrency / asked.running - 1) * life_ms  # by Little's law
    least_ms = asked.front_ms + times.prompt_ms
    lone_ms = np.minimum(lone_ms + wait_ms, ttft_ms)
    waits_ms = _wait_quantiles_ms(ttft_ms - lone_ms, counts.alone, np.where(grouped, np.inf, times.prompt_ms))
    shared_ms = mixes * counts.prefill * np.minimum(times.decode_ms, times.prefill_ms)
    shared_ms = shared_ms * np.minimum(times.prefill.decode_requests, 1)
    return Steady(
        step_ms=times.decode_ms,
        ttft_quantiles_ms=np.maximum(slot_ms + lone_ms + waits_ms, least_ms),
        tpot_quantiles_ms=constant(
            tpot_ms(steps, load, median_answer_ms / asked.answer_skew, times.decode_ms)
        ),
        ttft_mean_ms=np.maximum(slot_ms + ttft_ms, least_ms),
        tpot_mean_ms=tpot_ms(steps, load, answer_ms, times.decode_ms),
        request_rate=1e3 * asked.running / life_ms,
        running=asked.running,
        prefill_share=(prefill_ms - shared_ms) / (plain_ms + prefill_ms),
        saturated=load.concurrency > asked.running,
        decode=times.decode,
        prefill=times.prefill,
        prefill_step_share=prefill_ms / (plain_ms + prefill_ms),
        backlog=mixes
        & (asked.answer_steps > 0)
        & ((asked.per_rank - 1) * asked.chunks > asked.answer_steps + 2),
    )


def _exposed_share(load: Load, asked: Demand) -> Any:
    """0 where a request already waits for each slot that comes free, which hides the front end."""
    return np.clip(1 - (load.concurrency - asked.running), 0, 1)


def _rough_step_ms(steps: StepModel, load: Load, asked: Demand) -> tuple[Any, Any]:
    """A step without prompts, and one with a lone prompt's chunk, if the front end took no time."""
    policy, answer = steps.scheduling, asked.answer_steps
    life = np.maximum(
        answer + 2 + policy.mixes * asked.own_steps, policy.mixes * asked.per_rank * asked.chunks
    )
    decoding = asked.running * answer / life
    decode_ms = steps.step_ms(decode_batch(steps, load, np.maximum(decoding, 1)))
    beside = policy.mixes * decoding * (1 - 1 / asked.running)
    chunk = prefill_batch(steps, load, np.minimum(asked.tokens, asked.budget), 1, beside)
    return decode_ms, prefill_step_ms(steps, load, chunk)


def _count_steps(
    steps: StepModel, load: Load, asked: Demand, front_ms: Any, decode_ms: Any, prefill_ms: Any
) -> StepCounts:
    """Rough step times turn the time in the front end into steps."""
    policy, others, exposed = steps.scheduling, np.minimum(asked.running - 1, 1), _exposed_share(load, asked)

    def delay(step_ms: Any) -> Any:
        """A request misses the step that starts as its answer ends, and the one scheduled behind that."""
        front = exposed * front_ms / step_ms
        return front + others * np.maximum(exposed * IN_FLIGHT_STEPS, 1 + exposed - front)

    fast, pace = delay(decode_ms), asked.tokenise_ms / policy.tokenisers / prefill_ms
    random = _arrives_at_random(steps, load)
    return select(
        (random, lambda: open_steps(steps, asked, front_ms / prefill_ms, decode_ms / prefill_ms)),
        (~random & (policy.mixes > 0), lambda: mixed_steps(asked, delay(prefill_ms), fast)),
        (~random & (policy.mixes == 0), lambda: exclusive_steps(asked, policy, fast, pace)),
    )


def _arrives_at_random(steps: StepModel, load: Load) -> Any:
    """An engine that prefills only on every so many steps gathers even random arrivals into groups."""
    return (load.request_rate > 0) & (steps.scheduling.wait_steps == 1)


def _tokeniser_wait_ms(steps: StepModel, grouped: Any, asked: Demand, life_ms: Any) -> Any:
    """Prompts that come back as a group are tokenised while the first is prefilled."""
    clients, service_ms = asked.running / steps.scheduling.tokenisers, asked.tokenise_ms
    variance = np.where(grouped, 0, np.maximum(clients - 1, 0) * service_ms**2)
    return queue_wait(np.maximum(life_ms - service_ms, 0), service_ms, clients, variance)


def _time_steps(
    steps: StepModel, load: Load, asked: Demand, counts: StepCounts, decoding: Any, chunk_ms: Any
) -> _StepTimes:
    """Time is far from linear in tokens, so steps that only end a prompt are timed apart from fuller ones."""
    mixes = steps.scheduling.mixes
    decode = decode_batch(steps, load, np.maximum(decoding, 1))
    beside = mixes * decoding * (1 - 1 / asked.running)

    ranks = np.maximum(asked.ranks * counts.rank_prefill / counts.prefill, 1)  # with prompts, in such a step
    tokens = np.minimum(asked.per_rank * asked.tokens / counts.rank_prefill, asked.budget)
    last = np.clip(asked.tokens - (asked.own_steps - 1) * asked.budget, 1, tokens)
    lone_share = np.where(asked.chunks < 1, np.exp(1 - tokens / last), 1)  # of a Poisson count above 0
    lone_share = np.minimum(lone_share, (asked.budget - tokens) / (asked.budget - last + TINY))
    fuller = last + (tokens - last) / np.maximum(1 - lone_share, 1e-6)

    # A step is that of its busiest rank: the one with the most tokens, or furthest into its prompt.
    deviation = np.sqrt(np.maximum(fuller - 2 * asked.tokens, 0) * asked.tokens)
    fuller = np.minimum(fuller + largest_of(ranks * (1 - lone_share)) * deviation, asked.budget)
    lone_share = lone_share**ranks
    fuller_ranks = ranks * (tokens - lone_share * last) / np.maximum(1 - lone_share, 1e-6) / fuller
    progress = np.where(mixes, ranks / (ranks + 1), 0.5)
    batches = (
        prefill_batch(steps, load, last, ranks, beside, progress=1),
        prefill_batch(steps, load, fuller, fuller_ranks, beside, progress),
    )
    # One of the two is a lone prompt's chunk. On a single rank that has been timed already.
    short = asked.own_steps < 1.01
    if (asked.ranks > 1).any():
        chunk_ms = np.where(asked.ranks > 1, prefill_step_ms(steps, load, where(short, *batches)), chunk_ms)
    other_ms = prefill_step_ms(steps, load, where(~short, *batches))
    last_ms, fuller_ms = np.where(short, chunk_ms, other_ms), np.where(short, other_ms, chunk_ms)
    return _StepTimes(
        decode_ms=steps.step_ms(decode),
        prefill_ms=lone_share * last_ms + (1 - lone_share) * fuller_ms,
        prompt_ms=(asked.own_steps - 1) * fuller_ms + last_ms,
        decode=decode,
        prefill=prefill_batch(steps, load, tokens, ranks, beside),
    )


def _first_token_ms(
    steps: StepModel,
    asked: Demand,
    counts: StepCounts,
    times: _StepTimes,
    front_ms: Any,
    exposed: Any,
    grouped: Any,
) -> tuple[Any, Any]:
    """TTFT of a request that meets no other prompt, and the mean TTFT."""
    decode_ms, prefill_ms = times.decode_ms, times.prefill_ms
    in_flight_ms = np.minimum(asked.running - 1, 1) * IN_FLIGHT_STEPS * decode_ms
    period_ms = (steps.scheduling.wait_steps - 1) / 2 * decode_ms
    lone_ms = exposed * (front_ms + in_flight_ms) + period_ms + times.prompt_ms
    # One that meets others misses two slow steps, and shares its own.
    missed_ms = exposed * np.maximum(2 * prefill_ms - np.minimum(front_ms, prefill_ms / 2) - in_flight_ms, 0)
    shared_ms = np.maximum(asked.own_steps * prefill_ms - times.prompt_ms, 0)
    mixed_ms = lone_ms + (1 - counts.alone) * (missed_ms + shared_ms)
    grouped_ms = (counts.plain - asked.answer_steps) * decode_ms + times.prompt_ms
    return lone_ms, np.where(grouped, grouped_ms, mixed_ms) + counts.queue * prefill_ms


def _wait_quantiles_ms(mean_ms: Any, alone: Any, prompt_ms: Any) -> Any:
    """The share `alone` does not wait. The other waits are uniform, and nearly equal in a standing queue."""
    waiting = np.maximum(1 - alone, 1e-3)
    width = np.minimum(alone + np.sqrt(prompt_ms / np.maximum(mean_ms, TINY)), 1)
    place = np.maximum(QUANTILES - alone, 0) / waiting
    return mean_ms / waiting * (1 + width * (2 * place - 1)) * np.minimum(10 * place, 1)
