"""The result of `measure`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dsv41sim.report.charts import Chart, Series, agreement
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table, percent

Row = dict[str, Any]

# What a kernel should reach. The second applies where a call moves enough bytes to dwarf its launch.
TARGET_SPEED_UP = 2
TARGET_OF_BOUND = 0.6
LARGE_BYTES = 32 * 2**20


def _shape(row: Row) -> str:
    return ", ".join(f"{name} {size}" for name, size in row["shape"].items())


def _share(answers: Iterable[bool]) -> str:
    found = list(answers)
    return f"{sum(found)} of {len(found)}"


@dataclass(frozen=True)
class MeasureResult(Result):
    """The saved file's content; docs/validation.md describes the rows."""

    path: str
    device: str
    versions: dict[str, str]
    method: str
    checks: list[Row]
    comparisons: list[Row]
    constants: dict[str, Row]
    kernels: list[Row]
    timings: list[Row]
    failures: list[Row]

    @property
    def ok(self) -> bool:
        """Every step ran and every kernel is right. A missed time target is a finding, not a failure."""
        return not self.failures and all(check["ok"] for check in self.checks)

    def records(self) -> Sequence[Any]:
        return self.timings

    def view(self) -> Sequence[Block]:
        failed: dict[str, list[str]] = {}
        for row in self.failures:
            failed.setdefault(row["error"], []).append(row["step"])
        runs = [
            [
                row["name"],
                row["predicted"],
                row["observed"],
                percent(row["predicted"] / row["observed"] - 1),
                row["ok"],
            ]
            for row in self.comparisons
        ]
        bounds = [
            [
                row["name"],
                _shape(row),
                row["time_us"],
                row["twin_us"] / row["time_us"],
                percent(row["bound_us"] / row["time_us"]),
            ]
            for row in self.kernels
        ]
        tables = [
            Table(["Failed", "The first", "Error"], [[len(s), s[0], error] for error, s in failed.items()]),
            Table(["Kernel", "Error", "Matches its twin"], [list(row.values()) for row in self.checks]),
            Table(["Tiny model, not fitted", "Predicted", "Measured", "Error", "On target"], runs),
            Table(["Kernel", "Shape", "Time (us)", "Speed-up on twin", "Of bandwidth bound"], bounds),
        ]
        return ["\n".join(self._summary()), *(table for table in tables if table.rows)]

    def _summary(self) -> Iterator[str]:
        if self.failures:
            yield f"{len(self.failures)} of the steps FAILED. The others are saved."
        yield f"{self.device}: {_share(row['ok'] for row in self.comparisons)} predictions are on target."
        if self.checks:
            fast = _share(row["twin_us"] >= TARGET_SPEED_UP * row["time_us"] for row in self.kernels)
            large = [row for row in self.kernels if row["bytes"] >= LARGE_BYTES]
            near = _share(row["bound_us"] >= TARGET_OF_BOUND * row["time_us"] for row in large)
            yield f"{_share(row['ok'] for row in self.checks)} kernels match their twins."
            yield f"{fast} sizes are at least {TARGET_SPEED_UP}x as fast as the twin."
            yield f"{near} large ones reach {TARGET_OF_BOUND:.0%} of the bandwidth bound."
        else:
            yield "No Triton kernel ran."
        yield f"Saved to {self.path}, with {len(self.timings)} operator timings at V4.1's widths."
        yield self.method

    def charts(self) -> Sequence[Chart]:
        runs = [row for row in self.comparisons if row["name"].endswith("(ms)")]
        measured, predicted = ([row[key] for row in runs] for key in ("observed", "predicted"))
        series = [Series("whole runs", measured, predicted, points=True)]
        return agreement(f"Tiny model on {self.device}", "measured", "ms", series) if runs else []
