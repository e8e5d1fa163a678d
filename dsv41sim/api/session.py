"""`session`: one agent task end to end, and what each of the model's mechanisms is worth to it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isnan
from typing import Any

from dsv41sim.api.inputs import ScenarioLike, scenario_from
from dsv41sim.engines.base import Deployment
from dsv41sim.engines.defaults import default_drafts
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.ledger.agents import critical_path
from dsv41sim.memory.budget import Memory
from dsv41sim.memory.resolve import scenario_model
from dsv41sim.memory.startup import Started, changed, runnable
from dsv41sim.planning.session import Timing, Transcript, switches, timing, transcript, uncached
from dsv41sim.report.charts import Bars, Chart
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table, number, percent, usd
from dsv41sim.spec.prices import api_prices
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.task import DEFAULT_TRAFFIC, Member, Task, load_team

PREDECESSOR = "deepseek-v4-flash"


@dataclass(frozen=True)
class Turn:
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    replay_rows: int
    transfer_bytes: int
    seconds: dict[str, float]


@dataclass(frozen=True)
class Gain:
    """The task without a mechanism, over the task with it. None where that would not run here."""

    mechanism: str
    total: float | None = None
    model_time: float | None = None  # tools left out
    cost: float | None = None


@dataclass(frozen=True)
class Team:
    seconds: dict[str, float]  # of each member
    critical_path: list[str]
    critical_path_s: float
    serial_s: float
    usd: float


@dataclass(frozen=True)
class SessionResult(Result):
    scenario: Scenario
    task: Task
    fits: bool
    reason: str
    notes: list[str]
    total_s: float | None = None  # pauses left out
    away_s: float | None = None
    usd: float | None = None  # this task's share of the GPUs, which serve others while tools run
    api_usd: dict[str, float] = field(default_factory=dict)
    hit_rate: float | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    usd_by_part: dict[str, float] = field(default_factory=dict)
    gains: list[Gain] = field(default_factory=list)
    team: Team | None = None
    turns: list[Turn] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.fits

    def records(self) -> Sequence[Any]:
        return self.turns

    def view(self) -> Sequence[Block]:
        scenario, total_s = self.scenario, self.total_s
        place = f"{scenario.model} on {scenario.n_gpus} x {scenario.gpu} ({scenario.engine})"
        if not total_s:
            return [f"{place} cannot serve this task. {self.reason} `dsv41sim fit` suggests fixes."]
        parts = [
            [name, s, percent(s / total_s), usd(self.usd_by_part.get(name))]
            for name, s in self.seconds.items()
        ]
        gains = [[g.mechanism, *map(_times, (g.total, g.model_time, g.cost))] for g in self.gains]
        return [
            f"The {len(self.turns)}-turn task at effort {self.task.effort} takes {number(total_s)} s, "
            f"pauses aside, and {usd(self.usd)} of GPU time: {place}, {scenario.concurrency} in flight.\n"
            f"The last prompt has {self.turns[-1].input_tokens:,} tokens, and "
            f"{percent(self.hit_rate or 0)} of all input hits the cache.\n"
            f"DeepSeek's V4.1 API, at its prices of {api_prices().date}, would bill "
            f"{usd(self.api_usd['peak'])} at peak and {usd(self.api_usd['off_peak'])} off-peak.",
            Table(["Part", "Seconds", "Share", "Cost"], parts),
            Table(["Gain from", "Whole task", "Model time", "Cost"], gains),
            "A row of dashes does not run on this deployment." * any(g.total is None for g in self.gains),
            *_team_view(self.team),
            "\n".join(self.notes),
        ]

    def charts(self) -> Sequence[Chart]:
        gains = {gain.mechanism: 100 * (gain.total - 1) for gain in self.gains if gain.total}
        if not self.fits:
            return ()
        return [
            Bars("Where the time goes", "Seconds", self.seconds),
            Bars("What each mechanism gains", "Speed-up of the whole task (%)", gains),
        ]


def _times(gain: float | None) -> str:
    return "-" if gain is None or isnan(gain) else f"{gain:.2f}x"


def _team_view(team: Team | None) -> Iterator[Block]:
    if team:
        yield (
            f"The team takes {number(team.critical_path_s)} s along {' -> '.join(team.critical_path)}, "
            f"against {number(team.serial_s)} s one by one, and costs {usd(team.usd)}."
        )
        yield Table(
            ["Member", "Seconds", "Critical"],
            [[n, s, n in team.critical_path] for n, s in team.seconds.items()],
        )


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
    model = scenario_model(given)
    sees = bool(model.vision_num_hidden_layers) and given.vision is not False
    traffic = _traffic(given, DEFAULT_TRAFFIC | {"images": int(sees)})
    turns = transcript(model, task, traffic)
    members = {} if team is None else load_team(team, task)
    plays = {name: transcript(model, each, _traffic(each, traffic)) for name, each in members.items()}
    given = _sized(given, [turns, *plays.values()])
    deployment, memory = _start(given)
    echoed = deployment.scenario.model_copy(update=traffic)
    result = SessionResult(echoed, task, memory.fits, memory.reason, list(deployment.notes))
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
        gains=[_gain(*pair, found) for pair in _alternatives(given, deployment, memory, task, turns)],
        team=_team(members, timed) if members else None,
        turns=_turns(served, found),
    )


def _traffic(given: Scenario | Member, defaults: Mapping[str, int]) -> dict[str, int]:
    """The first turn. A prompt that is given is uncached and has no image, unless that is given too."""
    own = {name: getattr(given, name) for name in defaults if getattr(given, name) is not None}
    if "input_tokens" in own:
        traffic = {**defaults, "cached_tokens": 0, "images": 0, **own}
    else:
        new_tokens = defaults["input_tokens"] - defaults["cached_tokens"]
        traffic = {
            **defaults,
            **own,
            "input_tokens": new_tokens + own.get("cached_tokens", defaults["cached_tokens"]),
        }
    Scenario.parse(traffic)  # refuses more cached tokens than input
    return traffic


def _sized(given: Scenario, plays: list[Transcript]) -> Scenario:
    """The scenario of the longest request, which the deployment has to hold."""
    last = max(plays, key=lambda play: play.input_tokens[-1] + play.output_tokens[-1])
    longest = {"input_tokens": int(last.input_tokens[-1]), "output_tokens": int(last.output_tokens[-1])}
    images = max(int(play.images.max()) for play in plays)
    load = {"cached_tokens": 0, "images": images, "concurrency": given.concurrency or 1}
    return given.model_copy(update=longest | load)


def _start(given: Scenario) -> Started:
    """Speculation is on unless the scenario turns it off."""
    model = scenario_model(given)
    if given.draft_tokens is None and model.drafter:
        given = given.model_copy(update={"draft_tokens": default_drafts(model)})
    return runnable(given)


def _alternatives(
    given: Scenario, deployment: Deployment, memory: Memory, task: Task, turns: Transcript
) -> Iterator[tuple[str, Timing | None]]:
    """The same task on the same GPUs, with one thing changed."""
    longest = int(turns.input_tokens[-1] + turns.output_tokens[-1])

    def on(started: Started | None) -> Timing | None:
        return timing(*started, task, turns) if started and started[1].holds(longest) else None

    if deployment.scenario.prefix_caching:
        yield "prefix cache", timing(deployment, memory, task, uncached(turns))
    for name, changes in switches(deployment):
        yield name, on(changed(deployment.scenario, deployment, changes))
    if deployment.model.architecture != "v4.1":
        return
    yield "bounded encoder replay", timing(deployment, memory, task, turns, exact_replay=True)
    yield "single-pass mHC", timing(deployment, memory, task, turns, two_pass_mhc=True)
    # It has no vision tower, so it reads each image's positions as text.
    earlier = {"model": PREDECESSOR, "overrides": {}, "images": 0, "n_gpus": deployment.scenario.n_gpus}
    unset = dict.fromkeys(("kv_dtype", "index_dtype", "accept_length", "verify", "bounded_replay"))
    drafts = {"draft_tokens": None if deployment.scenario.draft_tokens else 0}
    try:
        started = _start(given.model_copy(update=deployment.layout._asdict() | earlier | unset | drafts))
    except InputError:  # this engine or layout does not run it
        started = None
    yield f"all of it, against {PREDECESSOR}", on(started)


def _gain(name: str, without: Timing | None, base: Timing) -> Gain:
    if without is None:
        return Gain(name)
    model_time = without.total_s("tools") / base.total_s("tools")
    return Gain(name, without.total_s() / base.total_s(), model_time, without.total_usd / base.total_usd)


def _team(members: Mapping[str, Member], timed: Mapping[str, Timing]) -> Team:
    seconds = {name: each.total_s() for name, each in timed.items()}
    path = critical_path(seconds, {name: member.after for name, member in members.items()})
    dollars = sum(each.total_usd for each in timed.values())
    return Team(seconds, path, sum(seconds[name] for name in path), sum(seconds.values()), dollars)


def _turns(turns: Transcript, found: Timing) -> list[Turn]:
    return [
        Turn(
            input_tokens=int(turns.input_tokens[i]),
            cached_tokens=int(turns.cached_tokens[i]),
            output_tokens=int(turns.output_tokens[i]),
            replay_rows=int(found.replay_rows[i]),
            transfer_bytes=int(found.transfer_bytes[i]),
            seconds={name: float(part[i]) for name, part in found.seconds.items()},
        )
        for i in range(len(turns.input_tokens))
    ]
