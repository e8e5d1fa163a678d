"""A trace's reuse in bytes, bandwidth and dollars."""

from dataclasses import dataclass
from math import ceil, log2

import numpy as np

from dsv41sim.ledger import caches
from dsv41sim.readers.config import load_model
from dsv41sim.readers.traces.trace import Trace
from dsv41sim.simulation.cache.reuse import Reuse
from dsv41sim.simulation.pool import WorkerPool
from dsv41sim.spec.model import Model

SMALLEST_CAPACITY_TOKENS = 2**14
LIFETIMES_S = (1, 10, 60, 300, 900, 3600, 6 * 3600, 86_400, 3 * 86_400, 7 * 86_400)
PEAK_SPAN_S = 60
BASELINE_MODEL = "deepseek-v4-flash"
SNAPSHOTS_PER_REQUEST = 2  # V4 was served with windows saved at the end of the prompt and of the answer


@dataclass(frozen=True)
class CapacityPoint:
    capacity_tokens: int
    capacity_bytes: int
    hit_tokens: int
    hit_rate: float


@dataclass(frozen=True)
class LifetimePoint:
    lifetime_s: float
    capacity_tokens: int  # that loses none of these hits
    capacity_bytes: int
    hit_tokens: int
    hit_rate: float


@dataclass(frozen=True)
class TierSize:
    tier: str
    capacity_bytes: int  # a tier also holds a copy of what the faster ones do
    hit_rate: float  # that the faster tiers miss
    read_gb_s: float | None  # None on the GPU, where a hit moves nothing
    peak_read_gb_s: float | None
    usd_per_hour: float | None
    break_even_s: float | None  # keeping a prefix this long costs as much as computing it again


@dataclass(frozen=True)
class Target:
    capacity_tokens: int
    capacity_bytes: int
    lifetime_s: float
    gpus_alone: int  # whose pools would hold it with no other tier
    tiers: list[TierSize]


@dataclass(frozen=True)
class Footprint:
    model: str
    global_bytes: int
    persistent_bytes: int  # with the window snapshots that the model cannot do without


def capacity_curve(reuse: Reuse, trace: Trace, pool: WorkerPool) -> list[CapacityPoint]:
    """Two points per doubling, up to the capacity that loses no hit."""
    enough, total = reuse.peak_tokens(np.inf), max(1, int(trace.input_tokens.sum()))
    doublings = np.arange(log2(SMALLEST_CAPACITY_TOKENS), log2(max(enough, 1)), 0.5)
    points = []
    for tokens in [*(round(2**power) for power in doublings.tolist()), enough]:
        hits = reuse.hits_within(tokens)
        points.append(CapacityPoint(tokens, round(tokens * pool.bytes_per_token), hits, hits / total))
    return points


def lifetime_curve(reuse: Reuse, trace: Trace, pool: WorkerPool) -> list[LifetimePoint]:
    points, total = [], max(1, int(trace.input_tokens.sum()))
    for lifetime_s in LIFETIMES_S:
        tokens, hits = reuse.peak_tokens(lifetime_s), reuse.hits_younger(lifetime_s)
        points.append(
            LifetimePoint(lifetime_s, tokens, round(tokens * pool.bytes_per_token), hits, hits / total)
        )
        if hits == reuse.hit_tokens:
            break
    return points


def size_for(hit_rate: float, reuse: Reuse, trace: Trace, pool: WorkerPool, host_gb: float) -> Target:
    """Fill the pool's GPUs, then up to `host_gb` of DRAM per replica, then SSD."""
    total, size = int(trace.input_tokens.sum()), pool.bytes_per_token
    hits = min(hit_rate * total, reuse.hit_tokens)
    needed, on_gpus = reuse.capacity_for(hits), pool.memory.kv_tokens * pool.deployment.ranks
    recompute_usd = recompute_usd_per_million(trace, pool)
    offers = [
        ("gpu", on_gpus, pool.usd_per_hour and pool.usd_per_hour / (on_gpus * size / 1e9)),
        ("host", host_gb * 1e9 * pool.replicas / size, pool.tiers.usd_per_host_gb_hour),
        ("store", np.inf, pool.tiers.usd_per_store_gb_hour),
    ]
    minute = np.unique(reuse.time_s // PEAK_SPAN_S, return_inverse=True)[1]
    duration_s = max(trace.duration_s, 1.0)
    tiers, covered = [], 0.0
    for name, room, usd_per_gb_hour in offers:
        tokens = min(needed, room) if min(needed, room) > covered else 0
        served = reuse.held_within(max(tokens, covered)) - reuse.held_within(covered)
        covered = max(tokens, covered)
        busiest_tokens_s = np.bincount(minute, served).max() / min(PEAK_SPAN_S, duration_s)
        keep_usd_s = (usd_per_gb_hour or 0) * size / 1e3 / 3600  # per million tokens
        tiers.append(
            TierSize(
                name,
                round(tokens * size),
                float(served.sum()) / total,
                None if name == "gpu" else float(served.sum()) * size / 1e9 / duration_s,
                None if name == "gpu" else float(busiest_tokens_s) * size / 1e9,
                usd_per_gb_hour and usd_per_gb_hour * tokens * size / 1e9,
                recompute_usd / keep_usd_s if recompute_usd and keep_usd_s else None,
            )
        )
    replicas = ceil(needed / (pool.memory.kv_tokens * pool.dp))
    return Target(
        needed, round(needed * size), reuse.lifetime_for(hits), replicas * pool.deployment.layout.gpus, tiers
    )


def recompute_usd_per_million(trace: Trace, pool: WorkerPool) -> float | None:
    """Prefill in full chunks on every rank, halfway through the prompt that a typical token is in."""
    if pool.usd_per_hour is None:
        return None
    lengths, chunk = trace.input_tokens.astype(float), pool.config.max_batched_tokens
    past = min((lengths**2).sum() / max(lengths.sum(), 1), pool.deployment.scenario.max_context) / 2
    step_s = pool.times.step_s([(0, 0.0, chunk, int(past), 1)] * pool.dp)
    return pool.usd_per_hour / 3600 * step_s / (chunk * pool.deployment.ranks) * 1e6


def footprints(reuse: Reuse, trace: Trace, model: Model) -> list[Footprint]:
    """What keeping every prefix takes in this model, and then in V4-Flash."""

    def footprint(model: Model) -> Footprint:
        banks = reuse.distinct_tokens * caches.kv_bytes_per_position(model)
        windows = caches.window_bytes(model, model.sliding_window) if model.architecture == "v4" else 0
        return Footprint(
            model.name, round(banks), round(banks + SNAPSHOTS_PER_REQUEST * len(trace) * windows)
        )

    first = model if model.name != BASELINE_MODEL else load_model("deepseek-v4.1-flash")
    return [footprint(first), footprint(load_model(BASELINE_MODEL))]
