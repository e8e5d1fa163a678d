"""The settings that a good operator fits to a load: before a replay, and after one that fails."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from math import ceil
from typing import Any

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.defaults import request_tokens
from dsv41sim.memory.budget import SAFE_HEADROOM
from dsv41sim.memory.host import expected_room_bytes, host_need, kv_tier_copies
from dsv41sim.memory.startup import Started, changed, power_of_two
from dsv41sim.planning.candidates import Candidate, SizedPool
from dsv41sim.planning.confirm import ReplayVerdict
from dsv41sim.planning.goal import Goal

ROOMY_FRACTION, FULLEST_FRACTION = 0.92, 0.95
MOST_REQUESTS = 1024  # running on one rank
WORTHWHILE = 1.1  # the gain in cache for which a server leaves its engine's defaults
HOST_CACHE_GB_PER_GPU = 64
TAILS_PER_SESSION = (8, 4, 2)  # the most that fits; each turn leaves several, and the oldest go first
KEPT_BESIDE_TAILS = 0.6  # of the KV pool, at the least
FULL_SHARE = 0.97  # of the KV pool at its fullest, from which it binds
BUSY_SHARE = 0.7  # of the cap on running requests, on average, from which it binds
DECODE_CHUNK, MOST_GRAPH_TOKENS = 2048, 2048
TPOT_POWER = 2  # TPOT grows about as the square root of the requests that run


def cache_cover(goal: Goal) -> float:
    """The cache that a plan must have, over what its sessions take at their mean length."""
    return SAFE_HEADROOM if goal.with_margin else 1


def most_host_cache_gb(goal: Goal, deployment: Deployment) -> float:
    """For one replica. A tier is of use only where the replay shows what it keeps."""
    if goal.host_cache_gb is not None:
        return goal.host_cache_gb
    gpu = deployment.gpu
    if not (goal.replays_cache and deployment.engine.has_server) or gpu.unified_memory:
        return 0
    spare_bytes = expected_room_bytes(gpu, deployment.gpus_on_node) - host_need(deployment).serving_bytes
    spare_gb = spare_bytes * deployment.nodes / max(kv_tier_copies(deployment), 1) / 1e9
    return int(max(0, min(HOST_CACHE_GB_PER_GPU * deployment.layout.dp, spare_gb)))


def roomy(goal: Goal, started: Started) -> Started:
    """With more of the memory for KV, where the load could fill what it has."""
    deployment, memory = started
    wanted = deployment.scenario.max_requests
    if goal.is_closed:
        wanted = min(wanted, ceil(goal.load / deployment.layout.dp))
    if goal.reuses and deployment.scenario.role != "decode":
        wanted *= SAFE_HEADROOM
    if memory.resident_requests(request_tokens(goal.given)) >= wanted:
        return started
    return _larger_cache(goal, started, ROOMY_FRACTION)


def variants(goal: Goal, started: Started) -> Iterator[Started]:
    """The server, and the same with settings that let more requests run, where the load could use them."""
    deployment, memory = started
    scenario, resident = deployment.scenario, memory.resident_requests(request_tokens(goal.given))
    wanted = min(ceil(goal.load / deployment.layout.dp), MOST_REQUESTS) if goal.is_closed else MOST_REQUESTS
    useful, cap = min(resident, wanted), scenario.max_requests
    found = [started]
    if scenario.role == "prefill":
        return iter(found)
    if scenario.role == "decode" and resident < min(wanted, cap):  # there a chunk only takes memory
        found += filter(None, [_with(goal, started, max_batched_tokens=DECODE_CHUNK)])
    if useful > cap:
        found += filter(None, [_with(goal, started, max_requests=min(power_of_two(useful), 4 * cap))])
    return chain(found, filter(None, (_larger_graphs(goal, each, useful) for each in found)))


def _larger_graphs(goal: Goal, started: Started, requests: int) -> Started | None:
    """A decode step that outgrows the graphs takes several times as long."""
    scenario = started[0].scenario
    rows = min(requests, scenario.max_requests) * (1 + scenario.draft_tokens)
    tokens = min(power_of_two(rows), MOST_GRAPH_TOKENS, scenario.max_batched_tokens)
    while min(rows, tokens) > scenario.max_graph_tokens > 0:
        if larger := _with(goal, started, max_graph_tokens=tokens):
            return larger
        tokens //= 2
    return None


def capped(goal: Goal, started: Started, max_requests: int) -> Started:
    return _with(goal, started, max_requests=max_requests) or started


def provisioned(goal: Goal, candidate: Candidate) -> Candidate:
    """With window tails and host memory for its sessions, and a context that it can serve."""
    front, *rest = candidate.pools
    started: Started = front.deployment, front.memory
    if rest and rest[0].deployment.scenario.role == "decode":  # both pools load the same drafter
        drafts = {"draft_tokens": rest[0].deployment.scenario.draft_tokens, "accept_length": None}
        started = changed(front.deployment.scenario, front.deployment, drafts) or started
    sessions = candidate.sessions / front.ranks
    if goal.replays_cache:
        started = _with_tails(goal, started, sessions)
    host_gb = goal.host_cache_gb or 0
    tokens = request_tokens(goal.given)
    # A trace's sessions are far from their mean, so it gets the tier sooner, and all of it.
    is_trace = goal.recorded is not None
    wanted = cache_cover(goal) * sessions * (SAFE_HEADROOM if is_trace else 1)
    if goal.host_cache_gb is None and started[1].resident_requests(tokens) < wanted:
        host_gb = most_host_cache_gb(goal, front.deployment)
        if not is_trace:  # the tier keeps a copy of what the GPUs hold too
            session_gb = started[1].pool.bytes_for(tokens) / 1e9
            host_gb = min(
                host_gb, power_of_two(ceil(SAFE_HEADROOM * session_gb * candidate.sessions / front.replicas))
            )
    pools = (SizedPool(*started, front.replicas), *rest)
    return replace(candidate, pools=tuple(_served(goal, pool) for pool in pools), host_cache_gb=host_gb)


def remedy(goal: Goal, candidate: Candidate, verdict: ReplayVerdict) -> Candidate | None:
    """The candidate with a change to what bound its replay; None if no setting did."""
    front, back = candidate.pools[0], candidate.decoding
    most_gb = most_host_cache_gb(goal, front.deployment)
    if verdict.lost_hits and candidate.host_cache_gb < most_gb:
        return replace(candidate, host_cache_gb=most_gb)
    started, cap = (back.deployment, back.memory), back.deployment.scenario.max_requests
    better, unhurt = None, "tpot" if front is back else "ttft"  # by a wait for a place to decode
    if candidate.queues:
        if verdict.strain.ttft < 1 < verdict.strain.tpot and cap > 1:
            better = capped(goal, started, max(1, int(cap / verdict.strain.tpot**TPOT_POWER)))
    elif verdict.peak_memory_share > FULL_SHARE or (verdict.lost_hits and front is back and not most_gb):
        better = _larger_cache(goal, started, FULLEST_FRACTION)
    elif verdict.rank_requests > BUSY_SHARE * cap and verdict.cause != unhurt and cap < MOST_REQUESTS:
        better = _with(goal, started, max_requests=2 * cap)
    if better is None or better is started:
        return None
    tuned = _served(goal, SizedPool(*better, back.replicas))
    return replace(candidate, pools=tuple(tuned if pool is back else pool for pool in candidate.pools))


def _with(goal: Goal, started: Started, **changes: Any) -> Started | None:
    """None if the user has fixed one of these fields, or if the server would not serve."""
    if any(getattr(goal.given, name) is not None for name in changes):
        return None
    deployment = started[0]
    trial = changed(deployment.scenario, deployment, changes)
    if trial and changes.get("max_requests", 0) > deployment.scenario.max_requests:  # graphs may follow it
        usual = changed(
            deployment.scenario, deployment, changes | {"max_graph_tokens": goal.given.max_graph_tokens}
        )
        trial = (
            usual
            if usual and usual[0].scenario.max_graph_tokens > deployment.scenario.max_graph_tokens
            else trial
        )
    return trial if trial and trial[1].serves(goal.longest_tokens) else None


def _larger_cache(goal: Goal, started: Started, fraction: float) -> Started:
    """A higher fraction, then a context no longer than the traffic needs, each if it is worth while."""
    scenario = started[0].scenario
    steps = {"mem_fraction": fraction} if scenario.mem_fraction < fraction else {}
    if (context := power_of_two(2 * goal.longest_tokens)) < scenario.max_context:
        steps["max_context"] = context
    for name, value in steps.items():
        trial = _with(goal, started, **{name: value})
        if trial and trial[1].kv_tokens > WORTHWHILE * started[1].kv_tokens:
            started = trial
    return started


def _with_tails(goal: Goal, started: Started, sessions: float) -> Started:
    deployment, memory = started
    if deployment.engine.scheduling(deployment).window_recovery != "tails":
        return started
    least_tokens = min(
        SAFE_HEADROOM * sessions * request_tokens(goal.given), KEPT_BESIDE_TAILS * memory.kv_tokens
    )
    for each in TAILS_PER_SESSION:
        tails = power_of_two(ceil(each * sessions))
        if tails <= deployment.scenario.swa_prefix_tails:
            break
        for base in (started, _larger_cache(goal, started, ROOMY_FRACTION)):
            trial = _with(goal, base, swa_prefix_tails=tails)
            if trial and trial[1].kv_tokens >= least_tokens:
                return trial
    return started


def _served(goal: Goal, pool: SizedPool) -> SizedPool:
    """A request that the server cannot take should be refused, and not kill it."""
    context = stated = pool.deployment.scenario.max_context
    while context > goal.longest_tokens + 1 and not pool.memory.serves(context - 1):
        context = max(context // 2, goal.longest_tokens + 1)
    trial = context < stated and _with(goal, (pool.deployment, pool.memory), max_context=context)
    return SizedPool(*trial, pool.replicas) if trial else pool
