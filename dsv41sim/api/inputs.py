"""From what users pass to one scenario."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.workload import with_workload

ScenarioLike = Scenario | Mapping[str, Any] | PathLike | None
LOAD_FIELDS = ("arrivals", "concurrency", "request_rate")
SOURCES = ("command", "log", "server")  # keys beside a scenario's fields, which say where to read more


@dataclass(frozen=True)
class Comparison:
    """A figure of a start-up log, beside the prediction."""

    name: str
    unit: str  # bytes or tokens
    logged: int
    predicted: int


@dataclass(frozen=True)
class Inputs:
    scenario: Scenario
    notes: list[str]
    comparisons: list[Comparison] = field(default_factory=list)


def scenario_from(scenario: ScenarioLike, fields: Mapping[str, Any]) -> Scenario:
    """A scenario, mapping or scenario file, with `fields` laid over it and its workload applied."""
    return with_workload(merged(scenario, fields))


def merged(scenario: ScenarioLike, fields: Mapping[str, Any]) -> Scenario:
    """All that was given or read, as one scenario. Notes on the reading go to the package's logger."""
    inputs = read_inputs(scenario, fields)
    _announce(inputs.notes)
    return inputs.scenario


def read_inputs(scenario: ScenarioLike, fields: Mapping[str, Any]) -> Inputs:
    """Each of these is laid over the one before: a log, the scenario, a launch command, the other fields."""
    command, log, server = (fields.get(name) for name in SOURCES)
    own = _own(fields)
    notes: list[str] = []
    if command is not None:
        from dsv41sim.readers.launch.command import parse_command

        reading = parse_command(command, own, server)
        scenario, notes = laid_over(scenario, reading.fields), reading.notes
    elif server is not None:
        raise InputError("server chooses among the servers of a launch file. Give --command too.")
    asked = laid_over(scenario, own)
    if log is None:
        return Inputs(asked, notes)
    from dsv41sim.api.fit_log import explain_log

    explained = explain_log(log, asked, own)
    return replace(explained, notes=notes + explained.notes)


def launched_pools(scenario: ScenarioLike, fields: Mapping[str, Any]) -> list[Scenario]:
    """The pools of a `command` that splits prefill from decode; none otherwise, or once one is chosen."""
    if fields.get("command") is None or fields.get("server") is not None:
        return []
    from dsv41sim.readers.launch.command import parse_pools

    readings = parse_pools(fields["command"], _own(fields))
    _announce(note for reading in readings for note in reading.notes)
    return [laid_over(scenario, reading.fields) for reading in readings]


def laid_over(scenario: ScenarioLike, fields: Mapping[str, Any]) -> Scenario:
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


def _own(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in SOURCES and value is not None}


def _announce(notes: Iterable[str]) -> None:
    for note in dict.fromkeys(notes):
        import logging

        logging.getLogger("dsv41sim").warning("Note: %s", note)


def _parse(fields: Mapping[str, Any]) -> Scenario:
    return Scenario.parse({name: value for name, value in fields.items() if value is not None})
