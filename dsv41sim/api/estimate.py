"""`estimate`: latency, throughput and cost of one deployment, and where the time goes."""

from dataclasses import replace
from operator import attrgetter
from typing import Any

from dsv41sim.api.cases import Cases, Column, Varied, run_cases
from dsv41sim.api.inputs import ScenarioLike, merged, scenario_from
from dsv41sim.files import PathLike
from dsv41sim.memory.startup import Started, describe, runnable
from dsv41sim.planning import prices
from dsv41sim.planning.short_replay import answer
from dsv41sim.queueing import predict
from dsv41sim.queueing.summary import figures_of, intervals, operator_times, tokeniser_use
from dsv41sim.report.results.estimate import Estimate, load_notes, notes, shortfall, warnings
from dsv41sim.report.serving import METRIC_LABELS
from dsv41sim.spec.traffic import with_traffic
from dsv41sim.timing import trust
from dsv41sim.timing.step import StepModel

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
        found = run_cases(estimate, _CASE_COLUMNS, merged(scenario, fields), cases, vary)
        chosen = any(case.result and case.result.chosen for case in found.cases)
        return replace(found, _columns=(*_CASE_COLUMNS, _CHOSEN_COLUMN)) if chosen else found
    given = scenario_from(scenario, fields)
    deployment, memory = runnable(with_traffic(given))
    resolved = deployment.scenario
    result = Estimate(
        fits=memory.fits,
        reason=memory.reason,
        kv_tokens=memory.kv_tokens,
        usd_per_hour=deployment.usd_per_hour and round(deployment.usd_per_hour, 6),
        evidence=trust.evidence(deployment),
        nearest_run=trust.nearest_run(deployment),
        chosen=dict(deployment.chosen),
        notes=[*deployment.notes, *notes(given, deployment)],
        scenario=resolved,
        _deployment=deployment,
    )
    if not memory.fits:
        return result
    return _timed(result, (deployment, memory))


def _timed(result: Estimate, started: Started) -> Estimate:
    deployment, scenario, hourly = result._deployment, result.scenario, result.usd_per_hour
    steps, load = StepModel([deployment]), predict.load_on(started, predict.traffic_of(scenario))
    state = answer(started, steps, load, predict.mode_of(scenario))
    figures = figures_of(state, deployment)
    operators = operator_times(steps, state, predict.mode_of(scenario))
    prefill_share, both_phases = figures.pop("prefill_share"), scenario.role == "both"

    def per_million(time_share: float, tokens_s: float | None) -> float | None:
        return prices.usd_per_million(hourly, time_share, tokens_s) if hourly and tokens_s else None

    return replace(
        result,
        **figures,
        reason=shortfall(scenario, figures, load),
        usd_per_million_input=per_million(prefill_share, figures["input_tok_s"]),
        usd_per_million_output=per_million(1 - prefill_share, figures["output_tok_s"]),
        intervals=intervals(deployment, result.evidence, figures, steps, load),
        breakdown=operators.step_ms,
        time_shares=operators.shares,
        amdahl_speedups={name: 1 / (1 - share) for name, share in operators.shares.items() if share < 1},
        api=prices.api_bill(deployment, figures["requests_s"], hourly) if both_phases else None,
        warnings=list(warnings(scenario, state, load, tokeniser_use(steps, load, state))),
        notes=[*result.notes, *load_notes(started, state, load)],
        _batches=operators.batches,
    )
