"""Many scenarios side by side: the rows of a CSV file, or every combination of some values."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, product
from math import prod
from typing import Any

from dsv41sim.errors import InputError, nearest, unknown
from dsv41sim.files import PathLike, note_input, read_text
from dsv41sim.progress import tracked
from dsv41sim.readers.table import table_rows
from dsv41sim.report.charts import Bars, Chart
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table, number
from dsv41sim.spec.record import plain_key
from dsv41sim.spec.scenario import Scenario

MAX_CASES = 100_000
MAX_DRAWN_CASES = 60
TIE = 1.005  # figures within this ratio have no best
Varied = Mapping[str, Sequence[Any]]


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


def run_cases(
    answer: Callable[..., Result],
    columns: Sequence[Column],
    base: Scenario,
    path: PathLike | None,
    vary: Varied | None,
) -> Cases:
    """Answer each row of the file with each combination of the varied values, laid over `base`."""
    known, cases = Scenario.model_fields, []
    rows, axes = _rows(path) if path is not None else [{}], _axes(vary or {})
    count = len(rows) * prod(map(len, axes.values()))
    if not 0 < count <= MAX_CASES:
        raise InputError(f"vary must give 1 to {MAX_CASES:,} cases. Give each field a value, or use sweep.")
    cells = (cell for row in rows for name, cell in row.items() if name in known)
    for name in set(map(str, chain(cells, *axes.values()))):
        note_input(name)  # a file that a case names is an input, even if this command does not open it
    for row, *values in tracked(product(rows, *axes.values()), "Answering cases", count):
        own = {name: cell for name, cell in row.items() if name in known and cell}
        own |= zip(axes, values, strict=True)
        others = {name: cell for name, cell in row.items() if name not in known}
        typed = " ".join(f"{name}={cell}" for name, cell in own.items())
        try:
            cases.append(Case(others, answer(base, **own), None, typed))
        except InputError as error:
            cases.append(Case(others, None, str(error), typed))
    return Cases(cases, columns)


def _axes(vary: Varied) -> dict[str, list[Any]]:
    for name, values in vary.items():
        if plain_key(name) not in Scenario.model_fields:
            raise unknown("field to vary", name, Scenario.model_fields)
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise InputError(f"vary takes a list for each field. Write {{{name!r}: [{values!r}, ...]}}.")
    return {plain_key(name): list(values) for name, values in vary.items()}


def _rows(path: PathLike) -> list[dict[str, str]]:
    known = Scenario.model_fields.keys()
    rows = list(islice(table_rows(read_text(path), known, path), MAX_CASES + 1))
    if not rows:
        raise InputError(f"{path} has a header but no rows. Add one scenario a row.")
    if len(rows) > MAX_CASES:
        raise InputError(f"{path} has over {MAX_CASES:,} rows. Split it, or use sweep.")
    for name in rows[0]:
        # A warning, not a line of the table, so that those who read the JSON see it too.
        if name not in known and (meant := nearest(plain_key(name), known - rows[0].keys(), cutoff=0.8)):
            logging.getLogger("dsv41sim").warning("Column %r is not used. Did you mean %r?", name, meant)
    return rows
