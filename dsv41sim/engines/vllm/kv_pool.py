"""vLLM's KV pool (v1/core/kv_cache_planning.py).

Layers form groups: one of all the banks, several of windows, and one or more of the rings that hold
unfinished entries. Every group draws equal blocks from one pool, and none is wider than that of the banks.
"""

from math import ceil, lcm

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.kv_pool import (
    CacheStage,
    KvPool,
    fullest,
    padded_page_bytes,
    page_alignment,
    round_up,
)

WINDOW_PAGE_TOKENS = 32
LEAST_RING_ROWS = 8
POOLING_PAGE_TOKENS = {True: 4, False: 8}  # of V4's compressor inputs, by whether the bank is indexed


def block_pool(deployment: Deployment, batches_in_flight: int) -> KvPool:
    scenario, model, record = deployment.scenario, deployment.model, deployment.kv_record
    pipeline, alignment = deployment.cache_stages, page_alignment(deployment.formats)
    window_page = round_up(WINDOW_PAGE_TOKENS * pipeline[0].window_entry_bytes, alignment)
    ring_rows = max(LEAST_RING_ROWS, 1 << (scenario.draft_tokens + 1).bit_length())
    ring_page = ring_rows * 2 * model.head_dim * 4  # FP32 keys and scores
    banks = [padded_page_bytes(stage, record.page_tokens, alignment, alignment) for stage in pipeline]
    windows = [stage.layers + stage.draft_layers for stage in pipeline]
    rings = [_rings(deployment, stage) for stage in pipeline]

    # Groups are formed over the whole model. A block then holds any one stage's part of any group.
    widest = max(sum(banks), window_page, ring_page if any(rings) else 0)
    window_groups = ceil(sum(windows) / (widest // window_page))
    ring_groups = max(1, ceil(sum(rings) / max(1, widest // ring_page)))
    used = max(
        *banks, ceil(max(windows) / window_groups) * window_page, ceil(max(rings) / ring_groups) * ring_page
    )
    block = round_up(used, _stride_bytes(deployment))

    def state_bytes(tokens: int) -> float:
        return (window_groups * (ceil(tokens / WINDOW_PAGE_TOKENS) + 1) + ring_groups) * block

    in_flight_tokens = batches_in_flight * scenario.max_batched_tokens
    peak_tokens = min(model.sliding_window - 1 + in_flight_tokens, scenario.max_context)
    # V4 pages the FP32 inputs of its compressors like windows, in one group for each kind of bank.
    kinds = {index > 0 for _, _, index in fullest(pipeline).entries if model.architecture == "v4"}
    pooling_blocks = sum(ceil(peak_tokens / POOLING_PAGE_TOKENS[kind]) for kind in kinds)
    return KvPool(
        record.page_tokens,
        block,
        request_bytes=state_bytes(min(model.sliding_window + scenario.draft_tokens, scenario.max_context)),
        peak_request_bytes=state_bytes(peak_tokens) + pooling_blocks * block,
    )


def _rings(deployment: Deployment, stage: CacheStage) -> int:
    """One for each of V4.1's banks that merges several positions into an entry."""
    return sum(ratio > 1 for ratio, _, _ in stage.entries) if deployment.model.architecture == "v4.1" else 0


def _stride_bytes(deployment: Deployment) -> int:
    """What the kernels need a block to be a multiple of."""
    record, stage = deployment.kv_record, fullest(deployment.cache_stages)
    if not (record.stride_bytes and stage.entries):
        return 1
    if deployment.formats.window == "fp8_v4":  # its pages are padded, so entries need no alignment
        return record.stride_bytes
    return lcm(record.stride_bytes, stage.window_entry_bytes, stage.entries[0][1])
