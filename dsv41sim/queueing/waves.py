"""Requests that move together: a burst, and a closed loop whose answers all take the same number of steps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dsv41sim.queueing.demand import IN_FLIGHT_STEPS, TINY, Demand, demand, largest_of, next_start
from dsv41sim.queueing.load import (
    QUANTILES,
    Load,
    Steady,
    decode_batch,
    prefill_batch,
    prefill_step_ms,
    tpot_ms,
)
from dsv41sim.timing.batch import Batch
from dsv41sim.timing.step import StepModel

UNIFORM_REACH = 3**0.5  # standard deviations from the middle of a uniform distribution to its end
RAMP = 4  # a switch takes this part of its threshold, so that figures stay continuous


@dataclass(frozen=True)
class Wave:
    """The busiest rank's prompts, prefilled back to back. A request's place in it counts from 0."""

    asked: Demand
    size: Any
    lead_ms: Any  # from the clients' sends until the wave starts
    first_ms: Any  # from there to the first request's first token
    later_ms: Any  # a full one of the steps after that
    last_ms: Any  # the last of them, which is partly empty
    pace_ms: Any  # between two prompts that leave the tokeniser
    decode_ms: Any  # a step without prompts
    mixes: Any
    blocks: Any  # a step's tokens are handed out after the next step, if that has prompts
    head_steps: Any  # that the first prompt takes from the others
    decode: Batch
    prefill: Batch

    def later_steps(self, place: Any) -> Any:
        """From the first request's first token to this one's."""
        return _steps_through(place, self.head_steps, self.asked.chunks) - np.ceil(self.head_steps - TINY)

    def first_token_ms(self, place: Any) -> Any:
        """When it is computed. `late_ms` may follow."""
        paced_ms = place * self.pace_ms
        paced_ms = paced_ms + np.minimum(paced_ms, IN_FLIGHT_STEPS * self.decode_ms)  # steps that it misses
        return self.first_ms + np.maximum(self._later_time_ms(self.later_steps(place)), paced_ms)

    def late_ms(self, place: Any) -> Any:
        """The next step's time, unless the wave has ended or its next prompt is still being tokenised."""
        if not self.blocks.any():
            return 0.0
        done = self.later_steps(place)
        next_ms = self._later_time_ms(np.minimum(done + 1, self.all_later_steps)) - self._later_time_ms(done)
        return self.blocks * np.clip(RAMP * (1 - self.pace_ms / self.first_ms), 0, 1) * next_ms

    def _later_time_ms(self, count: Any) -> Any:
        in_last = np.clip(count + 1 - self.all_later_steps, 0, np.minimum(count, 1))
        return (count - in_last) * self.later_ms + in_last * self.last_ms

    def queued_first_token_ms(self, place: Any, round_ms: Any, late: Any = 1) -> Any:
        """A place past the wave's end lies in a later round."""
        rounds, rest = np.divmod(place + 0.5, self.size)
        place = np.clip(rest - 0.5, 0, self.size - 1)
        return rounds * round_ms + self.first_token_ms(place) + late * self.late_ms(place)

    @cached_property
    def all_later_steps(self) -> Any:
        return self.later_steps(self.size - 1)

    @cached_property
    def end_ms(self) -> Any:
        return self.first_token_ms(self.size - 1)

    @cached_property
    def packed_ms(self) -> Any:
        """The wave's prefill if every step were full."""
        return self.first_ms + self._later_time_ms(self.all_later_steps)

    @cached_property
    def prefill_ms(self) -> Any:
        """Behind a slow tokeniser the steps are emptier, until each prompt has its own."""
        return np.clip(self.size * self.first_ms, self.packed_ms, self.end_ms)

    @cached_property
    def span_steps(self) -> Any:
        """Steps by which the first answer leads the last: mixed ones, and gaps between prompts."""
        emptier = (self.prefill_ms - self.packed_ms) / self.first_ms * self.asked.own_steps
        gaps = (self.end_ms - self.prefill_ms) / self.decode_ms
        return self.mixes * (self.all_later_steps + emptier) + gaps

    @property
    def stagger_steps(self) -> Any:
        """Between two neighbours."""
        return self.span_steps / np.maximum(self.size - 1, 1)

    @property
    def round_ms(self) -> Any:
        """From the wave's start until it is prefilled and its first answer has ended."""
        return self.end_ms + np.maximum(self.asked.answer_steps - self.span_steps, 0) * self.decode_ms


