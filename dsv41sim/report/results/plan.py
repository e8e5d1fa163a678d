"""What `plan` returns, and how it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dsv41sim.memory.budget import memory
from dsv41sim.memory.resolve import resolve
from dsv41sim.planning import prices
from dsv41sim.planning.search import FRONTIER_STEP
from dsv41sim.planning.tail import TAIL_SHARE
from dsv41sim.queueing import predict
from dsv41sim.report import assumptions
from dsv41sim.report.charts import Chart, Lines, Series
from dsv41sim.report.page import Cover
from dsv41sim.report.result import Result
from dsv41sim.report.serving import (
    CACHED_NOTE,
    api_text,
    counted,
    evidence_text,
    limits_text,
    rank_router_text,
    span,
    traffic_text,
)
from dsv41sim.report.view import Block, Code, Table, gib, number, percent, usd
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing import trust

SHOWN_OPTIONS = 6


@dataclass(frozen=True)
class Option:
    label: str
    pools: list[Scenario]
    n_gpus: int
    usd_per_hour: float
    ttft_ms: float
    tpot_ms: float
    output_tok_s: float
    requests_s: float
    all_in_usd_per_million_output: float  # the whole bill over the output tokens
    intervals: dict[str, tuple[float, float]]
    evidence: trust.Evidence
    commands: list[str]  # one for each pool; run it once for each replica


@dataclass(frozen=True)
class Plan(Result):
    evaluated: int
    options: list[Option]
    unproven: list[Option]  # cheaper on paper than a better-evidenced option, by less than their error
    frontier: list[Option]  # each dearer than the last, and quicker for each user
    nearest: Option | None  # where nothing meets the limits
    binding: str | None
    reason: str
    api: prices.ApiBill | None
    nearest_run: trust.NearestRun | None
    limits: dict[str, Any]
    version: int = field(
        default=2, kw_only=True
    )
    rejected_share: float  # of the requests, which are longer than a stated or the model's max_context
    scenario: Scenario

    @property
    def ok(self) -> bool:
        return bool(self.options)

    def records(self) -> Sequence[Any]:
        return self.options

    def view(self) -> Sequence[Block]:
        best = self.options[0] if self.options else self.nearest
        if best is None or self.nearest_run is None:
            return [f"No plan. {self.reason}"]
        answer = (
            f"Cheapest: {best.label}, at {usd(best.usd_per_hour)}/hour."
            if self.ok
            else f"No plan. {self.reason}"
        )
        cheaper = [option for option in self.unproven if option.usd_per_hour < best.usd_per_hour]
        unproven = "; ".join(f"{option.label} at {usd(option.usd_per_hour)}" for option in cheaper[:2])
        surest = next((option for option in self.options if option.evidence.level != "guess"), best)
        if surest is not best:
            answer += (
                f"\nThat is a guess. Cheapest with evidence: {surest.label}, at {usd(surest.usd_per_hour)}."
            )
        if self.rejected_share > 1 - TAIL_SHARE:
            answer += (
                f"\nIt rejects {percent(self.rejected_share)} of the requests, as longer than max_context."
            )
        faster = ", ".join(
            f"{1e3 / option.tpot_ms:,.0f} for {usd(option.usd_per_hour)}"
            for option in self.frontier
            if option.usd_per_hour >= best.usd_per_hour and option.tpot_ms < FRONTIER_STEP * best.tpot_ms
        )
        remarks = [
            _needs_text(best),
            api_text(self.api, best.usd_per_hour),
            faster and f"More tokens/s for each user: {faster}.",
            unproven and f"Cheaper on paper, but by less than their error: {unproven}.",
            evidence_text(best.evidence, self.nearest_run),
            CACHED_NOTE if predict.hit_tokens(self.scenario) else "",
        ]
        return [
            f"{answer}\nFor {traffic_text(self.scenario)}; {self._limits_text()}.",
            _table(self.options[:SHOWN_OPTIONS] or [best]),
            f"The first row's 80% intervals: TTFT {span(best.intervals['ttft_ms'])} ms, "
            f"TPOT {span(best.intervals['tpot_ms'])} ms.",
            *(
                block
                for pair in zip(map(_launch_text, best.pools), map(Code, best.commands), strict=True)
                for block in pair
            ),
            "\n".join(filter(None, remarks)),
        ]

    def _limits_text(self) -> str:
        stated = limits_text(self.limits["max_ttft_ms"], self.limits["max_tpot_ms"])
        margin = " with a margin for error" if stated and self.limits["margin"] else ""
        return f"{stated or 'no latency limit'}{margin}; {self.evaluated:,} deployments weighed"

    def charts(self) -> Sequence[Chart]:
        if not self.options:
            return ()
        names = [option.label.split(",")[0] for option in self.frontier]
        shown = [
            replace(_curve("quickest at each price", self.frontier), notes=names),
            replace(_curve("the plan", self.options[:1]), points=True),
        ]
        if others := self.options[1:]:
            shown.append(replace(_curve("other options", others), points=True, x_interval=None))
        if limit_ms := self.limits["max_tpot_ms"]:
            dollars = sorted(y for series in shown for y in series.y)
            shown.append(Series("TPOT limit", [1e3 / limit_ms] * 2, [dollars[0], dollars[-1]], guide=True))
        labels = "Output tokens/s for each user, with its 80% interval", "USD per hour"
        return [Lines("What more speed costs", *labels, shown, log_x=True, log_y=True)]

    def cover(self) -> Cover:
        if not self.options:
            return Cover("Deployment plan")
        best, weighed = self.options[0], [*self.options[:SHOWN_OPTIONS], *self.frontier]
        figures = assumptions.bill(best.usd_per_hour) | {
            "Per million output tokens": usd(best.all_in_usd_per_million_output),
            "First token": f"{number(best.ttft_ms)} ms",
            "Tokens/s for each user": number(1e3 / best.tpot_ms),
        }
        if self.api:
            figures["DeepSeek's API, per hour"] = usd(self.api.usd_per_hour)
        hits = (
            "prefix caching is off"
            if self.scenario.prefix_caching is False
            else "every cached token is a hit"
        )
        lines = [
            *assumptions.price_lines([pool for option in weighed for pool in option.pools]),
            *assumptions.pool_lines(best.pools),
            f"The load lasts all day, lengths are {self.scenario.lengths}, and {hits}. "
            "Latencies are medians; about four measurements in five should fall in an 80% interval.",
            assumptions.TERMS,
        ]
        return Cover("Deployment plan", figures, lines)


def layout_label(pools: Sequence[Scenario]) -> str:
    deployments = [resolve(pool) for pool in pools]
    n_gpus = sum(deployment.scenario.n_gpus for deployment in deployments)
    layouts = " + ".join(
        f"{each.replicas} x {each.layout} {each.scenario.role}".removesuffix(" both").replace("one GPU ", "")
        for each in deployments
    )
    first, drafts = deployments[0], max(pool.draft_tokens or 0 for pool in pools)
    return f"{n_gpus} x {first.gpu.name}, {first.engine.title}, {layouts}, {drafts or 'no'} drafts"


def _curve(label: str, options: Sequence[Option]) -> Series:
    """Dollars against each user's tokens/s."""
    slow, quick = ([1e3 / option.intervals["tpot_ms"][end] for option in options] for end in (1, 0))
    speeds, dollars = [1e3 / o.tpot_ms for o in options], [o.usd_per_hour for o in options]
    return Series(label, speeds, dollars, x_interval=(slow, quick))


