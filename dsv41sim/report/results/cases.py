"""The result of `fit` or `estimate` over many scenarios."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dsv41sim.report.charts import Bars, Chart
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table, number

MAX_DRAWN_CASES = 60
TIE = 1.005  # figures within this ratio have no best


@dataclass(frozen=True)
class Column:
    """One figure of the printed table. With `best` (min or max), its best case is named and it is drawn."""

    label: str
    read: Callable[[Any], Any]
    best: Callable[..., Any] | None = None


@dataclass(frozen=True)
class Case:
    input: dict[str, str]  # the row's columns that are not scenario fields
    result: Any  # of `fit` or `estimate`; None where the row is refused
    error: str | None = None
    typed: str = ""  # the row's scenario fields, like `gpu=h200 tp=8`

    @property
    def label(self) -> str:
        return next(iter(self.input.values()), self.typed)

    @property
    def ok(self) -> bool:
        return self.result is not None and self.result.ok

    @property
    def remarks(self) -> list[str]:
        """Why the case is refused or does not run, and its warnings."""
        texts = [self.result.reason, *self.result.warnings] if self.result else [self.error]
        return list(filter(None, texts))

    def to_dict(self) -> dict[str, Any]:
        return {
            "case": self.typed,
            "input": self.input,
            **(self.result.to_dict() if self.result else {"error": self.error}),
        }


@dataclass(frozen=True)
class Cases(Result):
    cases: list[Case]
    _columns: Sequence[Column]

    @property
    def ok(self) -> bool:
        return all(case.ok for case in self.cases)

    def records(self) -> Sequence[Any]:
        """A row a case. Lists are left out: they do not fit a cell."""
        return [
            {key: value for key, value in case.to_dict().items() if not isinstance(value, list)}
            | {"error": case.error}
            for case in self.cases
        ]

    def to_dict(self) -> Any:
        return [case.to_dict() for case in self.cases]

    def view(self) -> Sequence[Block]:
        rows, remarks = [], defaultdict(list)
        for row, case in enumerate(self.cases, 1):
            rows.append(
                [row, case.label, *(case.result and column.read(case.result) for column in self._columns)]
            )
            for why in case.remarks:
                remarks[why].append(str(row))
        notes = [f"Row {', '.join(places)}: {why}" for why, places in remarks.items()]
        unused = list(self.cases[0].input)
        if unused:
            notes.append(f"Columns not used, as they are not scenario fields: {', '.join(unused)}.")
        winners = []
        for column, values in self._ranked():
            if column.best and TIE * min(values.values()) < max(values.values()):
                name, word = column.best(values, key=values.get), "Most" if column.best is max else "Least"
                winners.append(f"{word} {column.label}: {number(values[name])}, in row {name}.")
        good = sum(case.ok for case in self.cases)
        headers = ["Row", unused[0] if unused else "Case", *(column.label for column in self._columns)]
        return [
            "\n".join([f"{good:,} of {len(self.cases):,} cases run.", *winners]),
            Table(headers, rows),
            "\n".join(notes),
        ]

    def charts(self) -> Sequence[Chart]:
        ranked = self._ranked() if len(self.cases) <= MAX_DRAWN_CASES else ()
        return [Bars(f"{column.label} by case", column.label, values) for column, values in ranked]

    def _ranked(self) -> Iterator[tuple[Column, dict[str, float]]]:
        """Each column that has a best value, with its figures by the name of the case."""
        running = {f"{row} ({case.label})": case.result for row, case in enumerate(self.cases, 1) if case.ok}
        for column in self._columns:
            values = {name: value for name, result in running.items() if (value := column.read(result))}
            if column.best and values:
                yield column, values
