"""What the users ask for in each hour. No candidate's speed enters it."""

from dataclasses import dataclass

import numpy as np

from dsv41sim.errors import InputError
from dsv41sim.planning.goal import Goal
from dsv41sim.planning.prices import answer_tok_s, demanded_requests_s
from dsv41sim.readers.hourly import DAY_HOURS, HourlyLike, read_hourly
from dsv41sim.readers.traces.trace import Floats, Trace
from dsv41sim.spec.purchase import Terms
from dsv41sim.spec.workload import load_workload, workload_parts

MOST_HOURS = 24 * 31  # a longer trace is cut into this many equal parts


@dataclass(frozen=True)
class HourlyCurve:
    source: str | None  # None where the load lasts all day
    shares: Floats  # of the busiest hour's requests
    from_trace: bool = False  # its hours count from the first request, and not from midnight


@dataclass(frozen=True)
class HourlyDemand:
    curve: HourlyCurve
    load_field: str
    peak_load: float
    peak_requests_s: float
    answer_tok_s: float | None  # taken for clients, who wait for each answer
    tokens: tuple[Floats, Floats, Floats]  # input, cached and output, in each hour


def load_curve(hourly: HourlyLike, goal: Goal) -> HourlyCurve:
    """The user's, or their workload's; else that of a trace that plays for hours; else flat."""
    recorded = None if goal.is_closed else goal.recorded
    if hourly is None and goal.given.workload:
        hourly = _workload_curve(goal.given.workload)
    if hourly is not None:
        source, shares = read_hourly(hourly)
        return HourlyCurve(source, np.array(shares))
    if recorded is not None and recorded.timed and len(requests := _by_hour(recorded)) > 1:
        return HourlyCurve(recorded.name, requests / requests.max(), from_trace=True)
    return HourlyCurve(None, np.ones(DAY_HOURS))


def _workload_curve(name: str) -> HourlyLike:
    curves = {load_workload(part).hourly for part in workload_parts(name)}
    if len(curves) > 1:
        raise InputError(
            "The workloads of this mix have different hourly curves. Give the mix one with hourly."
        )
    return curves.pop()


def demand_of(goal: Goal, load: float, curve: HourlyCurve, terms: Terms) -> HourlyDemand:
    """`load` is the curve's peak. For a trace's own curve it is the mean, as the trace was replayed whole."""
    traffic, tok_s = goal.given, answer_tok_s(terms.api_tok_s, goal.limit_ms("tpot"))
    peak_load = load / float(curve.shares.mean()) if curve.from_trace else load
    at_peak = traffic.model_copy(update=goal.load_fields(peak_load))
    requests_s = demanded_requests_s(at_peak, tok_s, goal.pause_s)
    inputs = outputs = 3600 * requests_s * curve.shares
    if curve.from_trace and (trace := goal.recorded) is not None:  # lengths, too, change with the hour
        inputs, outputs = (
            inputs.sum() * _by_hour(trace, tokens / max(tokens.sum(), 1))
            for tokens in (trace.input_tokens, trace.output_tokens)
        )
    tokens = (
        inputs * (traffic.input_tokens or 0),
        inputs * (traffic.cached_tokens or 0),
        outputs * (traffic.output_tokens or 0),
    )
    return HourlyDemand(
        curve, goal.load_field, peak_load, requests_s, tok_s if goal.is_closed else None, tokens
    )


def _by_hour(trace: Trace, weights: Floats | None = None) -> Floats:
    """Over equal parts of about an hour, so that a short last one does not pass for a quiet one."""
    hours = min(max(round(trace.duration_s / 3600), 1), MOST_HOURS)
    return np.histogram(trace.arrival_s, hours, weights=weights)[0].astype(float)
