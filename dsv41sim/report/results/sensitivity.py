"""The result of `sensitivity`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dsv41sim.report.charts import Bars, Chart
from dsv41sim.report.memory import setup
from dsv41sim.report.result import Result
from dsv41sim.report.results.estimate import Estimate
from dsv41sim.report.serving import traffic_text
from dsv41sim.report.view import Block, Table, number, percent, usd
from dsv41sim.timing.trust import calibration_note

LEAST_EFFECT = 0.002  # smaller changes are listed by name only
MOST_BARS = 10
_PARTS = {"gpu": "GPU", "model": "model"}


@dataclass(frozen=True)
class Effect:
    """One key changed. A saving is a share of the unchanged figure; None where the change cannot run."""

    part: str  # gpu or model
    key: str
    value: Any
    changed_to: Any
    latency_ms: float | None = None
    usd_per_request: float | None = None
    latency_saving: float | None = None
    cost_saving: float | None = None  # of GPU time, so it needs no price
    next_limit: str | None = None  # the operator with the largest share of the time afterwards
    next_limit_share: float | None = None
    error: str | None = None

    @property
    def matters(self) -> bool:
        return max(abs(self.latency_saving or 0), abs(self.cost_saving or 0)) >= LEAST_EFFECT


@dataclass(frozen=True)
class Sensitivity(Result):
    factor: float
    latency_ms: float | None  # of a mean request, to its last token
    usd_per_request: float | None
    effects: list[Effect]  # the largest saving of cost first, or of latency at a given request rate
    estimate: Estimate  # with nothing changed

    @property
    def ok(self) -> bool:
        return self.estimate.ok

    def records(self) -> Sequence[Any]:
        return self.effects

    def best(self, part: str) -> Effect | None:
        """The first-ranked change to the `gpu` or the `model`."""
        return next((each for each in self.effects if each.part == part and each.matters), None)

    def view(self) -> Sequence[Block]:
        base = self.estimate
        if not self.ok:
            return base.view()
        answers = [
            f"Best change to the {title}: {best.key} from {_shown(best.value)} to {_shown(best.changed_to)} "
            f"saves {percent(best.cost_saving or 0)} of the cost and {percent(best.latency_saving or 0)} "
            f"of the latency. The next limit is then {best.next_limit}, "
            f"at {percent(best.next_limit_share or 0)} of the time."
            for part, title in _PARTS.items()
            if (best := self.best(part))
        ]
        rows = [
            [
                each.key,
                _shown(each.value),
                _shown(each.changed_to),
                percent(each.cost_saving or 0),
                percent(each.latency_saving or 0),
                each.next_limit,
            ]
            for each in self.effects
            if each.matters
        ]
        small = ", ".join(each.key for each in self.effects if not (each.matters or each.error))
        refused = ", ".join(each.key for each in self.effects if each.error)
        notes = [
            small and f"Under {percent(LEAST_EFFECT)}: {small}.",
            refused and f"Cannot be changed alone here (--json says why): {refused}.",
            base.scenario.request_rate
            and "At a given rate the rent is fixed. Give concurrency to rank by cost.",
            calibration_note(base._deployment),
            "The GPU's price stays as it is, and a changed model's quality is not predicted.",
        ]
        return [
            "\n".join(answers),
            f"{setup(base._deployment)}: {traffic_text(base.scenario)}. A request takes "
            f"{number(self.latency_ms)} ms and costs {usd(self.usd_per_request)}.",
            Table(["Key", "From", "To", "Cost saved", "Latency saved", "Next limit"], rows),
            "\n".join(note for note in notes if isinstance(note, str) and note),
        ]

    def charts(self) -> Sequence[Chart]:
        charts = []
        # With a fixed number of clients the two usually fall together.
        alike = all(
            abs((each.cost_saving or 0) - (each.latency_saving or 0)) < LEAST_EFFECT for each in self.effects
        )
        figures = {"cost": "cost and latency"} if alike else {"cost": "cost", "latency": "latency"}
        for figure, name in figures.items():
            savings = {
                f"{each.key} ({_PARTS[each.part]})": 100 * saving
                for each in self.effects
                if (saving := getattr(each, f"{figure}_saving") or 0) >= LEAST_EFFECT
            }
            if top := sorted(savings.items(), key=lambda item: -item[1])[:MOST_BARS]:
                title = f"{name.capitalize()} saved by changing one key {self.factor:g}-fold"
                charts.append(Bars(title, f"% of a request's {name}", dict(top)))
        return charts


def _shown(value: Any) -> str:
    """Compression ratios are shown by their distinct values."""
    if isinstance(value, tuple):
        return " and ".join(str(ratio) for ratio in dict.fromkeys(value) if ratio)
    return number(value)
