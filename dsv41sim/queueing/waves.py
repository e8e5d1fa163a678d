"""Requests that move together: a burst, and a closed loop whose answers all take the same number of steps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsv41sim.queueing.demand import TINY, Demand, demand
from dsv41sim.queueing.load import (
    QUANTILES,
    Load,
    Steady,
    decode_batch,
    prefill_batch,
    prefill_step_ms,
)
from dsv41sim.timing.batch import Batch
from dsv41sim.timing.step import StepModel

IN_FLIGHT_STEPS = 1.5  # half of the running step, and the one that is already scheduled


@dataclass(frozen=True)
class Wave:
    """The busiest rank's prompts, prefilled back to back. Times start when the first is scheduled."""

    asked: Demand
    size: Any
    first_ms: Any  # until the first prompt's first token
    later_ms: Any  # one of the steps after that
    later_steps: Any
    pace_ms: Any  # between two prompts that leave the tokeniser
    decode_ms: Any  # a step without prompts
    stagger: Any  # decode steps by which an answer is ahead of the next one
    lead_ms: Any  # from a client's send until an idle scheduler starts on it
    decode: Batch
    prefill: Batch

    def first_token_ms(self, place: Any) -> Any:
        chunks = self.asked.chunks
        steps = _steps_through(place, chunks) - np.ceil(chunks - TINY)
        return self.first_ms + np.maximum(steps * self.later_ms, place * self.pace_ms)

    @property
    def end_ms(self) -> Any:
        return self.first_token_ms(self.size - 1)

    @property
    def prefill_ms(self) -> Any:
        return self.first_ms + self.later_steps * self.later_ms


def _steps_through(place, chunks):
    low = np.floor(place)

    def at(p):
        return np.ceil(np.maximum(chunks, 1) + p * chunks - TINY)

    return at(low) + (place - low) * (at(low + 1) - at(low))


def wave(steps: StepModel, load: Load, opening: bool) -> Wave:
    asked, mixes = demand(steps, load), steps.scheduling.mixes
    size = np.ceil(asked.per_rank)
    ranks, chunks, answer = asked.running / size, asked.chunks, asked.decode_steps
    own_steps = np.ceil(chunks - TINY)
    all_steps = _steps_through(size - 1, chunks)
    later_steps = all_steps - own_steps

    # Answers that are under way while the later prompts are prefilled.
    most = np.minimum(size - 1, answer / chunks)
    decoding = mixes * ranks * (most * (1 - most / np.maximum(2 * size - 2, 1)) if opening else most)
    short = own_steps == 1
    # One step is unlike the rest: a short first prompt runs alone, and a long last one leaves room.
    odd_tokens = np.where(short, asked.tokens, size * asked.tokens - (all_steps - 1) * asked.budget)
    tokens = np.maximum((size * asked.tokens - odd_tokens) / np.maximum(all_steps - 1, 1), 1)
    odd = prefill_batch(steps, load, odd_tokens, ranks, np.where(short & opening, 0, decoding), 1)
    rest = prefill_batch(steps, load, tokens, ranks, decoding)
    odd_ms, rest_ms = prefill_step_ms(steps, load, odd), prefill_step_ms(steps, load, rest)
    total_ms = odd_ms + (all_steps - 1) * rest_ms
    first_ms = np.where(short, odd_ms, own_steps * total_ms / all_steps)
    later_ms = (total_ms - first_ms) / np.maximum(later_steps, 1)

    left = size
    if opening:  # the first answers end while the last prompts run, and the batch dwindles
        apart = mixes * later_steps / np.maximum(size - 1, 1)
        ahead = np.minimum(size - 1, np.floor(answer / np.maximum(apart, TINY)))
        left = (ahead + 1) * (1 - ahead * apart / np.maximum(2 * answer, TINY))
    decode = replace(decode_batch(steps, load, 1.0), decode_requests=left, decode_ranks=ranks)
    decode_ms = steps.step_ms(decode)
    pace_ms = asked.tokenise_ms * np.maximum(ranks / steps.scheduling.tokenisers, 1)
    idle_steps = np.maximum((size - 1) * pace_ms - later_steps * later_ms, 0) / decode_ms
    stagger = (mixes * later_steps + idle_steps) / np.maximum(size - 1, 1)
    lead_ms = asked.front_ms + (steps.layout.pp - 1) * first_ms / own_steps
    shown = prefill_batch(steps, load, size * asked.tokens / all_steps, ranks, decoding)
    return Wave(
        asked, size, first_ms, later_ms, later_steps, pace_ms, decode_ms, stagger, lead_ms, decode, shown
    )


def _places(count):
    return np.clip(QUANTILES * count - 0.5, 0, count - 1)


