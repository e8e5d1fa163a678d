"""What is reported of a candidate that holds: its replay at the planned load, and how much more it takes."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsv41sim.planning.candidates import Candidate
from dsv41sim.planning.confirm import (
    CLIENT_TRACE_REQUESTS,
    confirm,
    enough_requests,
    experiment_for,
    latency_strain,
    rejects_many,
    replayed_share,
)
from dsv41sim.planning.goal import Goal, Margin
from dsv41sim.planning.spares import Failover
from dsv41sim.simulation.experiment import Experiment
from dsv41sim.simulation.outcome import Outcome

MORE_LOAD = (0.1, 0.2, 0.35, 0.5, 1, 2, 4)
PATIENCE = 1.4  # less than a verdict on the plan itself gets
WHOLE_SESSIONS = 1000  # up to here the headline's replay is of the whole fleet


@dataclass(frozen=True)
class Headroom:
    """At the user's limits, without the margin for error."""

    more_load: float  # as a share of the planned load
    load: float
    gives_way: str | None  # ttft, tpot, throughput, cache or context; None if nothing did at the most tried


@dataclass(frozen=True)
class Confirmed:
    candidate: Candidate
    experiment: Experiment
    outcome: Outcome
    share: float  # of the fleet and the load, in that replay
    headroom: Headroom | None
    failover: Failover | None = None


def confirmed(
    goal: Goal,
    candidate: Candidate,
    in_full: bool,
    with_headroom: bool,
    replay: tuple[Experiment, Outcome] | None = None,
) -> Confirmed | None:
    """None if it fails the replay that `simulate` would make of it. The search may have a `replay` of it."""
    in_full = in_full and goal.recorded is None and candidate.sessions <= WHOLE_SESSIONS
    share = 1 if in_full else replayed_share(goal, candidate, candidate.load)
    experiment, outcome = (
        replay if replay and not in_full else planned_replay(goal, candidate, share, in_full)
    )
    if rejects_many(goal, outcome) or not all(check.holds for check in outcome.checks(goal.limits)):
        return None
    return Confirmed(
        candidate, experiment, outcome, share, headroom(goal, candidate, outcome) if with_headroom else None
    )


def planned_replay(
    goal: Goal, candidate: Candidate, share: float, in_full: bool
) -> tuple[Experiment, Outcome]:
    load = candidate.load
    experiment = experiment_for(goal, candidate, load, share)
    enough = enough_requests(goal, candidate, load * share)
    if goal.recorded is None and not goal.is_closed and len(experiment.trace) < enough:
        experiment = replace(experiment, requests=enough)
    if goal.recorded is not None:
        outcome = experiment.run(
            stop=lambda so_far: goal.is_closed and len(so_far.trace) >= max(enough, CLIENT_TRACE_REQUESTS)
        )
    elif in_full or goal.given.requests:
        outcome = experiment.run()
    else:
        outcome = experiment.run(stop=lambda so_far: len(so_far.trace) >= enough)
    return experiment, outcome


def headroom(goal: Goal, candidate: Candidate, planned: Outcome) -> Headroom:
    """Each replay is at the highest step that is expected to hold, until one holds and the next fails."""
    loads = [candidate.load * (1 + more) for more in MORE_LOAD]
    loads = sorted({int(load) if goal.is_closed else load for load in loads} - {candidate.load})
    margin = goal.margin(candidate.evidence)
    held = bisect_right(loads, candidate.load * margin.load) - 1  # with the margin
    failed = len(loads)
    load, strain, gives_way = candidate.load, latency_strain(goal, planned, Margin()), None
    served = bisect_right(loads, candidate.load * margin.load / max(candidate.strain.throughput, 1e-9))
    while failed - held > 1:
        expected = _strains(candidate, np.array([load, *loads]) / margin.load, strain)
        step = min(max(min(bisect_right(expected, 1), served) - 1, held + 1), failed - 1)
        verdict = confirm(goal, candidate, loads[step], Margin(), PATIENCE)
        load, strain = loads[step], verdict.strain[:2]
        if verdict.holds:
            held = step
        else:
            failed, gives_way = step, "cache" if verdict.lost_hits and goal.replays_cache else verdict.cause
    load = loads[held] if held >= 0 else candidate.load
    return Headroom(round(load / candidate.load - 1, 4), load, gives_way)


def _strains(candidate: Candidate, loads: Any, replayed: Sequence[float]) -> list[float]:
    """At all loads but the first: the closed form's curves, scaled to pass through the first one's replay."""
    known, *curves = candidate.curves
    found = np.array([np.interp(loads, known, curve) for curve in curves])
    scaled = found[:, 1:] * np.divide(replayed, found[:, 0].clip(1e-9))[:, None]
    return scaled.max(axis=0).tolist()
