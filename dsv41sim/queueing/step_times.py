"""The times of the steps that scattered requests make."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsv41sim.queueing.demand import TINY, Demand, largest_of
from dsv41sim.queueing.load import (
    Load,
    decode_batch,
    prefill_batch,
    prefill_step_ms,
    where,
)
from dsv41sim.queueing.step_counts import StepCounts
from dsv41sim.timing.batch import Batch
from dsv41sim.timing.step import StepModel


@dataclass(frozen=True)
class StepTimes:
    decode_ms: Any
    prefill_ms: Any  # the mean step with prompts
    prompt_ms: Any  # all the steps of a prompt that meets no other
    decode: Batch
    prefill: Batch


def rough_step_ms(steps: StepModel, load: Load, asked: Demand) -> tuple[Any, Any]:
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


def time_steps(
    steps: StepModel, load: Load, asked: Demand, counts: StepCounts, decoding: Any, chunk_ms: Any
) -> StepTimes:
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
    return StepTimes(
        decode_ms=steps.step_ms(decode),
        prefill_ms=lone_share * last_ms + (1 - lone_share) * fuller_ms,
        prompt_ms=(asked.own_steps - 1) * fuller_ms + last_ms,
        decode=decode,
        prefill=prefill_batch(steps, load, tokens, ranks, beside),
    )