def burst(steps: StepModel, load: Load) -> Steady:
    """All requests at once. Those that find no slot form later rounds."""
    wave = _wave(steps, load, opening=True)
    answer, places = wave.asked.answer_steps, _places(wave.size)
    count = wave.size + np.ceil((load.concurrency / wave.asked.running - 1) * wave.size - TINY)
    ttft_ms = wave.lead_ms + wave.queued_first_token_ms(_places(count), wave.round_ms)

    # An answer is slow until the wave's last prompt is done, unless it ends first.
    slow_steps = (wave.size - 1 - places) * wave.stagger_steps
    stays = np.minimum((answer + TINY) / (slow_steps + TINY), 1)
    slow_ms = stays * (wave.end_ms - wave.first_token_ms(places)) - np.floor(stays) * wave.late_ms(places)
    answer_ms = slow_ms + np.maximum(answer - slow_steps, 0) * wave.decode_ms

    last_ms = wave.lead_ms + wave.queued_first_token_ms(count - 1, wave.round_ms)
    duration_ms = last_ms + answer * wave.decode_ms + _straggler_ms(steps, load, wave)
    return _steady(steps, load, wave, ttft_ms, answer_ms, duration_ms)


def _straggler_ms(steps: StepModel, load: Load, wave: Wave) -> Any:
    """By how much the longest of the answers that start last outlasts the mean one, in nearly empty steps."""
    deviation = wave.asked.answer_deviation
    if not deviation.any():
        return 0.0
    rivals = wave.decode.decode_ranks * (1 + deviation / (wave.stagger_steps + TINY))
    rivals = np.minimum(rivals, wave.asked.running)
    reach = np.minimum(largest_of(rivals), np.where(steps.drafting.draft_tokens, np.inf, UNIFORM_REACH))
    return reach * deviation * steps.step_ms(decode_batch(steps, load, np.sqrt(rivals)))


def repeated(steps: StepModel, load: Load) -> Steady:
    """A wave that comes back for ever, in the order and with the stagger that it left with."""
    wave = _wave(steps, load, opening=False)
    answer, decode_ms, places = wave.asked.answer_steps, wave.decode_ms, _places(wave.size)
    waiting = (load.concurrency / wave.asked.running - 1) * wave.size  # for a slot, on this rank
    slow_ms = np.maximum((wave.end_ms - wave.first_ms) / (wave.span_steps + TINY), decode_ms)
    backlog_steps = np.maximum(wave.span_steps - answer, 0)  # of the wave, left when its first answer ends

    lead_ms = _return_steps(steps, wave, backlog_steps, slow_ms) * decode_ms
    # Requests that wait for a slot start the next wave early.
    early_ms = np.where(wave.span_steps > 0, waiting * wave.stagger_steps * decode_ms, lead_ms)
    hidden_ms = np.minimum(waiting, 1) * early_ms
    gap_ms = np.maximum(lead_ms - hidden_ms - backlog_steps * decode_ms, 0)  # fast steps between two waves
    cycle_ms = wave.round_ms + gap_ms

    # Answers end one stagger apart: in the backlog's slow steps, the gap's fast ones, then the next wave's.
    behind = places * wave.stagger_steps
    sent_ms = behind * slow_ms - np.clip(behind - backlog_steps, 0, gap_ms / decode_ms) * (
        slow_ms - decode_ms
    )
    until_wave_ms = backlog_steps * slow_ms + gap_ms - sent_ms
    # In mixed steps, a late token is made up for by a prompt that misses no step.
    late = 1 - wave.mixes
    ttft_ms = until_wave_ms + wave.queued_first_token_ms(places + waiting, cycle_ms, late)
    ttft_ms = np.maximum(ttft_ms, wave.lead_ms + wave.first_ms)
    begun_ms = until_wave_ms + wave.first_token_ms(places) + late * wave.late_ms(places)
    answer_ms = np.maximum(cycle_ms - begun_ms, answer * decode_ms)
    state = _steady(steps, load, wave, ttft_ms, answer_ms, load.concurrency / wave.asked.running * cycle_ms)
    return replace(state, backlog=(backlog_steps > 0) & (answer > 0))


