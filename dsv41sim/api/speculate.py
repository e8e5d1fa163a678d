"""`speculate`: the best draft length at each load, and where speculation stops paying."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np

from dsv41sim.api.inputs import ScenarioLike, scenario_from
from dsv41sim.engines.defaults import default_drafts, request_tokens
from dsv41sim.errors import InputError
from dsv41sim.memory.resolve import scenario_model
from dsv41sim.memory.startup import runnable
from dsv41sim.report.charts import Chart, Lines, Series
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing.draft_study import DraftStudy, LoadRow, break_even
from dsv41sim.timing.speculation import (
    DEFAULT_ACCEPTANCE,
    conditional_rates,
    measured_rates,
    position_rates,
    tokens_per_step,
)

DEFAULT_LENGTHS = {"input_tokens": 8192, "output_tokens": 1024}
MAX_REQUESTS = 8192

Rates = str | Sequence[float] | None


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
        lengths = [f"{n} draft{'s' * (n > 1)}" for n in range(1, len(self.accept_lengths))]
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


def speculate(
    scenario: ScenarioLike = None, *, acceptance: Rates = None, rates: Rates = None, **fields: Any
) -> SpeculateResult:
    """Compare draft lengths up to `draft_tokens`, from one request a rank to all that fit.

    `acceptance` is thinking, no-thinking, or the share of steps that accept each position, as vLLM
    logs it. `rates` gives each position's chance given those before it instead. `accept_length`
    scales either to that many tokens a step at `draft_tokens`.
    """
    given = _with_drafter(scenario_from(scenario, fields))
    base = _base_rates(acceptance, rates, scenario_model(given).drafter)
    chances = position_rates(given.draft_tokens or 0, given.accept_length, base)
    deployment, memory = runnable(given)
    lengths = [tokens_per_step(chances[:drafts]) for drafts in range(len(chances) + 1)]
    notes = list(deployment.notes)
    if not memory.fits:
        return SpeculateResult(deployment.scenario, list(chances), lengths, notes, memory.reason)
    if deployment.model.drafter != "dspark" and not (acceptance or rates or given.accept_length):
        notes.append("Acceptance is that of V4-Pro's MTP drafter. Give accept_length for this model's own.")
    if 0 < deployment.model.dspark_block_size < len(chances):
        notes.append(f"DSpark is trained for {deployment.model.dspark_block_size} drafts; more are a guess.")

    ranks = deployment.ranks
    most = min(
        deployment.scenario.max_requests, memory.resident_requests(request_tokens(given)), MAX_REQUESTS
    )
    asked = min(ceil((given.concurrency or 1) / ranks), int(most))
    if (given.concurrency or 0) > most * ranks:
        notes.append(f"Only {most * ranks:,} requests run at once; the rest would queue.")
    study = DraftStudy(given, deployment, chances)
    tpot_ms = study.tpot_ms(np.arange(1, most + 1))
    shown = sorted({*(2**power for power in range(int(most).bit_length())), asked, int(most)})
    rows = {count: study.row(count, ranks, tpot_ms[:, count - 1]) for count in shown}
    break_evens = [break_even(tpot_ms[0], times, ranks) for times in (tpot_ms[1:].min(axis=0), tpot_ms[-1])]
    return SpeculateResult(
        scenario=deployment.scenario,
        rates=list(chances),
        accept_lengths=lengths,
        best_draft_tokens=rows[asked].best_draft_tokens,
        speedup=rows[asked].speedup,
        break_even_concurrency=break_evens[0],
        full_draft_break_even_concurrency=break_evens[1],
        loads=list(rows.values()),
        notes=notes,
        _asked=rows[asked],
    )


def _with_drafter(given: Scenario) -> Scenario:
    model = scenario_model(given)
    if not model.drafter:
        raise InputError(f"{model.name} has no drafter. Choose a model with one.")
    if given.role in ("prefill", "vision"):
        raise InputError(f"A {given.role} pool does not speculate. Use role both or decode.")
    changes = {name: getattr(given, name) or default for name, default in DEFAULT_LENGTHS.items()}
    return given.model_copy(update=changes | {"draft_tokens": given.draft_tokens or default_drafts(model)})


def _base_rates(acceptance: Rates, rates: Rates, drafter: str | None) -> tuple[float, ...]:
    if acceptance and rates:
        raise InputError("Both acceptance and rates are given. Give one.")
    if rates:
        return _shares(rates, "rates")
    if not acceptance or (isinstance(acceptance, str) and acceptance[0].isalpha()):
        return measured_rates(str(acceptance or DEFAULT_ACCEPTANCE).lower(), drafter)
    survival = _shares(acceptance, "acceptance")
    if list(survival) != sorted(survival, reverse=True):
        raise InputError("acceptance cannot rise with position. Give conditional chances as rates.")
    return conditional_rates(survival)


def _shares(values: str | Sequence[float], name: str) -> tuple[float, ...]:
    texts = re.findall(r"[^\s,;\[\]]+", values) if isinstance(values, str) else map(str, values)
    try:
        shares = tuple(float(text.removesuffix("%")) / (100 if "%" in text else 1) for text in texts)
    except ValueError:
        shares = ()
    if not shares or not all(0 <= share <= 1 for share in shares):
        raise InputError(f"{name} needs a share from 0 to 1 for each position, like 0.8,0.6 or 80%,60%.")
    return shares
