"""What the host CPU adds to a step."""

from typing import Any

from dsv41sim.ledger.numeric import minimum
from dsv41sim.timing.arithmetic import exceeds, mix, padded, smooth_max
from dsv41sim.timing.batch import Batch, Rows
from dsv41sim.timing.constants import Constants
from dsv41sim.timing.datasheet import DECODER, ENCODER
from dsv41sim.timing.inputs import StepInputs

LAUNCH_OVERLAP_POWER = 8  # the host launches while the GPU works, so a step is nearly the longer of the two
STREAM_ROWS = (
    900  # assumed: streaming levels off here, as wide EP in production keeps 80% of its offline rate
)


def host_us(batch: Batch, rows: Rows, gpu_us: Any, inputs: StepInputs, constants: Constants) -> Any:
    """Work between steps, and the time that the GPU waits for kernels to be launched."""
    host = inputs.host
    streamed_rows = rows.host_rows * STREAM_ROWS / padded(rows.host_rows, STREAM_ROWS)
    serving_us = constants.request_step_us * rows.requests + constants.stream_row_us * streamed_rows
    between_us = (1e3 * constants.step_ms + host.live * serving_us) / host.speed
    launching_us = _launching_us(batch, rows, inputs, constants) / host.speed
    return between_us + smooth_max(gpu_us, launching_us, LAUNCH_OVERLAP_POWER) - gpu_us


def _launching_us(batch: Batch, rows: Rows, inputs: StepInputs, constants: Constants) -> Any:
    """A full graph launches at no cost, a piecewise one leaves attention to the host, and no graph all."""
    host, layers, layout = inputs.host, inputs.datasheet.layers, inputs.layout
    step_rows = batch.prefill_tokens + rows.decode[ENCODER]
    outside = exceeds(step_rows, host.prompt_graph_tokens)
    # One decoding request can push the skipped decoder out of a graph that a lone chunk fits.
    decoder_outside = minimum(outside, exceeds(rows.rank[DECODER], host.decoder_graph_tokens))
    with_prompts = layers[ENCODER] * mix(outside, 1, constants.piecewise_share)
    with_prompts = with_prompts + layers[DECODER] * mix(decoder_outside, 1, constants.piecewise_share)
    decode_outside = exceeds(step_rows, host.decode_graph_tokens)
    decode_share = mix(decode_outside, 1, host.piecewise_decode * constants.piecewise_share)
    decode_only = (layers[ENCODER] + layers[DECODER]) * decode_share
    eager_layers = mix(minimum(batch.prefill_tokens, 1), with_prompts, decode_only)
    layer_us = constants.eager_layer_us * (1 + constants.eager_tp * exceeds(layout.tp, 1))
    return eager_layers * layer_us / layout.pp
