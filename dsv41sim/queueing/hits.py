"""The cached tokens that a request still finds, given how it is routed to attention ranks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.scheduling import follows_prefix
from dsv41sim.spec.workload import load_workload


def scattering_ranks(deployment: Deployment) -> int:
    """The ranks that a conversation's turns are spread over. A prefix that all share is on every rank."""
    scenario, dp = deployment.scenario, deployment.layout.dp
    converses = scenario.workload and load_workload(scenario.workload).growth_tokens
    if not converses or follows_prefix(scenario.router, dp, deployment.replicas):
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
