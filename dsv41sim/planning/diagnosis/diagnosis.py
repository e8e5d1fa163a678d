"""A diagnosis from whatever is at hand: settings, benchmark runs and metrics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf

from dsv41sim.errors import InputError
from dsv41sim.memory.fixes import remedies
from dsv41sim.planning.diagnosis import measured
from dsv41sim.planning.diagnosis import observed as observe
from dsv41sim.planning.diagnosis.case import Case
from dsv41sim.planning.diagnosis.changes import Trial, more_replicas, trials
from dsv41sim.planning.diagnosis.findings import Finding, findings
from dsv41sim.planning.diagnosis.observed import Comparison, Observed
from dsv41sim.readers.benchmarks.runs import Run
from dsv41sim.readers.metrics import Metrics
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import LENGTH_FIELDS, LOAD_FIELDS
from dsv41sim.spec.workload import DEFAULT_WORKLOAD

MAX_RUNS = 200
FEW_REQUESTS = 30
_ON_ANY_HARDWARE = ("accept_length", "hit_rate")
_SHARED_BY_REPLICAS = ("request cap", "kv pool", "prefill")
_LOADS = ("concurrency", "users", "request_rate")


@dataclass(frozen=True)
class Diagnosis:
    case: Case
    comparisons: list[Comparison]  # of the case first, then of the other runs
    findings: list[Finding]
    trials: list[Trial]
    notes: list[str]


def diagnosis(given: Scenario, runs: Sequence[Run], metrics: Metrics | None, launched: bool) -> Diagnosis:
    """`launched` says that `given` is from a command or log, so its unset limits are the defaults."""
    if len(runs) > MAX_RUNS:
        raise InputError(f"Give at most {MAX_RUNS} benchmark runs, not {len(runs):,}.")
    recorded = runs[0].fields if runs else {}
    unknown = [] if given.gpu or "gpu" in recorded else ["--gpu"]
    if not (launched or given.tp or given.dp or "tp" in recorded or "dp" in recorded):
        unknown.append("--command or --log")
    busy = bool(metrics and metrics.activity.requests and metrics.activity.input_tokens)
    if not busy:
        _require_enough(given, runs, metrics, unknown)
    notes = []
    if metrics:
        given = _on_server_of(metrics, given, launched)
        notes = metrics.notes if busy else ["The metrics count no finished request."]

    # The metrics are diagnosed if there are any; else the heaviest run, of those out of range if some are.
    seen = [observe.from_run(_serving(_stated(given, run, metrics)), run) for run in runs if not unknown]
    seen.sort(key=lambda each: (_has_gap(each), each.case.figures["in_flight"]), reverse=True)
    if metrics and busy:
        seen.insert(0, _measured(_with_recorded(given, runs), metrics, launched))
    if not seen:
        case = _stated(given, None, metrics)
        if not case.memory.fits:
            return _not_started(case, notes)
        seen = [observe.from_settings(case)]
    main, *others = seen
    if unknown:
        main = replace(main, comparisons=[_unjudged(each) for each in main.comparisons])

    tried = trials(main.case)
    found = findings(main, tried)
    if not any(finding.cause == "unexplained" for finding in found):
        found += _gap_in_runs(others)
    if found and found[0].cause in _SHARED_BY_REPLICAS and not tried:
        tried = more_replicas(main.case, found[0].cause)
    notes = [*_notes(given, main, others, unknown), *notes, *main.notes, *main.case.deployment.notes]
    comparisons = [row for each in (main, *others) for row in each.comparisons]
    return Diagnosis(main.case, comparisons, found, tried, notes)


def _measured(given: Scenario, metrics: Metrics, launched: bool) -> Observed:
    metrics = replace(metrics, activity=measured.with_known_load(given, metrics.activity))
    case = _serving(measured.measured_case(given, metrics))
    return measured.from_metrics(case, given, metrics.activity, launched or bool(given.max_requests))


def _with_recorded(given: Scenario, runs: Sequence[Run]) -> Scenario:
    """With the settings that benchmark results record, and the clients of a lone run."""
    traffic = (*LENGTH_FIELDS, *LOAD_FIELDS, "requests", "accept_length")
    fields = {name: value for run in runs[:1] for name, value in run.fields.items() if name not in traffic}
    if len(runs) == 1 and not any(getattr(given, name) for name in _LOADS):
        fields["concurrency"] = runs[0].fields.get("concurrency")
    return Scenario.parse(fields | given.set_fields())


def _serving(case: Case) -> Case:
    if not case.memory.fits:
        raise InputError(
            f"As described, this server would not serve what was measured. {case.memory.reason} "
            "Check gpu and the settings, or give its --log."
        )
    return case


def _require_enough(
    given: Scenario, runs: Sequence[Run], metrics: Metrics | None, unknown: list[str]
) -> None:
    if metrics and not runs and not any(getattr(given, name) for name in (*_LOADS, "workload")):
        raise InputError(
            "The metrics count no finished request. Save the whole page after the server has had traffic, "
            "or give the load with --concurrency."
        )
    if len(unknown) == 2 and not (runs or metrics):
        raise InputError("Give the server's --command or --log, and any of benchmark results and --metrics.")
    if unknown:
        raise InputError(f"What to expect depends on the server. Give {', and '.join(unknown)}.")


def _on_server_of(metrics: Metrics, given: Scenario, launched: bool) -> Scenario:
    if given.engine not in (None, metrics.engine):
        raise InputError(
            f"The metrics are from {metrics.engine}, but the server is {given.engine}. Check both."
        )
    if metrics.ranks > (given.dp or (1 if launched else inf)):
        raise InputError(
            f"The metrics are of {metrics.ranks} attention ranks, but the server has {given.dp or 1}. "
            "Check both."
        )
    ranks = {"dp": metrics.ranks} if metrics.ranks > 1 and not given.dp else {}
    return given.model_copy(update={"engine": metrics.engine} | ranks)


def _stated(given: Scenario, run: Run | None, metrics: Metrics | None) -> Case:
    """What the user states wins over what a run records, and a stated load replaces the run's whole."""
    recorded = dict(run.fields) if run else {}
    if any(getattr(given, name) for name in _LOADS):
        recorded = {name: value for name, value in recorded.items() if name not in LOAD_FIELDS}
    given = Scenario.parse(recorded | given.set_fields(), run.label if run else "The scenario")
    if metrics is None:
        return observe.stated_case(given)
    case = observe.stated_case(given.model_copy(update=measured.measured_fields(given, metrics.activity)))
    if run and not given.cached_tokens:  # few benchmarks record their hits
        hits = case.traffic["input_tokens"] * min(metrics.activity.hit_rate or 0, 1)
        case = replace(case, hit_tokens=hits, possible_hit_tokens=hits)
    return measured.with_measured_pool(
        measured.with_measured_acceptance(case, metrics.activity), metrics.activity
    )


