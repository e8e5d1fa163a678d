"""What `estimate` returns, and how it is shown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from dsv41sim.engines.base import Deployment
from dsv41sim.planning import prices
from dsv41sim.queueing import predict
from dsv41sim.queueing.load import Load, Steady
from dsv41sim.report.charts import Bars, Chart, Lines, Series
from dsv41sim.report.result import Result
from dsv41sim.report.serving import METRIC_LABELS, api_text, evidence_text, span, traffic_text
from dsv41sim.report.view import Block, Table, number, percent, usd
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing import trust
from dsv41sim.timing.batch import Batch
from dsv41sim.timing.constants import calibration_factors
from dsv41sim.timing.step import StepModel


@dataclass(frozen=True, kw_only=True)
class Estimate(Result):
    """Latencies are medians; rates and dollars are totals. A figure that does not apply is None."""

    fits: bool
    reason: str = ""  # why the answer is no: it does not start, or cannot keep up
    step_ms: float | None = None
    ttft_ms: float | None = None
    tpot_ms: float | None = None
    ttft_mean_ms: float | None = None
    tpot_mean_ms: float | None = None
    output_tok_s: float | None = None
    input_tok_s: float | None = None
    requests_s: float | None = None
    running_requests: float | None = None
    saturated: bool = False
    kv_tokens: int  # the capacity of one attention rank
    usd_per_hour: float | None
    usd_per_million_input: float | None = None
    usd_per_million_output: float | None = None
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    breakdown: dict[str, float] = field(default_factory=dict)  # of `step_ms`, in ms
    time_shares: dict[str, float] = field(default_factory=dict)  # of all steps, those with prompts included
    amdahl_speedups: dict[str, float] = field(default_factory=dict)  # if that operator took no time
    api: prices.ApiBill | None = None
    evidence: trust.Evidence
    nearest_run: trust.NearestRun
    chosen: dict[str, Any] = field(default_factory=dict)  # unset limits that could not keep their defaults
    warnings: list[str] = field(default_factory=list)
    notes: list[str]
    scenario: Scenario
    _deployment: Deployment
    _batches: dict[str, Batch] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not self.reason

    def view(self) -> Sequence[Block]:
        deployment, scenario = self._deployment, self.scenario
        heading = (
            f"{scenario.n_gpus} x {deployment.gpu.name}, {deployment.engine.label}, {deployment.replicas} x "
            f"{deployment.layout}, {scenario.draft_tokens or 'no'} drafts: {traffic_text(scenario)}."
        )
        if not self.fits:
            return [
                f"Does not fit. {self.reason} Run `fit` with the same options for what fixes it.",
                heading,
            ]
        figures = [
            [label, getattr(self, name), span(self.intervals[name])]
            for name, label in METRIC_LABELS.items()
            if name in self.intervals
        ]
        shares = [
            [name, self.breakdown.get(name), percent(share), f"{self.amdahl_speedups[name]:.2f}x"]
            for name, share in self.time_shares.items()
            if 0.01 <= share < 1
        ]
        return [
            self.reason,
            heading,
            Table(["", "Estimate", "80% interval"], figures),
            "\n".join(filter(None, [self._price_text(), api_text(self.api, self.usd_per_hour)])),
            Table(["Operator", "ms of the step", "Share of all time", "Speed-up if free"], shares)
            if shares
            else "",
            "\n".join([evidence_text(self.evidence, self.nearest_run), *self.warnings, *self.notes]),
        ]

    def _price_text(self) -> str:
        gpu = self._deployment.gpu
        if self.usd_per_hour is None:
            return f"{gpu.name} has no list price; set usd_per_gpu_hour for costs."
        basis = "your price" if self.scenario.usd_per_gpu_hour else f"rental price of {gpu.price_date}"
        prices = {"input": self.usd_per_million_input, "output": self.usd_per_million_output}
        each = " and ".join(
            f"{usd(dollars)} per million {kind} tokens" for kind, dollars in prices.items() if dollars
        )
        return f"{usd(self.usd_per_hour)}/hour ({basis}): {each}."

    def charts(self) -> Sequence[Chart]:
        if not self.fits:
            return ()
        steps, series = StepModel(self._deployment), []
        for name, batch in self._batches.items():
            taken_ms = steps.breakdown_ms(batch)
            bounds = {op: times for op, times in steps.datasheet_ms(batch).items() if min(times) > 0}
            intensity = [compute_ms / memory_ms for memory_ms, compute_ms in bounds.values()]
            achieved = [100 * compute_ms / taken_ms[op].item() for op, (_, compute_ms) in bounds.items()]
            series.append(Series(name, intensity, achieved, points=True, notes=list(bounds)))
        roof = Series("datasheet", [0.01, 1, 10], [1, 100, 100], guide=True)
        shares = {name: 100 * share for name, share in self.time_shares.items() if share >= 0.001}
        title = "Roofline: memory-bound left of 1, compute-bound right of it"
        labels = "FLOPs per byte (1 is the GPU's own ratio)", "% of peak FLOP/s"
        roofline = [Lines(title, *labels, [*series, roof], log_x=True, log_y=True)] if series else []
        return [Bars("Time by operator", "% of all step time", shares), *roofline]


def notes(given: Scenario, deployment: Deployment) -> Iterator[str]:
    if deployment.scenario.concurrency == 1 and not given.concurrency:
        yield "No load was given, so this is one user. For costs, set concurrency or request_rate."
    if given.cached_tokens and not deployment.scenario.prefix_caching:
        yield "Prefix caching is off, so every prompt is computed whole."
    if given.calibration and calibration_factors(deployment):
        yield "Calibrated to your runs; the intervals are still those of published runs."
    elif given.calibration:
        yield f"{given.calibration} was fitted on another GPU or engine, and is not applied."


def shortfall(scenario: Scenario, figures: dict[str, Any], load: Load) -> str:
    mode = predict.mode_of(scenario)
    if not figures["saturated"] or mode in ("closed", "burst"):
        return ""
    if mode != "poisson":
        return f"The batch does not fit: one attention rank runs at most {load.slots:,.0f} such requests."
    return (
        f"Overloaded: this completes {number(figures['requests_s'])} of {scenario.request_rate:g} "
        "requests/s, so the queue grows without end. TTFT is that of the first 10 minutes. "
        "Add GPUs, or run `plan`."
    )


def warnings(scenario: Scenario, state: Steady, load: Load) -> Iterator[str]:
    if state.backlog:
        yield "Prompts queue for prefill all the time. Raise max_batched_tokens, or add GPUs."
    if state.saturated and scenario.role == "both":
        limit = "max_requests" if load.slots == scenario.max_requests else "the KV cache"
        yield f"Requests queue: {limit} admits {load.slots:,.0f} on each attention rank."
