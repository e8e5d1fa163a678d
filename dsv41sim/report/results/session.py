"""The result of `session`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import isnan
from typing import Any

from dsv41sim.planning.task import Gain, Team, Turn
from dsv41sim.report.charts import Bars, Chart
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table, number, percent, usd
from dsv41sim.spec.prices import api_prices
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.task import Task


@dataclass(frozen=True)
class SessionResult(Result):
    scenario: Scenario
    task: Task
    fits: bool
    reason: str
    notes: list[str]
    total_s: float | None = None  # pauses left out
    away_s: float | None = None
    usd: float | None = None  # this task's share of the GPUs, which serve others while tools run
    api_usd: dict[str, float] = field(default_factory=dict)
    hit_rate: float | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    usd_by_part: dict[str, float] = field(default_factory=dict)
    gains: list[Gain] = field(default_factory=list)
    team: Team | None = None
    turns: list[Turn] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.fits

    def records(self) -> Sequence[Any]:
        return self.turns

    def view(self) -> Sequence[Block]:
        scenario, total_s = self.scenario, self.total_s
        place = f"{scenario.model} on {scenario.n_gpus} x {scenario.gpu} ({scenario.engine})"
        if not total_s:
            return [f"{place} cannot serve this task. {self.reason} `dsv41sim fit` suggests fixes."]
        parts = [
            [name, s, percent(s / total_s), usd(self.usd_by_part.get(name))]
            for name, s in self.seconds.items()
        ]
        gains = [[g.mechanism, *map(_times, (g.total, g.model_time, g.cost))] for g in self.gains]
        return [
            f"The {len(self.turns)}-turn task at effort {self.task.effort} takes {number(total_s)} s, "
            f"pauses aside, and {usd(self.usd)} of GPU time: {place}, {scenario.concurrency} in flight.\n"
            f"The last prompt has {self.turns[-1].input_tokens:,} tokens, and "
            f"{percent(self.hit_rate or 0)} of all input hits the cache.\n"
            f"DeepSeek's V4.1 API, at its prices of {api_prices().date}, would bill "
            f"{usd(self.api_usd['peak'])} at peak and {usd(self.api_usd['off_peak'])} off-peak.",
            Table(["Part", "Seconds", "Share", "Cost"], parts),
            Table(["Gain from", "Whole task", "Model time", "Cost"], gains),
            "A row of dashes does not run on this deployment."
            if any(g.total is None for g in self.gains)
            else "",
            *_team_view(self.team),
            "\n".join(self.notes),
        ]

    def charts(self) -> Sequence[Chart]:
        gains = {gain.mechanism: 100 * (gain.total - 1) for gain in self.gains if gain.total}
        if not self.fits:
            return ()
        return [
            Bars("Where the time goes", "Seconds", self.seconds),
            Bars("What each mechanism gains", "Speed-up of the whole task (%)", gains),
        ]


def _times(gain: float | None) -> str:
    return "-" if gain is None or isnan(gain) else f"{gain:.2f}x"


def _team_view(team: Team | None) -> Iterator[Block]:
    if team:
        yield (
            f"The team takes {number(team.critical_path_s)} s along {' -> '.join(team.critical_path)}, "
            f"against {number(team.serial_s)} s one by one, and costs {usd(team.usd)}."
        )
        yield Table(
            ["Member", "Seconds", "Critical"],
            [[n, s, n in team.critical_path] for n, s in team.seconds.items()],
        )
