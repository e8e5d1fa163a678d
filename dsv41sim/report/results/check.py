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
    files_without_claims: list[str]
    _every_row: bool
    _built_in: bool

    @property
    def ok(self) -> bool:
        return not self.counts["fail"]

    def records(self) -> Sequence[Any]:
        return self.claims

    def summary(self) -> str:
        changes = ", ".join(f"{key}={value}" for key, value in self.overrides.items())
        tally = "{pass} hold, {fail} fail, {known} known not to hold, {underivable} not derivable."
        subject = f"{self.file} with {changes}" if changes else self.file
        verdict = "FAILED" if not self.ok else "Passed" if self.claims else "Nothing checked"
        sentences = [f"{verdict}: {subject}.", tally.format(**self.counts) if self.claims else ""]
        if held := self.counts["pass"]:
            of_model = sum(claim.depends_on_model for claim in self.claims if claim.status == "pass")
            sentences.append(
                f"Of those that hold, {of_model} depend on the model and {held - of_model} are plain sums."
            )
        if self.files_without_claims:
            sentences.append(f"No claims in: {', '.join(self.files_without_claims)}.")
        return " ".join(filter(None, sentences))

    def _name(self, claim: Verdict) -> str:
        """A failure is named with its file and line, where its id is not those already."""
        place = f"{claim.file}:{claim.line}"
        if claim.status != "fail" or self._built_in or claim.id == claim.source:
            return claim.id
        return f"{claim.id} ({place})"

    def view(self) -> Sequence[Block]:
        shown = [claim for claim in self.claims if self._every_row or claim.status in ("fail", "known")]
        rows = [
            [self._name(claim), claim.status, *claim._printed, claim.note] for claim in _worst_first(shown)
        ]
        table = Table(["Claim", "Status", "Stated", "Computed", "Note"], rows)
        hidden = len(self.claims) - len(shown)
        return [self.summary(), table if rows else "", f"--all lists the other {hidden}." if hidden else ""]

    def to_markdown(self) -> str:
        rows = [[c.id, c.status, *c._printed, c.says, c.note, c.source] for c in _worst_first(self.claims)]
        columns = ["Claim", "Status", "Stated", "Computed", "Says", "Note", "Source"]
        return verdicts.markdown(self.summary(), Table(columns, rows))

    def to_junit(self) -> str:
        return verdicts.junit(self.claims, self.file)

    def to_github(self) -> str:
        """GitHub Actions' annotations of the failures, and the summary."""
        failures = [
            verdicts.annotation(claim.file, claim.line, f"{claim.expression}: {claim.outcome}")
            for claim in self.claims
            if claim.status == "fail"
        ]
        return "\n".join([*failures, " ".join(self.summary().split())])

    def assert_ok(self) -> None:
        """For a test: `dsv41sim.check("claims.yaml").assert_ok()`."""
        __tracebackhide__ = True
        failures = [
            f"{self._name(claim)}: {claim.outcome}" for claim in self.claims if claim.status == "fail"
        ]
        if failures:
            raise AssertionError("\n".join([self.summary(), *failures]))


def _worst_first(claims: list[Verdict]) -> list[Verdict]:
    return sorted(claims, key=lambda claim: ("fail", "known", "pass", "underivable").index(claim.status))
