"""The result of `check`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dsv41sim.evidence.claims.verdict import Verdict
from dsv41sim.report import verdicts
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table


@dataclass(frozen=True)
class CheckResult(Result):
    file: str
    overrides: dict[str, Any]
    counts: dict[str, int]
    claims: list[Verdict]
    _every_row: bool

    @property
    def ok(self) -> bool:
        return not self.counts["fail"]

    def records(self) -> Sequence[Any]:
        return self.claims

    def summary(self) -> str:
        changes = ", ".join(f"{key}={value}" for key, value in self.overrides.items())
        tally = "{pass} hold, {fail} fail, {known} known not to hold, {underivable} not derivable."
        subject = f"{self.file} with {changes}" if changes else self.file
        return f"{'Passed' if self.ok else 'FAILED'}: {subject}. {tally.format(**self.counts)}"

    def view(self) -> Sequence[Block]:
        shown = [claim for claim in self.claims if self._every_row or claim.status in ("fail", "known")]
        rows = [[claim.id, claim.status, *claim._printed, claim.note] for claim in _worst_first(shown)]
        table = Table(["Claim", "Status", "Stated", "Computed", "Note"], rows)
        hidden = len(self.claims) - len(shown)
        return [self.summary(), table if rows else "", f"--all lists the other {hidden}." if hidden else ""]

    def to_markdown(self) -> str:
        rows = [[c.id, c.status, *c._printed, c.says, c.note, c.source] for c in _worst_first(self.claims)]
        columns = ["Claim", "Status", "Stated", "Computed", "Says", "Note", "Source"]
        return verdicts.markdown(self.summary(), Table(columns, rows))

    def to_junit(self) -> str:
        return verdicts.junit(self.claims, self.file)

    def assert_ok(self) -> None:
        """For a test: `dsv41sim.check("claims.yaml").assert_ok()`."""
        __tracebackhide__ = True
        failures = [f"{claim.id}: {claim.outcome}" for claim in self.claims if claim.status == "fail"]
        if failures:
            raise AssertionError("\n".join([self.summary(), *failures]))


def _worst_first(claims: list[Verdict]) -> list[Verdict]:
    return sorted(claims, key=lambda claim: ("fail", "known", "pass", "underivable").index(claim.status))
