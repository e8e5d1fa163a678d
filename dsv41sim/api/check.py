"""`check`: published figures against the ledger."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import dsv41sim
from dsv41sim.api.inputs import merged
from dsv41sim.errors import InputError
from dsv41sim.evidence.claims.files import BUILT_IN, read_claims
from dsv41sim.evidence.claims.scope import Scope
from dsv41sim.evidence.claims.verdict import Verdict, judge
from dsv41sim.files import PathLike
from dsv41sim.report import verdicts
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table


def _run(command: str, **fields: Any) -> Result:
    return getattr(dsv41sim, command)(**fields)


# The commands whose figures a claim may state. Each loads only if a claim uses it.
_COMMANDS = {name: partial(_run, name) for name in ("fit", "estimate", "session", "training")}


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


def check(file: PathLike | None = None, overrides: Any = None, every_row: bool = False) -> CheckResult:
    """Check a claims file, or the built-in claims. `overrides` change the models under test.

    The built-in claims print only their failures and known discrepancies, unless `every_row`.
    """
    changes = merged(None, {"overrides": overrides}).overrides
    found = []
    for path in sorted(BUILT_IN.glob("*.yaml")) if file is None else [Path(file).expanduser()]:
        claims = read_claims(path)
        scopes = {
            name: Scope(name, changes, path.parent, commands=_COMMANDS)
            for name in {claim.model for claim in claims}
        }
        for claim in claims:
            try:
                found.append(judge(claim, scopes[claim.model]))
            except InputError as error:
                raise InputError(f"{path if file else path.name}, claim {claim.id}: {error}") from None
    statuses = Counter(claim.status for claim in found)
    counts: dict[str, int] = {s: statuses[s] for s in ("pass", "fail", "known", "underivable")}
    name = "the built-in claims" if file is None else str(file)
    return CheckResult(name, changes, counts, found, every_row or file is not None)
