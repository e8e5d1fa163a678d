"""A replay in which replicas fail midway: their caches are lost, and their requests are sent again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any

from dsv41sim.readers.traces.trace import collector_paused
from dsv41sim.simulation.experiment import Experiment
from dsv41sim.simulation.outcome import Outcome
from dsv41sim.simulation.replay import EventLoop, Servers
from dsv41sim.simulation.scheduler.replica import Replica
from dsv41sim.simulation.scheduler.request import Request


@dataclass(frozen=True)
class Failure:
    after_requests: int  # have arrived
    replicas: Mapping[str, Sequence[int]]  # that fail, by their pool's role


@dataclass(frozen=True)
class Failed:
    outcome: Outcome
    at_s: float
    interrupted: int  # requests. Each starts again, and is timed from its first arrival


def replay_failure(experiment: Experiment, failure: Failure) -> Failed:
    """The router learns of the failure at once. Each pool must keep a replica."""
    trace, clients = experiment.trace, int(experiment.load) if experiment.is_closed else None
    if not experiment.traffic.users:
        trace = replace(trace, pause_s=0 * trace.pause_s)
    with collector_paused():
        loop = _FailingLoop(
            failure, trace, experiment.cluster(), clients, False, experiment.seed, None, None, True
        )
        return Failed(loop.run(), loop.failed_s, loop.interrupted)


class _FailingLoop(EventLoop):
    def __init__(self, failure: Failure, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.failure, self.failed_s, self.arrived, self.interrupted = failure, inf, 0, 0
        self.latest: dict[int, tuple[Request, Servers]] = {}  # by index, where each unfinished one went
        self.first_arrival_s: dict[int, float] = {}  # of those that were interrupted

    def _arrive(self, index: int, now_s: float) -> None:
        if self.arrived == self.failure.after_requests:
            self._fail(now_s)
        self.arrived += 1
        super()._arrive(index, now_s)

    def _deliver(self, request: Request, now_s: float) -> None:
        if request.index in self.first_arrival_s:
            request.known_hit = 0
        self.latest[request.index] = request, self.last if request.received else self.front
        super()._deliver(request, now_s)

    def _complete(self, request: Request, now_s: float) -> None:
        self.latest.pop(request.index, None)
        request.arrival_s = self.first_arrival_s.pop(request.index, request.arrival_s)
        super()._complete(request, now_s)

    def _fail(self, now_s: float) -> None:
        self.failed_s, cluster, down = now_s, self.cluster, self.failure.replicas
        front = down.get(cluster.front.deployment.scenario.role, ())
        lost = self._stop(self.front, front)
        if self.back:
            lost += self._stop(self.back, down.get("decode", ()))
        # The end of a heap can be cut off.
        del self.tokeniser_free_s[(cluster.front.replicas - len(front)) * cluster.front.policy.tokenisers :]
        if cluster.vision:
            kept = cluster.vision.replicas - len(down.get("vision", ()))
            del self.vision_free_s[kept * cluster.vision.dp :]
        self.interrupted = len(lost)
        for request in lost:
            self.first_arrival_s[request.index] = request.arrival_s
            super()._arrive(request.index, now_s)

    def _stop(self, servers: Servers, numbers: Sequence[int]) -> list[Request]:
        """Gives the requests that those replicas had."""
        failed: set[Replica] = {servers.replicas[number] for number in numbers}
        lost = [
            request
            for request, holder in self.latest.values()
            if holder is servers and request.place >= 0 and servers.places[request.place][1] in failed
        ]
        for request in lost:
            servers.leaves(request)
            del self.latest[request.index]
        for replica in failed:
            replica.end_s = inf
        servers.remove(numbers)
        return lost
