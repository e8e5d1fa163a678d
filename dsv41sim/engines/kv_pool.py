"""Pages of KV cache on one attention rank, and the arithmetic that the engines' pools share."""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil
from typing import NamedTuple

from dsv41sim.engines.layout import stages
from dsv41sim.ledger import caches
from dsv41sim.ledger.numeric import Number, ceil_div, maximum
from dsv41sim.ledger.schedule import drafter_schedule
from dsv41sim.spec.model import Model


@dataclass(frozen=True)
class KvPool:
    page_tokens: int
    page_bytes: float
    fixed_bytes: float = 0  # taken whatever the traffic: window pools and rings
    request_bytes: float = 0  # held by each decoding request, beside its pages
    peak_request_bytes: float = 0  # the same, while a request is being prefilled
    reserved_bytes: float = 0  # pages of padding that hold no tokens
    window_slots: int = 0  # tokens in a separate pool of sliding windows, if its size is fixed
    window_ratio: float = 0  # its tokens for each of the pages', if it is not

    @property
    def bytes_per_position(self) -> float:
        return self.page_bytes / self.page_tokens

    def pages(self, kv_bytes: float) -> int:
        return max(0, int((kv_bytes - self.fixed_bytes - self.reserved_bytes) // self.page_bytes))

    def bytes_for(self, tokens: Number, peak: bool = False) -> Number:
        """What one request of this length takes from the pages."""
        pages = ceil_div(maximum(tokens, 1), self.page_tokens)
        return pages * self.page_bytes + (self.peak_request_bytes if peak else self.request_bytes)


class CacheStage(NamedTuple):
    """The caches that one pipeline stage writes."""

    entries: tuple[tuple[int, int, int], ...]  # each bank's ratio, main bytes and index bytes
    bytes_per_position: float
    layers: int
    draft_layers: int
    window_entry_bytes: int
    pending_bytes: float


@lru_cache(maxsize=256)
def cache_stages(
    model: Model, formats: caches.CacheFormats, pp: int, drafter: bool
) -> tuple[CacheStage, ...]:
    banks, found = caches.banks(model, formats, drafter), []
    for layers in stages(model, pp):
        is_last = layers.stop == model.num_hidden_layers
        draft_layers = len(drafter_schedule(model)) if drafter and is_last else 0
        reach = range(layers.start, layers.stop + draft_layers)
        held = [bank for bank in banks if bank.writer in reach]
        found.append(
            CacheStage(
                tuple((bank.ratio, bank.main_entry_bytes, bank.index_entry_bytes) for bank in held),
                sum(bank.bytes_per_position for bank in held),
                len(layers),
                draft_layers,
                caches.window_entry_bytes(model, formats),
                caches.pending_bytes(model) / pp,
            )
        )
    return tuple(found)


def fullest(pipeline: tuple[CacheStage, ...]) -> CacheStage:
    return max(pipeline, key=lambda stage: stage.bytes_per_position)


def plain_pool(stage: CacheStage, page_tokens: int, kv_shards: int) -> KvPool:
    """The pool of a model without sliding windows."""
    return KvPool(page_tokens, page_tokens * stage.bytes_per_position / kv_shards)


def round_up(size: float, multiple: int) -> int:
    return ceil(size / multiple) * multiple


def page_alignment(formats: caches.CacheFormats) -> int:
    """The bytes to which FlashMLA aligns a page."""
    return 576 if formats.window == "fp8_v4" else 512


@lru_cache(maxsize=256)
def padded_page_bytes(stage: CacheStage, page_tokens: int, main_alignment: int, index_alignment: int) -> int:
    """One page of every bank and of its index keys. A model with no bank still pays for a page."""
    if not stage.entries:
        return main_alignment
    return sum(
        round_up(main * page_tokens / ratio, main_alignment)
        + round_up(index * page_tokens / ratio, index_alignment)
        for ratio, main, index in stage.entries
    )
