"""A replay described in full: small enough to send to a worker, and the same wherever it runs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from dsv41sim.readers.traces.trace import Trace
from dsv41sim.simulation.cache.tiers import CacheTiers
from dsv41sim.simulation.cluster import Cluster, build_cluster
from dsv41sim.simulation.mixes import generated_trace
from dsv41sim.simulation.outcome import Outcome
from dsv41sim.simulation.replay import replay
from dsv41sim.simulation.routing import RouterName
from dsv41sim.simulation.traffic import faster, with_conversations
from dsv41sim.spec.scenario import Scenario

CONVERSATIONS_PER_CLIENT = 2  # where a trace has too few for its clients, and is copied


@dataclass(frozen=True)
class Experiment:
    pools: tuple[Scenario, ...]
    traffic: Scenario  # its load applies to a recorded trace too; its lengths only to generated traffic
    recorded: Trace | None = None
    tiers: CacheTiers = field(default_factory=CacheTiers)
    router: RouterName | None = None  # that of the pool that prefills, if unset
    requests: int | None = None  # to generate, where `traffic` is no benchmark with its own `requests`
    seed: int = 0
    local_prefill_tokens: int = 0  # as in Cluster

    @property
    def is_closed(self) -> bool:
        """Whether the load is a number of clients, and not a rate."""
        return bool(self.traffic.users or self.traffic.concurrency) and self.traffic.arrivals != "poisson"

    @property
    def load(self) -> float:
        """Clients, or requests per second."""
        if self.is_closed:
            return self.traffic.users or self.traffic.concurrency or 1
        return self.traffic.request_rate or mean_rate(self.trace)

    def at(self, load: float) -> Self:
        clients = "users" if self.traffic.users else "concurrency"
        change = {clients: int(load)} if self.is_closed else {"request_rate": load}
        return replace(self, traffic=self.traffic.model_copy(update=change))

    @cached_property
    def trace(self) -> Trace:
        traffic, trace, requests = self.traffic, self.recorded, self.traffic.requests or self.requests
        if trace is None:
            return generated_trace(traffic, requests, self.seed)
        if self.is_closed and self.load > trace.conversations().max() + 1:
            return with_conversations(trace, CONVERSATIONS_PER_CLIENT * int(self.load), self.seed)
        if traffic.request_rate and not self.is_closed:
            return faster(trace, traffic.request_rate / mean_rate(trace))
        return trace

    def cluster(self) -> Cluster:
        return build_cluster(self.pools, self.trace, self.tiers, self.router, self.local_prefill_tokens)

    def run(
        self,
        cluster: Cluster | None = None,
        progress: Callable[[int], None] | None = None,
        stop: Callable[[Outcome], bool] | None = None,
    ) -> Outcome:
        """`stop` may end the replay early. It sees only requests that have ended, so not the slowest."""
        clients = int(self.load) if self.is_closed else None
        benchmark = bool(self.traffic.requests)

        def measured(outcome: Outcome) -> Outcome:
            # A trace at its own times is a record of what happened, so all of it counts.
            whole = benchmark or (self.recorded is not None and not self.is_closed)
            return outcome if whole else outcome.after_warm_up(clients)

        outcome = replay(
            self.trace,
            cluster or self.cluster(),
            clients=clients,
            pauses=bool(self.traffic.users),
            drain=benchmark,
            seed=self.seed,
            progress=progress,
            stop=(lambda so_far: stop(measured(so_far))) if stop else None,
        )
        return measured(outcome)


def mean_rate(trace: Trace) -> float:
    """Requests per second; a trace with no length is taken to last a second."""
    return len(trace) / (trace.duration_s or 1.0)
