"""What an operator changes when the engine's defaults do not start.

The choice never looks at the load, so more GPUs or fewer users always meet the same server. A request's
length counts only where the server for short requests would not take it, and then by its `length_class`.
"""

from collections.abc import Collection
from dataclasses import replace
from math import inf
from typing import Any, NamedTuple

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.defaults import DefaultRefused, request_tokens
from dsv41sim.memory.budget import Memory
from dsv41sim.memory.server import Changes, Server, Started, changed, served_by
from dsv41sim.spec.scenario import Scenario

SMALLEST_CONTEXT = 8192
LIMITS = ("mem_fraction", "max_context", "engram", "max_batched_tokens", "max_requests")  # in tuning order
WIDEST_GATHERED_EP = 8  # published servers with more expert ranks all use a fused kernel
ROUNDS = 2  # of tuning each limit in turn
# A server is judged by the requests of a usual length that it runs at once, up to an ample number.
USUAL_TOKENS, AMPLE_REQUESTS = 32 * 1024, 128


class _Step(NamedTuple):
    field: str
    value: Any
    gain: float | None = None  # in running requests, for which it is taken unneeded; None: never


def runnable(scenario: Scenario, longest_tokens: int = 0) -> Started:
    """The deployment and its memory, with unset limits changed if it would not serve one request.

    That request is the scenario's, or one of `longest_tokens` if that is longer. If nothing helps, the
    memory has `fits` False and the reason.
    """
    tunes = scenario.tune_limits is not False
    try:
        deployment, server = served_by(scenario)
    except DefaultRefused as refusal:
        if not tunes:
            raise
        return _choosing(scenario, longest_tokens, refusal.changes, "The engine refuses its own default here")
    if tunes and scenario.moe_backend is None and (fused := _wide_ep_backend(deployment)):
        why = "The default expert kernel gathers every rank's tokens, which is slow in so wide a replica"
        return _choosing(scenario, longest_tokens, {"moe_backend": fused}, why)
    found, length = server.memory, max(request_tokens(scenario), longest_tokens)
    if found.serves(length):
        return deployment, found
    unset = [field for field in LIMITS if tunes and getattr(scenario, field) is None]
    changes = repairs(server, found, unset, length, request_tokens(scenario))
    repaired = changed(scenario, deployment, changes) if changes else None
    if repaired is None:
        return _as_it_is(deployment, found, length)
    outcome = f"serve a request of {length:,} tokens" if found.fits else "start"
    note = f"The defaults would not {outcome}, so this uses {describe(changes)}."
    notes = (*dict.fromkeys(repaired[0].notes + deployment.notes), note)
    return replace(repaired[0], notes=notes, chosen=tuple(changes.items())), repaired[1]


def _choosing(scenario: Scenario, longest_tokens: int, changes: Changes, why: str) -> Started:
    deployment, found = runnable(scenario.model_copy(update=changes), longest_tokens)
    deployment = deployment.noting(f"{why}, so this uses {describe(changes)}.")
    return replace(deployment, chosen=(*changes.items(), *deployment.chosen)), found


def _wide_ep_backend(deployment: Deployment) -> str | None:
    """A fused expert kernel, where the replica is too wide to be run without one."""
    if deployment.layout.dp == 1 or deployment.layout.ep <= WIDEST_GATHERED_EP:
        return None
    return next(filter(deployment.engine.fuses_experts, deployment.moe_choices), None)


def _as_it_is(deployment: Deployment, found: Memory, length: int) -> Started:
    if found.holds(length):  # scratch is the least certain figure, so it warns and does not refuse
        return deployment.noting(f"The server starts, but {found.danger} would kill it."), found
    if found.fits:
        reason = f"The cache holds {found.kv_tokens:,} tokens, too few for one request of {length:,}."
        found = replace(found, fits=False, cause="request", reason=reason)
    return deployment, found


def describe(changes: Changes) -> str:
    return ", ".join(
        f"no {field}" if value is None else f"{field} {str(value).lower()}"
        for field, value in changes.items()
    )


def power_of_two(at_least: int) -> int:
    return 1 << max(0, at_least - 1).bit_length()


def length_class(length: int) -> int:
    """The longest request that gets the same repairs: just under 8K, 12K, 16K, 24K, 32K and so on."""
    context = power_of_two(max(length + 1, SMALLEST_CONTEXT))
    between = context * 3 // 4
    return (between if SMALLEST_CONTEXT < between > length else context) - 1


