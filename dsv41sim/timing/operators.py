"""What a step asks of each family of kernels, and the time that this takes. Values are (stage, point)."""

from typing import Any, NamedTuple

import numpy as np

from dsv41sim.ledger.numeric import maximum, minimum
from dsv41sim.timing.arithmetic import exceeds, padded, smooth_max
from dsv41sim.timing.batch import Rows
from dsv41sim.timing.constants import Constants
from dsv41sim.timing.datasheet import ENCODER, KeyTerms
from dsv41sim.timing.inputs import StepInputs, Timed
from dsv41sim.timing.kernel import OVERLAP_POWER

# Assumptions: the published runs cannot tell these from nearby values.
TILE_ROWS = 48  # a dense product takes as long as one of about so many rows, or more
EXPERT_TILE_ROWS = 8  # the same for one expert, whose kernels put the rows on a tile's short side
DENSE_UNPACK_ROWS = 64  # that share one conversion of a dense weight
SCAN_TILE_ROWS = 16
SMALL_BATCH_ROWS = 10  # about the most that the engines' fused decode kernels take
SCORE_BYTES = 4  # an index score is written once and read once, in 16 bits
SAMPLING_PASSES = 5  # over a row of FP32 logits
ENGRAM_FETCH_US = 50  # for each table off the GPU, beyond what prefetching hides

_IN_LAYERS = np.array([[1], [1], [0], [0]])  # the head and the drafter are never offloaded


class Demand(NamedTuple):
    """Calls of one kernel family, and their bytes and FLOPs as times at datasheet rates."""

    kernel: Timed
    calls: Any
    memory_us: Any
    compute_us: Any
    unpack_us: Any = 0.0  # converting weights, on the CUDA cores while the tensor cores multiply


class Routed(NamedTuple):
    """One layer's load on the busiest GPU in one pass."""

    experts: Any
    pairs: Any


def kernel_time_us(demand: Demand, rows: Rows, constants: Constants) -> Any:
    kernel = demand.kernel
    memory_us = demand.memory_us * (1 + kernel.memory_overhead * constants.memory_overhead)
    compute_us = demand.compute_us * (1 + kernel.compute_overhead * constants.compute_overhead)
    work_us = smooth_max(memory_us, smooth_max(compute_us, demand.unpack_us, OVERLAP_POWER), OVERLAP_POWER)
    fusion = 1 + constants.small_batch_gain / (1 + (rows.rank[ENCODER] / SMALL_BATCH_ROWS) ** 2)
    floor_us = demand.calls * (kernel.floor_us * constants.launch / fusion)
    return smooth_max(floor_us, work_us, 1 + constants.launch_overlap)


def demands(rows: Rows, routed: Routed, inputs: StepInputs, constants: Constants) -> dict[str, Demand]:
    scan, select = _indexer(rows, inputs, constants)
    return {
        "experts": _experts(rows, routed, inputs, constants),
        "dense": _dense(rows, inputs, constants),
        "attention": _attention(rows, inputs, constants),
        "indexer": scan,
        "top-k": select,
        "mhc": _mhc(rows, inputs),
    }


def norms_us(rows: Rows, inputs: StepInputs, constants: Constants) -> Any:
    sheet = inputs.datasheet
    row_us = constants.elementwise_passes * sheet.row_bytes * sheet.byte_us
    return sheet.layers * rows.gpu * row_us


def serial_mhc_us(rows: Rows, inputs: StepInputs, constants: Constants) -> Any:
    serial = exceeds(rows.rank, inputs.attention.overlapped_mhc_rows)
    return serial * inputs.datasheet.mhc.calls * rows.passes * constants.serial_mhc_us


def engram_us(rows: Rows, inputs: StepInputs, constants: Constants) -> Any:
    sheet, engram = inputs.datasheet, inputs.engram
    reads_us = sheet.engram_tables * engram.host_reads * constants.engram_read_us
    wait_us = sheet.engram_tables * engram.off_gpu * ENGRAM_FETCH_US
    return wait_us * rows.passes + (sheet.engram_bytes * engram.byte_us + reads_us) * rows.rank


def sampling_us(sampled_rows: Any, inputs: StepInputs) -> Any:
    return SAMPLING_PASSES * inputs.datasheet.logits_bytes * inputs.datasheet.byte_us * sampled_rows


def _offload_slowdown(inputs: StepInputs) -> Any:
    return 1 + _IN_LAYERS * (inputs.weights.offload_slowdown - 1)


def _dense(rows: Rows, inputs: StepInputs, constants: Constants) -> Demand:
    replicated, sharded, weights = inputs.datasheet.replicated, inputs.datasheet.sharded, inputs.weights
    tp = inputs.layout.attention_tp
    read_us = replicated.read_us + sharded.read_us / tp
    traffic_us = replicated.traffic_us + sharded.traffic_us / tp
    compute_us = replicated.compute_us + sharded.compute_us / tp
    unpack_us = read_us * (weights.unpacks_dense * weights.sm_gb_s / constants.dense_unpack_gb_s)
    return Demand(
        inputs.timed.gemm,
        calls=(replicated.calls + sharded.calls) * rows.passes,
        memory_us=read_us * _offload_slowdown(inputs) * rows.passes + traffic_us * rows.gpu,
        compute_us=compute_us * padded(rows.gpu, TILE_ROWS * rows.passes),
        unpack_us=unpack_us * padded(rows.gpu / DENSE_UNPACK_ROWS, rows.passes),
    )


