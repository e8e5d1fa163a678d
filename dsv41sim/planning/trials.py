"""The replays of a search: each candidate's, with its remedies, here or on an executor."""

from collections.abc import Callable, Hashable
from concurrent.futures import Executor, Future
from typing import NamedTuple

from dsv41sim.errors import InputError
from dsv41sim.planning import tune
from dsv41sim.planning.candidates import Candidate
from dsv41sim.planning.confirm import ReplayVerdict, confirm, replayed_share
from dsv41sim.planning.goal import Goal

REMEDIES = 2  # for one candidate
MOST_CLIENTS = 15_000  # of one replay


class Trial(NamedTuple):
    candidate: Candidate  # with its remedies
    verdict: ReplayVerdict
    replays: int


def fits(candidate: Candidate, rented_gpus: int) -> bool:
    """Whether machines with so many GPUs have room for its replicas, and the RAM."""
    try:
        return candidate.fleet().billed_gpus <= rented_gpus
    except InputError:
        return False


def can_replay(goal: Goal, candidate: Candidate) -> bool:
    load = candidate.load
    return not goal.is_closed or load * replayed_share(goal, candidate, load) <= MOST_CLIENTS


def trial(goal: Goal, candidate: Candidate, rented_gpus: int) -> Trial:
    """Its replay, and others after a change to what bound it."""
    replays = 0
    while True:
        verdict = confirm(goal, candidate, candidate.load, goal.margin(candidate.evidence))
        replays += 1
        better = None if verdict.holds or replays > REMEDIES else tune.remedy(goal, candidate, verdict)
        if better is None or not fits(better, rented_gpus):
            return Trial(candidate, verdict, replays)
        candidate = better


class Trials:
    """A trial counts only once the search asks for it, so one that was started ahead changes no answer."""

    def __init__(self, goal: Goal, executor: Executor | None, progress: Callable[[int], None]) -> None:
        self.goal, self.executor, self._progress = goal, executor, progress
        self.done: dict[Hashable, Trial] = {}
        self._started: dict[Hashable, Future[Trial]] = {}

    @property
    def replays(self) -> int:
        return sum(each.replays for each in self.done.values())

    def start(self, key: Hashable, candidate: Candidate, rented_gpus: int) -> None:
        if self.executor and (key, rented_gpus) not in self._started:
            self._started[key, rented_gpus] = self.executor.submit(trial, self.goal, candidate, rented_gpus)

    def result(self, key: Hashable, candidate: Candidate, rented_gpus: int) -> Trial:
        started = self._started.pop((key, rented_gpus), None)
        self.done[key] = started.result() if started else trial(self.goal, candidate, rented_gpus)
        self._progress(self.replays)
        return self.done[key]

    def cancel(self) -> None:
        while self._started:
            self._started.popitem()[1].cancel()
