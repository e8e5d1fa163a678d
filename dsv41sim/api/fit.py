"""`fit`: does the server start, what does it hold, and what fixes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from dsv41sim.api.cases import Cases, Column, Varied, run_cases
from dsv41sim.api.inputs import ScenarioLike, merged, read_inputs, scenario_from
from dsv41sim.engines.base import Deployment
from dsv41sim.engines.defaults import request_tokens
from dsv41sim.files import PathLike
from dsv41sim.memory.budget import Memory, memory
from dsv41sim.memory.fixes import Remedy, remedies
from dsv41sim.memory.logged import Comparison
from dsv41sim.memory.resolve import resolve
from dsv41sim.memory.startup import describe
from dsv41sim.memory.weights import weights_on_gpu
from dsv41sim.report.charts import Bars, Chart
from dsv41sim.report.launch import launch_command
from dsv41sim.report.memory import engram_notes, resident_in_all, setup, verdict, warnings
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Code, Table, gib
from dsv41sim.spec.gpu import GIB
from dsv41sim.spec.scenario import Scenario

_CASE_COLUMNS = (
    Column(
        "Fits", lambda result: "if patched" if result.fits and result._deployment.needs_patch else result.fits
    ),
    Column("Layout", lambda result: str(result._deployment.layout)),
    Column("Weights GiB", lambda result: result.weights_bytes / GIB),
    Column("KV GiB", lambda result: result.kv_bytes / GIB),
    Column("KV tokens", lambda result: result.kv_tokens, max),
    Column("Logged", lambda result: result.logged_kv_tokens),
    Column("Resident", lambda result: result.resident_requests, max),
    Column("Host GiB", lambda result: result.host_bytes / GIB),
)


@dataclass(frozen=True)
class Fix:
    """A change of fields, and the started server that it gives."""

    changes: dict[str, Any]
    cost: str
    kv_bytes: int
    kv_tokens: int
    logged_kv_tokens: int
    tokens_gained: int
    resident_requests: int | None
    host_bytes: int
    command: str


@dataclass(frozen=True)
class FitResult(Result):
    fits: bool  # the server starts
    cause: str | None
    reason: str
    weights_bytes: int  # per GPU
    kv_bytes: int  # per GPU, window pools included; negative is the shortfall
    kv_tokens: int  # the true capacity of one attention rank
    logged_kv_tokens: int
    kv_bytes_per_position: float  # as this engine allocates it
    host_bytes: int  # in all
    resident_requests: int | None  # of the scenario's length, in all
    longest_prompt_tokens: int | None  # a longer prompt kills the server; None if none does
    breakdown: dict[str, int]
    fixes: list[Fix]
    command: str
    log: list[Comparison]
    warnings: list[str]
    notes: list[str]
    scenario: Scenario
    _deployment: Deployment
    _memory: Memory

    @property
    def ok(self) -> bool:
        return self.fits

    def view(self) -> Sequence[Block]:
        blocks: list[Block] = [
            "\n".join(
                [*verdict(self._deployment, self._memory), *(f"Warning: {text}" for text in self.warnings)]
            )
        ]
        if self.log:
            rows = [
                [row.name, *(_figure(size, row.unit) for size in (row.logged, row.predicted))]
                for row in self.log
            ]
            blocks.append(Table(["Start-up log", "Logged", "Predicted"], rows))
        blocks.append(self._breakdown_table())
        if self.fixes:
            blocks.append(self._fix_table())
        if self.fits:
            blocks.append(Code(self.command))
        elif self.fixes:
            blocks += [f"With {describe(self.fixes[0].changes)}:", Code(self.fixes[0].command)]
        return [*blocks, "\n".join(f"Note: {note}" for note in self.notes)]

    def charts(self) -> Sequence[Chart]:
        sizes = {name: round(size / GIB, 2) for name, size in self.breakdown.items()}
        capacity = self._deployment.gpu.memory_bytes / GIB
        unit = f"GiB: {sum(sizes.values()):,.1f} in all, of the GPU's {capacity:,.1f}"
        return [Bars(f"Memory per GPU: {setup(self._deployment)}", unit, sizes)]

    def _breakdown_table(self) -> Table:
        """Weights on the left, and the rest on the right."""
        never_had = () if self.fits else ("kv pages", "free")
        cells = [
            (name, f"{size / GIB:.2f}") for name, size in self.breakdown.items() if name not in never_had
        ]
        count = len(weights_on_gpu(self._deployment))
        rows = [
            [*left, *right] for left, right in zip_longest(cells[:count], cells[count:], fillvalue=("", ""))
        ]
        return Table([f"Weights per GPU: {gib(self.weights_bytes)}", "GiB", "The rest", "GiB"], rows)

    def _fix_table(self) -> Table:
        columns = ["Change", "KV GiB", "Tokens", "Gained", "Logged", "Resident", "Cost"]
        rows = [
            [
                describe(fix.changes),
                f"{fix.kv_bytes / GIB:.2f}",
                fix.kv_tokens,
                fix.tokens_gained,
                fix.logged_kv_tokens,
                fix.resident_requests,
                fix.cost,
            ]
            for fix in self.fixes
        ]
        hidden = {
            "Gained": not self.fits,
            "Logged": self.scenario.engine != "vllm",
            "Resident": not self.scenario.input_tokens,
        }
        shown = [i for i, name in enumerate(columns) if not hidden.get(name)]
        title = "Changes, each taken alone" if self.fits else "Each of these starts it"
        return Table([columns[i] for i in shown], [[row[i] for i in shown] for row in rows], title)


def fit(
    scenario: ScenarioLike = None,
    *,
    log: PathLike | None = None,
    cases: PathLike | None = None,
    vary: Varied | None = None,
    **fields: Any,
) -> "FitResult | Cases":
    """Whether a server starts with exactly these settings, what it holds, and the changes that help.

    `command` is a launch line or file to take settings from. `log` is a start-up log, which also anchors the
    KV budget. `cases` is a CSV file of scenarios, one a row. `vary` gives fields several values each, to be
    compared side by side.
    """
    fields |= {"log": log}
    if cases is not None or vary:
        return run_cases(fit, _CASE_COLUMNS, merged(scenario, fields), cases, vary)
    inputs = read_inputs(scenario, fields)
    notes = list(inputs.notes)
    given = scenario_from(inputs.scenario, {})
    deployment = resolve(given)
    if fields.get("command") and given.gpu is None:
        notes.append(
            f"A command does not name its GPU, so this is for {deployment.gpu.name}; set gpu for another."
        )
    found = memory(deployment)
    return FitResult(
        fits=found.fits,
        cause=found.cause,
        reason=found.reason,
        weights_bytes=found.weights_bytes,
        kv_bytes=found.kv_bytes,
        kv_tokens=found.kv_tokens,
        logged_kv_tokens=found.logged_kv_tokens,
        kv_bytes_per_position=found.pool.bytes_per_position,
        host_bytes=found.host_bytes,
        resident_requests=_resident(deployment, found, given),
        longest_prompt_tokens=found.longest_prompt_tokens,
        breakdown=found.breakdown,
        fixes=[_fix(remedy, found, given) for remedy in remedies(given, deployment, found)],
        command=launch_command(deployment),
        log=inputs.comparisons,
        warnings=list(warnings(deployment, found)),
        notes=[*notes, *deployment.notes, *engram_notes(deployment)],
        scenario=deployment.scenario,
        _deployment=deployment,
        _memory=found,
    )


def _figure(value: int, unit: str) -> str:
    return gib(value) if unit == "bytes" else f"{value:,}"


def _resident(deployment: Deployment, found: Memory, given: Scenario) -> int | None:
    return resident_in_all(deployment, found, request_tokens(given)) if given.input_tokens else None


def _fix(remedy: Remedy, before: Memory, given: Scenario) -> Fix:
    after = remedy.memory
    return Fix(
        changes=remedy.changes,
        cost=remedy.cost,
        kv_bytes=after.kv_bytes,
        kv_tokens=after.kv_tokens,
        logged_kv_tokens=after.logged_kv_tokens,
        tokens_gained=after.kv_tokens - before.kv_tokens,
        resident_requests=_resident(remedy.deployment, after, given),
        host_bytes=after.host_bytes,
        command=launch_command(remedy.deployment),
    )
