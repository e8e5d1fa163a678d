"""A deployment apart from its traffic. Scenarios that differ only in traffic share its memory and trials."""

from dataclasses import replace
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.defaults import request_tokens
from dsv41sim.errors import InputError
from dsv41sim.memory.budget import Memory, memory
from dsv41sim.memory.resolve import resolve, scenario_gpu, scenario_model
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import LENGTH_FIELDS, LOAD_FIELDS

Changes = dict[str, Any]
Started = tuple[Deployment, Memory]

_TRAFFIC = (*LENGTH_FIELDS, *LOAD_FIELDS, "requests")
_NO_LENGTHS = dict.fromkeys(("input_tokens", "output_tokens"))
_traffic = itemgetter(*_TRAFFIC)
_settings = itemgetter(*(name for name in Scenario.model_fields if name not in (*_TRAFFIC, "overrides")))


def changed(given: Scenario, deployment: Deployment, changes: Changes) -> Started | None:
    """`given` in the deployment's layout, with changes; None if the engine refuses them."""
    try:
        trial = resolve(given.model_copy(update=deployment.layout._asdict() | changes))
    except InputError:
        return None
    return trial, memory(trial)


def server_key(scenario: Scenario) -> tuple[Any, ...]:
    """Equal for scenarios that start the same server. Images and a split pool's batch set its flags."""
    batch = None if scenario.role in (None, "both") else scenario.concurrency
    return _settings(vars(scenario)), repr(scenario.overrides), bool(scenario.images), batch


class Server:
    """What was given, and the deployment that it resolves to. The traffic of either may be another's."""

    def __init__(self, given: Scenario, deployment: Deployment) -> None:
        self._given, self.deployment = given, deployment
        self._trials: dict[frozenset[tuple[str, Any]], Started | None] = {}

    @cached_property
    def memory(self) -> Memory:
        return memory(self.deployment)

    def trial(self, changes: Changes, length: int) -> Started | None:
        """The server with changes, worked out once; None if it refuses them or a request of this length."""
        key = frozenset(changes.items())
        if key not in self._trials:
            self._trials[key] = changed(self._given, self.deployment, _NO_LENGTHS | changes)
        found = self._trials[key]
        return found if found and length <= found[0].scenario.max_context else None


def under(deployment: Deployment, given: Scenario) -> Deployment:
    """The same server under the traffic of this scenario."""
    traffic = dict(zip(_TRAFFIC, _traffic(vars(given)), strict=True))
    return replace(deployment, scenario=deployment.scenario.model_copy(update=traffic))


def served_by(given: Scenario) -> tuple[Deployment, Server]:
    """As `resolve`, with the server. That of the shortest request is shared by all the requests it suits."""
    server, length = _for_short_requests(_Keyed(given)), request_tokens(given)
    has_layout = given.tp or given.dp or given.ep or given.cp
    if (
        server
        and length <= server.deployment.scenario.max_context
        and (has_layout or server.memory.serves(length))
    ):
        return under(server.deployment, given), server
    deployment = resolve(given)
    return deployment, Server(given, deployment)


class _Keyed:
    """A scenario that equals those of the same server. An edited file gives another model or GPU."""

    def __init__(self, given: Scenario) -> None:
        self.given, self._key = given, (server_key(given), scenario_gpu(given), scenario_model(given))

    def __hash__(self) -> int:
        return hash(self._key[0])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Keyed) and self._key == other._key


@lru_cache(maxsize=256)
def _for_short_requests(keyed: _Keyed) -> Server | None:
    given = keyed.given.model_copy(update=_NO_LENGTHS)
    try:
        return Server(given, resolve(given))
    except InputError:
        return None
