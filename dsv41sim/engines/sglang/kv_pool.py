"""SGLang's KV pools (model_executor/pool_configurator.py).

Banks and windows have separate pools. The window pool is sized by the running requests in V4.1, and by a
ratio to the main pool in V4 or where one is given.
"""

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.kv_pool import KvPool, fullest, padded_page_bytes, page_alignment, round_up

RETIRE_STEPS = 128  # decode steps between two evictions of old window slots
V4_WINDOW_RATIO = 0.1
DRAFT_HEADROOM_PAGES = 2  # that a drafting request in a decode pool may take ahead of its need
SMALL_DECODE_BATCH = 32  # up to here, a decode pool has slots for twice as many more requests in transfer


def separate_pools(deployment: Deployment, pads_pages: bool) -> KvPool:
    scenario, page, stage = (
        deployment.scenario,
        deployment.kv_record.page_tokens,
        fullest(deployment.cache_stages),
    )
    alignment = page_alignment(deployment.formats)
    growth = (
        (stage.layers + 1) / stage.layers if scenario.draft_tokens else 1
    )  # a drafter counts as one layer
    page_bytes = padded_page_bytes(stage, page, alignment if pads_pages else 1, 1)
    slot_bytes = stage.layers * round_up(page * stage.window_entry_bytes, alignment) / page
    # Rings of unfinished groups grow to a power of two that holds the verified rows.
    ring_growth = 2 ** (scenario.draft_tokens + 2).bit_length() / 2 if scenario.draft_tokens else 1
    ratio, reserved_bytes = scenario.swa_full_tokens_ratio or 0, 0.0
    if deployment.model.architecture == "v4":
        ratio = ratio or V4_WINDOW_RATIO
        rings_bytes = stage.pending_bytes * min(ring_growth, 2) * (scenario.max_requests + 1)
    else:
        rows = round_up((scenario.max_requests + _transfer_slots(deployment) + 2) * 2 * ring_growth + 1, 2)
        rings_bytes = rows * stage.pending_bytes / 2
        reserved_bytes = _padding_bytes(deployment) if pads_pages else 0
    slots = 0 if ratio else _window_slots(deployment, pads_pages)
    return KvPool(
        page,
        page_bytes=growth * (page_bytes + ratio * page * slot_bytes),
        fixed_bytes=growth * slot_bytes * slots + rings_bytes,
        reserved_bytes=reserved_bytes,
        window_slots=slots,
        window_ratio=ratio,
    )


def _padding_bytes(deployment: Deployment) -> float:
    """Each bank has a spare page of entries, and its index keys have two spare pages of different sizes."""
    page, alignment = deployment.kv_record.page_tokens, page_alignment(deployment.formats)
    index_page = 128 if deployment.gpu.generation == "blackwell" else 64
    return sum(
        ratio * round_up(main * page / ratio, alignment) + index * (page / ratio + index_page)
        for ratio, main, index in fullest(deployment.cache_stages).entries
    )


def _transfer_slots(deployment: Deployment) -> int:
    requests = deployment.scenario.max_requests
    return 2 * requests if deployment.scenario.role == "decode" and requests <= SMALL_DECODE_BATCH else 0


def _window_slots(deployment: Deployment, pads_pages: bool) -> int:
    """What `compute_swa_request_cap` reserves, plus the tails of cached prefixes."""
    scenario, page = deployment.scenario, deployment.kv_record.page_tokens
    tail, rows = deployment.model.sliding_window + page, 1 + scenario.draft_tokens
    ahead = (2 * rows if scenario.draft_tokens else 1) + (page - 1 if pads_pages else 0)
    if scenario.role == "decode":
        ahead += DRAFT_HEADROOM_PAGES * page if scenario.draft_tokens else 0
        slots = scenario.max_requests * (tail + RETIRE_STEPS + ahead) + _transfer_slots(deployment) * tail
    else:
        slots = (
            scenario.max_requests * (tail + RETIRE_STEPS * rows + ahead)
            + 2 * scenario.max_batched_tokens
            + page
        )
    return round_up(slots + scenario.swa_prefix_tails * tail, page)
