"""The cached tokens that a request still finds, given its routing and the size of the cache."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.scheduling import follows_prefix
from dsv41sim.memory.startup import Started
from dsv41sim.spec.workload import Workload, load_workload

ROUNDS = 6  # of a fixed point
TAIL_PAGES = 2  # that one window tail takes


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
    return _open(workload, traffic) > deployment.ranks * memory.resident_requests(positions)


def _open(workload: Workload, traffic: Mapping[str, Any]) -> Any:
    return traffic["concurrency"] + traffic["request_rate"] * workload.tool_s


def _with_tails(
    started: Started, workload: Workload, traffic: Mapping[str, Any], shared: Any, own: Any
) -> Any:
    """Of a scattered conversation's `own` hits, those whose window tail is kept until a turn comes back.

    The turns until then are geometric, and the soonest hit most. Each chunk computed meanwhile leaves a tail.
    """
    deployment, memory = started
    pool, ranks = deployment.engine.scheduling(deployment).window_tails, scattering_ranks(deployment)
    if pool is None or ranks == 1:
        return own
    chunk, each = deployment.scenario.max_batched_tokens, _open(workload, traffic) / deployment.ranks
    slots = pool.slots + pool.slots_per_kv_token * memory.kv_tokens - each * pool.request_slots - 2 * chunk
    tails = np.maximum(slots, 0) / (TAIL_PAGES * memory.pool.page_tokens)
    weight, kept = (traffic["cached_tokens"] - shared) / np.maximum(own, 1), own
    for _ in range(ROUNDS):
        left_meanwhile = (
            np.maximum(each, 1e-9) * ranks * (1 + (traffic["input_tokens"] - shared - kept) / chunk)
        )
        kept = own * -np.expm1(-weight * tails / left_meanwhile)
    return kept


def kept_hit_tokens(started: Started, traffic: Mapping[str, Any], positions: Any) -> Any:
    routed, workload = routed_hit_tokens(started[0], traffic), _conversations(started[0])
    if workload is None:
        return routed
    shared = np.minimum(routed, workload.shared_tokens)
    own = _with_tails(started, workload, traffic, shared, routed - shared)
    return shared + np.where(outgrows_cache(started, traffic, positions), 0, own)
