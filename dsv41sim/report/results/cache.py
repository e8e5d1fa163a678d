"""The result of `cache`."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

from dsv41sim.report.charts import Chart, Lines, Series
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table, number, percent, usd
from dsv41sim.simulation import sizing
from dsv41sim.spec.scenario import Scenario

ROWS_SHOWN = 9


@dataclass(frozen=True)
class CacheResult(Result):
    trace: str
    scenario: Scenario
    requests: int
    duration_s: float | None  # None for a trace with no times and no given rate
    input_tokens: int
    hit_tokens: int  # with an unlimited cache, or as a trace without block ids states
    hit_rate: float
    bytes_per_token: float
    curve: list[sizing.CapacityPoint]
    lifetime_curve: list[sizing.LifetimePoint]
    target: sizing.Target | None  # None without known prefixes and times, or if it is out of reach
    target_hit_rate: float
    recompute_usd_per_million: float | None
    footprints: list[sizing.Footprint]
    notes: list[str]

    @property
    def ok(self) -> bool:
        return self.target_hit_rate <= self.hit_rate

    def records(self) -> Sequence[Any]:
        return self.curve

    def view(self) -> Sequence[Block]:
        head = f"{self.trace}: {self.requests:,} requests"
        head += "." if self.duration_s is None else f" over {_span(self.duration_s)}."
        if not self.hit_tokens:
            return [f"{head} No prefix is known to be used twice.", *self.notes]
        if not self.curve:
            stated = (
                f"It states that {percent(self.hit_rate)} of {self.input_tokens:,} input tokens were cached."
            )
            return [f"{head} {stated}", *self.notes]
        head += (
            f" An unlimited cache hits {percent(self.hit_rate)} of their {self.input_tokens:,} input tokens."
        )
        by_size = [[p.capacity_tokens, p.capacity_bytes / 1e9, percent(p.hit_rate)] for p in _few(self.curve)]
        by_age = [
            [_span(p.lifetime_s), p.capacity_bytes / 1e9, percent(p.hit_rate)] for p in self.lifetime_curve
        ]
        scenario = self.scenario
        storage = (
            f"{self.bytes_per_token:,.0f} B a token: {scenario.model}, {scenario.engine}, {scenario.gpu}"
        )
        return [
            head,
            *self._target_view(),
            Table(["Tokens", "GB", "Hit rate"], by_size, f"By capacity ({storage})"),
            Table(["Lifetime", "Needs GB", "Hit rate"], by_age, "By lifetime since last use")
            if by_age
            else "",
            self._footprint_view(),
            "\n".join(self.notes),
        ]

    def _target_view(self) -> list[Block]:
        target = self.target
        if target is None and self.ok:
            return []
        if target is None:
            return [
                f"No cache reaches {percent(self.target_hit_rate)} on this traffic. Choose a lower target."
            ]
        rows = [
            [
                tier.tier,
                tier.capacity_bytes / 1e9,
                percent(tier.hit_rate),
                tier.read_gb_s,
                tier.peak_read_gb_s,
                usd(tier.usd_per_hour),
                tier.break_even_s and _span(tier.break_even_s),
            ]
            for tier in target.tiers
        ]
        columns = ["Tier", "GB", "Hits", "Read GB/s", "Busiest minute", "$/hour", "Worth keeping for"]
        return [
            f"A hit rate of {percent(self.target_hit_rate)} needs {target.capacity_tokens:,} tokens "
            f"({number(target.capacity_bytes / 1e9)} GB), or a lifetime of {_span(target.lifetime_s)}. "
            f"In GPU memory alone that is {target.gpus_alone:,} GPUs.",
            Table(columns, rows, f"With {self.scenario.n_gpus} x {self.scenario.gpu}"),
            f"Recomputing a prefix costs {usd(self.recompute_usd_per_million)} per million tokens. "
            "Past the time in the last column, keeping it has cost more."
            if self.recompute_usd_per_million
            else "",
        ]

    def _footprint_view(self) -> Table:
        base = self.footprints[-1]
        rows = [
            [
                row.model,
                row.global_bytes / 1e9,
                _ratio(row.global_bytes / base.global_bytes),
                row.persistent_bytes / 1e9,
                _ratio(row.persistent_bytes / base.persistent_bytes),
            ]
            for row in self.footprints
        ]
        columns = ["Model", "Global KV GB", "Ratio", "With window snapshots GB", "Ratio"]
        return Table(columns, rows, "Keeping every prefix, in each model's design formats")

    def charts(self) -> Sequence[Chart]:
        if not (self.hit_tokens and self.curve):
            return ()
        sizes, ages, hits = self.curve, self.lifetime_curve, "Hits (% of input tokens)"
        gigabytes = [point.capacity_bytes / 1e9 for point in sizes]
        by_size = [
            Series("least recently used goes first", gigabytes, [100 * p.hit_rate for p in sizes]),
            Series("target", gigabytes, [100 * self.target_hit_rate] * len(sizes), guide=True),
        ]
        needs = [f"{number(point.capacity_bytes / 1e9)} GB" for point in ages]
        by_age = Series("hits", [p.lifetime_s for p in ages], [100 * p.hit_rate for p in ages], notes=needs)
        charts = [
            Lines("Hit rate against capacity", "Cache capacity (GB)", hits, by_size, log_x=True),
            Lines("Hit rate against lifetime", "Seconds kept after the last use", hits, [by_age], log_x=True),
        ]
        return charts if ages else charts[:1]


def cache_notes(of_deployment: Sequence[str], has_prefixes: bool, hits: bool, timed: bool) -> list[str]:
    notes = list(of_deployment)
    if not has_prefixes:
        notes = [
            "This traffic does not say which prompts share a prefix, so no cache can be sized. Use a trace "
            "with block ids (Mooncake, Weka, Bailian) or a multi-turn workload such as coding-agent."
        ]
    elif hits:
        notes.append(
            "This is one cache that every request reaches. `simulate` adds routing and running requests."
        )
        if not timed:
            notes.append("The trace has no times. For lifetimes and tiers, give --request-rate.")
    return notes


def _few(curve: list[sizing.CapacityPoint]) -> list[sizing.CapacityPoint]:
    """The points where the curve does its rising."""
    first = sum(point.hit_rate < 0.02 * curve[-1].hit_rate for point in curve)
    rising = curve[max(0, first - 1) :]
    return rising[:: -ceil(len(rising) / ROWS_SHOWN)][::-1]


def _ratio(share: float) -> str:
    return f"1/{1 / share:.1f}" if 0 < share < 1 else f"{share:.3g}"


def _span(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= size * (2 if unit == "days" else 1):
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"