def _return_steps(steps: StepModel, wave: Wave, backlog_steps: Any, slow_ms: Any) -> Any:
    """From the end of a wave's first answer until its client's next prompt starts. The backlog's are slow."""
    answer, period = wave.asked.answer_steps, steps.scheduling.wait_steps
    slow_steps = np.minimum(backlog_steps, wave.lead_ms / slow_ms)
    front_steps = slow_steps + (wave.lead_ms - slow_steps * slow_ms) / wave.decode_ms
    still_busy = np.clip(wave.span_steps * wave.decode_ms / wave.lead_ms, 0, 1)
    return next_start(answer + front_steps + still_busy * IN_FLIGHT_STEPS, period) - answer


def _wave(steps: StepModel, load: Load, opening: bool) -> Wave:
    asked, policy = demand(steps, load, burst=opening), steps.scheduling
    tokens, chunks, answer = asked.tokens, asked.chunks, asked.answer_steps
    size = _busiest_rank(steps, load, asked)
    decode_ranks = asked.running / size
    size = np.where(_prefills_in_turn(steps, load, asked), asked.running, size)
    ranks = asked.running / size
    # An idle engine starts on the first prompt alone. With one tokeniser, the other ranks are a step behind.
    lagging = (ranks > 1) & (policy.tokenisers == 1)
    head_steps = np.where(lagging | (policy.wait_steps > 1), chunks, np.maximum(chunks, 1))
    first_steps, all_steps = np.ceil(head_steps - TINY), _steps_through(size - 1, head_steps, chunks)

    decoding = np.minimum(size - 1, answer / chunks)
    if opening:  # the number of answers under way rises from none
        decoding = decoding * (1 - decoding / np.maximum(2 * size - 2, 1))
    decoding = policy.mixes * ranks * decoding

    def step_ms(chunk_tokens: Any, beside: Any, progress: float) -> Any:
        return prefill_step_ms(steps, load, prefill_batch(steps, load, chunk_tokens, ranks, beside, progress))

    # Two steps are unlike the rest: a short first prompt's, and the last.
    alone = head_steps > chunks
    full_steps = all_steps - alone - 1
    last_tokens = np.maximum((size - alone) * tokens - full_steps * asked.budget, 1)
    head_ms = step_ms(tokens, np.where(opening, 0, decoding), 1) if alone.any() else 0.0
    last_ms = step_ms(last_tokens, decoding, 1) if (full_steps >= 0).any() else head_ms
    full_ms = step_ms(asked.budget, decoding, 0.5) if (full_steps > 0).any() else last_ms
    own_last_ms = np.where(first_steps < all_steps, full_ms, last_ms)
    first_ms = np.where(alone, head_ms, (first_steps - 1) * full_ms + own_last_ms)
    prefill = prefill_batch(steps, load, size * tokens / all_steps, ranks, decoding)

    decoding = size
    if opening:  # the first answers end before the last, and the batch dwindles
        apart = policy.mixes * (all_steps - first_steps) / np.maximum(size - 1, 1)
        ahead = np.minimum(size - 1, np.floor(answer / (apart + TINY)))
        decoding = (ahead + 1) * (1 - ahead * apart / (2 * answer + TINY))
    decode = replace(
        decode_batch(steps, load, 1.0),
        decode_requests=decoding * ranks / decode_ranks,
        decode_ranks=decode_ranks,
    )
    lag_ms = np.where(
        lagging, np.maximum(np.where(alone, head_ms, last_ms), (ranks - 1) * asked.tokenise_ms), 0
    )
    return Wave(
        asked=asked,
        size=size,
        lead_ms=asked.front_ms + (steps.layout.pp - 1) * first_ms / first_steps,
        first_ms=first_ms + lag_ms,
        later_ms=full_ms,
        last_ms=last_ms,
        pace_ms=asked.tokenise_ms * np.maximum(ranks / policy.tokenisers, 1),
        decode_ms=steps.step_ms(decode),
        mixes=np.maximum(policy.mixes, answer == 0),  # an answer of one token ends with its own prefill
        blocks=policy.blocks,
        head_steps=head_steps,
        decode=decode,
        prefill=prefill,
    )


