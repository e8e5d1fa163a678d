"""vLLM's KV pool: banks, windows and unfinished groups all draw equal blocks from it."""

from math import ceil, lcm

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.kv_pool import KvPool, fullest, padded_page_bytes, page_alignment, plain_pool, round_up

WINDOW_PAGE_TOKENS = 32
POOLING_PAGE_TOKENS = {True: 4, False: 8}  # of V4's compressor inputs, by whether the bank is indexed


def block_pool(deployment: Deployment, batches_in_flight: int) -> KvPool:
    scenario, record, stage = deployment.scenario, deployment.kv_record, fullest(deployment.cache_stages)
    window, alignment = deployment.model.sliding_window, page_alignment(deployment.formats)
    if not window:
        return plain_pool(stage, record.page_tokens, deployment.kv_shards)
    window_page = round_up(WINDOW_PAGE_TOKENS * stage.window_entry_bytes, alignment)
    used = max(padded_page_bytes(stage, record.page_tokens, alignment, alignment), window_page)
    block = used
    if record.stride_bytes and stage.entries:
        block = round_up(used, lcm(record.stride_bytes, stage.window_entry_bytes, stage.entries[0][1]))
    groups = ceil((stage.layers + stage.draft_layers) / (used // window_page))

    def state_bytes(tokens: int) -> float:
        pages = ceil(tokens / WINDOW_PAGE_TOKENS) + 1
        return (groups * pages + max(1, ceil(stage.pending_bytes / block))) * block

    peak_tokens = min(window - 1 + batches_in_flight * scenario.max_batched_tokens, scenario.max_context)
    # V4 pages the FP32 inputs of its compressors like windows, in one group for each kind of bank.
    kinds = {index > 0 for _, _, index in stage.entries if deployment.model.architecture == "v4"}
    pooling_blocks = sum(ceil(peak_tokens / POOLING_PAGE_TOKENS[kind]) for kind in kinds)
    return KvPool(
        record.page_tokens,
        block,
        request_bytes=state_bytes(min(window + scenario.draft_tokens, scenario.max_context)),
        peak_request_bytes=state_bytes(peak_tokens) + pooling_blocks * block,
    )