def _table(options: Sequence[Option]) -> Table:
    rows = [
        [
            usd(option.usd_per_hour),
            option.label,
            option.ttft_ms,
            option.tpot_ms,
            option.output_tok_s,
            option.evidence.level,
        ]
        for option in options
    ]
    return Table(["Per hour", "Deployment", "TTFT ms", "TPOT ms", "Tokens/s", "Evidence"], rows)


def _launch_text(pool: Scenario) -> str:
    deployment = resolve(pool)
    role = "" if pool.role == "both" else f" for {pool.role}"
    return (
        f"Launch {counted(deployment.replicas, 'replica')} of {counted(deployment.layout.gpus, 'GPU')}{role}:"
    )


def _needs_text(option: Option) -> str:
    """What the servers hold, and what they need beside the GPUs."""
    deployments = [resolve(pool) for pool in option.pools]
    first, memories = deployments[0], [memory(deployment) for deployment in deployments]
    tokens, users = first.ranks * memories[0].kv_tokens, max(pool.concurrency or 0 for pool in option.pools)
    each = f" ({tokens // users:,} for each user)" if users else ""
    longest = min(pool.max_context or 0 for pool in option.pools if pool.role != "vision")
    text = f"The cache holds {tokens:,} tokens{each}, in requests of up to {longest:,}."
    if host_bytes := sum(found.host_bytes for found in memories):
        holder = "With offloaded weights, it" if first.scenario.cpu_offload_gb else "Engram"
        text += f" {holder} pins {gib(host_bytes)} of host RAM."
    if first.layout.dp > 1 and first.scenario.router == "prefix_aware":
        text += f" {rank_router_text(first)}"
    if len(deployments) > 1:
        return f"{text} The pools need {first.engine.title}'s disaggregation router in front."
    if first.replicas > 1 and first.layout.dp == 1 and predict.hit_tokens(first.scenario):
        return f"{text} Route by prefix."
    return text
