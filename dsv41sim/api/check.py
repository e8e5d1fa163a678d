"""`check`: published figures against the ledger."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import dsv41sim
from dsv41sim.api.inputs import merged
from dsv41sim.errors import InputError
from dsv41sim.evidence.claims.files import BUILT_IN, read_claims
from dsv41sim.evidence.claims.scope import Scope
from dsv41sim.evidence.claims.verdict import judge
from dsv41sim.files import PathLike
from dsv41sim.report.result import Result
from dsv41sim.report.results.check import CheckResult


def _run(command: str, **fields: Any) -> Result:
    return getattr(dsv41sim, command)(**fields)


# The commands whose figures a claim may state. Each loads only if a claim uses it.
_COMMANDS = {name: partial(_run, name) for name in ("fit", "estimate", "session", "training")}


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
