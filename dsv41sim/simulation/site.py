"""Scenarios as the simulator needs them: each pool's rules and step times, and the cache tiers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, inf

import numpy as np
from numpy.typing import NDArray

from dsv41sim.cost.deployment import Deployment, scenario_model
from dsv41sim.cost.memory import Memory
from dsv41sim.cost.pools import SGLANG_V4_WINDOW_RATIO, sglang_window_slots
from dsv41sim.cost.startup import runnable
from dsv41sim.cost.step import StepModel
from dsv41sim.errors import InputError
from dsv41sim.ledger import caches
from dsv41sim.readers.trace import Floats, Trace
from dsv41sim.simulation.prefix_cache import PrefixCache
from dsv41sim.simulation.rank import Rules
from dsv41sim.simulation.routing import RouterName
from dsv41sim.simulation.step_table import StepTable
from dsv41sim.simulation.tiers import CacheTiers, Tier, endless
from dsv41sim.spec.scenario import Scenario

MAX_RANKS = 20_000
POOL_ROLES = (["both"], ["decode", "prefill"], ["both", "vision"], ["decode", "prefill", "vision"])


class DoesNotStartError(InputError):
    """A pool's server would not start, so there is nothing to replay."""


@dataclass(frozen=True)
class Pool:
    """Equal replicas with one role."""

    deployment: Deployment
    memory: Memory
    tiers: CacheTiers

    @property
    def replicas(self) -> int:
        return self.deployment.replicas

    @property
    def dp(self) -> int:
        return self.deployment.layout.dp

    @property
    def bytes_per_token(self) -> float:
        return self.memory.pool.page_bytes / self.memory.pool.page_tokens

    @property
    def window_bytes(self) -> float:
        """One sequence's sliding windows, in every layer."""
        model = self.deployment.model
        return caches.window_bytes(model, model.sliding_window, self.deployment.formats)

    @property
    def usd_per_hour(self) -> float | None:
        scenario = self.deployment.scenario
        price = scenario.usd_per_gpu_hour or self.deployment.gpu.usd_per_hour
        return price and price * scenario.n_gpus

    @cached_property
    def steps(self) -> StepModel:
        return StepModel(self.deployment)

    @cached_property
    def times(self) -> StepTable:
        return StepTable(self.steps, self.dp, self.deployment.scenario.max_batched_tokens)

    @cached_property
    def rules(self) -> Rules:
        scenario, pages = self.deployment.scenario, self.memory.pool
        rules = Rules(
            kv_tokens=float(self.memory.kv_tokens),
            max_requests=scenario.max_requests,
            max_batched_tokens=scenario.max_batched_tokens,
            request_tokens=pages.request_bytes / self.bytes_per_token + pages.page_tokens / 2,
            prefill_tokens_ratio=max(0, pages.peak_request_bytes - pages.request_bytes)
            / self.bytes_per_token
            / (2 * scenario.max_batched_tokens),
            rows_per_decode=1 + scenario.draft_tokens,
            mixes=bool(self.steps.rig.mixes[0]),
            prefill_wait_steps=max(1, scenario.prefill_wait_steps) if scenario.role == "both" else 1,
            keeps_prefixes=self.tiers.gpu_cache,
            prefix_lifetime_s=endless(self.tiers.gpu_cache_lifetime_s),
        )
        return self._with_windows(rules) if self.deployment.model.sliding_window else rules

    def _with_windows(self, rules: Rules) -> Rules:
        """How the engine gets a cached prefix's sliding windows back."""
        model, scenario, page = self.deployment.model, self.deployment.scenario, self.memory.pool.page_tokens
        if scenario.engine == "sglang":  # a pool of tails, shared with running requests; no tail, no hit
            tail = model.sliding_window + page
            if model.architecture == "v4":
                return replace(rules, windows=SGLANG_V4_WINDOW_RATIO * rules.kv_tokens / tail)
            windows = sglang_window_slots(self.deployment) / tail
            for_running = (windows - scenario.swa_prefix_tails) / scenario.max_requests
            return replace(rules, windows=windows, windows_per_request=for_running)
        if scenario.bounded_replay or scenario.engine == "deepinfer":
            return replace(rules, windows=0, replay_tokens=model.sliding_window)
        # vLLM without replay leaves each prompt's last window in the pool, beside its pages.
        return replace(rules, snapshot_tokens=ceil(self.memory.pool.request_bytes / self.bytes_per_token))

    def host_s(self, trace: Trace) -> tuple[Floats, Floats]:
        """Each request's time before the queue: tokenising, done one prompt at a time, and the rest."""
        fixed_ms, pp = self.steps.host_ms(0.0), self.deployment.layout.pp
        rest_s = np.full(len(trace), fixed_ms / 1e3)
        if pp > 1:  # a pipeline takes further steps to fill
            first_chunks = np.clip(trace.input_tokens - trace.cached_tokens, 1, self.rules.max_batched_tokens)
            rest_s += [(pp - 1) * self.times.step_s([(0, 0, chunk, 0, 1)]) for chunk in first_chunks.tolist()]
        return (self.steps.host_ms(trace.input_tokens) - fixed_ms) / 1e3, rest_s


