"""Smaller fleets of a deployment's replicas, for the quieter hours, and the load that each holds."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from dsv41sim.planning.candidates import Candidate
from dsv41sim.planning.confirm import confirm
from dsv41sim.planning.goal import Goal
from dsv41sim.planning.spares import failover, with_spare_replicas

MOST_SIZES = 64
LOAD_SHARES = (1, 0.85, 0.7, 0.5)  # of its part of the load, at which the smallest fleet is tried


class Size(NamedTuple):
    gpus: int  # that are billed, spares included
    share: float  # of the whole fleet's load, that they hold


def fleet_sizes(goal: Goal, whole: Candidate, with_smaller: bool) -> list[Size]:
    """From the smallest up to `whole`, which includes its spares.

    A small fleet evens out its bursts less well, and loses more with a node. So the smallest is replayed, and
    capacity runs in a straight line from it to the whole, by working replicas.
    """
    fleet = whole.fleet()
    lost = fleet.lost_replicas(goal.spare_nodes)
    working = [pool.replicas - count for pool, count in zip(whole.pools, lost, strict=True)]
    steps, smaller = min(max(working), MOST_SIZES) if with_smaller else 1, {}
    for step in range(1, steps):
        counts = [ceil(count * step / steps) for count in working]
        part = with_spare_replicas(whole, counts, goal.spare_nodes)
        if (gpus := part.fleet().billed_gpus) < fleet.billed_gpus:
            smaller[gpus] = _share(counts, working), part
    sizes = []
    if smaller:
        least, smallest = smaller[min(smaller)]
        ends = [least, 1], [_held_share(goal, smallest, least), 1]
        sizes = [Size(gpus, float(np.interp(share, *ends))) for gpus, (share, _) in sorted(smaller.items())]
    return [*(size for size in sizes if size.share), Size(fleet.billed_gpus, 1.0)]


def _share(counts: Sequence[int], of: Sequence[int]) -> float:
    return min(count / whole for count, whole in zip(counts, of, strict=True))


def _held_share(goal: Goal, part: Candidate, in_proportion: float) -> float:
    """By the tests that the whole fleet passed: the margin with its spares down, and their failure."""
    lost = part.fleet().lost_replicas(goal.spare_nodes)
    left = tuple(p._replace(replicas=p.replicas - count) for p, count in zip(part.pools, lost, strict=True))
    for share in (in_proportion * each for each in LOAD_SHARES):
        load = goal.load_fields(share * part.load)[goal.load_field]
        loaded = replace(part, load=load, sessions=share * part.sessions)
        if confirm(goal, replace(loaded, pools=left), load, goal.margin(part.evidence)).holds and (
            not goal.spare_nodes or failover(goal, loaded, goal.spare_nodes).holds
        ):
            return share
    return 0.0
