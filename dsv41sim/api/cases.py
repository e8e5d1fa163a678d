"""Many scenarios side by side: the rows of a CSV file, or every combination of some values."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, islice, product
from math import prod
from typing import Any, TypeVar

from dsv41sim.api.inputs import scenario_from
from dsv41sim.errors import InputError, nearest, unknown
from dsv41sim.files import PathLike, note_input, read_text
from dsv41sim.progress import tracked
from dsv41sim.readers.table import table_rows
from dsv41sim.report.result import Result
from dsv41sim.report.results.cases import Case, Cases, Column
from dsv41sim.spec.record import plain_key
from dsv41sim.spec.scenario import Scenario

MAX_CASES = 100_000
T = TypeVar("T")
Varied = Mapping[str, Sequence[Any]]


def run_cases(
    answer: Callable[[Iterable[Scenario]], Sequence[Result | InputError]],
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
    typed = []
    for row, *values in product(rows, *axes.values()):
        own = {name: cell for name, cell in row.items() if name in known and cell}
        own |= zip(axes, values, strict=True)
        typed.append((own, {name: cell for name, cell in row.items() if name not in known}))
    scenarios = [attempt(scenario_from, base, own) for own, _ in typed]
    valid = [each for each in scenarios if isinstance(each, Scenario)]
    answers = iter(answer(tracked(valid, "Answering cases", len(valid))))
    for (own, others), scenario in zip(typed, scenarios, strict=True):
        found = next(answers) if isinstance(scenario, Scenario) else scenario
        label = " ".join(f"{name}={cell}" for name, cell in own.items())
        refused = isinstance(found, InputError)
        cases.append(Case(others, None, str(found), label) if refused else Case(others, found, None, label))
    return Cases(cases, columns)


def attempt(function: Callable[..., T], *arguments: Any) -> T | InputError:
    """The function's result, or its refusal."""
    try:
        return function(*arguments)
    except InputError as error:
        return error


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
