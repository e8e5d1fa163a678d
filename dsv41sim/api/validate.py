"""`validate`: the ledger against a real torch model."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from dsv41sim.api.result import Result
from dsv41sim.errors import InputError
from dsv41sim.readers.config import load_model
from dsv41sim.report.view import Block, Table

if TYPE_CHECKING:
    from dsv41sim.evidence.validation import Comparison

MOST_RANDOM_SHAPES = 1000


def require_torch(command: str) -> None:
    if find_spec("torch") is None:
        raise InputError(f"{command} runs a torch model. Install it with: pip install 'dsv41sim[torch]'")


@dataclass(frozen=True)
class ValidateResult(Result):
    comparisons: "list[Comparison]"
    _details: bool = False

    @property
    def ok(self) -> bool:
        return all(row.ok for row in self.comparisons)

    def records(self) -> Sequence[Any]:
        return self.comparisons

    def view(self) -> Sequence[Block]:
        total, wrong = len(self.comparisons), [row for row in self.comparisons if not row.ok]
        exact = sum(not row.tolerance for row in self.comparisons)
        verdict = (
            f"The ledger and the torch model differ in {len(wrong)} of {total} comparisons."
            if wrong
            else f"The ledger and the torch model agree in all {total} comparisons: {exact} exactly, and "
            f"{total - exact} of expert load within sampling error."
        )
        # A name is "shape / case / quantity: part"; the parts of a quantity share a line.
        lines: dict[str, list[Comparison]] = {}
        for row in self.comparisons:
            lines.setdefault(row.name if self._details else row.name.partition(":")[0], []).append(row)
        if not self._details:
            lines = {name: rows for name, rows in lines.items() if not name.startswith("random")}
        return [
            verdict,
            _table({row.name: [row] for row in wrong}, "Mismatches") if wrong else "",
            _table(lines, ""),
            ""
            if self._details
            else "Parts are compared singly and summed here. --details lists them and the random shapes.",
        ]


def _table(lines: "dict[str, list[Comparison]]", title: str) -> Table:
    return Table(
        ["Shape", "Case", "Quantity", "Predicted", "Observed", "Agree"],
        [
            [
                *name.split(" / "),
                sum(row.predicted for row in rows),
                sum(row.observed for row in rows),
                all(row.ok for row in rows),
            ]
            for name, rows in lines.items()
        ],
        title,
    )


def validate(random_shapes: int = 2, seed: int = 0, details: bool = False) -> ValidateResult:
    """Compare the ledger with a torch model, at fixed shapes and at some random ones from `seed` on."""
    if not 0 <= random_shapes <= MOST_RANDOM_SHAPES:
        raise InputError(f"random_shapes must be from 0 to {MOST_RANDOM_SHAPES}, not {random_shapes}.")
    require_torch("validate")
    from dsv41sim.evidence.validation import compare_everything

    return ValidateResult(compare_everything(load_model(), seed, random_shapes), details)
