"""What `simulate` returns."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING

from dsv41sim.files import PathLike, write_text
from dsv41sim.readers.traces.trace import Floats
from dsv41sim.report import assumptions
from dsv41sim.report.charts import Chart, Lines, Series
from dsv41sim.report.page import Cover
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table, number, percent, usd
from dsv41sim.simulation.cache.tiers import CacheTiers
from dsv41sim.simulation.outcome import Check, Outcome, Percentiles, WorkloadFigures
from dsv41sim.simulation.sweep import LoadPoint
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.slo import Slo

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Simulation(Result):
    """Token counts and hits cover all completed requests; rates, latencies and limits the measured ones."""

    trace: str
    pools: list[Scenario]
    tiers: CacheTiers
    router: str
    routing: str  # what `router` means for this deployment
    concurrency: int | None  # requests in flight in a closed loop
    users: int | None  # or its clients, where they pause between turns
    request_rate: float | None  # offered, otherwise
    in_flight: float  # requests waiting or running, on average
    requests: int
    completed: int
    rejected: int
    rejections: dict[str, int]
    duration_s: float
    warm_up_s: float  # left out at the start
    warm_up_requests: int
    measured_requests: int
    input_tokens: int
    output_tokens: int
    input_tok_s: float
    output_tok_s: float
    ttft_ms: Percentiles
    tpot_ms: Percentiles
    queue_ms: Percentiles
    latency_ms: Percentiles
    limits: Slo
    within_limits: float  # the share of measured requests that met every limit
    checks: list[Check]
    by_workload: dict[str, WorkloadFigures]  # of a mix
    hit_rate: float
    hit_tokens: dict[str, int]  # by tier
    replayed_tokens: int  # computed again to rebuild lost windows
    preemptions: int
    peak_memory_share: float  # of the fullest rank's KV pool, held by running requests
    busy_share: list[float]  # of the time that each pool's replicas were stepping; vision pools left out
    usd_per_hour: float | None
    usd: float | None
    all_in_usd_per_million_output: float | None  # the whole bill over the output tokens
    timeline: dict[str, Floats]
    max_load: float | None  # a sweep's answer, in clients or requests per second
    sweep: list[LoadPoint]
    notes: list[str]
    _outcome: Outcome

    @property
    def limited(self) -> bool:
        return self.limits.limited

    @property
    def ok(self) -> bool:
        if self.limits.keep_hits:
            return self.max_load is not None
        return not self._rejects_many and all(check.holds for check in self.checks)

    @property
    def _rejects_many(self) -> bool:
        """A rejected request is within no limit, whether or not one is stated."""
        return self.completed < max(1, self.limits.min_share * self.requests)

    def to_frame(self) -> "DataFrame":
        """One row per request."""
        import pandas

        return pandas.DataFrame(self._outcome.table())

    def save_requests(self, path: PathLike) -> None:
        """The table of `to_frame`, as CSV."""
        write_text(path, self.to_frame().round(4).to_csv(index=False))

    def view(self) -> Sequence[Block]:
        load = f"{number(self.request_rate)} requests/s"
        if self.concurrency:
            load = f"{self.concurrency:,} requests in flight"
        elif self.users:
            load = f"{self.users:,} users ({number(self.in_flight)} requests in flight)"
        servers = " + ".join(
            f"{pool.n_gpus} x {pool.gpu} ({pool.engine}, tp {pool.tp}, dp {pool.dp}, ep {pool.ep}"
            + (")" if pool.role == "both" else f", {pool.role})")
            for pool in self.pools
        )
        if self.limits.keep_hits:
            return [
                *self._cliff_view(),
                "\n".join(filter(None, [f"{self.trace} on {servers}.", self.routing, *self.notes])),
            ]
        head = [
            f"{self.trace}, {load}, on {servers}.",
            f"{self.completed:,} of {self.requests:,} requests completed in {number(self.duration_s)} s.",
            *self._check_lines(),
            *(f"{count:,} rejected: {reason}." for reason, count in self.rejections.items()),
        ]
        spans = {
            "TTFT": self.ttft_ms,
            "TPOT": self.tpot_ms,
            "Wait": self.queue_ms,
            "Whole request": self.latency_ms,
        }
        tiers = ", ".join(
            f"{tier} {percent(tokens / self.input_tokens)}"
            for tier, tokens in self.hit_tokens.items()
            if tokens
        )
        facts = [
            [
                "Throughput",
                f"{number(self.output_tok_s)} output and {number(self.input_tok_s)} input tokens/s",
            ],
            ["Cache hits", percent(self.hit_rate) + (f" ({tiers})" if tiers else "")],
            [
                "KV pool",
                f"{percent(self.peak_memory_share)} in use at most, {self.preemptions:,} preemptions",
            ],
            *([["Routing", self.routing]] if self.routing else []),
            ["Busy", ", ".join(map(percent, self.busy_share)) + " of the time"],
            [
                "Cost",
                f"{usd(self.usd_per_hour)} an hour, "
                f"{usd(self.all_in_usd_per_million_output)} per million output tokens, input included",
            ],
        ]
        return [
            *self._sweep_view(),
            self._verdict() if self._rejects_many else "",
            "\n".join(head),
            Table(
                ["ms", "Mean", "p50", "p90", "p99"], [[name, *astuple(span)] for name, span in spans.items()]
            ),
            self.workload_table(),
            "\n".join(f"{name:<12}{fact}" for name, fact in facts),
            "\n".join(self.notes),
        ]

    def workload_table(self) -> Block:
        """Empty unless the traffic is a mix."""
        rows = [
            [
                name,
                each.ttft_ms.p50,
                each.ttft_ms.p90,
                each.tpot_ms.p50,
                each.tpot_ms.p90,
                percent(each.within_limits),
            ]
            for name, each in self.by_workload.items()
        ]
        columns = ["Workload", "TTFT p50", "TTFT p90", "TPOT p50", "TPOT p90", "Within limits"]
        return Table(columns, rows) if rows else ""

    def _check_lines(self) -> list[str]:
        stated = zip(self.limits.requirements(), self.checks, strict=True)
        return [
            f"{'Meets' if check.holds else 'Misses'} {check.requirement}: {percent(check.share)} do."
            for requirement, check in stated
            if requirement.max_ttft_ms or requirement.max_tpot_ms
        ]

    def _cliff_view(self) -> list[Block]:
        first, last = self.sweep[0], self.sweep[-1]
        if self.max_load is None:
            answer = (
                f"The prefix cache fails even at {first.load:,} agents: hits are {percent(self.hit_rate)}."
            )
        elif self.max_load == last.load:
            answer = (
                f"The prefix cache still holds at {last.load:,} agents: hits are {percent(last.hit_rate)}."
            )
        else:
            last = next(
                (p for p in self.sweep if p.load > self.max_load and p.hit_rate < self.hit_rate / 2), last
            )
            answer = (
                f"The prefix cache collapses past {self.max_load:,} agents: "
                f"hits fall from {percent(self.hit_rate)} to {percent(last.hit_rate)} at {last.load:,}."
            )
        rows = [
            [
                p.load,
                "holds" if p.passes else "collapsed",
                percent(p.hit_rate),
                p.ttft_ms.p50,
                p.ttft_ms.p90,
                p.tpot_ms.p50,
                p.output_tok_s,
            ]
            for p in self.sweep
        ]
        columns = ["Agents", "Cache", "Hits", "TTFT p50 ms", "TTFT p90 ms", "TPOT p50 ms", "Output tok/s"]
        return [answer, Table(columns, rows)]

    def _sweep_view(self) -> list[Block]:
        if not self.sweep:
            return []
        unit, goal = self._load_unit(), str(self.limits)
        if self.max_load is None:
            answer = f"No load keeps {goal}, down to {number(self.sweep[0].load)} {unit}."
        else:
            bound = "at least" if self.max_load == self.sweep[-1].load else "up to"
            answer = f"Carries {bound} {number(self.max_load)} {unit} with {goal}."
        rows = [
            [
                p.load,
                percent(p.within_limits),
                percent(p.hit_rate),
                p.ttft_ms.p90,
                p.tpot_ms.p90,
                p.output_tok_s,
            ]
            for p in self.sweep
        ]
        return [
            answer,
            Table([unit.capitalize(), "Within", "Hits", "TTFT p90 ms", "TPOT p90 ms", "Output tok/s"], rows),
        ]

    def _load_unit(self) -> str:
        if self.concurrency:
            return "requests in flight"
        return "users" if self.users else "requests/s"

    def charts(self) -> Sequence[Chart]:
        if not self.completed:
            return ()
        line = self.timeline
        counts = [Series(name.capitalize(), line["time_s"], line[name]) for name in ("running", "waiting")]
        shares = [
            Series("KV pool in use, fullest rank", line["time_s"], 100 * line["memory_share"]),
            Series("Cache hits", line["time_s"], 100 * line["hit_rate"]),
        ]
        charts = [
            Lines("Requests in the system", "Simulated time (s)", "Requests", counts),
            Lines("Memory and cache hits", "Simulated time (s)", "% of the pool, or of input tokens", shares),
        ]
        if self.sweep:
            loads = [point.load for point in self.sweep]
            by_load = [
                Series("Within limits", loads, [100 * point.within_limits for point in self.sweep]),
                Series("Cache hits", loads, [100 * point.hit_rate for point in self.sweep]),
            ]
            labels = self._load_unit().capitalize(), "% of requests, or of input tokens"
            charts.insert(0, Lines("Service against load", *labels, by_load[not self.limited :], log_x=True))
        return charts

    def cover(self) -> Cover:
        figures = assumptions.bill(self.usd_per_hour) | {
            "Per million output tokens": usd(self.all_in_usd_per_million_output),
            "First token, median": f"{number(self.ttft_ms.p50)} ms",
            "Each later token, median": f"{number(self.tpot_ms.p50)} ms",
        }
        if self.limited:
            figures["Requests within the limits"] = percent(self.within_limits)
        lines = [
            *assumptions.price_lines(self.pools),
            *assumptions.pool_lines(self.pools),
            *assumptions.replay_lines(self.tiers, self.routing, self.limits),
            assumptions.TERMS,
        ]
        return Cover("Traffic replay", figures, lines, "" if self.sweep else self._verdict())

    def _verdict(self) -> str:
        price = f", at {usd(self.usd_per_hour)}/hour" if self.usd_per_hour else ""
        if self._rejects_many:
            return f"Does not serve this traffic: {percent(self.rejected / self.requests)} of it is rejected."
        if self.limited:
            return f"{'Meets' if self.ok else 'Misses'} the limits{price}."
        return f"Serves {number(self.output_tok_s)} output tokens/s{price}."
