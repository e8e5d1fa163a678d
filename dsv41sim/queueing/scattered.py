"""Requests that come at scattered times: at random, or after answers that differ in length."""

from typing import Any, NamedTuple

import numpy as np

from dsv41sim.queueing.demand import IN_FLIGHT_STEPS, TINY, Demand, demand
from dsv41sim.queueing.load import (
    QUANTILES,
    Load,
    Steady,
    constant,
    decode_batch,
    select,
    tpot_ms,
)
from dsv41sim.queueing.open_queue import open_steps
from dsv41sim.queueing.step_counts import (
    ROUNDS,
    StepCounts,
    exclusive_steps,
    mixed_steps,
    queue_wait,
    scatter_share,
)
from dsv41sim.queueing.step_times import StepTimes, rough_step_ms, time_steps
from dsv41sim.timing.step import StepModel


class _Life(NamedTuple):
    """Of a request that has a slot. Times are means unless named otherwise."""

    ttft_ms: Any
    lone_ttft_ms: Any  # of one that meets no other prompt
    answer_ms: Any  # from its first token to its last
    median_answer_ms: Any


def scattered(steps: StepModel, load: Load) -> Steady:
    """Count the steps of a request's life, time them, and divide the life into TTFT and decoding."""
    asked = demand(steps, load, burst=False)
    decode_ms, chunk_ms = rough_step_ms(steps, load, asked)
    front_ms = asked.front_ms + (steps.layout.pp - 1) * chunk_ms  # a pipeline has to fill
    counts = _count_steps(steps, load, asked, front_ms, decode_ms, np.maximum(chunk_ms, decode_ms))

    decoding = _decoding_requests(steps, load, asked, counts, decode_ms, chunk_ms)
    times = time_steps(steps, load, asked, counts, decoding, chunk_ms)
    return _steady(
        steps, load, asked, counts, times, _divide_life(steps, load, asked, counts, times, front_ms)
    )


def _decoding_requests(
    steps: StepModel, load: Load, asked: Demand, counts: StepCounts, decode_ms: Any, chunk_ms: Any
) -> Any:
    """While some requests wait for a tokeniser, fewer decode, and so their steps are quicker."""

    def decoding(step_ms: Any) -> Any:
        wait_ms = _tokeniser_wait_ms(steps, load, asked, counts.plain * step_ms + counts.prefill * chunk_ms)
        return asked.running * asked.answer_steps / (counts.decoding + wait_ms / step_ms)

    # Only tokenisers that are slower than prefill can hold requests back. Their batch fills from empty.
    slower = asked.running / steps.scheduling.tokenisers * asked.tokenise_ms > counts.prefill * chunk_ms
    paced = np.ones_like(decode_ms)
    for _ in range(ROUNDS if slower.any() else 0):
        paced = decoding(steps.step_ms(decode_batch(steps, load, np.maximum(paced, 1))))
    return np.where(slower, paced, decoding(decode_ms))


def _divide_life(
    steps: StepModel, load: Load, asked: Demand, counts: StepCounts, times: StepTimes, front_ms: Any
) -> _Life:
    """The answer takes what TTFT leaves of the life, within what its own steps can take."""
    life_ms = counts.plain * times.decode_ms + counts.prefill * times.prefill_ms
    lone_ms, ttft_ms = _first_token_ms(steps, load, asked, counts, times, front_ms)
    unstalled_ms = asked.answer_steps * times.decode_ms
    bounded = (steps.scheduling.mixes > 0) | (asked.answer_steps == 0)
    slowest_ms = np.where(bounded, asked.answer_steps * np.maximum(times.prefill_ms, times.decode_ms), np.inf)
    stalled_ms = np.clip(life_ms - ttft_ms, unstalled_ms, slowest_ms) - unstalled_ms

    # A wait for a tokeniser lengthens the life, and the others' prompts are spread over all of it.
    wait_ms = _tokeniser_wait_ms(steps, load, asked, life_ms)
    moved_ms = stalled_ms * wait_ms / (counts.decoding * times.decode_ms + wait_ms)
    stalled_ms = stalled_ms - moved_ms
    least_ms = times.prompt_ms + _exposed_share(load, asked) * asked.front_ms
    ttft_ms = np.maximum(life_ms + wait_ms - unstalled_ms - stalled_ms, least_ms)
    median_ms = np.minimum(unstalled_ms + counts.stalled * stalled_ms, slowest_ms) / asked.answer_skew
    return _Life(
        ttft_ms, np.minimum(lone_ms + wait_ms + moved_ms, ttft_ms), unstalled_ms + stalled_ms, median_ms
    )


def _steady(
    steps: StepModel, load: Load, asked: Demand, counts: StepCounts, times: StepTimes, life: _Life
) -> Steady:
    mixes, life_ms = steps.scheduling.mixes > 0, life.ttft_ms + life.answer_ms
    slot_ms = (load.concurrency / asked.running - 1) * life_ms  # by Little's law
    least_ms = asked.front_ms + times.prompt_ms
    service_ms = np.where(_comes_in_groups(steps, load), np.inf, times.prompt_ms)
    open_share = _arrives_at_random(steps, load) * counts.queue / (counts.queue + 1)
    waits_ms = _wait_quantiles_ms(life.ttft_ms - life.lone_ttft_ms, counts.alone, service_ms, open_share)

    prefill_ms = counts.prefill * times.prefill_ms
    busy_ms = counts.plain * times.decode_ms + prefill_ms
    shared_steps = counts.prefill * np.minimum(times.prefill.decode_requests, 1)  # are partly decoding's
    outlasted = (asked.per_rank - 1) * asked.chunks > asked.answer_steps + 2
    return Steady(
        step_ms=times.decode_ms,
        ttft_quantiles_ms=np.maximum(slot_ms + life.lone_ttft_ms + waits_ms, least_ms),
        tpot_quantiles_ms=constant(tpot_ms(steps, load, life.median_answer_ms, times.decode_ms)),
        ttft_mean_ms=np.maximum(slot_ms + life.ttft_ms, least_ms),
        tpot_mean_ms=tpot_ms(steps, load, life.answer_ms, times.decode_ms),
        request_rate=1e3 * asked.running / life_ms,
        running=asked.running,
        prefill_share=(prefill_ms - shared_steps * np.minimum(times.decode_ms, times.prefill_ms)) / busy_ms,
        saturated=load.concurrency > asked.running,
        decode=times.decode,
        prefill=times.prefill,
        prefill_step_share=prefill_ms / busy_ms,
        backlog=mixes & outlasted & (asked.answer_steps > 0),
    )


