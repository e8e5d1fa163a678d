"""Refit hardware/operators.yaml from a folder of kernel tables, and print the error on shapes left out."""

import argparse
import sys
from pathlib import Path

from benchmarks import operator_fit
from dsv41sim import files
from dsv41sim.errors import InputError
from dsv41sim.report.view import Table, as_text, percent
from dsv41sim.timing.kernel import OPERATORS_FILE


def table(title: str, errors: list[operator_fit.FamilyError]) -> Table:
    generations = sorted({name for error in errors for name in error.generations})
    rows = []
    for error in errors:
        shares = [error.by_implementation, *map(error.generations.get, generations), error.by_family]
        rows.append(
            [error.family, error.rows, *("-" if share is None else percent(share) for share in shares)]
        )
    return Table(["Family", "Rows", "Error", *generations, "One fit a family"], rows, title)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the tables named in docs/operators.md")
    parser.add_argument("--write", action="store_true", help="replace hardware/operators.yaml")
    arguments = parser.parse_args()
    timings = operator_fit.add_measured(operator_fit.load_timings(arguments.folder))
    constants = operator_fit.fit_constants(timings)
    if arguments.write:
        files.write_bytes(OPERATORS_FILE, operator_fit.as_yaml(constants).encode(), edited=True)
    tables = [
        table("Median error on shapes left out", operator_fit.left_out_errors(timings)),
        table(
            "Median error on V4.1's own shapes, never fitted",
            operator_fit.check_errors(arguments.folder, constants),
        ),
    ]
    print(as_text([shown for shown in tables if shown.rows]))


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"Error: {error}")
