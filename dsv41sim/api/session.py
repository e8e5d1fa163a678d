"""`session`: one agent task end to end, and what each of the model's mechanisms is worth to it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dsv41sim.api.inputs import ScenarioLike, scenario_from
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.memory.resolve import scenario_model
from dsv41sim.planning.session import timing, transcript, uncached
from dsv41sim.planning.task import first_turn, gains, longest_request, start, team_time, turn_rows
from dsv41sim.report.results.session import SessionResult
from dsv41sim.spec.prices import api_prices
from dsv41sim.spec.task import DEFAULT_TRAFFIC, Task, load_team
from dsv41sim.timing.trust import calibration_note


def session(
    scenario: ScenarioLike = None, team: PathLike | Mapping[str, Any] | None = None, **fields: Any
) -> SessionResult:
    """Time and dollars of an agent task. `fields` are those of a scenario and of `spec.task.Task`.

    The scenario's traffic fields describe the first turn. `team` is a file, or a mapping from each
    member's name to its own fields and the members that it comes `after`.
    """
    own = {name: fields.pop(name, None) for name in Task.model_fields}
    task = Task.parse({name: value for name, value in own.items() if value is not None})
    given = scenario_from(scenario, fields)
    if given.role not in (None, "both") or given.request_rate or given.arrivals not in (None, "closed"):
        raise InputError(
            "A session runs both phases under a closed load. Give concurrency, and no role or rate."
        )
    if given.users:
        raise InputError("A task sets its own pauses. Give concurrency in place of users.")
    model = scenario_model(given)
    sees = bool(model.vision_num_hidden_layers) and given.vision is not False
    traffic = first_turn(given, DEFAULT_TRAFFIC | {"images": int(sees)})
    turns = transcript(model, task, traffic)
    members = {} if team is None else load_team(team, task)
    plays = {name: transcript(model, each, first_turn(each, traffic)) for name, each in members.items()}
    given = longest_request(given, [turns, *plays.values()])
    deployment, memory = start(given)
    echoed = deployment.scenario.model_copy(update=traffic)
    notes = [*deployment.notes, *filter(None, [calibration_note(deployment)])]
    result = SessionResult(echoed, task, memory.fits, memory.reason, notes)
    if not memory.fits:
        return result

    found = timing(deployment, memory, task, turns)
    tokens = [float(each.sum()) for each in (turns.input_tokens, turns.cached_tokens, turns.output_tokens)]
    served = turns if deployment.scenario.prefix_caching else uncached(turns)  # the API's cache is always on
    timed = {name: timing(deployment, memory, members[name], play) for name, play in plays.items()}
    return replace(
        result,
        total_s=found.total_s(),
        away_s=turns.away_s,
        usd=found.total_usd,
        api_usd={band: getattr(api_prices(), band).usd(*tokens) for band in ("peak", "off_peak")},
        hit_rate=float(served.cached_tokens.sum()) / tokens[0],
        seconds={name: float(part.sum()) for name, part in found.seconds.items()},
        usd_by_part={name: float(part.sum()) for name, part in found.usd.items()},
        gains=gains(given, deployment, memory, task, turns, found),
        team=team_time(members, timed) if members else None,
        turns=turn_rows(served, found),
    )
