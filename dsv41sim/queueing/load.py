"""A load on one replica, the steps that it makes, and the state that it settles in. Values may be arrays."""

from collections.abc import Callable
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import numpy as np

from dsv41sim.ledger.numeric import ceil_div, maximum, minimum
from dsv41sim.timing.batch import Batch
from dsv41sim.timing.step import StepModel

# A latency is held as its values at these quantiles, on a first axis. Their average is its mean.
QUANTILES = np.array([[0.1], [0.3], [0.5], [0.7], [0.9]])
MEDIAN = 2


@dataclass(frozen=True)
class Load:
    """What one replica is asked to do."""

    input_tokens: Any
    cached_tokens: Any
    output_tokens: Any
    images: Any
    slots: Any  # requests that one attention rank can run at once
    varied: Any  # lengths differ between requests
    concurrency: Any = 1.0
    request_rate: Any = 0.0  # per second
    requests: Any = 0.0  # in a benchmark's run; 0 for a load that lasts


@dataclass(frozen=True)
class Steady:
    step_ms: Any  # a step without prompts; in a prefill or vision pool, that pool's step
    ttft_quantiles_ms: Any
    tpot_quantiles_ms: Any
    ttft_mean_ms: Any
    tpot_mean_ms: Any
    request_rate: Any  # completed per second
    running: Any  # requests admitted at once
    prefill_share: Any  # of the GPUs' busy time
    saturated: Any  # requests wait for a free slot, or arrive faster than they are served
    decode: Batch
    prefill: Batch
    prefill_step_share: Any  # of the time, in steps that hold prompts
    backlog: Any = False  # prompts stand in a queue that never drains
    replayed: Any = False  # the latencies and the rate come from a short replay

    @property
    def ttft_ms(self) -> Any:
        return self.ttft_quantiles_ms[MEDIAN]

    @property
    def tpot_ms(self) -> Any:
        return self.tpot_quantiles_ms[MEDIAN]


def constant(latency_ms: Any) -> Any:
    """The quantiles of a latency that is the same for every request."""
    return latency_ms + 0 * QUANTILES


def where(mask: Any, chosen: Any, other: Any) -> Any:
    """`np.where`, over the fields of two records."""
    if is_dataclass(chosen):
        parts = vars(chosen).items()
        record: Any = type(chosen)
        return record(**{name: where(mask, part, getattr(other, name)) for name, part in parts})
    return None if chosen is None else np.where(mask, chosen, other)


def select(*cases: tuple[Any, Callable[[], Any]]) -> Any:
    """`np.select` over records. The masks cover every point, and a case without points is not computed."""
    found = None
    for mask, compute in cases:
        if np.any(mask):
            found = compute() if found is None else where(mask, compute(), found)
    return found


def new_tokens(steps: StepModel, load: Load) -> Any:
    """Rows that prefill computes. A full hit still computes its last token."""
    replayed = minimum(load.cached_tokens, steps.scheduling.replay_rows)
    return maximum(load.input_tokens - load.cached_tokens + replayed, 1)


def decode_batch(steps: StepModel, load: Load, requests: Any, whole: bool = False) -> Batch:
    """`requests` of the replica, spread evenly over its ranks."""
    per_rank = requests / steps.layout.dp
    per_rank = (
        ceil_div(requests, steps.layout.dp.astype(int)) if whole else maximum(per_rank, minimum(requests, 1))
    )
    ranks = maximum(requests / maximum(per_rank, 1e-9), 1)
    return Batch(per_rank, load.input_tokens + load.output_tokens / 2, decode_ranks=ranks)


def prefill_batch(
    steps: StepModel, load: Load, tokens: Any, ranks: Any, decoding: Any = 0.0, progress: Any = 0.5
) -> Batch:
    """A step with `tokens` of prompts on each of `ranks`, and `decoding` of the replica's other requests.

    `progress` says how far a prompt of several chunks has come, from 0 at its first to 1 at its last.
    """
    new = new_tokens(steps, load)
    return replace(
        decode_batch(steps, load, decoding),
        prefill_tokens=tokens,
        prefill_past_tokens=load.input_tokens - new + progress * maximum(new - tokens, 0),
        prefill_requests=maximum(tokens / new, 1),
        prefill_ranks=minimum(maximum(ranks, 1), steps.layout.dp),
    )


def prefill_step_ms(steps: StepModel, load: Load, batch: Batch) -> Any:
    images = load.images * batch.prefill_tokens / new_tokens(steps, load)
    return steps.step_ms(batch) + images * steps.image_ms


def tpot_ms(steps: StepModel, load: Load, answer_ms: Any, step_ms: Any) -> Any:
    """From the time after an answer's first token. An answer of one token takes a step's."""
    return np.maximum(
        answer_ms / np.maximum(load.output_tokens - 1, 1), step_ms / steps.drafting.accept_length
    )
