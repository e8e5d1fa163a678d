"""Many scenarios from a CSV file, one a row."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dsv41sim.api.inputs import ScenarioLike, merged
from dsv41sim.api.result import Result, plain
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.readers.table import read_table
from dsv41sim.report.view import Block, Table
from dsv41sim.spec.scenario import Scenario


@dataclass(frozen=True)
class Case:
    input: dict[str, str]  # the row's columns that are not scenario fields
    result: Result | None
    error: str | None = None


@dataclass(frozen=True)
class Cases(Result):
    cases: list[Case]
    _columns: Mapping[str, Callable[[Any], Any]]

    @property
    def ok(self) -> bool:
        return all(case.result is not None and case.result.ok for case in self.cases)

    def records(self) -> Sequence[Any]:
        return [
            {"input": case.input, **(case.result.to_dict() if case.result else {"error": case.error})}
            for case in self.cases
        ]

    def to_dict(self) -> Any:
        return plain(self.records())

    def view(self) -> Sequence[Block]:
        rows, errors = [], []
        for row, case in enumerate(self.cases, 1):
            cells = [cell(case.result) if case.result else None for cell in self._columns.values()]
            rows.append([row, next(iter(case.input.values()), ""), *cells])
            errors += [f"Row {row}: {case.error}"] if case.error else []
        return [Table(["Row", "Label", *self._columns], rows), "\n".join(errors)]


def run_cases(
    answer: Callable[..., Result],
    path: PathLike,
    columns: Mapping[str, Callable[[Any], Any]],
    scenario: ScenarioLike,
    fields: Mapping[str, Any],
) -> Cases:
    """Answer each row, laid over the given scenario. `columns` says what the printed table shows."""
    base, cases = merged(scenario, fields), []
    for row in read_table(path, Scenario.model_fields):
        own = {name: cell for name, cell in row.items() if name in Scenario.model_fields and cell}
        others = {name: cell for name, cell in row.items() if name not in Scenario.model_fields}
        try:
            cases.append(Case(others, answer(base, **own)))
        except InputError as error:
            cases.append(Case(others, None, str(error)))
    if not cases:
        raise InputError(f"{path} has a header but no rows. Add one scenario a row.")
    return Cases(cases, columns)
