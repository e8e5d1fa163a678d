"""The result of `validate`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table

if TYPE_CHECKING:
    from dsv41sim.evidence.validation.comparisons import Comparison

MOST_MISMATCHES = 16
_COLUMNS = ("Shape", "Case", "Quantity", "Predicted", "Observed")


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
            else f"The ledger and the torch model agree in all {total} comparisons:\n{exact} exactly, and "
            f"{total - exact} of expert load within sampling error."
        )
        if self._details:
            return [verdict, _listed(wrong, "Mismatches") if wrong else "", _listed(self.comparisons, "")]
        if wrong:
            return [verdict, _listed(wrong[:MOST_MISMATCHES], "The first mismatches"), "--details lists all."]
        return [
            verdict,
            _digest(self.comparisons),
            "Each line sums the parts of the largest case of its kind. --details lists every comparison.",
        ]


def _listed(rows: "list[Comparison]", title: str) -> Table:
    lines = [[*row.name.split(" / "), row.predicted, row.observed, row.ok] for row in rows]
    return Table([*_COLUMNS, "Agree"], lines, title)


def _digest(rows: "list[Comparison]") -> Table:
    """A line for each quantity; for FLOPs and bytes, one for each kind of case."""
    kinds: dict[tuple[str, str], dict[tuple[str, str], list[Comparison]]] = {}
    for row in rows:
        shape, case, quantity = row.name.partition(":")[0].split(" / ")
        kind = re.sub(r"\d", "", case) if quantity in ("FLOPs", "bytes") else ""
        kinds.setdefault((quantity, kind), {}).setdefault((shape, case), []).append(row)
    lines = []
    for (quantity, _), cases in kinds.items():
        sums = {
            place: (sum(row.predicted for row in parts), sum(row.observed for row in parts))
            for place, parts in cases.items()
        }
        largest = max(sums, key=sums.__getitem__)
        lines.append([*largest, quantity, *sums[largest], len(cases)])
    return Table([*_COLUMNS, "Cases"], lines)