def _experts(rows: Rows, routed: Routed, inputs: StepInputs, constants: Constants) -> Demand:
    expert, weights, timed = inputs.datasheet.experts, inputs.weights, inputs.timed
    passes = maximum(rows.passes, 1)
    read_us = passes * expert.read_us * weights.expert_share
    narrowness = 1 + constants.expert_tile_width / weights.expert_width
    compute_us = passes * expert.compute_us * (weights.expert_share * narrowness)
    unpack_us = read_us * (weights.unpacks_experts * weights.sm_gb_s / constants.expert_unpack_gb_s)
    return Demand(
        # Tiles, narrow shards and unpacking are counted here, and what is left is a dense product's overhead.
        timed.moe._replace(compute_overhead=timed.gemm.compute_overhead),
        calls=inputs.datasheet.moe_layers * rows.passes,
        memory_us=read_us * _offload_slowdown(inputs) * routed.experts
        + passes * expert.traffic_us * routed.pairs,
        compute_us=compute_us * padded(routed.pairs, EXPERT_TILE_ROWS * routed.experts),
        unpack_us=unpack_us * padded(routed.pairs / constants.expert_unpack_rows, routed.experts),
    )


class _KeyWork(NamedTuple):
    read_us: Any
    compute_us: Any
    scores: Any


def _key_work(terms: KeyTerms, count: Any, reads: Any, context: Any, tile_rows: float = 0) -> _KeyWork:
    """`count` rows at this context, whose sequences make so many `reads` of a whole bank."""
    if not count.any():
        return _KeyWork(0.0, 0.0, 0.0)
    keys = minimum(context * terms.keys_per_position, terms.limit)

    def total(per_key: Any) -> Any:
        return np.einsum("tsn,tsn->sn", keys, np.broadcast_to(per_key, keys.shape))

    tiled = padded(count, tile_rows * minimum(count, 1)) if tile_rows else count
    read_us = total(terms.own_read_us) * count + total(terms.shared_read_us) * reads
    return _KeyWork(read_us, total(terms.compute_us) * tiled, total(terms.calls) * count)


def _scaled(kernel: Timed, overhead: Any) -> Timed:
    return Timed(kernel.floor_us, kernel.memory_overhead * overhead, kernel.compute_overhead * overhead)


def _attention(rows: Rows, inputs: StepInputs, constants: Constants) -> Demand:
    sheet, heads, layout = inputs.datasheet, inputs.attention, inputs.layout
    prompt_rows = rows.prefill / layout.cp_gpus
    decode = _key_work(sheet.decode_attention, rows.decode, rows.requests * rows.passes, rows.context)
    prefill = _key_work(sheet.prefill_attention, prompt_rows, rows.prompts * rows.passes, rows.prompt_context)
    query_rows = rows.decode * heads.decode_share + prompt_rows * heads.prefill_share
    return Demand(
        _scaled(inputs.timed.attention, constants.attention_overhead),
        calls=sheet.layers * rows.passes,
        memory_us=(decode.read_us + prefill.read_us) / layout.kv_shards + sheet.query_traffic_us * query_rows,
        compute_us=decode.compute_us * heads.decode_share + prefill.compute_us * heads.prefill_share,
    )


def _indexer(rows: Rows, inputs: StepInputs, constants: Constants) -> tuple[Demand, Demand]:
    """Scoring the keys, and selecting the best. TP divides neither, unless the release shards the rows."""
    sheet, kind = inputs.datasheet, inputs.attention
    prompt_rows = rows.prefill / (inputs.layout.cp_gpus * kind.indexer_shards)
    decode_reads, prompt_reads = rows.requests * rows.passes, rows.prompts * rows.passes
    decode = _key_work(sheet.decode_scan, rows.decode, decode_reads, rows.context, SCAN_TILE_ROWS)
    prefill = _key_work(sheet.prefill_scan, prompt_rows, prompt_reads, rows.prompt_context, SCAN_TILE_ROWS)
    keys_per_position = (sheet.decode_scan.calls * sheet.decode_scan.keys_per_position).sum(axis=0)
    slots = keys_per_position * maximum(rows.context, kind.capacity_tokens)
    extra_bytes = rows.decode * slots * (kind.torch_decode * constants.torch_slot_bytes)
    extra_bytes = extra_bytes + prefill.scores * (2 * kind.torch_heads * constants.torch_score_passes)
    calls = sheet.scan_calls * rows.passes
    scan = Demand(
        _scaled(inputs.timed.indexer, constants.indexer_overhead),
        calls,
        memory_us=decode.read_us + prefill.read_us + extra_bytes * sheet.byte_us,
        compute_us=decode.compute_us + prefill.compute_us,
    )
    select_us = (decode.scores + prefill.scores) * (SCORE_BYTES * sheet.byte_us)
    return scan, Demand(_scaled(inputs.timed.topk, constants.indexer_overhead), calls, select_us, 0.0)


def _mhc(rows: Rows, inputs: StepInputs) -> Demand:
    mhc = inputs.datasheet.mhc
    memory_us = mhc.read_us * rows.passes + mhc.traffic_us * rows.gpu
    return Demand(inputs.timed.mhc, mhc.calls * rows.passes, memory_us, mhc.compute_us * rows.gpu)