def repairs(
    server: Server, found: Memory, fields: Collection[str], length: int, least_context: int
) -> Changes:
    """Changes to `fields` that serve one request of `length`; none if there are no such changes."""
    deployment, scenario = server.deployment, server.deployment.scenario
    movable_bytes = found.breakdown.get("engram tables", 0) if "engram" in fields else 0
    fraction = max(scenario.mem_fraction, 0.98) if "mem_fraction" in fields else scenario.mem_fraction
    if found.weights_bytes - movable_bytes > fraction * deployment.gpu.memory_bytes:
        return {}
    steps = [step for step in _steps(deployment, length) if step.field in fields]
    if found.fits:  # a longer request must not be answered with a much better server
        steps = [step._replace(gain=None) for step in steps]
    trials = _Trials(server, steps, least_context)
    for longest in dict.fromkeys((length_class(length if found.fits else 0), length_class(length))):
        changes = trials.tuned(min(longest, scenario.max_context))
        if not changes:
            break
        if trials.running(changes, length):
            return changes
    return trials.first_that_serves(length)


class _Trials:
    """One server under changes to its limits."""

    def __init__(self, server: Server, steps: list[_Step], least_context: int) -> None:
        self._server, self._steps, self._least_context = server, steps, least_context

    def running(self, changes: Changes, longest: int) -> int:
        """Usual requests that a rank runs at once, up to ample; 0 unless it serves the longest."""
        trial = self._server.trial(changes, self._least_context)
        if trial is None or not trial[1].serves(longest):
            return 0
        resident = max(1, trial[1].resident_requests(USUAL_TOKENS))
        return min(resident, trial[0].scenario.max_requests, AMPLE_REQUESTS)

    def first_that_serves(self, longest: int) -> Changes:
        """The steps in turn, until they are enough."""
        changes: Changes = {}
        for field, value, _ in self._steps:
            if self._server.trial(changes | {field: value}, self._least_context):
                changes[field] = value
                if self.running(changes, longest):
                    return changes
        return {}

    def tuned(self, longest: int) -> Changes:
        """Those steps, without the needless ones and with those that are worth their cost."""
        changes = self.first_that_serves(longest)
        for field in LIMITS * ROUNDS if changes else ():
            changes = self._with_best(field, changes, longest)
        return {step.field: changes[step.field] for step in self._steps if step.field in changes}

    def _with_best(self, field: str, changes: Changes, longest: int) -> Changes:
        best = others = {name: value for name, value in changes.items() if name != field}
        most = self.running(best, longest)
        for _, value, gain in (step for step in self._steps if step.field == field):
            needed = most * (gain or inf) if most else 1
            if needed <= AMPLE_REQUESTS and self.running(others | {field: value}, longest) >= needed:
                best = others | {field: value}
                most = self.running(best, longest)
        return best


def _steps(deployment: Deployment, length: int) -> list[_Step]:
    """The changes that free memory here, in the order to try them."""
    scenario = deployment.scenario
    context = power_of_two(max(length + 1, SMALLEST_CONTEXT)) if length else scenario.max_context // 8
    whole_batch = scenario.role != "both" and scenario.concurrency  # none of it can wait for a slot
    fewer = [_Step("max_requests", count, None if whole_batch else 1.5) for count in (256, 128, 64, 32)]
    # Where each running request reserves memory at the start, an ample number is tried before slower prefill.
    early = [step for step in fewer if step.value >= AMPLE_REQUESTS and deployment.kv_pool.fixed_bytes]
    ladder = [
        _Step("mem_fraction", 0.88, 1.1),
        _Step("max_batched_tokens", 8192, 1.25),
        _Step("mem_fraction", 0.92, 1.1),
        _Step("engram", "host", 1.25),
        *early,
        _Step("max_batched_tokens", 4096, 2),
        _Step("max_context", context),
        *fewer[len(early) :],
        _Step("mem_fraction", 0.95),
        _Step("max_batched_tokens", 2048),
        _Step("max_requests", 16),
        _Step("mem_fraction", 0.97),
        _Step("max_batched_tokens", 512),
        _Step("max_requests", 4),
        _Step("mem_fraction", 0.985),
    ]

    def frees(step: _Step) -> bool:
        now = getattr(scenario, step.field)
        if step.field == "engram":
            return now == "gpu" and bool(deployment.model.engram_layer_ids)
        return bool(step.value > now if step.field == "mem_fraction" else step.value < now)

    return list(filter(frees, ladder))
