"""The machines to rent: replicas packed onto them by their GPUs and their host RAM.

A machine is a whole node, or 1, 2 or 4 of its GPUs with their share of its RAM. Where the scenario gives
`gpus_per_node`, only whole nodes are on offer.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dsv41sim.engines.base import Deployment
from dsv41sim.errors import InputError
from dsv41sim.memory.host import SYSTEM_BYTES, host_failure, host_need, room_bytes
from dsv41sim.spec.gpu import GIB, Gpu

PART_NODE_GPUS = (1, 2, 4)


class Slot(NamedTuple):
    """A replica's place on one machine."""

    pool: int  # an index into the pools that were packed
    replica: int
    node_rank: int  # among the replica's machines
    gpu_ids: range


@dataclass(frozen=True)
class Node:
    """One machine, as results show it."""

    gpu: str
    gpus: int
    used_gpus: int
    host_gb: float | None  # GiB, as given or else as is usual; None if unknown
    needed_host_gb: float  # at the peak, with all its replicas loading at once
    replicas: dict[str, int]  # by role; one that spans machines counts on each


@dataclass(frozen=True)
class Fleet:
    nodes: list[Node]
    slots: list[list[Slot]]  # of each node
    more_replicas: list[int]  # of each pool, taken alone, that fit in what is left over
    usd_per_hour: float | None  # idle GPUs included; None without a price

    @property
    def billed_gpus(self) -> int:
        return sum(node.gpus for node in self.nodes)

    @property
    def idle_gpus(self) -> int:
        return sum(node.gpus - node.used_gpus for node in self.nodes)

    def lost_replicas(self, down: int) -> list[int]:
        """The most replicas of each pool that so many failed nodes can take with them."""
        lost = []
        for pool in range(len(self.more_replicas)):
            held = [{slot.replica for slot in slots if slot.pool == pool} for slots in self.slots]
            lost.append(sum(sorted(map(len, set(map(frozenset, held))), reverse=True)[:down]))
        return lost


@dataclass
class _Machine:
    owner: Deployment  # whose kind of node it is
    gpus: int
    is_shared: bool  # a replica that spans machines has them to itself
    slots: list[Slot] = field(default_factory=list)
    used_gpus: int = 0
    used_bytes: int = 0

    def takes(self, pool: Deployment, size_bytes: int) -> int:
        """How many more replicas of this pool it has room for."""
        if not self.is_shared or pool.nodes > 1 or pool.gpu != self.owner.gpu:
            return 0
        by_ram = (room_bytes(pool.gpu, self.gpus) - self.used_bytes) / size_bytes
        return int(min((self.gpus - self.used_gpus) // pool.layout.gpus, by_ram))

    def add(self, pool: int, replica: int, node_rank: int, gpus: int, size_bytes: int) -> None:
        self.slots.append(Slot(pool, replica, node_rank, range(self.used_gpus, self.used_gpus + gpus)))
        self.used_gpus += gpus
        self.used_bytes += size_bytes


def pack(
    pools: Sequence[Deployment], replicas: Sequence[int] | None = None, host_cache_gb: float = 0
) -> Fleet:
    """Largest replicas first, each on the first node with room; then machines shrink to what they hold.

    `replicas` stands in for the pools' own counts. Raises InputError if a node cannot hold one replica.
    """
    counts = [pool.replicas for pool in pools] if replicas is None else replicas
    sizes = [host_need(pool, host_cache_gb).peak_bytes for pool in pools]
    machines: list[_Machine] = []
    for index in sorted(range(len(pools)), key=lambda i: (-pools[i].layout.gpus, -sizes[i])):
        pool = pools[index]
        if sizes[index] > room_bytes(pool.gpu):
            raise InputError(str(host_failure(pool, 1, host_cache_gb)))
        _place(machines, pool, index, counts[index], sizes[index])
    for machine in machines:
        machine.gpus = _least_gpus(machine)
    prices = [machine.owner.usd_per_gpu_hour for machine in machines]
    bill = sum(machine.gpus * (price or 0) for machine, price in zip(machines, prices, strict=True))
    return Fleet(
        nodes=[_node(machine, pools) for machine in machines],
        slots=[machine.slots for machine in machines],
        more_replicas=[
            sum(machine.takes(pool, size) for machine in machines)
            for pool, size in zip(pools, sizes, strict=True)
        ],
        usd_per_hour=None if None in prices else bill,
    )


def _place(machines: list[_Machine], pool: Deployment, index: int, count: int, size_bytes: int) -> None:
    first = 0  # those before it have no room for this pool
    for replica in range(count):
        for node_rank in range(pool.nodes):
            while first < len(machines) and not machines[first].takes(pool, size_bytes):
                first += 1
            if first == len(machines):
                machines.append(_Machine(pool, pool.gpu.node_gpus, is_shared=pool.nodes == 1))
            machines[first].add(index, replica, node_rank, pool.gpus_on_node, size_bytes)


def _least_gpus(machine: _Machine) -> int:
    """Part of a node has no fast link to others, so a replica that spans machines rents them whole."""
    gpu: Gpu = machine.owner.gpu
    if machine.owner.scenario.gpus_per_node or not machine.is_shared:
        return machine.gpus
    enough = (
        gpus
        for gpus in PART_NODE_GPUS
        if machine.used_gpus <= gpus < machine.gpus and machine.used_bytes <= room_bytes(gpu, gpus)
    )
    return next(enough, machine.gpus)


def _node(machine: _Machine, pools: Sequence[Deployment]) -> Node:
    gpu, roles = machine.owner.gpu, [pools[slot.pool].scenario.role for slot in machine.slots]
    return Node(
        gpu=gpu.name,
        gpus=machine.gpus,
        used_gpus=machine.used_gpus,
        host_gb=gpu.expected_host_gb and gpu.expected_host_gb * machine.gpus / gpu.node_gpus,
        needed_host_gb=round((machine.used_bytes + SYSTEM_BYTES) / GIB, 1),
        replicas={role: roles.count(role) for role in roles},
    )
