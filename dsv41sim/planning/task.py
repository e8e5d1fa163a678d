"""An agent task as a whole: its deployment, what each mechanism gains, and a team's critical path."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.defaults import default_drafts
from dsv41sim.errors import InputError
from dsv41sim.ledger.agents import critical_path
from dsv41sim.memory.budget import Memory
from dsv41sim.memory.resolve import scenario_model
from dsv41sim.memory.startup import Started, changed, runnable
from dsv41sim.planning.session import Timing, Transcript, switches, timing, uncached
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.task import Member, Task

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


def first_turn(given: Scenario | Member, defaults: Mapping[str, int]) -> dict[str, int]:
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


def longest_request(given: Scenario, plays: list[Transcript]) -> Scenario:
    """The scenario of the longest request, which the deployment has to hold."""
    last = max(plays, key=lambda play: play.input_tokens[-1] + play.output_tokens[-1])
    longest = {"input_tokens": int(last.input_tokens[-1]), "output_tokens": int(last.output_tokens[-1])}
    images = max(int(play.images.max()) for play in plays)
    load = {"cached_tokens": 0, "images": images, "concurrency": given.concurrency or 1}
    return given.model_copy(update=longest | load)


def start(given: Scenario) -> Started:
    """Speculation is on unless the scenario turns it off."""
    model = scenario_model(given)
    if given.draft_tokens is None and model.drafter:
        given = given.model_copy(update={"draft_tokens": default_drafts(model)})
    return runnable(given)


def gains(
    given: Scenario, deployment: Deployment, memory: Memory, task: Task, turns: Transcript, base: Timing
) -> list[Gain]:
    """What each mechanism in use is worth to the task, which takes `base` with all of them."""
    return [_gain(*pair, base) for pair in _alternatives(given, deployment, memory, task, turns)]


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
    earlier = {"model": PREDECESSOR, "images": 0, "n_gpus": deployment.scenario.n_gpus}
    earlier["overrides"] = given.gpu_changes
    unset = dict.fromkeys(("kv_dtype", "index_dtype", "accept_length", "verify", "bounded_replay"))
    drafts = {"draft_tokens": None if deployment.scenario.draft_tokens else 0}
    try:
        started = start(given.model_copy(update=deployment.layout._asdict() | earlier | unset | drafts))
    except InputError:  # this engine or layout does not run it
        started = None
    yield f"all of it, against {PREDECESSOR}", on(started)


def _gain(name: str, without: Timing | None, base: Timing) -> Gain:
    if without is None:
        return Gain(name)
    model_time = without.total_s("tools") / base.total_s("tools")
    return Gain(name, without.total_s() / base.total_s(), model_time, without.total_usd / base.total_usd)


def team_time(members: Mapping[str, Member], timed: Mapping[str, Timing]) -> Team:
    seconds = {name: each.total_s() for name, each in timed.items()}
    path = critical_path(seconds, {name: member.after for name, member in members.items()})
    dollars = sum(each.total_usd for each in timed.values())
    return Team(seconds, path, sum(seconds[name] for name in path), sum(seconds.values()), dollars)


def turn_rows(turns: Transcript, found: Timing) -> list[Turn]:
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