def _timeline(steps, w):
    answer, d = w.asked.decode_steps, w.decode_ms
    ridden = w.stagger * (w.size - 1)
    slow_ms = np.maximum((w.end_ms - w.first_ms) / np.maximum(ridden, TINY), d)
    overlap = np.maximum(ridden - answer, 0)
    return ridden, slow_ms, overlap


def repeated(steps: StepModel, load: Load) -> Steady:
    w = wave(steps, load, opening=False)
    asked, d, period = w.asked, w.decode_ms, steps.scheduling.wait_steps
    answer = asked.decode_steps
    ridden, slow_ms, overlap = _timeline(steps, w)
    excess = load.concurrency / asked.running * w.size - w.size
    busy = np.clip(ridden * d / w.lead_ms, 0, 1)
    lead_ms = w.lead_ms + busy * IN_FLIGHT_STEPS * np.where(overlap > 0, slow_ms, d)
    due = answer + lead_ms / d
    lead_ms = (period * (np.floor(due / period) + np.minimum(due % period, 1)) - answer) * d
    refill = np.where(excess > 0, np.maximum(lead_ms - excess * w.stagger * d, 0) * (w.stagger > 0), lead_ms)
    gap_ms = np.maximum(refill - overlap * slow_ms, 0)
    cycle_ms = w.end_ms + np.maximum(answer - ridden, 0) * d + gap_ms
    place = _places(w.size)
    behind = place * w.stagger
    finish_ms = behind * slow_ms - np.clip(behind - overlap, 0, gap_ms / d) * (slow_ms - d)
    start_ms = gap_ms + overlap * slow_ms - finish_ms
    decode_ms = np.maximum(cycle_ms - start_ms - w.first_token_ms(place), answer * d)
    rounds, again = np.divmod(place + excess + 0.5, w.size)
    ttft_ms = start_ms + rounds * cycle_ms + w.first_token_ms(np.clip(again - 0.5, 0, w.size - 1))
    ttft_ms = np.maximum(ttft_ms, w.lead_ms + w.first_ms)
    return _state(
        steps, load, w, ttft_ms, decode_ms, load.concurrency / asked.running * cycle_ms, cycle_ms, overlap > 0
    )


def burst(steps: StepModel, load: Load) -> Steady:
    w = wave(steps, load, opening=True)
    asked, d = w.asked, w.decode_ms
    answer = asked.decode_steps
    ridden, slow_ms, overlap = _timeline(steps, w)
    cycle_ms = w.end_ms + np.maximum(answer - ridden, 0) * d
    count = np.ceil(load.concurrency / steps.layout.dp)

    def first_token_ms(place):
        rounds, again = np.divmod(place + 0.5, w.size)
        return w.lead_ms + rounds * cycle_ms + w.first_token_ms(np.clip(again - 0.5, 0, w.size - 1))

    place = _places(w.size)
    shared = (w.size - 1 - place) * w.stagger
    stalled_ms = (w.end_ms - w.first_token_ms(place)) * np.minimum(
        answer / np.maximum(shared, TINY) + (shared == 0), 1
    )
    decode_ms = stalled_ms + np.maximum(answer - shared, 0) * d
    duration_ms = first_token_ms(count - 1) + answer * d
    return _state(steps, load, w, first_token_ms(_places(count)), decode_ms, duration_ms, cycle_ms, False)


def _state(steps, load, w, ttft_ms, decode_ms, duration_ms, cycle_ms, backlog):
    tpot_ms = np.maximum(
        decode_ms / np.maximum(load.output_tokens - 1, 1), w.decode_ms / steps.drafting.accept_length
    )
    ridden = np.minimum(steps.scheduling.mixes * w.later_steps, w.asked.decode_steps)
    plain_ms = (w.asked.decode_steps - ridden) * w.decode_ms
    busy_ms = w.prefill_ms + plain_ms
    return Steady(
        step_ms=w.decode_ms,
        ttft_quantiles_ms=np.sort(ttft_ms, axis=0),
        tpot_quantiles_ms=np.sort(tpot_ms, axis=0),
        ttft_mean_ms=ttft_ms.mean(axis=0),
        tpot_mean_ms=tpot_ms.mean(axis=0),
        request_rate=1e3 * load.concurrency / duration_ms,
        running=w.asked.running,
        prefill_share=(w.prefill_ms - ridden * np.minimum(w.decode_ms, w.later_ms)) / busy_ms,
        saturated=load.concurrency > w.asked.running,
        decode=w.decode,
        prefill=w.prefill,
        prefill_step_share=w.prefill_ms / busy_ms,
        backlog=backlog & (w.asked.decode_steps > 0),
    )
