"""What `estimate` returns, and how it is shown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil
from typing import Any

from dsv41sim.engines.base import Deployment
from dsv41sim.memory.startup import Started, power_of_two
from dsv41sim.planning import prices
from dsv41sim.planning.points import Point
from dsv41sim.queueing import hits, predict
from dsv41sim.queueing.summary import BUSY_TOKENISER
from dsv41sim.report.charts import Bars, Chart, Lines, Series
from dsv41sim.report.result import Result
from dsv41sim.report.serving import (
    CACHED_NOTE,
    METRIC_LABELS,
    api_text,
    evidence_text,
    rank_router_text,
    span,
    traffic_text,
)
from dsv41sim.report.view import Block, Table, number, percent, usd
from dsv41sim.spec.resolved import ResolvedScenario
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing import trust
from dsv41sim.timing.batch import Batch
from dsv41sim.timing.step import StepModel


@dataclass(frozen=True, kw_only=True)
class Estimate(Result):
    """Latencies are medians unless named means; rates and dollars are totals. What does not apply is None."""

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

    @property
    def evidence_label(self) -> str:
        return f"{self.evidence.level}, if patched" if self._deployment.needs_patch else self.evidence.level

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
            if name in self.intervals and (scenario.requests or name not in predict.MEANS)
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
            "\n".join(
                filter(
                    None,
                    [
                        self._price_text(),
                        api_text(self.api, self.usd_per_hour, self.evidence.factor("output_tok_s")),
                    ],
                )
            ),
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
            achieved = [100 * compute_ms / float(taken_ms[op]) for op, (_, compute_ms) in bounds.items()]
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
    if calibration := trust.calibration_note(deployment):
        yield calibration


def load_notes(started: Started, point: Point) -> Iterator[str]:
    """What was counted as a hit, and where the figures come from."""
    deployment, scenario = started[0], started[0].scenario
    if scenario.role == "both" and predict.hit_tokens(scenario):
        traffic = predict.traffic_of(scenario)
        hit_rate = percent(point.hit_tokens / scenario.input_tokens)
        if hits.outgrows_cache(started, traffic, predict.positions(traffic)):
            yield (
                "The cache cannot keep this many conversations, so only their shared prefix hits: "
                f"{hit_rate} of the input. Add GPUs, or try a host cache in `simulate`."
            )
        elif (ranks := hits.scattering_ranks(deployment)) > 1:
            yield (
                f"A conversation's turns are spread over {ranks} attention ranks, so about {hit_rate} of the "
                "input hits. With --router prefix_aware, a router in front sends each turn to its cache."
            )
        elif scenario.router == "prefix_aware" and deployment.layout.dp > 1:
            yield f"{rank_router_text(deployment)} {CACHED_NOTE}"
        else:
            yield CACHED_NOTE
    if point.replayed:
        yield "The order of events matters at this load, so latencies and rates come from a short replay."


def shortfall(scenario: Scenario, point: Point) -> str:
    mode, figures = predict.mode_of(scenario), point.figures
    if not figures["saturated"] or mode in ("closed", "burst"):
        return ""
    if mode != "poisson":
        return f"The batch does not fit: one attention rank runs at most {point.slots:,.0f} such requests."
    measured = "this run" if scenario.requests else "the first 10 minutes"
    return (
        f"Overloaded: this completes {number(figures['requests_s'])} of {scenario.request_rate:g} "
        f"requests/s, so the queue grows without end. TTFT is that of {measured}. "
        "Add GPUs, or run `plan`."
    )


def warnings(scenario: ResolvedScenario, point: Point) -> Iterator[str]:
    if point.tokeniser_use > BUSY_TOKENISER and scenario.role == "both":
        yield "Tokenising prompts limits the rate, so faster GPUs will not help: add replicas."
        if not point.replayed:
            yield "`simulate` shows better how the wait divides between TTFT and TPOT."
    if decode := point.operators.batches.get("decode step"):
        rows = ceil(decode.decode_requests) * (1 + scenario.draft_tokens)
        if rows > scenario.max_graph_tokens > 0 and scenario.role == "both":
            yield (
                f"A decode step has {rows:,} rows and the largest graph {scenario.max_graph_tokens:,}, "
                f"so the host launches every kernel. Try --max-graph-tokens {power_of_two(rows)}."
            )
    if point.backlog:
        yield "Prompts queue for prefill all the time. Raise max_batched_tokens, or add GPUs."
    if point.figures["saturated"] and scenario.role == "both":
        limit = "max_requests" if point.slots == scenario.max_requests else "the KV cache"
        yield f"Requests queue: {limit} admits {point.slots:,.0f} on each attention rank."
