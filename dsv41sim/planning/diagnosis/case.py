"""One server under one load, and what the closed form expects of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Any, Self

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.memory.budget import Memory
from dsv41sim.queueing import predict
from dsv41sim.queueing.load import Load
from dsv41sim.queueing.steady import steady
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing.step import StepModel

PAUSE_POINTS = 24  # loads that are tried, to find how many users are in flight


@dataclass(frozen=True)
class Case:
    given: Scenario  # as stated, so that unset limits follow a change as the engine's defaults would
    deployment: Deployment
    memory: Memory
    hit_tokens: float  # of a prompt, that it finds cached
    possible_hit_tokens: float  # that the traffic repeats
    clients: float  # requests in flight or, with `pause_s`, users; 0 where the load is a rate
    sessions: float = 0  # conversations whose prefixes the caches must keep
    pause_s: float = 0
    resident_scale: float = 1  # requests that the pool was seen to hold, over those that it should
    fixed_share: float = 0  # of a request's time, lost where no setting reaches
    max_running: float | None = None  # on a rank, in place of what the cap and the pool allow

    @property
    def scenario(self) -> Scenario:
        return self.deployment.scenario

    @cached_property
    def steps(self) -> StepModel:
        return StepModel([self.deployment])

    @cached_property
    def traffic(self) -> dict[str, float]:
        load = {"cached_tokens": self.hit_tokens, "concurrency": self.clients}
        return predict.traffic_of(self.scenario) | load

    @property
    def median_acceptance(self) -> float:
        """`accept_length`, the median answer's, over what counters show: hard answers take more steps."""
        return 1 + float(self.steps.constants.acceptance_spread.item())

    @property
    def resident(self) -> float:
        """Requests of the mean length that a rank's pool holds."""
        return max(self.resident_scale * self.memory.resident_requests(predict.positions(self.traffic)), 1)

    @property
    def slots(self) -> float:
        return self.max_running or min(self.resident, self.deployment.scenario.max_requests)

    @property
    def pool_room(self) -> float:
        """The pools, over what the sessions' prefixes take."""
        tokens = self.sessions * predict.positions(self.traffic)
        return self.deployment.ranks * self.memory.kv_tokens / tokens if tokens else inf

    @property
    def tail_room(self) -> float:
        """The window tails for each session, where a prefix without one is no hit."""
        deployment = self.deployment
        if not self.sessions or deployment.engine.scheduling(deployment).window_recovery != "tails":
            return inf
        return deployment.ranks * deployment.scenario.swa_prefix_tails / self.sessions

    @cached_property
    def figures(self) -> dict[str, float]:
        """Those of `estimate`, with the mean `latency_ms` of a whole request and the requests `in_flight`."""
        mode, replicas = predict.mode_of(self.scenario), self.deployment.replicas
        load = predict.replica_load(self.traffic, replicas, self.slots)
        if mode == "poisson":
            return self._figures(load, mode)
        clients = max(self.clients / replicas, 1)
        if self.pause_s:
            tried = np.geomspace(1, clients, PAUSE_POINTS)
            rates = steady(self.steps, replace(load, concurrency=tried), mode).request_rate
            clients = np.interp(clients, np.maximum.accumulate(tried + rates * self.pause_s), tried)
        return self._figures(replace(load, concurrency=clients), mode)

    def _figures(self, load: Load, mode: str) -> dict[str, float]:
        state, replicas = steady(self.steps, load, mode), self.deployment.replicas
        totals = predict.totals(state, self.traffic | {"concurrency": replicas}, replicas, mode)
        found = {name: float(np.asarray(value).item()) for name, value in totals.items()}
        later_tokens = self.traffic["output_tokens"] - 1
        decode_ms = later_tokens * found["tpot_mean_ms"] if later_tokens else 0
        found["latency_ms"] = found["ttft_mean_ms"] + decode_ms
        found["in_flight"] = found["requests_s"] * found["latency_ms"] / 1e3
        return found

    @property
    def falls_behind(self) -> bool:
        """Whether requests arrive faster than they are served."""
        return self.figures["requests_s"] < 0.999 * self.traffic["request_rate"]

    def speedup(self, other: Self) -> float:
        """How many times better the other is, in latency or in throughput, whichever gains more."""
        before, after = self.figures, other.figures
        ratio = max(before["latency_ms"] / after["latency_ms"], after["requests_s"] / before["requests_s"])
        return 1 / (self.fixed_share + (1 - self.fixed_share) / ratio)

    def assuming(self, **fields: Any) -> Self:
        """With fields that change no memory, such as the traffic's or `accept_length`."""
        deployment = replace(self.deployment, scenario=self.deployment.scenario.model_copy(update=fields))
        return replace(self, given=self.given.model_copy(update=fields), deployment=deployment)