@dataclass(frozen=True)
class Site:
    """A whole deployment. `front` prefills, and decodes too unless there is a `decode` pool."""

    front: Pool
    decode: Pool | None
    vision: Pool | None
    tiers: CacheTiers
    router: RouterName

    @property
    def pools(self) -> list[Pool]:
        return [pool for pool in (self.front, self.decode, self.vision) if pool]

    @property
    def vision_workers(self) -> int:
        return self.vision.replicas * self.vision.dp if self.vision else 0

    @property
    def image_s(self) -> float:
        return float((self.vision or self.front).steps.image_ms) / 1e3

    @property
    def usd_per_hour(self) -> float | None:
        """GPUs and the store. A GPU's price includes its host's memory."""
        prices = [pool.usd_per_hour for pool in self.pools]
        store = self.tiers.store_gb * self.tiers.usd_per_store_gb_hour
        return None if None in prices else sum(filter(None, prices)) + store

    def transfer_s(self, tokens: int) -> float:
        """To send a prompt's banks and windows to a decode rank, over one GPU's scale-out link."""
        return (tokens * self._transfer[0] + self._transfer[1]) / self._transfer[2]

    @cached_property
    def _transfer(self) -> tuple[float, float, float]:
        return (
            self.front.bytes_per_token,
            self.front.window_bytes,
            self.front.deployment.gpu.scale_out_gb_s * 1e9,
        )

    def host(self) -> list[Tier]:
        """A new host tier for one replica, if there is one."""
        tiers = self.tiers
        gb_s = tiers.host_cache_gb_s or self.front.deployment.gpu.host_link_gb_s * self.front.dp
        return self._tier(1, tiers.host_cache_gb, gb_s, tiers.host_cache_lifetime_s, 1)

    def store(self) -> list[Tier]:
        """A new shared store, if there is one."""
        tiers, replicas = self.tiers, self.front.replicas
        gb_s = tiers.store_gb_s or self.front.deployment.gpu.scale_out_gb_s * self.front.dp * replicas
        return self._tier(2, tiers.store_gb, gb_s, tiers.store_lifetime_s, replicas)

    def _tier(self, number: int, gb: float, gb_s: float, lifetime_s: float | None, hosts: int) -> list[Tier]:
        if not gb:
            return []
        pool = self.front
        if pool.rules.replay_tokens is None:  # a prefix is useless without its windows, so they go with it
            cache, snapshot_tokens = (
                PrefixCache(endless(lifetime_s)),
                ceil(pool.window_bytes / pool.bytes_per_token),
            )
        else:  # only the encoder's half is worth keeping: prefill rebuilds the decoder's anyway
            windows = hosts * self.tiers.window_cache_gb * 1e9 / (pool.window_bytes / 2)
            cache = PrefixCache(endless(lifetime_s), windows, endless(self.tiers.window_lifetime_s))
            snapshot_tokens = 0
        return [
            Tier(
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
            scenario, rules = pool.deployment.scenario, pool.rules
            length = trace.input_tokens if scenario.role == "prefill" else whole
            room = rules.kv_tokens - rules.request_tokens - rules.snapshot_tokens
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


def build_site(scenarios: Sequence[Scenario], trace: Trace, tiers: CacheTiers, router: RouterName) -> Site:
    """Start each pool as an operator would for this trace."""
    roles = [scenario.role or "both" for scenario in scenarios]
    if sorted(roles) not in POOL_ROLES:
        raise InputError(
            f"Cannot replay through pools with the roles {', '.join(roles)}. Give one pool that does both, "
            "or a prefill and a decode pool (--pool FILE for each); a vision pool may be added to either."
        )
    pools = {
        role: start_pool(scenario, trace, tiers) for role, scenario in zip(roles, scenarios, strict=True)
    }
    if sum(pool.replicas * pool.dp for pool in pools.values()) > MAX_RANKS:
        raise InputError(
            f"A replay takes up to {MAX_RANKS:,} attention ranks. Scale n_gpus and the load down."
        )
    return Site(
        pools.get("both") or pools["prefill"], pools.get("decode"), pools.get("vision"), tiers, router
    )


def start_pool(scenario: Scenario, trace: Trace, tiers: CacheTiers) -> Pool:
    """Limits left unset are chosen to serve the trace's longest request or, failing that, a typical one."""
    lengths = trace.input_tokens + np.maximum(trace.output_tokens, 1) - 1
    allowed = lengths[lengths <= (scenario.max_context or scenario_model(scenario).max_position_embeddings)]
    for length in (allowed.max(initial=1), np.median(allowed) if len(allowed) else 1, 1):
        sized = {"input_tokens": max(1, int(length)), "output_tokens": 1, "cached_tokens": 0}
        deployment, memory = runnable(scenario.model_copy(update=sized))
        if memory.fits:
            lengths_as_given = {name: getattr(scenario, name) for name in sized}
            shown = deployment.scenario.model_copy(update=lengths_as_given)
            return Pool(replace(deployment, scenario=shown), memory, tiers)
    raise DoesNotStartError(f"The server does not start. {memory.reason} Run `fit` to see what would fix it.")
