"""What an operator changes when the engine's defaults do not start."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from math import ceil
from typing import Any

from dsv41sim.cost.defaults import request_tokens
from dsv41sim.cost.deployment import Deployment, resolve
from dsv41sim.cost.memory import Memory, memory
from dsv41sim.errors import InputError
from dsv41sim.spec.scenario import Scenario

Changes = dict[str, Any]
Started = tuple[Deployment, Memory]

SMALLEST_CONTEXT = 8192
LIMITS = ("mem_fraction", "max_batched_tokens", "max_requests", "max_context", "swa_prefix_tails", "engram")


def runnable(scenario: Scenario) -> Started:
    """The deployment and its memory, with unset limits changed if it would not serve one request.

    If nothing helps, the memory has `fits` False and the reason.
    """
    deployment = resolve(scenario)
    found = memory(deployment)
    length = request_tokens(scenario)
    if found.serves(length):
        return deployment, found
    unset = [field for field in LIMITS if getattr(scenario, field) is None]
    changes = repairs(scenario, deployment, found, unset)
    repaired = changed(scenario, deployment, changes) if changes else None
    if repaired is None:
        return _as_it_is(deployment, found, length)
    outcome = f"serve a request of {length:,} tokens" if found.fits else "start"
    note = f"The defaults would not {outcome}, so this uses {describe(changes)}."
    return repaired[0].noting(*[n for n in deployment.notes if n not in repaired[0].notes], note), repaired[1]


def _as_it_is(deployment: Deployment, found: Memory, length: int) -> Started:
    if found.holds(length):  # scratch is the least certain figure, so it warns and does not refuse
        return deployment.noting(f"The server starts, but {found.danger} would kill it."), found
    if found.fits:
        reason = f"The cache holds {found.kv_tokens:,} tokens, too few for one request of {length:,}."
        found = replace(found, fits=False, cause="request", reason=reason)
    return deployment, found


def changed(
    given: Scenario, deployment: Deployment, changes: Changes, unexplained_bytes: float = 0
) -> Started | None:
    """`given` in the deployment's layout, with changes; None if the engine refuses them."""
    try:
        trial = resolve(given.model_copy(update=deployment.layout._asdict() | changes))
    except InputError:
        return None
    return trial, memory(trial, unexplained_bytes)


def describe(changes: Changes) -> str:
    return ", ".join(f"{field} {str(value).lower()}" for field, value in changes.items())


def repairs(given: Scenario, deployment: Deployment, found: Memory, fields: Collection[str]) -> Changes:
    """The gentlest changes to `fields` that serve one request, and the whole load if that costs little."""
    movable = found.breakdown.get("engram tables", 0) * ("engram" in fields)
    if found.weights_bytes - movable > deployment.gpu.memory_bytes * max(
        deployment.scenario.mem_fraction, 0.98 * ("mem_fraction" in fields)
    ):
        return {}
    length, load = request_tokens(given), running_load(deployment)
    changes: Changes = {}
    enough: Changes = {}
    for field, value, gentle in _steps(deployment, length, load):
        if enough and not gentle:
            break
        if field not in fields:
            continue
        trial = changed(given, deployment, changes | {field: value})
        if trial is None or (enough and not trial[1].serves(length)):
            continue
        changes = changes | {field: value}
        if trial[1].serves(length):
            enough = changes
            if trial[1].resident_requests(length) >= load:
                break
    return _needed(given, deployment, enough, length, load)


def _needed(given: Scenario, deployment: Deployment, changes: Changes, length: int, load: int) -> Changes:
    """Without the earlier steps that the later ones made needless."""
    for field in list(changes)[:-1]:
        fewer = {name: value for name, value in changes.items() if name != field}
        trial = changed(given, deployment, fewer)
        if trial and trial[1].serves(length) and trial[1].resident_requests(length) >= load:
            changes = fewer
    return changes


def running_load(deployment: Deployment) -> int:
    """Requests that one attention rank would run at once."""
    scenario = deployment.scenario
    return min(scenario.max_requests, ceil((scenario.concurrency or 1) / deployment.ranks))


def power_of_two(at_least: int) -> int:
    return 1 << max(0, at_least - 1).bit_length()


def _steps(deployment: Deployment, length: int, load: int) -> Iterator[tuple[str, Any, bool]]:
    """Each step's field and value, and whether it leaves speed much as it was."""
    scenario, static = deployment.scenario, deployment.engine.name == "sglang"
    context = power_of_two(max(length + 1, SMALLEST_CONTEXT)) if length else scenario.max_context // 8
    # An open load has no known number of requests, so the limit falls slowly.
    requests = power_of_two(max(load, 32)) if scenario.concurrency else max(1, scenario.max_requests // 2)
    ladder: list[tuple[str, Any, bool]] = [
        ("mem_fraction", 0.88, True),
        *[("max_requests", requests, True)] * static,
        ("max_batched_tokens", 8192, True),
        ("mem_fraction", 0.92, True),
        ("max_batched_tokens", 4096, not static),
        ("max_context", context, True),
        ("engram", "host", False),
        ("max_requests", requests, False),
        ("mem_fraction", 0.95, False),
        ("max_batched_tokens", 2048, False),
        ("max_requests", 16, False),
        ("mem_fraction", 0.97, False),
        ("max_batched_tokens", 512, False),
        ("max_requests", 4, False),
        ("mem_fraction", 0.985, False),
    ]
    for field, value, gentle in ladder:
        now = getattr(scenario, field)
        if field == "engram":
            frees = now == "gpu" and bool(deployment.model.engram_layer_ids)
        else:
            frees = value > now if field == "mem_fraction" else value < now
        if frees:
            yield field, value, gentle
