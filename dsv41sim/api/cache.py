"""`cache`: hit rate against capacity and lifetime, and what keeping prefixes takes."""

from typing import Any

from dsv41sim.api.inputs import ScenarioLike, merged
from dsv41sim.api.traffic import Number, TraceLike, recorded_trace, whole
from dsv41sim.errors import InputError
from dsv41sim.progress import working
from dsv41sim.report.results.cache import CacheResult, cache_notes
from dsv41sim.simulation import sizing
from dsv41sim.simulation.cache.reuse import measure_reuse
from dsv41sim.simulation.cache.tiers import CacheTiers
from dsv41sim.simulation.experiment import Experiment
from dsv41sim.simulation.pool import start_pool
from dsv41sim.spec.traffic import LENGTH_FIELDS, generated_traffic, without

DEFAULT_TARGET_SHARE = 0.95  # of an unlimited cache's hits
DEFAULT_HOST_GB_PER_GPU = 100
GENERATED_REQUESTS = 20_000  # long enough that the empty cache at the start matters little


def cache(
    trace: TraceLike = None,
    scenario: ScenarioLike = None,
    *,
    target_hit_rate: float | None = None,
    host_cache_gb: float | None = None,
    usd_per_host_gb_hour: float | None = None,
    usd_per_store_gb_hour: float | None = None,
    block_size: Number = None,
    time_unit: str | None = None,
    date_order: str | None = None,
    conversations: Number = None,
    rate_scale: float | None = None,
    requests: Number = None,
    seed: int = 0,
    **fields: Any,
) -> CacheResult:
    """Hit rate against capacity and lifetime for a trace, or for the scenario's generated traffic.

    `target_hit_rate` is sized over the scenario's GPUs, `host_cache_gb` of DRAM per replica, and SSD.
    `time_unit` and `date_order` say how to read a trace's times, where it does not. A trace with no
    times gives hits against capacity, and the rest with a `request_rate`.
    """
    if target_hit_rate is not None and not 0 < target_hit_rate <= 1:
        raise InputError(
            f"target_hit_rate is {target_hit_rate:g}. Use a share above 0 and up to 1, like 0.9."
        )
    given, seed = merged(scenario, fields), whole("seed", seed, 0) or 0
    if given.prefix_caching is False:
        raise InputError("prefix_caching is off, so nothing would hit. Turn it on to size a cache.")
    recorded = recorded_trace(
        trace,
        block_size,
        conversations,
        rate_scale,
        requests,
        seed,
        time_unit=time_unit,
        date_order=date_order,
    )
    traffic = without(given, *LENGTH_FIELDS, "concurrency", "users") if recorded else generated_traffic(given)
    clients = traffic.users or traffic.concurrency or 0
    count = whole("requests", requests) or given.requests or max(GENERATED_REQUESTS, 100 * min(clients, 2000))
    played = Experiment((), traffic, recorded, requests=count, seed=seed).trace
    prices = {"usd_per_host_gb_hour": usd_per_host_gb_hour, "usd_per_store_gb_hour": usd_per_store_gb_hour}
    options = {
        name: value
        for name, value in (prices | {"host_cache_gb": host_cache_gb}).items()
        if value is not None
    }
    pool = start_pool(without(traffic, "role"), played, CacheTiers.parse(options))
    host_gb = (
        DEFAULT_HOST_GB_PER_GPU * pool.deployment.layout.gpus if host_cache_gb is None else host_cache_gb
    )

    with working("Sizing the cache"):
        reuse, total = measure_reuse(played), int(played.input_tokens.sum())
    stated_tokens = int(played.cached_tokens.sum()) if recorded and not played.has_prefixes else 0
    hit_tokens = reuse.hit_tokens or stated_tokens
    hit_rate = hit_tokens / max(total, 1)
    target = target_hit_rate or DEFAULT_TARGET_SHARE * hit_rate
    timed = played.timed or bool(traffic.request_rate)
    sized = timed and reuse.hit_tokens and 0 < target <= hit_rate
    notes = cache_notes(pool.deployment.notes, played.has_prefixes, reuse.hit_tokens > 0, timed)
    return CacheResult(
        trace=played.name,
        scenario=pool.deployment.scenario,
        requests=len(played),
        duration_s=played.duration_s if timed else None,
        input_tokens=total,
        hit_tokens=hit_tokens,
        hit_rate=hit_rate,
        bytes_per_token=pool.bytes_per_token,
        curve=[] if stated_tokens else sizing.capacity_curve(reuse, played, pool),
        lifetime_curve=sizing.lifetime_curve(reuse, played, pool) if timed and not stated_tokens else [],
        target=sizing.size_for(target, reuse, played, pool, host_gb) if sized else None,
        target_hit_rate=target,
        recompute_usd_per_million=sizing.recompute_usd_per_million(played, pool),
        footprints=sizing.footprints(reuse, played, pool.deployment.model),
        notes=[*notes, *played.notes],
    )
