"""A load on one replica, the steps that it makes, and the state that it settles in. Values may be arrays."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsv41sim.timing.batch import Batch
from dsv41sim.timing.step import StepModel


@dataclass(frozen=True)
class Load:
    """What one replica is asked to do."""

    input_tokens: Any
    cached_tokens: Any
    output_tokens: Any
    images: Any
    slots: Any  # requests that one attention rank can run at once
    varied: Any  # lengths differ between requests, so they do not move in waves
    requests: Any = 1.0
    request_rate: Any = 0.0  # per second


@dataclass(frozen=True)
class Steady:
    step_ms: Any  # a step without prompts; in a prefill or vision pool, that pool's step
    ttft_ms: Any
    tpot_ms: Any
    request_rate: Any  # completed per second
    running: Any  # requests admitted at once
    prefill_share: Any  # of the GPUs' busy time
    saturated: Any  # requests wait for a free slot, or arrive faster than they are served
    decode: Batch
    prefill: Batch
    prefill_step_share: Any  # of the time, in steps that hold prompts
    backlog: Any = False  # prompts stand in a queue that never drains


def new_tokens(steps: StepModel, load: Load) -> Any:
    """Rows that prefill computes. A full hit still computes its last token."""
    replayed = np.minimum(load.cached_tokens, steps.scheduling.replay_rows)
    return np.maximum(load.input_tokens - load.cached_tokens + replayed, 1)


def decode_batch(steps: StepModel, load: Load, requests: Any, whole: bool = False) -> Batch:
    """`requests` of the replica, dealt round its ranks."""
    per_rank = requests / steps.layout.dp
    per_rank = np.ceil(per_rank) if whole else np.maximum(per_rank, np.minimum(requests, 1))
    ranks = np.maximum(requests / np.maximum(per_rank, 1e-9), 1)
    return Batch(per_rank, load.input_tokens + load.output_tokens / 2, decode_ranks=ranks)


def prefill_batch(steps: StepModel, load: Load, tokens: Any, ranks: Any, riders: Any = 0.0) -> Batch:
    """The mean step of a prefill, with `riders` of the replica's requests decoding in it."""
    new = new_tokens(steps, load)
    return replace(
        decode_batch(steps, load, riders),
        prefill_tokens=tokens,
        prefill_past_tokens=load.input_tokens - (new + np.minimum(tokens, new)) / 2,
        prefill_requests=np.maximum(tokens / new, 1),
        prefill_ranks=np.clip(ranks, 1, steps.layout.dp),
    )


def prefill_step_ms(steps: StepModel, load: Load, batch: Batch) -> Any:
    images = load.images * batch.prefill_tokens / new_tokens(steps, load)
    return steps.step_ms(batch) + images * steps.image_ms


def answer_steps(steps: StepModel, load: Load) -> Any:
    """The first token comes from prefill."""
    return (load.output_tokens - 1) / steps.drafting.accept_length


def median_tpot_ms(steps: StepModel, load: Load, decode_ms: Any, step_ms: Any) -> Any:
    return np.maximum(
        decode_ms / np.maximum(load.output_tokens - 1, 1), step_ms / steps.drafting.accept_length
    )


def mean_prefill_ms(steps: StepModel, load: Load, mean: Batch, riders: Any, ending: Any) -> Any:
    """Time is far from linear in tokens, so the share of steps `ending` a lone prompt is priced apart."""
    chunk, tokens = steps.scheduling.chunk_tokens, mean.prefill_tokens
    last = np.minimum((new_tokens(steps, load) - 1) % chunk + 1, tokens)
    ending = np.minimum(ending, np.maximum(chunk - tokens, 0) / np.maximum(chunk - last, 1e-9))
    fuller = last + (tokens - last) / np.maximum(1 - ending, 1e-6)
    return sum(
        share * prefill_step_ms(steps, load, prefill_batch(steps, load, size, mean.prefill_ranks, riders))
        for share, size in ((ending, last), (1 - ending, fuller))
        if share.any()
    )
