"""One scenario as the simulator needs it: its scheduler's rules and its step times."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from math import ceil

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.scheduling import SchedulingPolicy
from dsv41sim.errors import InputError
from dsv41sim.ledger import caches
from dsv41sim.memory.budget import Memory
from dsv41sim.memory.resolve import scenario_model
from dsv41sim.memory.startup import runnable
from dsv41sim.readers.traces.trace import Floats, Trace
from dsv41sim.simulation.cache.tiers import CacheTiers, endless
from dsv41sim.simulation.scheduler.config import SchedulerConfig
from dsv41sim.simulation.scheduler.step_table import StepTable
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import LENGTH_FIELDS, LOAD_FIELDS
from dsv41sim.timing.step import StepModel


@dataclass(frozen=True)
class _Replica:
    """A deployment that equals any other with the same step times."""

    key: tuple[str, ...]
    deployment: Deployment = field(compare=False)


def _step_table(deployment: Deployment) -> StepTable:
    steps, scenario = StepModel(deployment, live=True), deployment.scenario
    return StepTable(steps, deployment.layout.dp, scenario.max_batched_tokens, 1 + scenario.draft_tokens)


@lru_cache(maxsize=16)
def _shared_step_table(replica: _Replica) -> StepTable:
    return _step_table(replica.deployment)


@dataclass(frozen=True)
class WorkerPool:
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

    @property
    def steps(self) -> StepModel:
        return self.times.steps

    @cached_property
    def times(self) -> StepTable:
        scenario = self.deployment.scenario
        if scenario.calibration or scenario.routing not in (None, "real", "uniform"):  # files may change
            return _step_table(self.deployment)
        settings = scenario.model_dump_json(exclude={"n_gpus", "router", *LENGTH_FIELDS, *LOAD_FIELDS})
        return _shared_step_table(
            _Replica((settings, repr(self.deployment.model), repr(self.deployment.gpu)), self.deployment)
        )

    @cached_property
    def policy(self) -> SchedulingPolicy:
        return self.deployment.engine.scheduling(self.deployment)

    @cached_property
    def config(self) -> SchedulerConfig:
        scenario, pages, policy = self.deployment.scenario, self.memory.pool, self.policy
        config = SchedulerConfig(
            kv_tokens=float(self.memory.kv_tokens),
            max_requests=scenario.max_requests,
            max_batched_tokens=scenario.max_batched_tokens,
            request_tokens=pages.request_bytes / self.bytes_per_token + pages.page_tokens / 2,
            prefill_tokens_ratio=self._window_tokens_per_chunk_token(),
            window_tails=policy.window_tails,
            window_tokens=self.deployment.model.sliding_window or 0,
            window_page_tokens=policy.window_page_tokens,
            page_tokens=pages.page_tokens,
            chunk_multiple_tokens=min(policy.chunk_multiple_tokens, scenario.max_batched_tokens),
            reserves_output=policy.reserves_output,
            resumes_first=policy.resumes_first,
            rows_per_decode=1 + scenario.draft_tokens,
            mixes=policy.mixes_prefill,
            prefill_wait_steps=policy.prefill_wait_steps if scenario.role == "both" else 1,
            keeps_prefixes=self.tiers.gpu_cache,
            prefix_refresh=policy.prefix_refresh if self.tiers.gpu_cache else None,
            prefix_lifetime_s=endless(self.tiers.gpu_cache_lifetime_s),
        )
        if policy.window_recovery == "replay":
            return replace(config, replay_tokens=policy.hit_replay_tokens)
        if policy.window_recovery == "in_pool":
            window_tokens = config.prefill_tokens_ratio * config.window_tokens
            return replace(config, snapshot_tokens=ceil(min(window_tokens, config.request_tokens)) or 1)
        return config

    def _window_tokens_per_chunk_token(self) -> float:
        """A replay has two steps in flight, which stand for all of a pipeline's."""
        scenario, pages, steps = self.deployment.scenario, self.memory.pool, self.policy.steps_in_flight
        window_tokens = max(0, pages.peak_request_bytes - pages.request_bytes) / self.bytes_per_token
        return window_tokens / min(steps * scenario.max_batched_tokens, scenario.max_context) * steps / 2

    def host_s(self, trace: Trace) -> tuple[Floats, Floats]:
        """Each request's time before the queue: tokenising, done one prompt at a time, and the rest."""
        fixed_ms, pp = self.steps.host_ms(0.0), self.deployment.layout.pp
        rest_s = np.full(len(trace), fixed_ms / 1e3)
        if pp > 1:  # a pipeline takes further steps to fill
            hits = trace.cached_tokens if self.deployment.scenario.prefix_caching else 0
            first_chunks = np.clip(trace.input_tokens - hits, 1, self.config.max_batched_tokens)
            rest_s += [(pp - 1) * self.times.step_s([(0, 0, chunk, 0, 1)]) for chunk in first_chunks.tolist()]
        return (self.steps.host_ms(trace.input_tokens) - fixed_ms) / 1e3, rest_s


def start_pool(scenario: Scenario, trace: Trace, tiers: CacheTiers) -> WorkerPool:
    """Limits left unset are chosen to serve the trace's longest request or, failing that, a typical one."""
    lengths = trace.input_tokens + np.maximum(trace.output_tokens, 1) - 1
    allowed = lengths[lengths <= (scenario.max_context or scenario_model(scenario).max_position_embeddings)]
    for length in (allowed.max(initial=1), np.median(allowed) if len(allowed) else 1, 1):
        sized = {"input_tokens": max(1, int(length)), "output_tokens": 1, "cached_tokens": 0}
        deployment, memory = runnable(scenario.model_copy(update=sized))
        if memory.fits:
            lengths_as_given = {name: getattr(scenario, name) for name in sized}
            shown = deployment.scenario.model_copy(update=lengths_as_given)
            return WorkerPool(replace(deployment, scenario=shown), memory, tiers)
    raise InputError(f"The server does not start. {memory.reason} Run `fit` to see what would fix it.")
