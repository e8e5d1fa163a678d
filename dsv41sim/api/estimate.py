"""`estimate`: latency, throughput and cost of one deployment, and where the time goes."""

from collections.abc import Iterable
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from dsv41sim.api.cases import Cases, Column, Varied, attempt, run_cases
from dsv41sim.api.inputs import ScenarioLike, merged, scenario_from
from dsv41sim.engines.builds import require_timing
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.memory.startup import Started, describe, runnable
from dsv41sim.planning import prices
from dsv41sim.planning.points import Point, timed
from dsv41sim.report.results.estimate import Estimate, load_notes, notes, shortfall, warnings
from dsv41sim.report.serving import METRIC_LABELS
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import with_traffic
from dsv41sim.timing import trust

_CASE_COLUMNS = (
    Column("Layout", lambda result: f"{result._deployment.replicas} x {result._deployment.layout}"),
    Column("KV tokens", attrgetter("kv_tokens")),
    *(
        Column(METRIC_LABELS[name], attrgetter(name), best)
        for name, best in (("step_ms", None), ("ttft_ms", min), ("tpot_ms", min), ("output_tok_s", max))
    ),
    Column("USD/hour", attrgetter("usd_per_hour")),
    Column("Evidence", attrgetter("evidence_label")),
)
_CHOSEN_COLUMN = Column("Chosen", lambda result: describe(result.chosen) or "the defaults")


def estimate(
    scenario: ScenarioLike = None, *, cases: PathLike | None = None, vary: Varied | None = None, **fields: Any
) -> Estimate | Cases:
    """Latency, throughput and cost under a load.

    `cases` is a CSV file of scenarios, one a row. `vary` gives fields several values each, to be compared
    side by side.
    """
    if cases is not None or vary:
        found = run_cases(estimates, _CASE_COLUMNS, merged(scenario, fields), cases, vary)
        chosen = any(case.result and case.result.chosen for case in found.cases)
        return replace(found, _columns=(*_CASE_COLUMNS, _CHOSEN_COLUMN)) if chosen else found
    (result,) = estimates([scenario_from(scenario, fields)])
    if isinstance(result, InputError):
        raise result
    return result


def estimates(scenarios: Iterable[Scenario]) -> list[Estimate | InputError]:
    """The answer to each scenario, or its refusal. All that start are timed together."""
    starts = [attempt(_start, given) for given in scenarios]
    running = [each for each in starts if isinstance(each, _Start) and each.started[1].fits]
    points = iter(timed([each.started for each in running], [each.evidence for each in running]))
    return [
        each
        if isinstance(each, InputError)
        else _result(each, next(points) if each.started[1].fits else None)
        for each in starts
    ]


class _Start(NamedTuple):
    started: Started
    evidence: trust.Evidence
    notes: list[str]


def _start(given: Scenario) -> _Start:
    started = runnable(with_traffic(given))
    deployment = started[0]
    if started[1].fits:
        require_timing(deployment.model)
    return _Start(started, trust.evidence(deployment), [*deployment.notes, *notes(given, deployment)])


def _result(start: _Start, point: Point | None) -> Estimate:
    deployment, memory = start.started
    hourly = deployment.usd_per_hour and round(deployment.usd_per_hour, 6)
    fields: dict[str, Any] = {"reason": memory.reason, "notes": start.notes}
    if point:
        fields = _timed_fields(start, point, hourly)
    return Estimate(
        fits=memory.fits,
        kv_tokens=memory.kv_tokens,
        usd_per_hour=hourly,
        evidence=start.evidence,
        nearest_run=trust.nearest_run(deployment),
        chosen=dict(deployment.chosen),
        scenario=deployment.scenario,
        _deployment=deployment,
        **fields,
    )


def _timed_fields(start: _Start, point: Point, hourly: float | None) -> dict[str, Any]:
    deployment, operators, figures = start.started[0], point.operators, dict(point.figures)
    scenario, prefill_share = deployment.scenario, figures.pop("prefill_share")

    def per_million(time_share: float, tokens_s: float | None) -> float | None:
        return prices.usd_per_million(hourly, time_share, tokens_s) if hourly and tokens_s else None

    return figures | {
        "reason": shortfall(scenario, point),
        "usd_per_million_input": per_million(prefill_share, figures["input_tok_s"]),
        "usd_per_million_output": per_million(1 - prefill_share, figures["output_tok_s"]),
        "intervals": point.intervals,
        "breakdown": operators.step_ms,
        "time_shares": operators.shares,
        "amdahl_speedups": {name: 1 / (1 - share) for name, share in operators.shares.items() if share < 1},
        "api": prices.api_bill(deployment.model, scenario, hourly) if scenario.role == "both" else None,
        "warnings": list(warnings(scenario, point)),
        "notes": [*start.notes, *load_notes(start.started, point)],
        "_batches": operators.batches,
    }
