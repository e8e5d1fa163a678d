"""What `plan` returns: its figures, with their views, pictures and page."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dsv41sim.report import assumptions, purchase
from dsv41sim.report.charts import Chart, Lines, Series
from dsv41sim.report.page import Cover
from dsv41sim.report.results.plan_figures import Option, PlanFigures
from dsv41sim.report.results.plan_view import details, headroom_text, screen
from dsv41sim.report.serving import evidence_text, span
from dsv41sim.report.view import Block, number, percent


@dataclass(frozen=True)
class Plan(PlanFigures):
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
