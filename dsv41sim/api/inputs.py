"""From what users pass to one scenario."""

from collections.abc import Mapping
from typing import Any

from dsv41sim.files import PathLike
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.workload import with_workload

ScenarioLike = Scenario | Mapping[str, Any] | PathLike | None
LOAD_FIELDS = ("arrivals", "concurrency", "request_rate")


def scenario_from(scenario: ScenarioLike, fields: Mapping[str, Any]) -> Scenario:
    """A scenario, mapping or scenario file, with `fields` laid over it and its workload applied."""
    return with_workload(merged(scenario, fields))


def merged(scenario: ScenarioLike, fields: Mapping[str, Any]) -> Scenario:
    if "command" in fields:  # a launch line's settings lie between the scenario and the other fields
        others = {name: value for name, value in fields.items() if name != "command"}
        return merged(merged(scenario, _launched(fields["command"])), others)
    if scenario is None or isinstance(scenario, Mapping):
        base = _parse(scenario or {})
    else:
        base = scenario if isinstance(scenario, Scenario) else Scenario.load(scenario)
    given = _parse(fields)
    changes = {name: getattr(given, name) for name in given.model_fields_set}
    if given.concurrency or given.request_rate:  # a new load replaces the old one whole
        kept_arrivals = base.arrivals if given.concurrency and base.arrivals != "poisson" else None
        changes = dict.fromkeys(LOAD_FIELDS) | {"arrivals": kept_arrivals} | changes
    return Scenario.parse(base.set_fields() | changes | {"overrides": base.overrides | given.overrides})


def _launched(command: str | None) -> dict[str, Any]:
    if command is None:
        return {}
    import logging

    from dsv41sim.readers.command import parse_command

    reading = parse_command(command)
    for note in reading.notes:
        logging.getLogger("dsv41sim").warning("Note: %s", note)
    return reading.fields


def _parse(fields: Mapping[str, Any]) -> Scenario:
    return Scenario.parse({name: value for name, value in fields.items() if value is not None})
