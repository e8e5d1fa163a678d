"""A serving engine at one release: its defaults, cache records, overheads and flags."""

import re
from typing import Any, Literal

from pydantic import Field

from dsv41sim.engines.flags import Flag
from dsv41sim.errors import InputError
from dsv41sim.spec.gpu import Generation
from dsv41sim.spec.model import Architecture, EntryFormat
from dsv41sim.spec.record import Record

MTP_DRAFTS = 3  # as the engines' recipes have it


class Tier(Record):
    """Default limits on GPUs of at least this size. The first tier that applies is taken."""

    min_gib: float = 0
    generations: tuple[Generation, ...] = ()  # empty: all
    max_batched_tokens: int
    max_requests: int


class CacheRecord(Record):
    """How a dtype name is stored, and where. The first record that applies is the default."""

    names: tuple[str, ...]  # the engine's own name first
    format: EntryFormat
    window: EntryFormat | None = None  # if not `format`
    page_tokens: int = 1
    stride_bytes: int | None = None  # a block is a multiple of this and of its entries' sizes
    architectures: tuple[Architecture, ...] = ()  # empty: all
    generations: tuple[Generation, ...] = ()
    indexed: bool = False  # only in models with an indexer
    whole_attention: bool = False  # only where attention is not tensor-parallel, or in a split pool
    needs: dict[str, Any] = Field(default_factory=dict)  # settings that select this record


class Release(Record):
    name: str
    version: str
    title: str
    source: str
    generations: tuple[Generation, ...]
    patched_generations: tuple[Generation, ...] = ()  # only a community port runs there
    architectures: tuple[Architecture, ...]

    engram: Literal["gpu", "host"]
    bounded_replay: bool
    mem_fraction: float | None = None  # None: the engine derives it from the other limits
    draft_tokens: int = 0
    prefill_wait_steps: int = 0
    tiers: tuple[Tier, ...]
    graph_tokens: dict[Generation, int] = Field(default_factory=dict)  # vLLM's largest, if not 512

    kv_records: tuple[CacheRecord, ...]
    index_records: tuple[CacheRecord, ...]
    pads_pages: bool = False  # SGLang budgets for the padding of pages

    load_buffers_gib: float  # logged as weights, but not in the checkpoint
    context_gib: float  # driver context and collectives, outside the allocator
    extra_context_gib: dict[Generation, float] = Field(default_factory=dict)
    activation_growth: dict[Generation, float] = Field(default_factory=dict)  # over the CUDA kernels'
    batches_in_flight: int = 2  # that vLLM keeps window pages for
    kept_scale_bytes: dict[Generation, int] = Field(default_factory=dict)  # a second copy of MXFP4 scales
    expert_tile: dict[Generation, int] = Field(default_factory=dict)  # padding of widths, if not 128
    vision_pools: bool = True  # it can run the vision tower as a server of its own
    expands_dense: bool = False  # BF16 copies of FP8 weights on GPUs with slow MXFP8 kernels
    engram_over_dp: bool = False  # vLLM cuts tables on the GPU over a node's DP ranks too
    workspace_keys: int = 0  # index keys gathered per position of the longest context
    logits_cap_gib: float | None = None  # None: a chunk's indexer scores are held all at once
    startup_logit_bytes: int = 0  # per batched token and position, while the server starts

    flags: tuple[Flag, ...]
    has_server: bool = True  # False: it is started by a Python call

    @property
    def label(self) -> str:
        return f"{self.title} {self.version}"


def release_number(version: str) -> int:
    """A number that orders releases, and by which they are near or far."""
    match = re.match(r"v?(\d{1,3})(?:\.(\d{1,3}))?(?:\.(\d{1,3}))?", version)
    if match is None:
        raise InputError(f"engine_version {version[:40]!r} is not a release number. Write it like 0.36.0.")
    major, minor, patch = (int(part or 0) for part in match.groups())
    return (major * 1000 + minor) * 1000 + patch
