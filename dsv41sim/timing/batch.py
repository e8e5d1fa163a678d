"""What one engine step holds: its requests, and their rows in each stage of the model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.timing.constants import Constants
from dsv41sim.timing.datasheet import DRAFT
from dsv41sim.timing.inputs import Rig


@dataclass(frozen=True)
class Batch:
    """One step of the busiest attention rank. Fields are floats, or arrays that broadcast."""

    decode_requests: Any = 0.0
    context_tokens: Any = 0.0  # mean over those requests
    prefill_tokens: Any = 0.0
    prefill_past_tokens: Any = 0.0  # mean positions before each prompt's tokens in this step
    prefill_requests: Any = 1.0
    verify_rows: Any = None  # per request; the drafts and the model's own row if unset
    decode_ranks: Any = None  # attention ranks with such a load; all if unset
    prefill_ranks: Any = None


class Rows(NamedTuple):
    """Rows of one rank and of all ranks, as (stage, point); and where they stand in their sequences."""

    decode: Any
    prefill: Any
    both: Any
    own: Any  # of those, one GPU's, where the GPUs of a rank share a prompt
    group: Any
    runs: Any  # passes that a stage makes in this step
    requests: Any
    prompts: Any
    context: Any
    prompt_context: Any
    rows_per_request: Any
    host_rows: Any  # decoded by the ranks that share a host


def batch_rows(batch: Batch, x: Rig, k: Constants) -> Rows:
    verified = batch.verify_rows
    if verified is None:
        verified = (
            1 + x.drafts * (1 + x.adaptive * x.drafts * batch.decode_requests / k.adaptive_rows) ** -0.25
        )
    # A pipeline works on `pp` parts of the batch at once, and a step takes one part through every stage.
    requests = np.maximum(batch.decode_requests / x.pp, np.minimum(batch.decode_requests, 1))
    decode_ranks = x.dp if batch.decode_ranks is None else batch.decode_ranks
    prefill_ranks = x.dp if batch.prefill_ranks is None else batch.prefill_ranks
    sharing_ranks = np.minimum(prefill_ranks * x.cp_ranks, x.dp)
    share = prefill_ranks / sharing_ranks / x.pp
    prompts = np.minimum(batch.prefill_requests, batch.prefill_tokens)
    tokens = batch.prefill_tokens * share
    tail = np.minimum(tokens, np.maximum(prompts, 1e-9) * x.tail_rows * share)
    slower = np.where(x.live, np.maximum(k.live_prefill, 1), 1)

    checked, drafted = requests * verified, requests * x.drafts
    decode = np.stack(np.broadcast_arrays(checked, checked, checked, drafted))
    prefill = np.stack(np.broadcast_arrays(tokens * slower, tail * slower, prompts * share, 0.0))
    runs = np.ones_like(decode)
    runs[DRAFT] = x.draft_passes * np.minimum(requests, 1)
    piece = batch.prefill_tokens / np.maximum(prompts, 1)
    return Rows(
        decode,
        prefill,
        both=decode + prefill,
        own=decode + prefill / x.cp_in_rank,
        group=decode * decode_ranks + prefill * sharing_ranks,
        runs=runs,
        requests=requests,
        prompts=prompts * share,
        context=batch.context_tokens,
        prompt_context=batch.prefill_past_tokens + piece / 2,
        rows_per_request=verified,
        host_rows=requests * (1 + x.drafts) * np.minimum(decode_ranks, x.host_ranks),
    )


def flattened(batch: Batch) -> tuple[Batch, tuple[int, ...]]:
    given = {name: value for name, value in vars(batch).items() if value is not None}
    arrays = dict(zip(given, np.broadcast_arrays(*given.values()), strict=True))
    flat = Batch(**{name: np.ravel(array).astype(float) for name, array in arrays.items()})
    return flat, arrays["decode_requests"].shape
