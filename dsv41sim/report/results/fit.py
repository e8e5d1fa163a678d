"""The result of `fit`, and its view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from dsv41sim.engines.base import Deployment
from dsv41sim.memory.budget import Memory
from dsv41sim.memory.logged import LoggedFigure
from dsv41sim.memory.startup import describe
from dsv41sim.memory.weights import weights_on_gpu
from dsv41sim.report.charts import Bars, Chart
from dsv41sim.report.memory import setup, verdict
from dsv41sim.report.result import Result
from dsv41sim.report.results.cases import Column
from dsv41sim.report.view import Block, Code, Table, gib
from dsv41sim.spec.gpu import GIB
from dsv41sim.spec.scenario import Scenario

CASE_COLUMNS = (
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
    node_host_bytes: int  # RAM of the fullest node, at its peak
    shm_bytes: int  # of /dev/shm, for one replica on a node
    resident_requests: int | None  # of the scenario's length, in all
    longest_prompt_tokens: int | None  # a longer prompt kills the server; None if none does
    breakdown: dict[str, int]
    fixes: list[Fix] = field(init=False)
    command: str
    log: list[LoggedFigure]
    warnings: list[str]
    notes: list[str]
    scenario: Scenario
    _deployment: Deployment
    _memory: Memory
    _host_cache_gb: float
    _find_fixes: Callable[[], list[Fix]] = field(compare=False)

    def __getattr__(self, name: str) -> list[Fix]:
        """The fixes take most of a fit's time, so they are found when first read."""
        if name != "fixes":
            raise AttributeError(f"'FitResult' object has no attribute {name!r}")
        return vars(self).setdefault(name, self._find_fixes())

    @property
    def ok(self) -> bool:
        return self.fits

    def view(self) -> Sequence[Block]:
        blocks: list[Block] = [
            "\n".join(
                [
                    *verdict(self._deployment, self._memory, self._host_cache_gb),
                    *(f"Warning: {text}" for text in self.warnings),
                ]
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
            "Logged": all(fix.logged_kv_tokens == fix.kv_tokens for fix in self.fixes),
            "Resident": not self.scenario.input_tokens,
        }
        shown = [i for i, name in enumerate(columns) if not hidden.get(name)]
        title = "Changes, each taken alone" if self.fits else "Each of these starts it"
        return Table([columns[i] for i in shown], [[row[i] for i in shown] for row in rows], title)


def _figure(value: int, unit: str) -> str:
    return gib(value) if unit == "bytes" else f"{value:,}"
