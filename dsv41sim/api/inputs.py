"""From what users pass to one scenario."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import LOAD_FIELDS
from dsv41sim.spec.workload import with_workload

if TYPE_CHECKING:
    from dsv41sim.memory.logged import LoggedFigure
    from dsv41sim.readers.launch.interpret import Reading

ScenarioLike = Scenario | Mapping[str, Any] | PathLike | None
SOURCES = ("command", "log", "server")  # keys beside a scenario's fields, which say where to read more
_AS_GIVEN = {"tune_limits": False}  # a server that exists is answered as it is


@dataclass(frozen=True)
class Inputs:
    scenario: Scenario
    notes: list[str]
    comparisons: "list[LoggedFigure]" = field(default_factory=list)


def scenario_from(scenario: ScenarioLike, fields: Mapping[str, Any]) -> Scenario:
    """A scenario, mapping or scenario file, with `fields` laid over it and its workload applied."""
    return with_workload(merged(scenario, fields))


def merged(scenario: ScenarioLike, fields: Mapping[str, Any]) -> Scenario:
    """All that was given or read, as one scenario. Notes on the reading go to the package's logger."""
    inputs = read_inputs(scenario, fields)
    announce(inputs.notes)
    return inputs.scenario


def read_inputs(scenario: ScenarioLike, fields: Mapping[str, Any]) -> Inputs:
    """Each of these is laid over the one before: a log, the scenario, a launch command, the other fields."""
    inputs = _read(scenario, fields)
    if inputs.scenario.calibration is None:
        return inputs
    from dsv41sim.evidence.calibration.upgrade import upgrading

    return replace(inputs, scenario=upgrading(inputs.scenario))


def _read(scenario: ScenarioLike, fields: Mapping[str, Any]) -> Inputs:
    command, log, server = (fields.get(name) for name in SOURCES)
    own = _own(fields)
    if command is None:
        if server is not None and log is None:
            raise InputError(
                "server chooses among the servers of a launch file or log. Give --command or --log too."
            )
        asked = laid_over(scenario, own)
        return Inputs(asked, []) if log is None else _with_log(log, asked, own, server)
    from dsv41sim.readers.launch.command import parse_command

    reading = parse_command(command, own, server)
    if log is None:
        return _launched(scenario, reading, own)
    logged = _with_log(log, laid_over(laid_over(scenario, reading.fields), own), own, server)
    return Inputs(logged.scenario, reading.notes + logged.notes, logged.comparisons)


def _launched(scenario: ScenarioLike, reading: "Reading", own: Mapping[str, Any]) -> Inputs:
    from dsv41sim.memory.launched import as_launched

    launched, notes = as_launched(laid_over(laid_over(scenario, reading.fields | _AS_GIVEN), own), reading)
    return Inputs(launched, reading.notes + notes)


def _with_log(path: PathLike, asked: Scenario, own: Mapping[str, Any], server: object) -> Inputs:
    """The log's server, with `asked` laid over it."""
    from dsv41sim.memory.logged import check_outcome, explain_log
    from dsv41sim.readers.launch.log import read_log

    stated = {name: getattr(asked, name) for name in asked.model_fields_set & {"gpu", "engine_version"}}
    if "model" in own or asked.model != Scenario().model:
        stated["model"] = asked.model
    log = read_log(path, {**own, **stated}, server)
    if not (log.has_arguments or asked.tp or asked.dp or asked.pp):
        raise InputError(
            f"{path} lacks the line with the server's arguments. Give the log from its first line, "
            "or give --command or --tp beside it."
        )
    logged = laid_over(None if log.has_arguments else asked, log.fields | stated)
    explained, notes, comparisons = explain_log(logged, log)
    changed = laid_over(explained, _AS_GIVEN | asked.set_fields())
    # Experts that were distributed over every rank still are, in the layout that is asked for.
    if asked.ep is None and 1 < (logged.ep or 1) == (logged.tp or 1) * (logged.dp or 1):
        changed = laid_over(changed, {"ep": (changed.tp or 1) * (changed.dp or 1)})
    check_outcome(explained, changed, log)
    return Inputs(changed, notes, comparisons)


def launched_pools(scenario: ScenarioLike, fields: Mapping[str, Any]) -> list[Scenario]:
    """The pools of a `command` that splits prefill from decode; none otherwise, or once one is chosen."""
    if fields.get("command") is None or fields.get("server") is not None:
        return []
    from dsv41sim.readers.launch.command import parse_pools

    readings = parse_pools(fields["command"], _own(fields))
    machine = {
        name: value for name, value in _own(fields).items() if name in ("gpu", "model", "engine_version")
    }
    pools = [_launched(scenario, reading, machine) for reading in readings]
    announce(note for pool in pools for note in pool.notes)
    return [pool.scenario for pool in pools]


def laid_over(scenario: ScenarioLike, fields: Mapping[str, Any]) -> Scenario:
    if scenario is None or isinstance(scenario, Mapping):
        base = _parse(scenario or {})
    else:
        base = scenario if isinstance(scenario, Scenario) else Scenario.load(scenario)
    if not fields:
        return base
    given = _parse(fields)
    if not (earlier := base.set_fields()):
        return given
    changes = {name: getattr(given, name) for name in given.model_fields_set}
    if given.concurrency or given.users or given.request_rate:  # a new load replaces the old one whole
        kept_arrivals = base.arrivals if given.concurrency and base.arrivals != "poisson" else None
        changes = dict.fromkeys(LOAD_FIELDS) | {"arrivals": kept_arrivals} | changes
    return Scenario.parse(earlier | changes | {"overrides": base.overrides | given.overrides})


def _own(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in SOURCES and value is not None}


def announce(notes: Iterable[str]) -> None:
    for note in dict.fromkeys(notes):
        import logging

        logging.getLogger("dsv41sim").warning("Note: %s", note)


def _parse(fields: Mapping[str, Any]) -> Scenario:
    return Scenario.parse({name: value for name, value in fields.items() if value is not None})
