"""What a search weighs: limits, and candidates that are one pool or several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.memory.budget import SAFE_HEADROOM
from dsv41sim.memory.startup import Started
from dsv41sim.queueing import predict
from dsv41sim.queueing.hits import routed_hit_tokens
from dsv41sim.queueing.load import Load
from dsv41sim.spec.workload import load_workload
from dsv41sim.timing.step import StepModel
from dsv41sim.timing.trust import LEVELS, pool_evidence


@dataclass(frozen=True)
class Constraints:
    max_gpus: int
    ttft_ms: float = inf
    tpot_ms: float = inf
    exact_gpus: int | None = None
    margin: bool = True  # hold the limits at the slow end of the 80% interval


class SizedPool(NamedTuple):
    """One pool of a candidate. `batch` is the requests that a pool of one role works on at once."""

    deployment: Deployment
    replicas: int
    batch: int | None = None


@dataclass(frozen=True)
class Candidates:
    """Arrays with one value for each candidate. The `held_` figures are those that must meet the limits."""

    n_gpus: Any
    level: Any  # an index into trust.LEVELS
    keeps_up: Any
    held_ttft_ms: Any
    held_tpot_ms: Any
    # A candidate's pools, and its ttft_ms, tpot_ms and requests_s.
    build: Callable[[int], tuple[list[SizedPool], dict[str, float]]]
    kind: Callable[[int], tuple[Any, ...]]  # GPU, engine, role and layout
    evaluated: int


class ReplicaTypes:
    """Replicas of one role, made ready to be timed under many loads."""

    def __init__(self, started: Sequence[Started], traffic: dict[str, float], margin: bool) -> None:
        self.deployments = [deployment for deployment, _ in started]
        self.steps = StepModel(self.deployments, live=True)
        self.traffic = traffic
        self._hit_tokens = np.array([routed_hit_tokens(each, traffic) for each in self.deployments])
        workload = self.deployments[0].scenario.workload
        self._tool_s = load_workload(workload).tool_s if workload else 0
        self.gpus = np.array([deployment.layout.gpus for deployment in self.deployments])
        self.slots = np.array([predict.slots(*pair, traffic) for pair in started], dtype=float)
        # Requests whose cached tokens each replica keeps.
        self.prefixes = np.full(len(started), inf)
        if traffic["cached_tokens"]:
            tokens = int(predict.positions(traffic))
            kept = (
                np.array([memory.resident_requests(tokens) for _, memory in started]) * self.steps.layout.dp
            )
            self.prefixes = kept / (SAFE_HEADROOM if margin else 1)
        found = [pool_evidence(deployment) for deployment in self.deployments]
        self.level = np.array([LEVELS.index(each.level) for each in found])
        self.margins = {
            metric: np.array([each.factor(metric) if margin else 1.0 for each in found])
            for metric in ("ttft_ms", "tpot_ms", "output_tok_s")
        }

    def sessions(self, running: Any, replicas: Any) -> Any:
        """A replica's conversations: those that run and, at a given rate, those that wait for a tool."""
        return running + self._tool_s * self.traffic["request_rate"] / replicas

    def kind(self, at: int) -> tuple[Any, ...]:
        deployment = self.deployments[at]
        return deployment.gpu.name, deployment.engine.name, deployment.scenario.role, deployment.layout

    def load(self, at: Any, replicas: Any, stressed: bool) -> Load:
        """The busiest replica's load. Slower GPUs at one rate are as busy as these at a higher one."""
        rate = self.traffic["request_rate"] * (self.margins["output_tok_s"][at] if stressed else 1)
        traffic = self.traffic | {"request_rate": rate, "cached_tokens": self._hit_tokens[at]}
        return predict.replica_load(traffic, replicas, self.slots[at])


def replica_counts(gpus: Any, limits: Constraints) -> tuple[Any, Any]:
    """(replica kind, count) pairs: every small count, then steps of about a half, and the largest."""
    counts = np.unique(np.concatenate([np.arange(1, 5), np.round(4 * 1.5 ** np.arange(32))]))
    most = limits.max_gpus // gpus
    tried = np.minimum(counts, most[:, None])
    kinds, places = np.nonzero((np.diff(tried, prepend=0) > 0) & (tried > 0))
    return kinds, tried[kinds, places]


def refine(kinds: Any, counts: Any, weigh: Callable[[Any, Any], tuple[Any, ...]]) -> tuple[Any, ...]:
    """`weigh` at the pairs, and by bisection below each kind's least count that passes.

    The first array that `weigh` returns says which pairs pass. Returns kinds, counts and its arrays.
    """
    found = [(kinds, counts, *weigh(kinds, counts))]
    passing = np.flatnonzero(found[0][2])
    first = passing[np.unique(kinds[passing], return_index=True)[1]]
    kinds, low, high = kinds[first], np.where(counts[first] > 1, counts[first - 1], 0), counts[first]
    while (wide := high - low > 1).any():
        kinds, low, high = kinds[wide], low[wide], high[wide]
        middle = (low + high) // 2
        found.append((kinds, middle, *weigh(kinds, middle)))
        low, high = np.where(found[-1][2], low, middle), np.where(found[-1][2], middle, high)
    return tuple(np.concatenate(column) for column in zip(*found, strict=True))
