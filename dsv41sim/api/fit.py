"""`fit`: does the server start, what does it hold, and what fixes it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pydantic import Field

from dsv41sim.api.cases import Varied, attempt, run_cases
from dsv41sim.api.inputs import ScenarioLike, merged, read_inputs
from dsv41sim.engines.base import Deployment
from dsv41sim.engines.defaults import request_tokens
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.memory.budget import Memory
from dsv41sim.memory.fixes import Remedy, server_remedies
from dsv41sim.memory.host import SYSTEM_BYTES, HostNeed, host_failure, host_need, replicas_on_node
from dsv41sim.memory.server import Server, served_by
from dsv41sim.report.launch import launch_command
from dsv41sim.report.memory import engram_notes, load_warnings, resident_in_all, warnings
from dsv41sim.report.results.cases import Cases
from dsv41sim.report.results.fit import CASE_COLUMNS, FitResult, Fix
from dsv41sim.spec.record import Record
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.workload import with_workload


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
    tier_gb = _Tier.parse({"host_cache_gb": host_cache_gb}).host_cache_gb if host_cache_gb else 0
    fitter = _Fitter(tier_gb)
    if cases is not None or vary:
        return run_cases(fitter.fit_each, CASE_COLUMNS, merged(scenario, fields), cases, vary)
    inputs = read_inputs(scenario, fields)
    result = fitter.fit(with_workload(inputs.scenario))
    notes = list(inputs.notes)
    if fields.get("command") and inputs.scenario.gpu is None:
        gpu = result._deployment.gpu
        notes.append(f"A command does not name its GPU, so this is for {gpu.name}; set gpu for another.")
    return replace(result, log=inputs.comparisons, notes=[*notes, *result.notes])


class _OnNode(NamedTuple):
    """What is said of a server whatever its traffic."""

    deployment: Deployment
    memory: Memory
    need: HostNeed
    command: str


class _Fitter:
    """Cases that share a server, or a fix, share the work of describing it."""

    def __init__(self, host_cache_gb: float) -> None:
        self._tier_gb = host_cache_gb
        self._described: dict[int, _OnNode] = {}
        self._remarks: dict[Server, tuple[list[str], list[str]]] = {}

    def fit_each(self, scenarios: Iterable[Scenario]) -> list[FitResult | InputError]:
        return [attempt(self.fit, given) for given in scenarios]

    def fit(self, given: Scenario) -> FitResult:
        deployment, server = served_by(given)
        _, found, need, command = self._on_its_node(server.deployment, server.memory)
        if server not in self._remarks:
            self._remarks[server] = [*warnings(deployment, found, self._tier_gb)], [*engram_notes(deployment)]
        own_warnings, own_notes = self._remarks[server]
        length = request_tokens(given) if given.input_tokens else None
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
            node_host_bytes=replicas_on_node(deployment) * need.peak_bytes + SYSTEM_BYTES,
            shm_bytes=need.shm_bytes,
            resident_requests=length and resident_in_all(deployment, found, length),
            longest_prompt_tokens=found.longest_prompt_tokens,
            breakdown=dict(found.breakdown),
            command=command,
            log=[],
            warnings=[*own_warnings, *load_warnings(deployment, found)],
            notes=[*deployment.notes, *own_notes],
            scenario=deployment.scenario,
            _deployment=deployment,
            _memory=found,
            _find_fixes=partial(self._fixes, given, deployment, found, server),
            _host_cache_gb=self._tier_gb,
        )

    def _fixes(self, given: Scenario, deployment: Deployment, found: Memory, server: Server) -> list[Fix]:
        length = request_tokens(given) if given.input_tokens else None
        return [
            _fix(remedy, fixed.command, found, length)
            for remedy in server_remedies(given, deployment, found, server)
            if (fixed := self._on_its_node(remedy.deployment, remedy.memory)).memory.fits
        ]

    def _on_its_node(self, deployment: Deployment, found: Memory) -> _OnNode:
        """A replica that starts alone may not beside its neighbours, or with its tier."""
        if id(deployment) not in self._described:
            reason = host_failure(deployment, replicas_on_node(deployment), self._tier_gb, in_turn=True)
            if found.fits and reason:
                found = replace(
                    found, fits=False, cause="host", reason=reason, kv_tokens=0, logged_kv_tokens=0
                )
            need, command = host_need(deployment, self._tier_gb), launch_command(deployment, self._tier_gb)
            self._described[id(deployment)] = _OnNode(deployment, found, need, command)
        return self._described[id(deployment)]


def _fix(remedy: Remedy, command: str, before: Memory, length: int | None) -> Fix:
    after = remedy.memory
    return Fix(
        changes=remedy.changes,
        cost=remedy.cost,
        kv_bytes=after.kv_bytes,
        kv_tokens=after.kv_tokens,
        logged_kv_tokens=after.logged_kv_tokens,
        tokens_gained=after.kv_tokens - before.kv_tokens,
        resident_requests=length and resident_in_all(remedy.deployment, after, length),
        host_bytes=after.host_bytes,
        command=command,
    )
