"""A deployment that a plan weighs, and what it costs."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dsv41sim.engines.base import Deployment
from dsv41sim.memory.budget import Memory
from dsv41sim.planning.fleet import Fleet, pack
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing.trust import LEVELS, Evidence, pool_evidence


def shape(deployment: Deployment) -> int:
    """What makes two layouts differ enough to show both. Expert parallelism alone does not."""
    layout = deployment.layout
    return (layout.dp * 100 + layout.tp) * 2 + (layout.cp > 1)


class SizedPool(NamedTuple):
    deployment: Deployment  # of one replica
    memory: Memory
    replicas: int

    @property
    def n_gpus(self) -> int:
        return self.replicas * self.deployment.layout.gpus

    @property
    def ranks(self) -> int:
        return self.replicas * self.deployment.layout.dp

    @property
    def scenario(self) -> Scenario:
        return self.deployment.scenario.model_copy(update={"n_gpus": self.n_gpus})


class Strain(NamedTuple):
    """Each is a figure over what is allowed, so 1 is the limit."""

    ttft: float
    tpot: float
    throughput: float


@dataclass(frozen=True)
class Candidate:
    pools: tuple[SizedPool, ...]  # the one that prefills, then any for decode and for vision
    load: float
    strain: Strain  # in the closed form
    tpot_ms: float  # likewise, as is the next
    sessions: float  # whose prefixes are worth keeping
    curves: Any = field(compare=False)  # rows of rising loads, and of the strains of TTFT and TPOT under them
    queues: bool = False  # its request cap was lowered, so that clients wait for a place
    host_cache_gb: float = 0  # for each replica that prefills

    @property
    def n_gpus(self) -> int:
        return sum(pool.n_gpus for pool in self.pools)

    @property
    def decoding(self) -> SizedPool:
        return self.pools[min(1, len(self.pools) - 1)]

    @property
    def evidence(self) -> Evidence:
        """That of its least known pool."""
        found = (pool_evidence(pool.deployment) for pool in self.pools[:2])
        return max(found, key=lambda evidence: LEVELS.index(evidence.level))

    def fleet(self) -> Fleet:
        """The machines to rent, and their price. Raises InputError if a node cannot hold a replica."""
        deployments = [pool.deployment for pool in self.pools]
        return pack(deployments, [pool.replicas for pool in self.pools], self.host_cache_gb)
