"""Spare nodes: replicas enough to lose any so many machines, and the replay in which they are lost."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from numpy.typing import NDArray

from dsv41sim.errors import InputError
from dsv41sim.memory.resolve import resolve
from dsv41sim.planning.candidates import Candidate
from dsv41sim.planning.confirm import enough_requests, experiment_for
from dsv41sim.planning.fleet import PART_NODE_GPUS
from dsv41sim.planning.goal import Goal
from dsv41sim.readers.traces.trace import Floats
from dsv41sim.simulation.experiment import Experiment
from dsv41sim.simulation.failure import Failed, Failure, replay_failure
from dsv41sim.simulation.outcome import Check

JUDGED_S = 3600  # from the failure
SETTLED_SHARE = 1 / 3  # of the replay after the failure: its end, which stands for the rest of that hour
TURNS_BEFORE, TURNS_AFTER = 6, 18  # requests for each session
QUEUED_SHARE = 0.5  # of a request's life, above which a queue has not drained
SLICES = 48


@dataclass(frozen=True)
class Failover:
    """A replay of the whole fleet at the planned load, in which nodes fail."""

    nodes: list[int]  # that fail, as indexes into the option's
    interrupted_requests: int
    recovery_s: float  # until new requests meet the limits again
    worst_ttft_ms: float
    checks: list[Check]  # over the hour from the failure, its own requests included; or over a whole trace
    drains: bool  # whether the queue went down again, where no limit on TTFT would show it
    time_s: list[float]  # from the failure
    share_within: list[float]  # of the requests that came about then, the share within all the limits

    @property
    def holds(self) -> bool:
        return self.drains and all(check.holds for check in self.checks)


def with_spare_replicas(candidate: Candidate, working: Sequence[int], down: int) -> Candidate:
    """With so many replicas in each pool that `working` remain, whichever `down` machines fail."""
    counts = list(working)
    while True:
        pools = (pool._replace(replicas=count) for pool, count in zip(candidate.pools, counts, strict=True))
        larger = replace(candidate, pools=tuple(pools))
        lost = larger.fleet().lost_replicas(down)
        needed = [max(count, kept + gone) for count, kept, gone in zip(counts, working, lost, strict=True)]
        if needed == counts:
            return larger
        counts = needed


def on_best_machines(candidate: Candidate, down: int) -> Candidate:
    """With spares. Where parts of nodes are on offer, smaller machines lose less, and may cost less."""
    working, first = [pool.replicas for pool in candidate.pools], candidate.pools[0].deployment
    found = [with_spare_replicas(candidate, working, down)]
    widest = max(pool.deployment.layout.gpus for pool in candidate.pools)
    for gpus in () if first.scenario.gpus_per_node else PART_NODE_GPUS[::-1]:
        if not widest <= gpus < first.gpu.node_gpus:
            continue
        machine = {"gpus_per_node": gpus, "host_gb": first.gpu.in_node(gpus, None).host_gb}
        try:
            pools = tuple(
                pool._replace(deployment=resolve(pool.deployment.scenario.model_copy(update=machine)))
                for pool in candidate.pools
            )
            found.append(with_spare_replicas(replace(candidate, pools=pools), working, down))
        except InputError:  # such a machine has too little RAM
            break
    return min(found, key=lambda each: each.fleet().billed_gpus)


def failover(goal: Goal, candidate: Candidate, down: int) -> Failover:
    """The nodes with the most replicas that prefill fail. If that holds, so must a loss of decode nodes."""
    found = _failover_of(goal, candidate, down, 0)
    if found.holds and candidate.decoding is not candidate.pools[0]:
        of_decode = _failover_of(goal, candidate, down, 1)
        return found if of_decode.holds else of_decode
    return found


def _failover_of(goal: Goal, candidate: Candidate, down: int, pool: int) -> Failover:
    slots = candidate.fleet().slots
    firsts = [node for node, held in enumerate(slots) if held[0].node_rank == 0]  # of a replica's nodes
    nodes = sorted(firsts, key=lambda n: (-sum(s.pool == pool for s in slots[n]), -len(slots[n])))[:down]
    replicas: dict[str, list[int]] = {}
    for node in nodes:
        for slot in slots[node]:
            replicas.setdefault(candidate.pools[slot.pool].deployment.scenario.role, []).append(slot.replica)
    experiment, before = _experiment(goal, candidate)
    front = candidate.pools[0]
    lost_share = len(replicas.get(front.deployment.scenario.role, ())) / front.replicas
    if not experiment.trace.has_prefixes:  # hits are taken on trust, so each lost session's next must miss
        sessions = np.arange(before, min(before + ceil(candidate.sessions), len(experiment.trace)))
        lost = np.random.default_rng(goal.seed).random(len(sessions)) < lost_share
        experiment.trace.cached_tokens[sessions[lost]] = 0
    return _judged(goal, replay_failure(experiment, Failure(before, replicas)), nodes)


def _experiment(goal: Goal, candidate: Candidate) -> tuple[Experiment, int]:
    """And how many of its requests come before the failure."""
    experiment = experiment_for(goal, candidate, candidate.load, 1)
    if (recorded := experiment.recorded) is not None:
        own = replace(recorded, cached_tokens=recorded.cached_tokens.copy())
        experiment = replace(experiment, recorded=own)
        return experiment, len(experiment.trace) // (3 if goal.is_closed else 2)
    enough = enough_requests(goal, candidate, candidate.load)
    before = ceil(max(TURNS_BEFORE * candidate.sessions, enough / 2))
    after = ceil(max(TURNS_AFTER * candidate.sessions, 3 * enough))
    return replace(experiment, requests=before + after), before


def _judged(goal: Goal, failed: Failed, nodes: list[int]) -> Failover:
    outcome = failed.outcome
    since_s = outcome.columns["arrival_s"] - failed.at_s
    after = outcome.under_load & (outcome.columns["first_token_s"] >= failed.at_s) | (since_s == 0)
    settled = after & (since_s >= np.quantile(since_s[after], 1 - SETTLED_SHARE))
    end_s = max(float(since_s[after].max()), 1e-9)
    weights = after + settled * max(JUDGED_S - end_s, 0) / max(end_s - float(since_s[settled].min()), 1e-9)
    if goal.recorded is not None and not goal.is_closed:  # a record of what happened, all of which counts
        weights = np.ones(len(after))
    checks, recovery_s, within_all = [], 0.0, outcome.served.copy()
    for each in goal.limits.requirements():
        within, among = outcome.meets(each), outcome.among(each.workload)
        within_all &= within | ~among
        if (rows := after & among).any():
            share = float(np.average(within, weights=weights * among))
            checks.append(Check(str(each), each.min_share, share, share >= each.min_share - 1e-12))
            recovery_s = max(recovery_s, _recovery_s(since_s[rows], within[rows], each.min_share))
    waits_ms, lives_ms = np.nan_to_num(outcome.queue_ms[settled]), np.nan_to_num(outcome.latency_ms[settled])
    edges = np.linspace(max(-end_s / 4, since_s.min()), end_s, SLICES + 1)
    counts, good = (np.histogram(times_s, edges)[0] for times_s in (since_s, since_s[within_all]))
    return Failover(
        nodes=nodes,
        interrupted_requests=failed.interrupted,
        recovery_s=recovery_s,
        worst_ttft_ms=float(np.nan_to_num(outcome.ttft_ms[after]).max()),
        checks=checks,
        drains=not goal.bounds_queue or bool(np.median(waits_ms) <= QUEUED_SHARE * np.median(lives_ms)),
        time_s=((edges[1:] + edges[:-1]) / 2)[counts > 0].tolist(),
        share_within=(good[counts > 0] / counts[counts > 0]).tolist(),
    )


def _recovery_s(since_s: Floats, within: NDArray[np.bool_], min_share: float) -> float:
    """Misses beyond those allowed add up until the fleet has recovered."""
    order = np.argsort(since_s)
    excess = np.cumsum(min_share - within[order])
    return max(float(since_s[order[excess.argmax()]]), 0.0) if excess.max() > 0 else 0.0
