"""What an engine's YAML file says of one release: defaults, cache records, overheads and flags."""

import re
from typing import Any, Literal

from pydantic import Field

from dsv41sim.engines.flags import Flag
from dsv41sim.errors import InputError
from dsv41sim.spec.gpu import GIB, Generation, Gpu
from dsv41sim.spec.model import Architecture, EntryFormat
from dsv41sim.spec.record import Record

MTP_DRAFTS = 3  # as the engines' recipes have it
EXPERT_TILE = 128
NEWEST = ("latest", "nightly")  # other names of the newest release
AUTO = "auto"  # the expert kernel where we do not know which the engine picks


class DefaultLimits(Record):
    """On GPUs of at least this size. The first entry that applies is taken."""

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
    cp: bool | None = None  # only with context parallelism, or only without
    needs: dict[str, Any] = Field(default_factory=dict)  # settings that select this record


class MoeBackend(Record):
    """A kernel for MXFP4 experts, by the name that the engine's flag takes."""

    name: str
    generations: tuple[Generation, ...]  # where it runs
    tiles: dict[Generation, int] = Field(
        default_factory=dict
    )  # that widths are padded to, if not EXPERT_TILE
    fused: bool = False  # it also moves tokens between GPUs, which needs whole experts in one NVLink domain
    other_dtypes: tuple[str, ...] = ()  # of experts, that a fused kernel also runs
    other_precision: tuple[Generation, ...] = ()  # where its activations differ from the default's


class Release(Record):
    """The keys that every engine has. An engine's class adds those that only its own rules read."""

    name: str
    version: str
    title: str
    source: str
    generations: tuple[Generation, ...]
    patched_generations: tuple[Generation, ...] = ()  # only a community port runs there
    architectures: tuple[Architecture, ...]
    expert_dtypes: tuple[str, ...] = ()  # the only ones that it loads; empty: any
    # The fields of engines/kernels.py that change, by release and then by GPU generation or `all`.
    kernel_releases: dict[str, dict[str, dict[str, Any]]] = Field(default_factory=dict)
    has_server: bool  # False: it is started by a Python call, and `plan` tries it only if asked
    vision_pools: bool  # it can run the vision tower as a server of its own
    usual_tp: int  # the widest that is tried where no layout is given
    offload: Literal["read_in_place", "copied", "none"]  # how a step gets weights kept on the host

    engram: Literal["gpu", "host"]
    engram_in_shm: bool = False  # attention ranks share the host's copy through /dev/shm
    rounds_pinned_tables: tuple[Generation, ...] = ()  # where torch pins each shard as a power of two
    holds_weights_while_loading: bool = False  # a worker lets go of no V4.1 tensor until it has them all
    bounded_replay: bool
    draft_tokens: int
    prefill_wait_steps: int
    default_limits: tuple[DefaultLimits, ...]

    kv_records: tuple[CacheRecord, ...]
    index_records: tuple[CacheRecord, ...]
    compact_kv_dtypes: tuple[str, ...]  # offered as fixes, in this order

    moe_backends: tuple[MoeBackend, ...]
    default_moe_backends: dict[Generation, str]

    load_buffers_gib: float  # logged as weights, but not in the checkpoint
    context_gib: float  # driver context and collectives, outside the allocator
    extra_context_gib: dict[Generation, float] = Field(default_factory=dict)
    kept_scale_bytes: dict[Generation, int] = Field(default_factory=dict)  # a second copy of MXFP4 scales
    # Where decode graphs score the whole of max_context: bytes for each captured token and position.
    captured_score_bytes: dict[Generation, int] = Field(default_factory=dict)

    flags: tuple[Flag, ...]

    @property
    def label(self) -> str:
        return f"{self.title} {self.version}"

    def limits_on(self, gpu: Gpu) -> DefaultLimits:
        return next(
            limits
            for limits in self.default_limits
            if gpu.memory_mib >= 1024 * limits.min_gib
            and (not limits.generations or (gpu.generation in limits.generations and not gpu.unified_memory))
        )

    def context_bytes(self, gpu: Gpu) -> float:
        return GIB * (self.context_gib + self.extra_context_gib.get(gpu.generation, 0))

    def fuses_experts(self, moe_backend: str | None) -> bool:
        return any(backend.fused and backend.name == moe_backend for backend in self.moe_backends)

    def moe_backend(self, name: str) -> MoeBackend | None:
        return next((backend for backend in self.moe_backends if backend.name == name), None)


def release_number(version: str) -> int:
    """A number that orders releases, and by which they are near or far."""
    match = re.match(r"v?(\d{1,3})(?:\.(\d{1,3}))?(?:\.(\d{1,3}))?", version)
    if match is None:
        raise InputError(f"engine_version {version[:40]!r} is not a release number. Write it like 0.36.0.")
    major, minor, patch = (int(part or 0) for part in match.groups())
    return (major * 1000 + minor) * 1000 + patch
