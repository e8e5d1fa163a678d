"""One screen's deployments in order of cost."""

from bisect import bisect_left
from functools import cached_property
from typing import Any

import numpy as np

from dsv41sim.planning.candidates import Candidate
from dsv41sim.planning.corrections import Corrections, features
from dsv41sim.planning.fleet import PART_NODE_GPUS
from dsv41sim.planning.screen import Screen, Table
from dsv41sim.planning.trials import can_replay, fits
from dsv41sim.planning.tune import provisioned

# Where the load is sought, rungs are rates that fall by this step from the highest.
HIGHEST_RATE, RATE_STEP, RATE_RUNGS = 1e5, 1.03, 620
FINEST_STEP = 0.02  # between large fleets; a replay cannot tell closer ones apart
LONG_QUEUE = 1.5  # times the limit on TTFT


class Rung:
    """The deployments that one cost allows."""

    def __init__(self, table: Table, rented_gpus: int) -> None:
        self.table, self.rented_gpus = table, rented_gpus
        # A lowered cap is for a queue that the limit on TTFT has room for.
        queues = (table.load > table.rows.load[:, -2]) & (table.strain[:, 0] < LONG_QUEUE)
        self.open = (table.crowding <= 1) & ((table.rows.max_requests == 0) | queues)
        self._candidates: dict[int, Candidate | None] = {}
        self._corrected: tuple[Corrections, Any, Any] | None = None

    @cached_property
    def features(self) -> Any:
        return features(self.table)

    @cached_property
    def shapes(self) -> Any:
        """Of the pools that decode."""
        screen = self.table.screen
        return screen.space.shapes(screen.roles[-1])[self.table.rows.kinds[:, -1]]

    def candidate(self, row: int) -> Candidate | None:
        """Ready for a replay. None if it needs more machines than these."""
        if row not in self._candidates:
            goal = self.table.screen.goal
            found = provisioned(goal, self.table.candidate(row))
            self._candidates[row] = (
                found if fits(found, self.rented_gpus) and can_replay(goal, found) else None
            )
        return self._candidates[row]

    def slack(self, corrections: Corrections) -> tuple[Any, Any]:
        """What replays of them are expected to show, and its standard deviation."""
        if self._corrected is None or self._corrected[0] is not corrections:
            error, deviation = corrections.error(self.features)
            self._corrected = corrections, self.table.slack + error, deviation
        return self._corrected[1:]

    def confidence(self, corrections: Corrections) -> Any:
        """Standard deviations by which each is expected to hold."""
        return np.divide(*self.slack(corrections)).min(axis=1)


class Ladder:
    """Rungs go from cheap to dear: more GPUs under the load or, where the GPUs are given, less load."""

    def __init__(self, screen: Screen) -> None:
        self.screen, self.goal = screen, screen.goal
        self.shown: set[int] = set()  # shapes that are left out, since an option has them
        self._node_gpus = self.goal.given.gpus_per_node or screen.space.gpu.node_gpus
        self._rungs: dict[int, Rung | None] = {}
        rented = self._rentable()[-1 if self.goal.given.n_gpus else 0 :]
        self._sizes = [(gpus, self.goal.load) for gpus in rented]
        if self.goal.seeks_load:
            rates = (float(f"{HIGHEST_RATE / RATE_STEP**rung:.3g}") for rung in range(RATE_RUNGS))
            self._sizes = [(rented[-1], rate) for rate in rates]
        self.costs = [self.cost(*size) for size in self._sizes]

    def _rentable(self) -> list[int]:
        """GPUs in whole nodes and one more machine, up to the first that reaches `max_gpus`."""
        node, most = self._node_gpus, self.goal.max_gpus
        parts = [] if self.goal.given.gpus_per_node else [gpus for gpus in PART_NODE_GPUS if gpus < node]
        found, whole = [], 0
        while whole < most:
            found += [whole + gpus for gpus in parts if gpus >= FINEST_STEP * whole]
            whole += node * max(1, int(FINEST_STEP * whole / node))
            found.append(min(whole, most + -most % node))
        return found[: bisect_left(found, most) + 1]

    def cost(self, rented_gpus: int, load: float) -> float:
        """What options are ranked by. Without a price it is the GPUs."""
        if self.goal.seeks_load:
            return -load
        price = self.goal.given.usd_per_gpu_hour or self.screen.space.gpu.usd_per_hour or 1
        spares = self.goal.spare_nodes * len(self.screen.roles) * min(rented_gpus, self._node_gpus)
        return round(price * (rented_gpus + spares), 6)

    def under(self, cost: float) -> int:
        """How many rungs cost less."""
        return bisect_left(self.costs, cost)

    def rung(self, number: int, peek: bool = False) -> Rung | None:
        """None where it has no deployment. A peek times no new replica, and so leaves no mark on a search."""
        if number not in self._rungs:
            if peek:
                return self.rung_of(number) if self.screen.is_timed(self._sizes[number][0]) else None
            self._rungs[number] = self.rung_of(number)
        return self._rungs[number]

    @property
    def evaluated(self) -> int:
        return sum(len(rung.table) for rung in self._rungs.values() if rung)

    def rung_of(self, number: int, widest: int | None = None) -> Rung | None:
        rented_gpus, load = self._sizes[number]
        table = self.screen.table(min(rented_gpus, self.goal.max_gpus), load, widest)
        return Rung(table, rented_gpus) if table else None

    @property
    def top(self) -> Rung | None:
        return self.rung(len(self.costs) - 1)