def _not_started(case: Case, notes: list[str]) -> Diagnosis:
    fixes = [
        Trial(
            "start-up",
            fix.changes,
            fix.cost,
            replace(case, deployment=fix.deployment, memory=fix.memory),
            inf,
        )
        for fix in remedies(case.given, case.deployment, case.memory)
    ]
    return Diagnosis(case, [], [Finding("start-up", case.memory.reason, None)], fixes, notes)


def _has_gap(observed: Observed) -> bool:
    return any(each.shortfall > 1 for each in observed.comparisons)


def _gap_in_runs(others: Sequence[Observed]) -> list[Finding]:
    """A benchmark also measures what lies between the client and the server."""
    for run in filter(_has_gap, others):
        gap = next(finding for finding in findings(run, []) if finding.cause == "unexplained")
        return [replace(gap, text=f"In {run.comparisons[0].source}: {gap.text.partition('. ')[0]}.")]
    return []


def _unjudged(comparison: Comparison) -> Comparison:
    if comparison.metric in _ON_ANY_HARDWARE:
        return comparison
    return Comparison(comparison.metric, comparison.measured)


def _notes(given: Scenario, main: Observed, others: Sequence[Observed], unknown: list[str]) -> Iterator[str]:
    deployment, activity = main.case.deployment, main.activity
    if unknown:
        yield (
            f"Speed is not judged, and gains are for {deployment.gpu.name} at {deployment.layout}. "
            f"Give {', and '.join(unknown)}."
        )
    if not main.comparisons and not any(getattr(given, name) for name in LENGTH_FIELDS):
        part = "lengths" if any(getattr(given, name) for name in _LOADS) else "load and lengths"
        yield f"The {part} are those of {DEFAULT_WORKLOAD}; --workload or --metrics gives yours."
    if main.case.falls_behind:
        yield "At this rate the queue grows without end, so predicted latencies are of its first minutes."
    for each in main.comparisons:
        if each.metric.startswith(("tpot", "ttft")) and each.measured < (each.low or 0):
            yield f"{each.metric[:4].upper()} is lower than the model can explain. Check the server given."
        if each.metric == "logged_kv_tokens" and each.shortfall > 1:
            yield "The KV pool is smaller than these settings should give. `fit --log` shows why."
        if each.metric == "hit_rate" and each.expected is None and each.measured < 0.5:
            off = "Prefix caching is off. " if deployment.scenario.prefix_caching is False else ""
            yield f"{off}If prompts repeat, --workload or --cached-tokens has the hits judged."
    if activity and given.concurrency and not 2 / 3 < given.concurrency / main.case.clients < 3 / 2:
        yield f"The metrics show {main.case.clients:,.0f} requests in flight on this server, so that is used."
    if activity and activity.requests < FEW_REQUESTS:
        yield f"Only {activity.requests:,.0f} requests finished, so these means are rough."
    if others:
        yield f"Other runs out of range: {sum(map(_has_gap, others))} of {len(others)}; --json has them all."
