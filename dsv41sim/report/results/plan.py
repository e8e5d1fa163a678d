"""What `plan` returns, and how it is shown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from dsv41sim.planning import prices
from dsv41sim.planning.bills import Purchase
from dsv41sim.planning.fleet import Node
from dsv41sim.planning.headroom import Headroom
from dsv41sim.planning.spares import Failover
from dsv41sim.report import assumptions, purchase
from dsv41sim.report.charts import Chart, Lines, Series
from dsv41sim.report.page import Cover
from dsv41sim.report.result import Result
from dsv41sim.report.results.plan_view import details, headroom_text, screen
from dsv41sim.report.results.simulate import Simulation
from dsv41sim.report.serving import evidence_text, span
from dsv41sim.report.view import Block, number, percent
from dsv41sim.simulation.cache.tiers import CacheTiers
from dsv41sim.simulation.deployment_file import PLAN_VERSION
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.slo import Slo
from dsv41sim.timing import trust


@dataclass(frozen=True)
class Option:
    """The figures are those of `replay`, scaled to the whole fleet. Latencies are medians."""

    label: str
    pools: list[Scenario]
    tiers: CacheTiers
    load: dict[str, float]  # that it was planned for: concurrency, users or request_rate
    n_gpus: int
    nodes: list[Node]
    usd_per_hour: float | None  # of those machines, idle GPUs included
    usd_per_month: float | None
    ttft_ms: float
    tpot_ms: float
    output_tok_s: float
    requests_s: float
    all_in_usd_per_million_output: float | None  # the whole bill over the output tokens
    intervals: dict[str, tuple[float, float]]
    evidence: trust.Evidence
    calibration: str | None  # whether the user's calibration file covers it
    replay: Simulation
    replayed_share: float  # of the fleet and the load; a large fleet is replayed in part
    headroom: Headroom | None  # of options and unproven ones; with any spare nodes down
    failover: Failover | None  # the replay in which the spare nodes fail
    commands: list[str]  # one for each pool; run it once for each replica


_REPLAYED_WHEN_READ: Any = cached_property(lambda plan: plan._replay_frontier())


@dataclass(frozen=True)
class Plan(Result):
    version: int = field(default=PLAN_VERSION, kw_only=True)
    evaluated: int  # by the closed form
    replays: int
    options: list[Option]
    unproven: list[Option]  # guesses that are cheaper than the best option with evidence
    # Each dearer than the last, and quicker for each user.
    frontier: list[Option] = field(init=False, default=_REPLAYED_WHEN_READ)
    nearest: Option | None  # where nothing meets the limits
    binding: str | None
    reason: str
    not_searched: list[str]
    api: prices.ApiBill | None  # at DeepSeek's prices, if the given load lasted all day
    purchase: Purchase | None  # of the first option
    nearest_run: trust.NearestRun | None
    limits: dict[str, Any]
    ranked_by: str  # usd_per_hour; or requests_s, where the GPUs were given and the load was not
    rejected_share: float  # of the requests, which are longer than a stated or the model's max_context
    scenario: Scenario
    trace: str | None
    notes: list[str]  # on how the trace was read, and on shortlisted GPUs with no option
    script: str  # starts every server of the first option, and its router
    files: list[str] = field(default_factory=list, kw_only=True)  # that `deploy` wrote
    _slo: Slo
    _replay_frontier: Callable[[], list[Option]] = field(compare=False)

    @property
    def ok(self) -> bool:
        return bool(self.options)

    def records(self) -> Sequence[Any]:
        return self.options

    def view(self) -> Sequence[Block]:
        return screen(self)

    def details(self) -> Sequence[Block]:
        return details(self)

    def charts(self) -> Sequence[Chart]:
        if not self.options:
            return ()
        best, bought = self.options[0], self.purchase
        found = purchase.charts(bought, best.headroom) if bought and bought.curve else []
        found += [purchase.failover_chart(best.failover)] if best.failover else []
        return found or self._speed_chart()

    def _speed_chart(self) -> Sequence[Chart]:
        if not self.frontier or any(option.usd_per_hour is None for option in self.options):
            return ()
        names = [option.label.split(",")[0] for option in self.frontier]
        shown = [
            replace(_curve("quickest at each price", self.frontier), notes=names),
            replace(_curve("the plan", self.options[:1]), points=True),
        ]
        if others := self.options[1:]:
            shown.append(replace(_curve("other options", others), points=True, x_interval=None))
        if isinstance(limit_ms := self.limits["max_tpot_ms"], float):
            dollars = sorted(y for series in shown for y in series.y)
            shown.append(Series("TPOT limit", [1e3 / limit_ms] * 2, [dollars[0], dollars[-1]], guide=True))
        labels = "Output tokens/s for each user, with its 80% interval", "USD per hour"
        return [Lines("What more speed costs", *labels, shown, log_x=True, log_y=True)]

    def cover(self) -> Cover:
        if not self.options or self.nearest_run is None:
            return Cover("Deployment plan")
        best, weighed = self.options[0], [*self.options, *self.unproven]
        bought, sections = self.purchase, purchase.machine_sections(best.nodes, best.failover)
        figures = purchase.figures(bought) if bought else assumptions.bill(best.usd_per_hour)
        figures |= {
            "First token, median": f"{number(best.ttft_ms)} ms",
            "Tokens/s a user, median": number(1e3 / best.tpot_ms),
            "Headroom": f"{best.headroom.more_load:+.0%}" if best.headroom else "-",
        }
        if bought:
            down = ", with the spares down" if best.failover else ""
            room = f"Headroom above the planned load{down}: {headroom_text(best.headroom)}."
            sections = [*purchase.bill_sections(bought, best.headroom, room), *sections]
        lines = [
            *assumptions.price_lines([pool for option in weighed for pool in option.pools]),
            *assumptions.pool_lines(best.pools),
            *purchase.ram_lines(best.nodes, self.scenario.host_gb),
            *assumptions.replay_lines(best.tiers, best.replay.routing, self._slo),
            f"In the replay, {percent(best.replay.hit_rate)} of the input hits the cache. "
            f"The medians' 80% intervals are {span(best.intervals['ttft_ms'])} ms for TTFT and "
            f"{span(best.intervals['tpot_ms'])} ms for TPOT: four measurements in five should fall in one.",
            evidence_text(best.evidence, self.nearest_run),
            *(purchase.assumption_lines(bought) if bought else []),
            f"Not searched: {'; '.join(self.not_searched)}.",
            assumptions.TERMS,
        ]
        return Cover(
            "Deployment plan", figures, lines, purchase.recommendation(bought) if bought else "", sections
        )


def _curve(label: str, options: Sequence[Option]) -> Series:
    """Dollars against each user's tokens/s."""
    slow, quick = ([1e3 / option.intervals["tpot_ms"][end] for option in options] for end in (1, 0))
    speeds, dollars = [1e3 / o.tpot_ms for o in options], [o.usd_per_hour or 0 for o in options]
    return Series(label, speeds, dollars, x_interval=(slow, quick))
