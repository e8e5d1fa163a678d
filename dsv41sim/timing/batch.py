"""What one engine step holds: its requests, and their rows in each stage of the model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.ledger.numeric import maximum, minimum
from dsv41sim.timing.constants import Constants
from dsv41sim.timing.inputs import StepInputs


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
    """A step's rows as (stage, point), and the sequences that they belong to."""

    decode: Any  # of one rank
    prefill: Any
    rank: Any  # both kinds
    gpu: Any  # of those, one GPU's, where the GPUs of a rank share a prompt
    replica: Any  # of all ranks
    passes: Any  # that a stage makes in this step
    requests: Any
    prompts: Any
    context: Any
    prompt_context: Any
    rows_per_request: Any
    host_rows: Any  # decoded by the ranks that share a host


def batch_rows(batch: Batch, inputs: StepInputs, constants: Constants) -> Rows:
    layout, drafting = inputs.layout, inputs.drafting
    drafts, verified = drafting.draft_tokens, batch.verify_rows
    if verified is None:
        crowding = drafting.adaptive * drafts * batch.decode_requests / constants.adaptive_rows
        verified = 1 + drafts * (1 + crowding) ** -0.25
    # A pipeline works on `pp` parts of the batch at once, and a step takes one part through every stage.
    requests = maximum(batch.decode_requests / layout.pp, minimum(batch.decode_requests, 1))
    decode_ranks = layout.dp if batch.decode_ranks is None else batch.decode_ranks
    prefill_ranks = layout.dp if batch.prefill_ranks is None else batch.prefill_ranks
    sharing_ranks = minimum(prefill_ranks * layout.cp_ranks, layout.dp)
    share = prefill_ranks / sharing_ranks / layout.pp
    prompts = minimum(batch.prefill_requests, batch.prefill_tokens)
    tokens = batch.prefill_tokens * share
    decoder_tokens = minimum(tokens, prompts * inputs.attention.decoder_rows * share)

    decode = _stages(requests * verified, requests * verified, requests * verified, requests * drafts)
    prefill = _stages(tokens, decoder_tokens, prompts * share, 0.0)
    return Rows(
        decode,
        prefill,
        rank=decode + prefill,
        gpu=decode + prefill / layout.cp_gpus,
        replica=decode * decode_ranks + prefill * sharing_ranks,
        passes=_stages(1.0, 1.0, 1.0, drafting.passes * minimum(requests, 1)),
        requests=requests,
        prompts=prompts * share,
        context=batch.context_tokens,
        prompt_context=batch.prefill_past_tokens + batch.prefill_tokens / maximum(prompts, 1) / 2,
        rows_per_request=verified,
        host_rows=requests * (1 + drafts) * minimum(decode_ranks, inputs.host.ranks),
    )


def flattened(batch: Batch) -> tuple[Batch, tuple[int, ...]]:
    given = {name: value for name, value in vars(batch).items() if value is not None}
    arrays = dict(zip(given, np.broadcast_arrays(*given.values()), strict=True))
    flat = Batch(
        **{name: np.ravel(array).astype(np.result_type(array, float)) for name, array in arrays.items()}
    )
    return flat, arrays["decode_requests"].shape


def _stages(encoder: Any, decoder: Any, head: Any, draft: Any) -> Any:
    return np.stack(np.broadcast_arrays(encoder, decoder, head, draft))
