"""One scenario as the simulator needs it: its scheduler's rules and its step times."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.kv_pool import SGLANG_V4_WINDOW_RATIO, sglang_window_slots
from dsv41sim.errors import InputError
from dsv41sim.ledger import caches
from dsv41sim.memory.budget import Memory
from dsv41sim.memory.resolve import scenario_model
from dsv41sim.memory.startup import runnable
from dsv41sim.readers.traces.trace import Floats, Trace
from dsv41sim.simulation.cache.tiers import CacheTiers, endless
from dsv41sim.simulation.scheduler.rank import Rules
from dsv41sim.simulation.scheduler.step_table import StepTable
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing.step import StepModel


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
        return self.memory.pool.bytes_per_position

    @property
    def window_bytes(self) -> float:
        """One sequence's sliding windows, in every layer."""
        model = self.deployment.model
        return caches.window_bytes(model, model.sliding_window, self.deployment.formats)

    @property
    def usd_per_hour(self) -> float | None:
        return self.deployment.usd_per_hour

    @cached_property
    def steps(self) -> StepModel:
        return StepModel(self.deployment, live=True)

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
        if not scenario.prefix_caching:
            return rules
        # vLLM without replay leaves each prompt's last window in the pool, beside its pages.
        return replace(rules, snapshot_tokens=ceil(self.memory.pool.request_bytes / self.bytes_per_token))

    def host_s(self, trace: Trace) -> tuple[Floats, Floats]:
        """Each request's time before the queue: tokenising, done one prompt at a time, and the rest."""
        fixed_ms, pp = self.steps.host_ms(0.0), self.deployment.layout.pp
        rest_s = np.full(len(trace), fixed_ms / 1e3)
        if pp > 1:  # a pipeline takes further steps to fill
            hits = trace.cached_tokens if self.deployment.scenario.prefix_caching else 0
            first_chunks = np.clip(trace.input_tokens - hits, 1, self.rules.max_batched_tokens)
            rest_s += [(pp - 1) * self.times.step_s([(0, 0, chunk, 0, 1)]) for chunk in first_chunks.tolist()]
        return (self.steps.host_ms(trace.input_tokens) - fixed_ms) / 1e3, rest_s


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
    raise InputError(f"The server does not start. {memory.reason} Run `fit` to see what would fix it.")
