"""Cache tiers behind the GPU: each replica's host memory, and a store that all share."""

from dataclasses import dataclass
from math import inf
from typing import Annotated

from pydantic import Field

from dsv41sim.readers.traces.prefixes import Path
from dsv41sim.simulation.cache.prefix_cache import PrefixCache
from dsv41sim.spec.record import Record

TIER_NAMES = ("gpu", "host", "store")

Size = Annotated[float, Field(ge=0)]
Rate = Annotated[float, Field(gt=0)]


class CacheTiers(Record):
    """Where prefixes are kept. An unset lifetime has no end; an unset bandwidth is the GPUs' links'."""

    gpu_cache: bool = Field(True, description="Keep finished prompts in the GPU's pool")
    gpu_cache_lifetime_s: Size | None = Field(
        None, description="Seconds that an unused prefix stays on the GPU"
    )
    host_cache_gb: Size = Field(0, description="Host DRAM for prefixes, per replica")
    host_cache_gb_s: Rate | None = Field(None, description="Its bandwidth to a replica")
    host_cache_lifetime_s: Size | None = Field(
        None, description="Seconds that an unused prefix stays in DRAM"
    )
    store_gb: Size = Field(0, description="SSD store for prefixes, shared by all replicas")
    store_gb_s: Rate | None = Field(None, description="Its bandwidth, in all")
    store_lifetime_s: Size | None = Field(
        None, description="Seconds that an unused prefix stays in the store"
    )
    window_cache_gb: Size = Field(
        0, description="DRAM for the encoder windows of stored prefixes, per replica"
    )
    window_lifetime_s: Size | None = Field(None, description="Seconds that an unused window stays there")
    usd_per_host_gb_hour: Size = Field(0.004, description="Price of DRAM")
    usd_per_store_gb_hour: Size = Field(0.0001, description="Price of SSD")


def endless(lifetime_s: float | None) -> float:
    return inf if lifetime_s is None else lifetime_s


@dataclass
class OffloadTier:
    """Every prefilled prompt is written through to each tier. Reads queue on the tier's link."""

    number: int  # its place in TIER_NAMES
    cache: PrefixCache
    capacity_tokens: float
    tokens_per_s: float
    snapshot_tokens: int  # a window's size, where a prefix is useless without it
    free_s: float = 0.0

    def match(self, path: Path, now_s: float) -> tuple[int, int]:
        """Leading tokens of the prompt that are here, and that have a window."""
        self.cache.trim(self.capacity_tokens, now_s)
        return self.cache.match(path, now_s)[:2]

    def load(self, tokens: int, now_s: float) -> float:
        """When these tokens will be on the GPU."""
        self.free_s = max(self.free_s, now_s) + (tokens + self.snapshot_tokens) / self.tokens_per_s
        return self.free_s

    def save(self, path: Path, tail_tokens: int, now_s: float) -> None:
        if path or tail_tokens:
            self.cache.pin(path)
            self.cache.release(path, now_s, tail_tokens + self.snapshot_tokens)