def _busiest_rank(steps: StepModel, load: Load, asked: Demand) -> Any:
    """Its requests. API servers that balance by old reports soon pick the same rank twice."""
    collides = (steps.scheduling.balancers > 1) & (asked.running >= 2 + np.sqrt(steps.layout.dp) / 2)
    return np.minimum(np.ceil(asked.per_rank) + np.where(collides, 1, 0), load.slots)


def _prefills_in_turn(steps: StepModel, load: Load, asked: Demand) -> Any:
    """Whether one tokeniser feeds several ranks so slowly that they work one after another, as one would."""
    shared = (asked.ranks > 1) & (steps.scheduling.tokenisers == 1)
    if not shared.any():
        return shared
    chunk = prefill_batch(steps, load, np.minimum(asked.tokens, asked.budget), 1)
    return shared & (asked.tokenise_ms > asked.own_steps * prefill_step_ms(steps, load, chunk))


def _steps_through(place: Any, head_steps: Any, chunks: Any) -> Any:
    """Whole steps until the prompt at `place` is done. A place between two takes their weighted mean."""
    before = np.floor(place)
    low, high = (np.ceil(head_steps + whole * chunks - TINY) for whole in (before, before + 1))
    return low + (place - before) * (high - low)


def _places(count: Any) -> Any:
    """Those of the requests at the quantiles."""
    return np.clip(QUANTILES * count - 0.5, 0, count - 1)


def _steady(
    steps: StepModel, load: Load, wave: Wave, ttft_ms: Any, answer_ms: Any, duration_ms: Any
) -> Steady:
    """All of `concurrency` requests complete in `duration_ms`."""
    token_ms = tpot_ms(steps, load, answer_ms, wave.decode_ms)
    mixed_steps = np.minimum(wave.mixes * wave.all_later_steps, wave.asked.answer_steps)
    busy_ms = wave.prefill_ms + (wave.asked.answer_steps - mixed_steps) * wave.decode_ms
    return Steady(
        step_ms=wave.decode_ms,
        ttft_quantiles_ms=np.sort(ttft_ms, axis=0),
        tpot_quantiles_ms=np.sort(
            tpot_ms(steps, load, answer_ms / wave.asked.answer_skew, wave.decode_ms), axis=0
        ),
        ttft_mean_ms=ttft_ms.mean(axis=0),
        tpot_mean_ms=token_ms.mean(axis=0),
        request_rate=1e3 * load.concurrency / duration_ms,
        running=wave.asked.running,
        prefill_share=(wave.prefill_ms - mixed_steps * np.minimum(wave.decode_ms, wave.last_ms)) / busy_ms,
        saturated=load.concurrency > wave.asked.running,
        decode=wave.decode,
        prefill=wave.prefill,
        prefill_step_share=wave.prefill_ms / busy_ms,
    )
