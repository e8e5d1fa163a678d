"""The result of `speculate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dsv41sim.report.charts import Chart, Lines, Series
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing.draft_study import LoadRow


@dataclass(frozen=True)
class SpeculateResult(Result):
    scenario: Scenario
    rates: list[float]  # each draft's chance, given that those before it were accepted
    accept_lengths: list[float]  # tokens per step at 0, 1, 2 ... drafts
    notes: list[str]
    reason: str = ""  # why the deployment does not start
    best_draft_tokens: int | None = None  # at the scenario's concurrency, or at one request a rank
    speedup: float | None = None
    break_even_concurrency: int | None = None  # from here up no draft length pays; None if one always does
    full_draft_break_even_concurrency: int | None = None  # the same for the longest draft
    loads: Sequence[LoadRow] = ()
    _asked: LoadRow | None = None

    @property
    def ok(self) -> bool:
        return not self.reason

    def records(self) -> Sequence[Any]:
        return self.loads

    def view(self) -> Sequence[Block]:
        if self._asked is None:
            return [f"This does not start with its drafter. {self.reason} `fit` lists fixes.", *self.notes]
        return [self._answer(self._asked), *self._tables(), "\n".join(self.notes)]

    def _answer(self, asked: LoadRow) -> str:
        given, longest, most = self.scenario, len(self.rates), self.loads[-1].concurrency
        best = "speculation is best left off"
        if asked.best_draft_tokens:
            best = f"draft_tokens {asked.best_draft_tokens} is best: {asked.speedup:.2f}x as fast as none"
        pays = f"Speculation still pays at {most:,} requests, the most that this deployment runs."
        if self.break_even_concurrency:
            pays = f"Speculation stops paying at {self.break_even_concurrency:,} requests."
        if self.full_draft_break_even_concurrency not in (None, self.break_even_concurrency):
            pays += f" All {longest} drafts stop paying at {self.full_draft_break_even_concurrency:,}."
        layout = f"tp {given.tp}, dp {given.dp}, ep {given.ep}"
        lengths = ", ".join(f"{length:.2f}" for length in self.accept_lengths[1:])
        return (
            f"At concurrency {asked.concurrency:,}, {best}.\n{pays}\n"
            f"{given.n_gpus} x {given.gpu}, {given.engine}, {layout}; "
            f"{given.input_tokens:,} tokens in and {given.output_tokens:,} out. Decode steps only.\n"
            f"Tokens per step at 1 to {longest} drafts: {lengths}."
        )

    def _tables(self) -> list[Table]:
        lengths = [f"{n} drafts" if n > 1 else "1 draft" for n in range(1, len(self.accept_lengths))]
        fixed, adaptive = [], []
        for row in self.loads:
            speedups = [f"{speedup:.2f}x" for speedup in row.speedups[1:]]
            fixed.append([row.concurrency, row.plain_tpot_ms, *speedups, row.best_draft_tokens, row.tpot_ms])
            greedy = f"{row.greedy_speedup:.2f}x ({row.greedy_drafts:.1f})" if row.greedy_speedup else None
            gain = None if row.greedy_gain is None else f"{row.greedy_gain:+.1%}"
            heads = (row.eagle, row.eagle_full_head)
            by_rule = [f"{head.speedup:.2f}x ({head.depth})" for head in heads]
            at_best = [f"{head.best_speedup:.2f}x ({head.best_depth})" for head in heads]
            adaptive.append([row.concurrency, greedy, gain, *by_rule, *at_best])
        return [
            Table(
                ["Requests", "Plain ms/token", *lengths, "Best", "ms/token"],
                fixed,
                "Speed-up with every draft verified",
            ),
            Table(
                [
                    "Requests",
                    "Greedy",
                    "Over all drafts",
                    "EAGLE rule",
                    "full head",
                    "EAGLE best",
                    "full head",
                ],
                adaptive,
                "Speed-up (drafts verified) with DSpark's greedy, and if a drafter like EAGLE-4's existed",
            ),
        ]

    def charts(self) -> Sequence[Chart]:
        if not self.loads:
            return []
        loads, longest = [row.concurrency for row in self.loads], len(self.rates)
        curves = {
            f"{longest} drafts": [row.speedups[-1] for row in self.loads],
            "best fixed length": [row.speedup for row in self.loads],
            "greedy": [row.greedy_speedup for row in self.loads if row.greedy_speedup],
            "EAGLE-4, its rule": [row.eagle.speedup for row in self.loads],
            "EAGLE-4, best depth": [row.eagle.best_speedup for row in self.loads],
        }
        series = [Series(name, loads, speedups) for name, speedups in curves.items() if speedups]
        series.append(Series("no speculation", loads, [1] * len(loads), guide=True))
        return [Lines("What speculation gains", "Requests in flight", "Speed-up", series, log_x=True)]
