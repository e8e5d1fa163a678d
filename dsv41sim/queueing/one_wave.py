"""One wave of like requests, in seconds by operator: all prompts are prefilled, then all answers decoded.

This is the closed loop without its overlaps and waits, so it is plain arithmetic and also runs on symbols.
Each value is an array of one number or expression.
"""

from typing import Any

from dsv41sim.ledger.numeric import ceil_div
from dsv41sim.queueing.load import Load, decode_batch, new_tokens, prefill_batch
from dsv41sim.timing.step import StepModel

Seconds = dict[str, Any]


def decode_step_s(steps: StepModel, load: Load) -> Seconds:
    times_ms = steps.breakdown_ms(decode_batch(steps, load, load.concurrency, whole=True))
    return {name: 1e-3 * time_ms for name, time_ms in times_ms.items()}


def prefill_s(steps: StepModel, load: Load, in_one_step: bool = False) -> Seconds:
    """The busiest rank's prompts, in equal chunks."""
    spread = decode_batch(steps, load, load.concurrency, whole=True)
    tokens = spread.decode_requests * new_tokens(steps, load)
    chunks = 1 if in_one_step else ceil_div(tokens, steps.scheduling.chunk_tokens.astype(int))
    times_ms = steps.breakdown_ms(prefill_batch(steps, load, tokens / chunks, spread.decode_ranks))
    return {name: 1e-3 * chunks * time_ms for name, time_ms in times_ms.items()}


def request_s(steps: StepModel, load: Load) -> Seconds:
    """From sending a request to its last token."""
    decoding, prefilling = decode_step_s(steps, load), prefill_s(steps, load)
    drafting, per_rank = steps.drafting, ceil_div(load.concurrency, steps.layout.dp.astype(int))
    answer_steps = (load.output_tokens - 1) / drafting.accept_length
    return {name: prefilling[name] + answer_steps * decoding[name] for name in decoding} | {
        "vision": 1e-3 * per_rank * load.images * steps.image_ms,
        "front end": 1e-3 * steps.host_ms(load.input_tokens),
    }
