"""The closed form's part in a plan: which deployments of a given size are worth a replay, in which order."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.memory.startup import Started
from dsv41sim.planning import tune
from dsv41sim.planning.candidates import Candidate, Shape, SizedPool, Strain, shape
from dsv41sim.planning.curves import Curves, along, ttft_limit_ms
from dsv41sim.planning.space import Space


class Screened(NamedTuple):
    """Deployments as arrays, with one entry or row each."""

    strain: Any  # the columns of Strain
    cache: Any  # what the sessions need, over what there is
    tpot_ms: Any
    in_flight: Any
    sessions: Any
    kinds: Any  # a column for each pool
    replicas: Any


class Screen(ABC):
    """One GPU and engine's deployments of one form: those with evidence, or the guesses."""

    roles: tuple[str, ...]

    def __init__(self, space: Space, guess: bool) -> None:
        self.space, self.goal, self.guess = space, space.goal, guess
        self.evaluated = 0

    @property
    def split(self) -> bool:
        return len(self.roles) > 1

    @abstractmethod
    def _weigh(self, curves: Sequence[Curves], gpus: int, load: float) -> Screened:
        """`curves` has each role's."""

    def _servers(self, kinds: list[int]) -> list[Started]:
        """One replica of each pool."""
        return [self.space.started[role][kind] for role, kind in zip(self.roles, kinds, strict=True)]

    def table(
        self, gpus: int, load: float, skip: Collection[Shape] = (), widest: int | None = None
    ) -> Screened:
        """Each kind of deployment, as large as `gpus` allow. `skip` has layouts not to decode on."""
        found = [self.space.curves(role, min(widest or gpus, gpus - self.split)) for role in self.roles]
        if None in found:
            return Screened(np.zeros((0, 3)), *np.zeros((4, 0)), *np.zeros((2, 0, len(found)), int))
        table = self._weigh(list(filter(None, found)), gpus, load)
        self.evaluated += len(table.cache)
        if not skip:
            return table
        skipped = np.array([shape(each) in skip for each, _ in self.space.started[self.roles[-1]]])
        return Screened(*(column[~skipped[table.kinds[:, -1]]] for column in table))

    def least_strain(self, gpus: int, load: float, skip: Collection[Shape] = ()) -> float:
        table = self.table(gpus, load, skip)
        return float(np.maximum(table.strain.max(axis=1), table.cache * (table.cache > 1)).min(initial=inf))

    def candidate(self, table: Screened, row: int, load: float) -> Candidate:
        kinds, counts = table.kinds[row].tolist(), table.replicas[row].tolist()
        return Candidate(
            tuple(
                SizedPool(deployment, memory, count)
                for (deployment, memory), count in zip(self._servers(kinds), counts, strict=True)
            ),
            load,
            Strain(*table.strain[row].tolist()),
            float(table.tpot_ms[row]),
            float(table.in_flight[row]),
            float(table.sessions[row]),
            keeps_sessions=bool(table.cache[row] <= 1),
            key=(*kinds, *counts, load),
        )

    def layouts(self, table: Screened) -> Any:
        """For each row, a number that is the same where the decoding layout is."""
        shapes = np.array([hash(shape(each)) for each, _ in self.space.started[self.roles[-1]]])
        return shapes[table.kinds[:, -1]]

    def _table(
        self,
        strain: list[Any],
        front: Curves,
        load: float,
        tpot_ms: Any,
        in_flight: Any,
        kinds: list[Any],
        replicas: list[Any],
    ) -> Screened:
        goal = self.goal
        sessions = load + 0 * in_flight if goal.is_closed else in_flight + load * goal.pause_s
        cache = 0 * sessions
        if goal.reuses and goal.given.arrivals != "burst":
            cache = tune.cache_cover(goal) * sessions / (front.kept * replicas[0])
        return Screened(
            np.stack(strain, 1),
            cache,
            tpot_ms,
            in_flight,
            sessions,
            np.stack(kinds, 1),
            np.stack(replicas, 1),
        )


class OnePoolScreen(Screen):
    """Every replica both prefills and decodes."""

    roles = ("both",)

    def _weigh(self, curves: Sequence[Curves], gpus: int, load: float) -> Screened:
        goal, (every,) = self.goal, curves
        fits = gpus % every.gpus == 0 if goal.given.n_gpus else every.gpus <= gpus
        kinds = np.flatnonzero(fits & (every.is_guess == self.guess))
        own = every.take(kinds)
        replicas = gpus // own.gpus
        share = load * own.load_margin / replicas
        loads = own.offered_s
        if goal.is_closed:
            share = np.ceil(share - 1e-9)
            loads = np.maximum.accumulate(own.in_flight + goal.pause_s * own.requests_s, axis=1)
        figures = own.ttft_ms, own.tpot_ms, own.latency_s, own.in_flight
        ttft_ms, tpot_ms, latency_s, in_flight = along(loads, share, *figures)
        use = share / loads[:, -1]
        if goal.is_closed:  # clients beyond the last point wait for a place
            ttft_ms = ttft_ms + 1e3 * np.maximum(share - loads[:, -1], 0) / own.requests_s[:, -1]
            use = use * (goal.limit_ms("ttft") == inf and goal.given.arrivals != "burst")
        strain = [
            ttft_ms / ttft_limit_ms(goal, own.ttft_ms[:, 0], own.ttft_margin, latency_s),
            tpot_ms * own.tpot_margin / goal.limit_ms("tpot"),
            use,
        ]
        return self._table(strain, own, load, tpot_ms, in_flight * replicas, [kinds], [replicas])
