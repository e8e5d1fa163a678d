"""The cached tokens that a request still finds, given its routing and the size of the cache."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.scheduling import follows_prefix
from dsv41sim.memory.startup import Started
from dsv41sim.spec.workload import Workload, load_workload


def _conversations(deployment: Deployment) -> Workload | None:
    """The workload, if its prefixes belong to single conversations."""
    workload = load_workload(deployment.scenario.workload) if deployment.scenario.workload else None
    return workload if workload and workload.growth_tokens else None


def scattering_ranks(deployment: Deployment) -> int:
    """The ranks that a conversation's turns are spread over. A prefix that all share is on every rank."""
    scenario, dp = deployment.scenario, deployment.layout.dp
    if not _conversations(deployment) or follows_prefix(scenario.router, dp, deployment.replicas):
        return 1
    return dp if scenario.router in (None, "engine") else deployment.ranks


def routed_hit_tokens(deployment: Deployment, traffic: Mapping[str, Any]) -> Any:
    """A rank that sees one turn in `ranks` lacks the turns since then, but no more than all of them."""
    ranks, cached = scattering_ranks(deployment), traffic["cached_tokens"]
    if ranks == 1:
        return cached
    own = np.maximum(cached - load_workload(str(deployment.scenario.workload)).shared_tokens, 0)
    missed = (ranks - 1) * (traffic["input_tokens"] - cached)
    return cached + own * np.expm1(-missed / np.maximum(own, 1))


def outgrows_cache(started: Started, traffic: Mapping[str, Any], positions: Any) -> Any:
    """Whether there are more open conversations than the cache holds, each of so many `positions`.

    They come back in turn, so a least-recently-used cache then evicts each one just before its next turn.
    """
    deployment, memory = started
    workload = _conversations(deployment)
    if workload is None or deployment.scenario.role != "both":
        return False
    conversations = traffic["concurrency"] + traffic["request_rate"] * workload.tool_s
    return conversations > deployment.ranks * memory.resident_requests(positions)


def kept_hit_tokens(started: Started, traffic: Mapping[str, Any], positions: Any) -> Any:
    routed, workload = routed_hit_tokens(started[0], traffic), _conversations(started[0])
    if workload is None:
        return routed
    shared = np.minimum(routed, workload.shared_tokens)
    return np.where(outgrows_cache(started, traffic, positions), shared, routed)
