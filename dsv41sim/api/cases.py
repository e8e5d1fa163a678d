"""Many scenarios from a CSV file, one a row."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from dsv41sim.api.inputs import ScenarioLike, merged
from dsv41sim.api.result import Result
from dsv41sim.errors import InputError, nearest
from dsv41sim.files import PathLike, read_text
from dsv41sim.readers.table import table_rows
from dsv41sim.report.view import Block, Table
from dsv41sim.spec.record import plain_key
from dsv41sim.spec.scenario import Scenario

MAX_CASES = 100_000


@dataclass(frozen=True)
class Case:
    input: dict[str, str]  # the row's columns that are not scenario fields
    result: Result | None
    error: str | None = None
    typed: str = ""  # the row's scenario fields, like `gpu=h200 tp=8`

    def to_dict(self) -> dict[str, Any]:
        return {"input": self.input, **(self.result.to_dict() if self.result else {"error": self.error})}


@dataclass(frozen=True)
class Cases(Result):
    cases: list[Case]
    _columns: Mapping[str, Callable[[Any], Any]]

    @property
    def ok(self) -> bool:
        return all(case.result is not None and case.result.ok for case in self.cases)

    def records(self) -> Sequence[Any]:
        """A row a case. Lists are left out: they do not fit a cell."""
        return [
            {"case": case.typed}
            | {key: value for key, value in case.to_dict().items() if not isinstance(value, list)}
            | {"error": case.error}
            for case in self.cases
        ]

    def to_dict(self) -> Any:
        return [case.to_dict() for case in self.cases]

    def view(self) -> Sequence[Block]:
        rows, notes = [], []
        for row, case in enumerate(self.cases, 1):
            cells = [cell(case.result) if case.result else None for cell in self._columns.values()]
            rows.append([row, next(iter(case.input.values()), case.typed), *cells])
            notes += [f"Row {row}: {case.error}"] if case.error else []
        unused = list(self.cases[0].input)
        if unused:
            notes.append(f"Columns not used, as they are not scenario fields: {', '.join(unused)}.")
        return [Table(["Row", unused[0] if unused else "Case", *self._columns], rows), "\n".join(notes)]


def run_cases(
    answer: Callable[..., Result],
    path: PathLike,
    columns: Mapping[str, Callable[[Any], Any]],
    scenario: ScenarioLike,
    fields: Mapping[str, Any],
) -> Cases:
    """Answer each row, laid over the given scenario. `columns` says what the printed table shows."""
    base, known, cases = merged(scenario, fields), Scenario.model_fields, []
    for row in _rows(path):
        own = {name: cell for name, cell in row.items() if name in known and cell}
        others = {name: cell for name, cell in row.items() if name not in known}
        typed = " ".join(f"{name}={cell}" for name, cell in own.items())
        try:
            cases.append(Case(others, answer(base, **own), None, typed))
        except InputError as error:
            cases.append(Case(others, None, str(error), typed))
    return Cases(cases, columns)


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
