"""`check`: published figures and launch commands against the ledger."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from os import PathLike as OsPathLike
from pathlib import Path
from typing import Any

import dsv41sim
from dsv41sim.api.inputs import launched_pools, merged
from dsv41sim.errors import InputError, unknown
from dsv41sim.evidence.claims.claim import Launch
from dsv41sim.evidence.claims.files import BUILT_IN, read_claims
from dsv41sim.evidence.claims.scope import Scope
from dsv41sim.evidence.claims.verdict import Verdict, judge, launch_verdict
from dsv41sim.files import PathLike
from dsv41sim.memory.resolve import scenario_gpu
from dsv41sim.readers.config import CONFIG_KEYS, load_model
from dsv41sim.report.result import Result
from dsv41sim.report.results.check import CheckResult
from dsv41sim.spec.gpu import load_gpu
from dsv41sim.spec.scenario import Scenario


def _run(command: str, **fields: Any) -> Result:
    return getattr(dsv41sim, command)(**fields)


# The commands whose figures a claim may state. Each loads only if a claim uses it.
_COMMANDS = {name: partial(_run, name) for name in ("fit", "estimate", "session", "training")}


def check(
    file: PathLike | Sequence[PathLike] | None = None,
    overrides: Any = None,
    every_row: bool = False,
    allow_empty: bool = False,
) -> CheckResult:
    """Check Markdown, notebooks or claims files, one or a list; with none, the built-in claims.

    `overrides` change the models under test. The built-in claims print only their failures and known
    discrepancies, unless `every_row`. Files that hold no claim at all are refused, unless `allow_empty`.
    """
    changed = merged(None, {"overrides": overrides})
    if changed.gpu_changes:
        scenario_gpu(changed)  # a bad value is refused even if no claim runs on a GPU
    if file is None:
        paths = sorted(BUILT_IN.glob("*.yaml"))
    else:
        given = [file] if isinstance(file, str | OsPathLike) else file
        paths = list(dict.fromkeys(Path(each).expanduser() for each in given))
    by_file = {str(path): list(_verdicts(path, changed)) for path in paths}
    found = [verdict for verdicts in by_file.values() for verdict in verdicts]
    name = (
        "the built-in claims" if file is None else str(paths[0]) if len(paths) == 1 else f"{len(paths)} files"
    )
    if not found and not allow_empty:
        raise InputError(
            f"No claim was found in {name}. Follow a figure with a comment, outside code: "
            "890 B <!-- check: kv_bytes_per_position -->."
        )
    statuses = Counter(claim.status for claim in found)
    counts: dict[str, int] = {s: statuses[s] for s in ("pass", "fail", "known", "underivable")}
    empty = [path for path, verdicts in by_file.items() if not verdicts]
    listed = every_row or file is not None
    return CheckResult(name, changed.overrides, counts, found, empty, listed, file is None)


def _verdicts(path: Path, changed: Scenario) -> Iterator[Verdict]:
    fields = {"overrides": changed.gpu_changes}
    scopes: dict[str, Scope] = {}
    for found in read_claims(path):
        claim, where = found.claim, found.location
        try:
            if isinstance(claim, Launch):
                yield launch_verdict(claim, where, _refusal(claim, changed.overrides))
                continue
            if claim.model not in scopes:
                scopes[claim.model] = Scope(
                    claim.model, changed.config_changes, path.parent, commands=_COMMANDS, fields=fields
                )
            yield judge(claim, where, scopes[claim.model], found.table_unit)
        except InputError as error:
            named = "" if isinstance(claim, Launch) or claim.source == str(where) else f"claim {claim.id}: "
            raise where.error(f"{named}{error}") from None


def _refusal(launch: Launch, changes: Mapping[str, Any]) -> str:
    """Why the command does not start; empty if it does. One that cannot be read is bad input."""
    own = [*Scenario.model_fields, "server"]
    for name in launch.fields.keys() - {*own, *CONFIG_KEYS}:
        raise unknown("field of starts", name, [*own, *CONFIG_KEYS])
    fields: dict[str, Any] = {name: value for name, value in launch.fields.items() if name in own}
    keys = [f"{name}={value}" for name, value in launch.fields.items() if name not in own]
    overrides = {**changes, **merged(None, {"overrides": keys or fields.get("overrides")}).overrides}
    fields |= {"command": launch.command, "overrides": overrides}
    try:
        pools = launched_pools(None, fields) or [merged(None, fields)]
    except InputError as error:
        hint = " In a check comment, an option is written name=value." if " --" in str(error) else ""
        raise InputError(f"{error}{hint}") from None
    for pool in pools:
        if pool.gpu is None:
            raise InputError("The command does not name its GPU. Write <!-- check: starts gpu=h200 -->.")
        load_gpu(pool.gpu)  # an unknown GPU or model is bad input, not the engine's refusal
        load_model(pool.model, pool.config_changes)
        try:
            result = dsv41sim.fit(pool)
        except InputError as error:
            return str(error)
        if not result.fits:
            return result.reason
    return ""