def _exposed_share(load: Load, asked: Demand) -> Any:
    """0 where a request already waits for each slot that comes free, which hides the front end."""
    return np.clip(1 - (load.concurrency - asked.running), 0, 1)


def _count_steps(
    steps: StepModel, load: Load, asked: Demand, front_ms: Any, decode_ms: Any, prefill_ms: Any
) -> StepCounts:
    """Rough step times turn the time in the front end into steps."""
    policy, others, exposed = steps.scheduling, np.minimum(asked.running - 1, 1), _exposed_share(load, asked)

    def delay(step_ms: Any) -> Any:
        """A request misses the step that starts as its answer ends, and the one scheduled behind that."""
        front = exposed * front_ms / step_ms
        return front + others * np.maximum(exposed * IN_FLIGHT_STEPS, 1 + exposed - front)

    fast, pace = delay(decode_ms), exposed * asked.tokenise_ms / policy.tokenisers / prefill_ms
    random = _arrives_at_random(steps, load)
    return select(
        (random, lambda: open_steps(steps, asked, front_ms / prefill_ms, decode_ms / prefill_ms)),
        (~random & (policy.mixes > 0), lambda: mixed_steps(asked, delay(prefill_ms), fast)),
        (~random & (policy.mixes == 0), lambda: exclusive_steps(asked, policy, fast, pace, exposed)),
    )


def _arrives_at_random(steps: StepModel, load: Load) -> Any:
    """An engine that prefills only on every so many steps gathers even random arrivals into groups."""
    return (load.request_rate > 0) & (steps.scheduling.wait_steps == 1)


def _comes_in_groups(steps: StepModel, load: Load) -> Any:
    return (steps.scheduling.mixes == 0) & ~_arrives_at_random(steps, load)


def _tokeniser_wait_ms(steps: StepModel, load: Load, asked: Demand, life_ms: Any) -> Any:
    """Prompts that come back as a group are tokenised while the first is prefilled."""
    clients, service_ms = asked.running / steps.scheduling.tokenisers, asked.tokenise_ms
    away_ms, others = np.maximum(life_ms - service_ms, TINY), np.maximum(clients - 1, 0)
    use = np.minimum(others * service_ms / away_ms, 1)
    scatter = scatter_share(use, 2**0.5 * asked.answer_deviation, asked.answer_steps)
    variance = np.where(_comes_in_groups(steps, load), 0, others * service_ms**2 * scatter)
    return queue_wait(away_ms, service_ms, clients, variance)


def _first_token_ms(
    steps: StepModel, load: Load, asked: Demand, counts: StepCounts, times: StepTimes, front_ms: Any
) -> tuple[Any, Any]:
    """TTFT of a request that meets no other prompt, and the mean TTFT."""
    decode_ms, prefill_ms, exposed = times.decode_ms, times.prefill_ms, _exposed_share(load, asked)
    in_flight_ms = np.minimum(asked.running - 1, 1) * IN_FLIGHT_STEPS * decode_ms
    period_ms = (steps.scheduling.wait_steps - 1) / 2 * decode_ms
    lone_ms = exposed * (front_ms + in_flight_ms) + period_ms + times.prompt_ms
    # One that meets others misses two slow steps, and shares its own.
    missed_ms = exposed * np.maximum(2 * prefill_ms - np.minimum(front_ms, prefill_ms / 2) - in_flight_ms, 0)
    missed_ms = np.where(_arrives_at_random(steps, load) * steps.scheduling.blocks, prefill_ms, missed_ms)
    shared_ms = np.maximum(asked.own_steps * prefill_ms - times.prompt_ms, 0)
    mixed_ms = lone_ms + (1 - counts.alone) * (missed_ms + shared_ms)
    grouped_ms = (counts.plain - asked.answer_steps) * decode_ms + times.prompt_ms
    unqueued_ms = np.where(_comes_in_groups(steps, load), grouped_ms, mixed_ms)
    return lone_ms, unqueued_ms + counts.queue * prefill_ms


def _wait_quantiles_ms(mean_ms: Any, alone: Any, prompt_ms: Any, open_share: Any) -> Any:
    """The share `alone` does not wait. The other waits are uniform, and nearly equal in a standing queue.

    But their `open_share` is spent in a queue of random arrivals, and is exponential.
    """
    waiting = np.maximum(1 - alone, 1e-3)
    width = np.minimum(alone + np.sqrt(prompt_ms / np.maximum(mean_ms, TINY)), 1)
    place = np.maximum(QUANTILES - alone, 0) / waiting
    shape = (1 + width * (2 * place - 1)) * np.minimum(10 * place, 1)
    if np.any(open_share):
        shape = shape - open_share * (shape + np.log1p(-place))
    return mean_ms / waiting * shape
