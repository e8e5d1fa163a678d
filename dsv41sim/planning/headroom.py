"""What is reported of a candidate that holds: its replay at the planned load, and how much more it takes."""

from bisect import bisect_right
from dataclasses import dataclass, replace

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
SLACK_POWER = 1.4  # latency grows more slowly than load; this sets only where the search starts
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


def confirmed(goal: Goal, candidate: Candidate, in_full: bool, with_headroom: bool) -> Confirmed | None:
    """None if it fails the replay that `simulate` would make of it."""
    load = candidate.load
    share = replayed_share(goal, candidate, load)
    if in_full and goal.recorded is None and candidate.sessions <= WHOLE_SESSIONS:
        share = 1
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
    if rejects_many(goal, outcome) or not all(check.holds for check in outcome.checks(goal.limits)):
        return None
    return Confirmed(
        candidate, experiment, outcome, share, headroom(goal, candidate, outcome) if with_headroom else None
    )


def headroom(goal: Goal, candidate: Candidate, planned: Outcome) -> Headroom:
    """From the step that its slack at the planned load suggests, up or down until the verdict changes."""
    loads = [candidate.load * (1 + more) for more in MORE_LOAD]
    loads = sorted({int(load) if goal.is_closed else load for load in loads} - {candidate.load})
    strain = max(*latency_strain(goal, planned, Margin()), candidate.strain.throughput, 0.1)
    step = max(bisect_right(loads, candidate.load / strain**SLACK_POWER) - 1, 0)
    held, failed, gives_way = -1, len(loads), None
    while failed - held > 1:
        verdict = None
        if loads[step] > candidate.load * goal.margin(candidate.evidence).load:  # or it has held already
            verdict = confirm(goal, candidate, loads[step], Margin(), PATIENCE)
        if verdict is None or verdict.holds:
            held, step = step, step + 1
        else:
            failed, step = step, step - 1
            gives_way = "cache" if verdict.lost_hits and goal.replays_cache else verdict.cause
    load = loads[held] if held >= 0 else candidate.load
    return Headroom(round(load / candidate.load - 1, 4), load, gives_way)
