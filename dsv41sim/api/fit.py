"""`fit`: does the server start, what does it hold, and what fixes it."""

from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import Field

from dsv41sim.api.cases import Varied, run_cases
from dsv41sim.api.inputs import ScenarioLike, merged, read_inputs, scenario_from
from dsv41sim.engines.base import Deployment
from dsv41sim.engines.defaults import request_tokens
from dsv41sim.files import PathLike
from dsv41sim.memory.budget import Memory, memory
from dsv41sim.memory.fixes import Remedy, remedies
from dsv41sim.memory.host import SYSTEM_BYTES, host_failure, host_need, replicas_on_node
from dsv41sim.memory.resolve import resolve
from dsv41sim.report.launch import launch_command
from dsv41sim.report.memory import engram_notes, resident_in_all, warnings
from dsv41sim.report.results.cases import Cases
from dsv41sim.report.results.fit import CASE_COLUMNS, FitResult, Fix
from dsv41sim.spec.record import Record
from dsv41sim.spec.scenario import Scenario


class _Tier(Record):
    host_cache_gb: float = Field(ge=0, le=1e6)


def fit(
    scenario: ScenarioLike = None,
    *,
    log: PathLike | None = None,
    cases: PathLike | None = None,
    vary: Varied | None = None,
    host_cache_gb: float | None = None,
    **fields: Any,
) -> "FitResult | Cases":
    """Whether a server starts with exactly these settings, what it holds, and the changes that help.

    `command` is a launch line or file to take settings from. `log` is a start-up log, which also anchors the
    KV budget. `cases` is a CSV file of scenarios, one a row. `vary` gives fields several values each, to be
    compared side by side. `host_cache_gb` is a KV tier in host memory, for each replica.
    """
    fields |= {"log": log}
    if cases is not None or vary:
        return run_cases(
            partial(fit, host_cache_gb=host_cache_gb), CASE_COLUMNS, merged(scenario, fields), cases, vary
        )
    inputs = read_inputs(scenario, fields)
    notes = list(inputs.notes)
    given = scenario_from(inputs.scenario, {})
    deployment = resolve(given)
    if fields.get("command") and given.gpu is None:
        notes.append(
            f"A command does not name its GPU, so this is for {deployment.gpu.name}; set gpu for another."
        )
    tier_gb = _Tier.parse({"host_cache_gb": host_cache_gb or 0}).host_cache_gb
    found = _on_its_node(deployment, memory(deployment), tier_gb)
    fixes = [
        each
        for each in remedies(given, deployment, found)
        if _on_its_node(each.deployment, each.memory, tier_gb).fits
    ]
    need, replicas = host_need(deployment, tier_gb), replicas_on_node(deployment)
    return FitResult(
        fits=found.fits,
        cause=found.cause,
        reason=found.reason,
        weights_bytes=found.weights_bytes,
        kv_bytes=found.kv_bytes,
        kv_tokens=found.kv_tokens,
        logged_kv_tokens=found.logged_kv_tokens,
        kv_bytes_per_position=found.pool.bytes_per_position,
        host_bytes=found.host_bytes,
        node_host_bytes=replicas * need.peak_bytes + SYSTEM_BYTES,
        shm_bytes=need.shm_bytes,
        resident_requests=_resident(deployment, found, given),
        longest_prompt_tokens=found.longest_prompt_tokens,
        breakdown=found.breakdown,
        fixes=[_fix(remedy, found, given, tier_gb) for remedy in fixes],
        command=launch_command(deployment, tier_gb),
        log=inputs.comparisons,
        warnings=list(warnings(deployment, found)),
        notes=[*notes, *deployment.notes, *engram_notes(deployment)],
        scenario=deployment.scenario,
        _deployment=deployment,
        _memory=found,
        _host_cache_gb=tier_gb,
    )


def _on_its_node(deployment: Deployment, found: Memory, host_cache_gb: float) -> Memory:
    """A replica that starts alone may not beside its neighbours, or with its tier."""
    reason = host_failure(deployment, replicas_on_node(deployment), host_cache_gb, in_turn=True)
    if not (found.fits and reason):
        return found
    return replace(found, fits=False, cause="host", reason=reason, kv_tokens=0, logged_kv_tokens=0)


def _resident(deployment: Deployment, found: Memory, given: Scenario) -> int | None:
    return resident_in_all(deployment, found, request_tokens(given)) if given.input_tokens else None


def _fix(remedy: Remedy, before: Memory, given: Scenario, host_cache_gb: float) -> Fix:
    after = remedy.memory
    return Fix(
        changes=remedy.changes,
        cost=remedy.cost,
        kv_bytes=after.kv_bytes,
        kv_tokens=after.kv_tokens,
        logged_kv_tokens=after.logged_kv_tokens,
        tokens_gained=after.kv_tokens - before.kv_tokens,
        resident_requests=_resident(remedy.deployment, after, given),
        host_bytes=after.host_bytes,
        command=launch_command(remedy.deployment, host_cache_gb),
    )
