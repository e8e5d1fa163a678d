"""How each engine turns a budget of bytes into pages of KV cache, on one attention rank."""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil, lcm
from typing import TYPE_CHECKING, NamedTuple

from dsv41sim.engines.layout import stages
from dsv41sim.ledger import caches, counts
from dsv41sim.ledger.numeric import Number, ceil_div, maximum
from dsv41sim.ledger.schedule import drafter_schedule
from dsv41sim.spec.model import Model

if TYPE_CHECKING:
    from dsv41sim.engines.base import Deployment

PACKED_PAGE_BYTES = 576  # pages of V4's 584-byte records are aligned to this, and others to 512
VLLM_WINDOW_PAGE_TOKENS = 32
VLLM_POOLING_PAGE_TOKENS = {True: 4, False: 8}  # of V4's compressor inputs, by whether the bank is indexed
SGLANG_RETIRE_STEPS = 128  # decode steps between two evictions of old window slots
SGLANG_V4_WINDOW_RATIO = 0.1
DEEPINFER_BLOCK_BYTES = 1152
DEEPINFER_STATE_SLOTS = 1.2  # per running request


@dataclass(frozen=True)
class Pool:
    page_tokens: int
    page_bytes: float
    fixed_bytes: float = 0  # taken whatever the traffic: window pools and rings
    request_bytes: float = 0  # held by each decoding request, beside its pages
    peak_request_bytes: float = 0  # the same, while a request is being prefilled

    @property
    def bytes_per_position(self) -> float:
        return self.page_bytes / self.page_tokens

    def pages(self, kv_bytes: float) -> int:
        return max(0, int((kv_bytes - self.fixed_bytes) // self.page_bytes))

    def bytes_for(self, tokens: Number, peak: bool = False) -> Number:
        """What one request of this length takes from the pages."""
        pages = ceil_div(maximum(tokens, 1), self.page_tokens)
        return pages * self.page_bytes + (self.peak_request_bytes if peak else self.request_bytes)


class Stage(NamedTuple):
    """The caches of the pipeline stage that has most."""

    entries: tuple[tuple[int, int, int], ...]  # each bank's ratio, main bytes and index bytes
    bytes_per_position: float
    layers: int
    draft_layers: int
    window_entry_bytes: int
    pending_bytes: float


def pool(deployment: "Deployment") -> Pool:
    model, drafts = deployment.model, deployment.scenario.draft_tokens
    stage = _fullest_stage(model, deployment.formats, deployment.layout.pp, drafts > 0)
    if not model.sliding_window:
        page = deployment.kv_record.page_tokens
        return Pool(page, page * stage.bytes_per_position / deployment.kv_cuts)
    return {"vllm": _vllm, "sglang": _sglang, "deepinfer": _deepinfer}[deployment.engine.name](
        deployment, stage
    )


@lru_cache(maxsize=256)
def _fullest_stage(model: Model, formats: caches.CacheFormats, pp: int, drafter: bool) -> Stage:
    banks, found = caches.banks(model, formats, drafter), []
    draft_layers = len(drafter_schedule(model)) * drafter
    for layers in stages(model, pp):
        drafts_here = draft_layers * (layers.stop == model.num_hidden_layers)
        reach = range(layers.start, layers.stop + drafts_here)
        held = [bank for bank in banks if any(reader in reach for reader in bank.readers)]
        found.append(
            Stage(
                tuple((bank.ratio, bank.main_entry_bytes, bank.index_entry_bytes) for bank in held),
                sum(bank.bytes_per_position for bank in held),
                len(layers),
                drafts_here,
                caches.window_entry_bytes(model, formats),
                caches.pending_bytes(model) / pp,
            )
        )
    return max(found, key=lambda stage: stage.bytes_per_position)


def _round_up(size: float, multiple: int) -> int:
    return ceil(size / multiple) * multiple


def _alignment(deployment: "Deployment") -> int:
    return PACKED_PAGE_BYTES if deployment.formats.window == "fp8_v4" else 512


@lru_cache(maxsize=256)
def _padded_page_bytes(stage: Stage, page_tokens: int, main_alignment: int, index_alignment: int) -> int:
    """One page of every bank and of its index keys. A model with no bank still pays for a page."""
    return main_alignment * (not stage.entries) + sum(
        _round_up(main * page_tokens / ratio, main_alignment)
        + _round_up(index * page_tokens / ratio, index_alignment)
        for ratio, main, index in stage.entries
    )


def _vllm(deployment: "Deployment", stage: Stage) -> Pool:
    """Banks, windows and unfinished groups all draw equal blocks from one pool."""
    scenario, record, alignment = deployment.scenario, deployment.kv_record, _alignment(deployment)
    window, layers = deployment.model.sliding_window, stage.layers + stage.draft_layers
    window_page = _round_up(VLLM_WINDOW_PAGE_TOKENS * stage.window_entry_bytes, alignment)
    used = max(_padded_page_bytes(stage, record.page_tokens, alignment, alignment), window_page)
    block = used
    if record.stride_bytes and stage.entries:
        block = _round_up(used, lcm(record.stride_bytes, stage.window_entry_bytes, stage.entries[0][1]))
    groups = ceil(layers / (used // window_page))

    def state_bytes(tokens: int) -> float:
        pages = ceil(tokens / VLLM_WINDOW_PAGE_TOKENS) + 1
        return (groups * pages + max(1, ceil(stage.pending_bytes / block))) * block

    in_flight = max(deployment.engine.batches_in_flight, scenario.pp) * scenario.max_batched_tokens
    peak_tokens = min(window - 1 + in_flight, scenario.max_context)
    # V4 pages the FP32 inputs of its compressors like windows, in one group for each kind of bank.
    kinds = {index > 0 for _, _, index in stage.entries if deployment.model.architecture == "v4"}
    pooling_blocks = sum(ceil(peak_tokens / VLLM_POOLING_PAGE_TOKENS[kind]) for kind in kinds)
    return Pool(
        record.page_tokens,
        block,
        request_bytes=state_bytes(min(window + scenario.draft_tokens, scenario.max_context)),
        peak_request_bytes=state_bytes(peak_tokens) + pooling_blocks * block,
    )


def _sglang(deployment: "Deployment", stage: Stage) -> Pool:
    """Separate pools. V4.1's window pool is sized by the running requests, and V4's by a ratio."""
    scenario, page, alignment = deployment.scenario, deployment.kv_record.page_tokens, _alignment(deployment)
    growth = (stage.layers + (scenario.draft_tokens > 0)) / stage.layers  # a drafter counts as one layer
    page_bytes = _padded_page_bytes(stage, page, alignment if deployment.engine.pads_pages else 1, 1)
    slot_bytes = stage.layers * _round_up(page * stage.window_entry_bytes, alignment) / page
    # Rings of unfinished groups grow to a power of two that holds the verified rows.
    ring_growth = 2 ** (scenario.draft_tokens + 2).bit_length() / 2 if scenario.draft_tokens else 1
    if deployment.model.architecture == "v4":
        rings_bytes = stage.pending_bytes * min(ring_growth, 2) * (scenario.max_requests + 1)
        return Pool(page, growth * (page_bytes + SGLANG_V4_WINDOW_RATIO * page * slot_bytes), rings_bytes)
    rings_bytes = stage.pending_bytes * ring_growth * (scenario.max_requests + 1)
    return Pool(
        page, growth * page_bytes, growth * slot_bytes * sglang_window_slots(deployment) + rings_bytes
    )


def sglang_window_slots(deployment: "Deployment") -> int:
    """What `compute_swa_request_cap` reserves, plus the tails of cached prefixes."""
    scenario, page = deployment.scenario, deployment.kv_record.page_tokens
    tail, rows = deployment.model.sliding_window + page, 1 + scenario.draft_tokens
    ahead = (2 * rows if scenario.draft_tokens else 1) + (page - 1) * deployment.engine.pads_pages
    slots = scenario.max_requests * (tail + SGLANG_RETIRE_STEPS * rows + ahead)
    if scenario.role != "decode":
        slots += 2 * scenario.max_batched_tokens + page
    return _round_up(slots + scenario.swa_prefix_tails * tail, page)


def _deepinfer(deployment: "Deployment", stage: Stage) -> Pool:
    """Blocks for the banks, and a fixed state for each request that is budgeted twice."""
    scenario, page = deployment.scenario, deployment.kv_record.page_tokens
    rows = 1 + scenario.draft_tokens
    ring_bytes = counts.ring_slots(deployment.model, scenario.draft_tokens) * stage.window_entry_bytes
    state_bytes = (stage.layers + stage.draft_layers) * ring_bytes + stage.pending_bytes * (rows + 1) / 2
    slots = int(DEEPINFER_STATE_SLOTS * scenario.max_requests) + 1
    return Pool(
        page,
        _round_up(_padded_page_bytes(stage, page, 1, 1), DEEPINFER_BLOCK_BYTES),
        2 * slots * _round_up(state_bytes, DEEPINFER_BLOCK_BYTES),
    )
