"""From scenarios to their figures over the whole deployment, many at once."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.memory.budget import Memory
from dsv41sim.memory.startup import Started
from dsv41sim.queueing.closed_loop import in_waves
from dsv41sim.queueing.hits import kept_hit_tokens
from dsv41sim.queueing.load import Load, Steady
from dsv41sim.queueing.steady import steady
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import TRAFFIC_FIELDS
from dsv41sim.timing.constants import Constants
from dsv41sim.timing.step import StepModel

METRICS = ("step_ms", "ttft_ms", "tpot_ms", "output_tok_s", "input_tok_s")
MEANS = ("ttft_mean_ms", "tpot_mean_ms")


def mode_of(scenario: Scenario) -> str:
    return str(scenario.arrivals if scenario.role in (None, "both") else scenario.role)


def traffic_of(scenario: Scenario) -> dict[str, float]:
    """The traffic as the server meets it: with prefix caching off, nothing is cached."""
    found = {field: float(getattr(scenario, field) or 0) for field in TRAFFIC_FIELDS}
    return found | {
        "cached_tokens": float(hit_tokens(scenario)),
        "requests": float(scenario.requests or 0) if mode_of(scenario) in ("closed", "poisson") else 0.0,
        "varied": float(scenario.lengths == "varied"),
    }


def hit_tokens(scenario: Scenario) -> int:
    return 0 if scenario.prefix_caching is False else scenario.cached_tokens or 0


def positions(traffic: Mapping[str, Any]) -> Any:
    """`request_tokens`, for traffic that may be arrays."""
    return traffic["input_tokens"] + traffic["output_tokens"] - 1


def slots(deployment: Deployment, memory: Memory, traffic: Mapping[str, Any]) -> Any:
    """Requests that one rank runs at once. A cached prefix is taken to be the request's own."""
    resident = memory.resident_requests(positions(traffic))
    return np.clip(resident, 1, deployment.scenario.max_requests)


def _clients(traffic: Mapping[str, Any]) -> Any:
    """A run of fewer requests than clients leaves the other clients idle."""
    return np.minimum(traffic["concurrency"], np.where(traffic["requests"] > 0, traffic["requests"], np.inf))


def replica_load(traffic: Mapping[str, Any], replicas: Any, slots: Any) -> Load:
    """The busiest replica's share: whole requests are spread evenly."""
    clients = _clients(traffic)
    concurrency = np.maximum(np.ceil(clients / replicas), 1)
    share = np.where(clients > 0, concurrency / np.maximum(clients, 1), 1 / replicas)
    return Load(
        **{field: traffic[field] for field in ("input_tokens", "cached_tokens", "output_tokens", "images")},
        slots=slots,
        varied=traffic["varied"],
        concurrency=concurrency,
        requests=traffic["requests"] * share,
        request_rate=traffic["request_rate"] / replicas,
    )


def load_on(started: Started, traffic: Mapping[str, Any]) -> Load:
    """The busiest replica's load, with the hits that the deployment's routing and cache leave."""
    deployment = started[0]
    routed = {**traffic, "cached_tokens": kept_hit_tokens(started, traffic, positions(traffic))}
    return replica_load(routed, deployment.replicas, slots(*started, traffic))


def totals(state: Steady, traffic: Mapping[str, Any], replicas: Any, mode: str) -> dict[str, Any]:
    """One replica's state as figures of the deployment."""
    rate = state.request_rate * replicas
    if mode != "poisson":
        most = np.ceil(_clients(traffic) / replicas)
        lighter = most * replicas - _clients(traffic)
        # On a replica with one client fewer, a request waits for one prompt fewer.
        spared = (mode == "closed") * (most > 1) * state.prefill_share
        rate = rate - state.request_rate * lighter * (1 - spared) / (most - spared)
        replicas = replicas - lighter / most
    # A prefill pool's rate is the work that it does, so it leaves cached tokens out.
    input_tokens = traffic["input_tokens"] - (mode == "prefill") * traffic["cached_tokens"]
    return {
        "step_ms": state.step_ms,
        "ttft_ms": state.ttft_ms,
        "tpot_ms": state.tpot_ms,
        "ttft_mean_ms": state.ttft_mean_ms,
        "tpot_mean_ms": state.tpot_mean_ms,
        "output_tok_s": rate * traffic["output_tokens"] * (mode not in ("prefill", "vision")),
        "input_tok_s": rate * input_tokens * (mode != "decode"),
        "requests_s": rate,
        "running_requests": state.running * replicas,
        "prefill_share": state.prefill_share,
        "saturated": state.saturated,
    }


class Predictor:
    """Started deployments, whose scenarios have their traffic, made ready to be timed together."""

    def __init__(self, started: Sequence[Started]) -> None:
        self.deployments = [deployment for deployment, _ in started]
        self.steps = StepModel(self.deployments)
        rows = [traffic_of(deployment.scenario) for deployment in self.deployments]
        self._traffic = {field: np.array([row[field] for row in rows]) for field in rows[0]}
        self._replicas = np.array([deployment.replicas for deployment in self.deployments], dtype=float)
        capacity = np.array([slots(*pair, row) for pair, row in zip(started, rows, strict=True)], dtype=float)
        # Loads of one kind take the same branches, and so are timed together.
        waves = in_waves(self.steps, replica_load(self._traffic, self._replicas, capacity))
        kinds = defaultdict(list)
        for index, (deployment, row) in enumerate(zip(self.deployments, rows, strict=True)):
            kinds[mode_of(deployment.scenario), waves[index], row["requests"] > 0].append(index)
        self._groups = []
        for (mode, *_), indexes in kinds.items():
            at = np.array(indexes)
            traffic = {field: values[at] for field, values in self._traffic.items()}
            load = replica_load(traffic, self._replicas[at], capacity[at])
            self._groups.append((mode, at, self.steps.take(at), traffic, load))

    def figures(self, constants: Constants | None = None) -> dict[str, Any]:
        """The figures of `totals`, one for each deployment, under the fitted constants or others."""
        found: dict[str, Any] = {}
        for mode, at, steps, traffic, load in self._groups:
            if constants is not None:
                steps = steps.with_constants(Constants(*(values[at] for values in constants)))
            state = steady(steps, load, mode)
            for name, values in totals(state, traffic, self._replicas[at], mode).items():
                found.setdefault(name, np.empty(len(self.deployments)))[at] = values
        return found
