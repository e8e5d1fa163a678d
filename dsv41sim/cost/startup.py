"""What an operator changes when the engine's defaults do not start.

The choice never looks at the load, so more GPUs or fewer users always meet the same server. It sees a
request's length only through `length_class`.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from dsv41sim.cost.defaults import request_tokens
from dsv41sim.cost.deployment import Deployment, resolve
from dsv41sim.cost.memory import Memory, memory
from dsv41sim.errors import InputError
from dsv41sim.spec.scenario import Scenario

Changes = dict[str, Any]
Started = tuple[Deployment, Memory]

SMALLEST_CONTEXT = 8192
# In the order in which a needless change is taken back: the one that slows a server most is first.
LIMITS = ("max_batched_tokens", "max_requests", "engram", "mem_fraction", "max_context", "swa_prefix_tails")
# A change that the start does not need is kept only if it runs this many times the requests.
GENTLE_GAIN, HARSH_GAIN = 1.1, 2


class _Step(NamedTuple):
    field: str
    value: Any
    gentle: bool  # it leaves speed and safety much as they were


def runnable(scenario: Scenario, longest_tokens: int = 0) -> Started:
    """The deployment and its memory, with unset limits changed if it would not serve one request.

    That request is the scenario's, or one of `longest_tokens` if that is longer. If nothing helps, the
    memory has `fits` False and the reason.
    """
    deployment = resolve(scenario)
    found = memory(deployment)
    length = max(request_tokens(scenario), longest_tokens)
    if found.serves(length):
        return deployment, found
    unset = [field for field in LIMITS if getattr(scenario, field) is None]
    changes = repairs(scenario, deployment, found, unset, length)
    repaired = changed(scenario, deployment, changes) if changes else None
    if repaired is None:
        return _as_it_is(deployment, found, length)
    outcome = f"serve a request of {length:,} tokens" if found.fits else "start"
    note = f"The defaults would not {outcome}, so this uses {describe(changes)}."
    notes = (*dict.fromkeys(repaired[0].notes + deployment.notes), note)
    return replace(repaired[0], notes=notes, chosen=tuple(changes.items())), repaired[1]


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
    given: Scenario, deployment: Deployment, found: Memory, fields: Collection[str], length: int
) -> Changes:
    """Changes to `fields` that serve one request of `length`; none if there are no such changes."""
    scenario = deployment.scenario
    movable = found.breakdown.get("engram tables", 0) * ("engram" in fields)
    if found.weights_bytes - movable > deployment.gpu.memory_bytes * max(
        scenario.mem_fraction, 0.98 * ("mem_fraction" in fields)
    ):
        return {}
    steps = [step for step in _steps(deployment, length) if step.field in fields]
    if found.fits:  # a longer request must not be answered with a much better server
        steps = [step._replace(gentle=False) for step in steps]
    trials = _Trials(given, deployment)
    longest = min(length_class(length), scenario.max_context)
    changes, later = trials.first_that_serves(steps, longest)
    if not changes:
        return trials.first_that_serves(steps, length)[0]
    for field, value, gentle in later:
        more = changes | {field: value}
        if gentle and trials.running(more, longest) >= GENTLE_GAIN * trials.running(changes, longest):
            changes = more
    for _ in range(2):  # taking one change back can make another needless
        changes = trials.without_needless(changes, steps, longest)
    return changes


class _Trials:
    """One deployment under changes to its limits. Each set of changes is worked out once."""

    def __init__(self, given: Scenario, deployment: Deployment) -> None:
        self._given, self._deployment = given, deployment
        self._usual_tokens = min(length_class(request_tokens(given)), deployment.scenario.max_context)
        self._tried: dict[frozenset[tuple[str, Any]], Started | None] = {}

    def _started(self, changes: Changes) -> Started | None:
        key = frozenset(changes.items())
        if key not in self._tried:
            self._tried[key] = changed(self._given, self._deployment, changes)
        return self._tried[key]

    def running(self, changes: Changes, longest: int) -> int:
        """Usual requests that one rank runs at once; 0 unless it also serves the longest."""
        trial = self._started(changes)
        if trial is None or not trial[1].serves(longest):
            return 0
        return max(1, min(trial[0].scenario.max_requests, trial[1].resident_requests(self._usual_tokens)))

    def first_that_serves(self, steps: list[_Step], longest: int) -> tuple[Changes, list[_Step]]:
        """The steps in turn until they are enough, and the steps that are left."""
        changes: Changes = {}
        for taken, (field, value, _) in enumerate(steps, 1):
            if self._started(changes | {field: value}):
                changes[field] = value
                if self.running(changes, longest):
                    return changes, steps[taken:]
        return {}, []

    def without_needless(self, changes: Changes, steps: list[_Step], longest: int) -> Changes:
        """Each field as near its default as it can be without a worthwhile loss."""
        for field in LIMITS:
            own, most = [step for step in steps if step.field == field], self.running(changes, longest)
            while field in changes:
                place = [step.value for step in own].index(changes[field])
                back = {name: value for name, value in changes.items() if name != field}
                back |= {field: own[place - 1].value} if place else {}
                if self.running(back, longest) * (GENTLE_GAIN if own[place].gentle else HARSH_GAIN) <= most:
                    break
                changes, most = back, max(most, self.running(back, longest))
        return {step.field: changes[step.field] for step in steps if step.field in changes}


def _steps(deployment: Deployment, length: int) -> list[_Step]:
    """The changes that free memory here, in the order to try them."""
    scenario = deployment.scenario
    context = power_of_two(max(length + 1, SMALLEST_CONTEXT)) if length else scenario.max_context // 8
    may_queue = scenario.role == "both" or not scenario.concurrency  # a fixed batch has to run whole
    ladder = [
        _Step("mem_fraction", 0.88, True),
        _Step("max_batched_tokens", 8192, True),
        _Step("mem_fraction", 0.92, True),
        _Step("max_batched_tokens", 4096, False),
        _Step("max_context", context, True),
        _Step("engram", "host", True),
        *(_Step("max_requests", requests, may_queue) for requests in (512, 256, 128, 64, 32)),
        _Step("mem_fraction", 0.95, False),
        _Step("max_batched_tokens", 2048, False),
        _Step("max_requests", 16, False),
        _Step("mem_fraction", 0.97, False),
        _Step("max_batched_tokens", 512, False),
        _Step("max_requests", 4, False),
        _Step("mem_fraction", 0.985, False),
    ]

    def frees(step: _Step) -> bool:
        now = getattr(scenario, step.field)
        if step.field == "engram":
            return now == "gpu" and bool(deployment.model.engram_layer_ids)
        return bool(step.value > now if step.field == "mem_fraction" else step.value < now)

    return list(filter(frees, ladder))
