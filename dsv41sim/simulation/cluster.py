"""A whole deployment: its pools, the links between them, and the cache tiers behind them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, inf

import numpy as np
from numpy.typing import NDArray

from dsv41sim.engines.base import Deployment
from dsv41sim.errors import InputError
from dsv41sim.memory.host import host_failure
from dsv41sim.readers.traces.trace import Trace
from dsv41sim.simulation.cache.prefix_cache import PrefixCache
from dsv41sim.simulation.cache.tiers import CacheTiers, OffloadTier, endless
from dsv41sim.simulation.pool import WorkerPool, start_pool
from dsv41sim.simulation.routing import RouterName
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing.kv_transfer import host_bytes_s, store_bytes_s

MAX_RANKS = 20_000
POOL_ROLES = (["both"], ["decode", "prefill"], ["both", "vision"], ["decode", "prefill", "vision"])


@dataclass(frozen=True)
class Cluster:
    """A whole deployment. `front` prefills, and decodes too unless there is a `decode` pool."""

    front: WorkerPool
    decode: WorkerPool | None
    vision: WorkerPool | None
    tiers: CacheTiers
    router: RouterName
    local_prefill_tokens: int = 0  # a prompt with fewer new tokens than this is prefilled where it decodes

    @property
    def decode_router(self) -> RouterName:
        """Only a decode pool that prefills too has a use for prefixes."""
        if self.local_prefill_tokens:
            return "prefix_aware"
        return "engine" if self.router == "engine" else "least_loaded"

    @property
    def pools(self) -> list[WorkerPool]:
        return [pool for pool in (self.front, self.decode, self.vision) if pool]

    @property
    def vision_workers(self) -> int:
        return self.vision.deployment.ranks if self.vision else 0

    @property
    def image_s(self) -> float:
        return float((self.vision or self.front).steps.image_ms) / 1e3

    @property
    def usd_per_hour(self) -> float | None:
        """GPUs and the store. A GPU's price includes its host's memory."""
        prices = [pool.usd_per_hour for pool in self.pools]
        store = self.tiers.store_gb * self.tiers.usd_per_store_gb_hour
        return None if None in prices else sum(filter(None, prices)) + store

    def host(self) -> list[OffloadTier]:
        """A new host tier for one replica, if there is one."""
        tiers = self.tiers
        gb_s = tiers.host_cache_gb_s or host_bytes_s(self.front.deployment.gpu) / 1e9 * self.front.dp
        return self._tier(1, tiers.host_cache_gb, gb_s, tiers.host_cache_lifetime_s, 1)

    def store(self) -> list[OffloadTier]:
        """A new shared store, if there is one."""
        tiers, replicas = self.tiers, self.front.replicas
        gb_s = tiers.store_gb_s or store_bytes_s(self.front.deployment.gpu) / 1e9 * self.front.dp * replicas
        return self._tier(2, tiers.store_gb, gb_s, tiers.store_lifetime_s, replicas)

    def _tier(
        self, number: int, gb: float, gb_s: float, lifetime_s: float | None, hosts: int
    ) -> list[OffloadTier]:
        if not gb:
            return []
        pool = self.front
        if pool.config.replay_tokens is None:  # a prefix is useless without its windows, so they go with it
            cache, snapshot_tokens = (
                PrefixCache(endless(lifetime_s)),
                ceil(pool.window_bytes / pool.bytes_per_token),
            )
        else:  # only the encoder's half is worth keeping: prefill rebuilds the decoder's anyway
            windows = hosts * self.tiers.window_cache_gb * 1e9 / (pool.window_bytes / 2)
            cache = PrefixCache(endless(lifetime_s), windows, endless(self.tiers.window_lifetime_s))
            snapshot_tokens = 0
        return [
            OffloadTier(
                number,
                cache,
                gb * 1e9 / pool.bytes_per_token,
                gb_s * 1e9 / pool.bytes_per_token,
                snapshot_tokens,
            )
        ]

    def refusals(self, trace: Trace) -> NDArray[np.object_]:
        """Why each request would be turned away, or an empty text."""
        reasons = np.full(len(trace), "", dtype=object)
        whole = trace.input_tokens + np.maximum(trace.output_tokens, 1) - 1
        for pool in filter(None, (self.decode, self.front)):
            scenario, config = pool.deployment.scenario, pool.config
            length = trace.input_tokens if scenario.role == "prefill" else whole
            room = config.kv_tokens - config.request_tokens - config.snapshot_tokens
            reasons[length > room] = f"longer than a rank's KV pool holds ({max(room, 0):,.0f} tokens)"
            if scenario.role != "decode":
                longest = pool.memory.longest_prompt_tokens or inf
                reasons[trace.input_tokens > longest] = (
                    f"a prompt over {longest:,} tokens exhausts scratch memory"
                )
            reasons[length > scenario.max_context] = (
                f"longer than max_context ({scenario.max_context:,} tokens)"
            )
        if not (self.vision or self.front.deployment.scenario.vision):
            reasons[trace.images > 0] = "has images, and the vision tower is not loaded"
        reasons[trace.input_tokens == 0] = "the prompt is empty"
        return reasons


def build_cluster(
    scenarios: Sequence[Scenario],
    trace: Trace,
    tiers: CacheTiers,
    router: RouterName | None,
    local_prefill_tokens: int = 0,
) -> Cluster:
    """Start each pool as an operator would for this trace."""
    roles = [scenario.role or "both" for scenario in scenarios]
    if sorted(roles) not in POOL_ROLES:
        raise InputError(
            f"Cannot replay through pools with the roles {', '.join(roles)}. Give one pool that does both, "
            "or a prefill and a decode pool (--pool FILE for each); a vision pool may be added to either."
        )
    if any(s.prefix_caching is False and s.role in (None, "both", "prefill") for s in scenarios):
        tiers = CacheTiers(gpu_cache=False)  # the tiers behind the GPU are filled from its prefix cache
    pools = {
        role: start_pool(scenario, trace, tiers) for role, scenario in zip(roles, scenarios, strict=True)
    }
    if sum(pool.deployment.ranks for pool in pools.values()) > MAX_RANKS:
        raise InputError(
            f"A replay takes up to {MAX_RANKS:,} attention ranks. Scale n_gpus and the load down."
        )
    if "decode" in pools:
        prefill, decode = pools["prefill"].deployment, pools["decode"].deployment
        if refusal := _pairing_refusal(prefill, decode):
            raise InputError(refusal)
    if refusal := _local_prefill_refusal(pools.get("decode")) if local_prefill_tokens else None:
        raise InputError(f"{refusal} Leave out local_prefill_tokens.")
    front = pools.get("both") or pools["prefill"]
    if reason := tiers.host_cache_gb and host_failure(front.deployment, 1, tiers.host_cache_gb):
        raise InputError(reason)
    router = router or front.deployment.scenario.router or "engine"
    if front.dp > 1 and front.policy.router.program and not front.policy.router.rank_flags:
        router = "engine"  # no released router names this pool's ranks
    return Cluster(front, pools.get("decode"), pools.get("vision"), tiers, router, local_prefill_tokens)


def _pairing_refusal(prefill: Deployment, decode: Deployment) -> str | None:
    """Why the prefill pool cannot hand its KV to the decode pool."""
    if type(prefill.engine) is not type(decode.engine):
        return (
            f"{prefill.engine.title} cannot hand its KV cache to {decode.engine.title}. "
            "Use one engine for prefill and decode."
        )
    return prefill.engine.pairing_refusal(prefill, decode)


def _local_prefill_refusal(decode: WorkerPool | None) -> str | None:
    if decode is None:
        return "Only a deployment with a prefill and a decode pool has a prefill pool to skip."
    if not decode.policy.decode_pool_prefills:
        return f"A decode pool of {decode.deployment.engine.title} cannot prefill."
    if not decode.deployment.scenario.prefix_caching:
        return "With prefix_caching off, the decode pool holds no part of a prompt."
    return None
