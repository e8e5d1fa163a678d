"""The closed form's part in a plan: the deployments of a given size, and how each would bear a load."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.memory.startup import Started
from dsv41sim.planning import tune
from dsv41sim.planning.candidates import Candidate, SizedPool, Strain
from dsv41sim.planning.curves import Curves, along, joined, ttft_limit_ms
from dsv41sim.planning.space import Space

OVERLOAD = 1000  # times its capacity, at which a deployment's curves end
QUEUED_LIVES = 20  # under a rate, the wait for each further 100% of load; it grows as long as the load lasts
MOST_SLACK = 2.0
CAPPED_STRAINS = (0.96, 0.85)  # of TPOT, at which a request cap below the engine's is tried


class Deployments(NamedTuple):
    """Arrays with a row for each. The first five are curves, from no load up to the most that it takes."""

    load: Any
    ttft: Any  # over its limit, as is the next
    tpot: Any
    tpot_ms: Any
    in_flight: Any
    load_step: Any  # clients come whole, and the busiest replica counts
    kept: Any  # sessions that the cache can hold
    max_requests: Any  # a lowered cap, or 0
    kinds: Any  # a column for each pool that prefills or decodes
    replicas: Any  # and one more for a vision pool


@dataclass(frozen=True, eq=False)
class Table:
    """Deployments under one load. Arrays with three columns have those of `Strain`."""

    screen: "Screen"
    rows: Deployments
    load: float

    def __len__(self) -> int:
        return len(self.rows.kept)

    @cached_property
    def _load(self) -> Any:
        step = self.rows.load_step
        return np.ceil(self.load / step - 1e-9) * step if self.screen.goal.is_closed else self.load + 0 * step

    @cached_property
    def _figures(self) -> list[Any]:
        rows = self.rows
        return along(rows.load, self._load, rows.ttft, rows.tpot, rows.tpot_ms, rows.in_flight)

    @property
    def tpot_ms(self) -> Any:
        return self._figures[2]

    @cached_property
    def strain(self) -> Any:
        goal, use = self.screen.goal, self._load / self.rows.load[:, -2]
        may_queue = goal.is_closed and (goal.limit_ms("ttft") < inf or goal.given.arrivals == "burst")
        return np.stack([*self._figures[:2], 0 * use if may_queue else use], axis=1)

    @cached_property
    def sessions(self) -> Any:
        goal, in_flight = self.screen.goal, self._figures[3]
        return self.load + 0 * in_flight if goal.is_closed else in_flight + self.load * goal.pause_s

    @cached_property
    def crowding(self) -> Any:
        """Above 1 where no replay could excuse it: sessions over the cache, or clients over the places."""
        goal, found = self.screen.goal, np.zeros(len(self))
        if goal.reuses and goal.given.arrivals != "burst":
            found = tune.cache_cover(goal) * self.sessions / self.rows.kept
        return np.maximum(found, self.strain[:, 2]) if goal.is_closed and not goal.bounds_queue else found

    @cached_property
    def slack(self) -> Any:
        """The logarithm of how much slower a server could be, and still hold.

        A slower server has longer latencies, and is as busy as under more load. So slack says how far a
        deployment is from its limits both where latency hardly follows load, and where it soars.
        """
        rows = self.rows
        loads = [_load_at(rows.load, strain, self._load) for strain in (rows.ttft, rows.tpot)]
        loads.append(inf * self._load if self.screen.goal.is_closed else rows.load[:, -2])
        return np.log(np.stack(loads, axis=1) / self._load[:, None]).clip(max=MOST_SLACK)

    def replayed_slack(self, row: int, column: int, strain: float) -> float:
        """The slack of a deployment whose curve has this shape, but whose TTFT or TPOT had this strain."""
        loads, curve = self.rows.load[[row, row]], (self.rows.ttft, self.rows.tpot)[column][[row, row]]
        at_limit, as_replayed = _load_at(loads, curve, self._load[row] * np.array([1, max(strain, 1e-3)]))
        return min(float(np.log(at_limit / as_replayed)), MOST_SLACK)

    def candidate(self, row: int) -> Candidate:
        kinds, counts = self.rows.kinds[row].tolist(), self.rows.replicas[row].tolist()
        servers, cap = self.screen.servers(kinds), int(self.rows.max_requests[row])
        if cap:
            servers[0] = tune.capped(self.screen.goal, servers[0], cap)
        return Candidate(
            tuple(SizedPool(*server, count) for server, count in zip(servers, counts, strict=True)),
            self.load,
            Strain(*self.strain[row].tolist()),
            float(self.tpot_ms[row]),
            float(self.sessions[row]),
            np.stack([curve[row] for curve in self.rows[:3]]),
            queues=bool(cap),
        )

    def key(self, row: int) -> tuple[object, ...]:
        """The same for equal candidates, in any table."""
        rows = self.rows
        return self.screen, self.load, rows.max_requests[row], *rows.kinds[row], *rows.replicas[row]


def _load_at(loads: Any, strain: Any, wanted: Any) -> Any:
    """Row by row, the load that gives `wanted` when multiplied by its strain. Both are piecewise linear."""
    rows = np.arange(len(loads))
    low = np.minimum((loads * strain < wanted[:, None]).sum(axis=1), loads.shape[1] - 1) - 1
    load, level = loads[rows, low], strain[rows, low]
    run, rise = loads[rows, low + 1] - load, strain[rows, low + 1] - level
    left, slope = wanted - load * level, load * rise + level * run
    share = 2 * left / np.maximum(slope + np.sqrt(slope**2 + 4 * run * rise * left), 1e-12)
    return load + run * np.minimum(share, 1)


class Screen(ABC):
    """One GPU and engine's deployments of one form: those with evidence, or the guesses."""

    roles: tuple[str, ...]

    def __init__(self, space: Space, guess: bool) -> None:
        self.space, self.goal, self.guess = space, space.goal, guess
        self._deployments: dict[tuple[int, int, float], Deployments] = {}

    @property
    def split(self) -> bool:
        return len(self.roles) > 1

    @abstractmethod
    def _fleets(self, curves: Sequence[Curves], gpus: int, load: float) -> Deployments:
        """`curves` has each role's. Where the GPUs are given, only a vision pool depends on the load."""

    def servers(self, kinds: list[int]) -> list[Started]:
        """One replica of each pool."""
        return [self.space.started[role][kind] for role, kind in zip(self.roles, kinds, strict=True)]

    def is_timed(self, gpus: int) -> bool:
        """Whether all its replicas of up to this size have been."""
        return all(size > gpus - self.split for role in self.roles for size in self.space.sizes(role))

    def table(self, gpus: int, load: float, widest: int | None = None) -> Table | None:
        """Each kind of deployment, as large as `gpus` allow. None if there is none."""
        widest = min(widest or gpus, gpus - self.split)
        key = gpus, widest, load if self.split and self.goal.given.images else 0
        if key not in self._deployments:
            found = [self.space.curves(role, widest) for role in self.roles]
            if None in found:
                return None
            self._deployments[key] = self._fleets(list(filter(None, found)), gpus, load)
        return Table(self, self._deployments[key], load) or None

    def _curves(self, rate: Any, in_flight: Any, front: Curves, back: Curves, *times_ms: Any) -> list[Any]:
        """The curves of `Deployments`, from a whole fleet's. Past the last point, requests wait."""
        goal, (ttft_ms, tpot_ms) = self.goal, times_ms
        load = in_flight + goal.pause_s * rate if goal.is_closed else rate
        latency_s = in_flight / np.maximum(rate, 1e-12)
        margin = np.maximum(front.ttft_margin, back.ttft_margin)[:, None]
        limit_ms = ttft_limit_ms(goal, front.ttft_ms[:, :1], margin, latency_s) + 0 * rate
        waited_s = latency_s[:, -1] + goal.pause_s if goal.is_closed else QUEUED_LIVES * latency_s[:, -1]
        tpot = tpot_ms * back.tpot_margin[:, None] / goal.limit_ms("tpot")
        load = load / np.maximum(front.load_margin, back.load_margin)[:, None]
        columns = (load, ttft_ms / limit_ms, tpot, tpot_ms, in_flight)
        found = [np.maximum.accumulate(each, axis=1)[:, [0, *range(rate.shape[1]), -1]] for each in columns]
        found[0][:, 0] = 0
        found[0][:, -1] *= OVERLOAD
        found[1][:, -1] += (OVERLOAD - 1) * 1e3 * waited_s / limit_ms[:, -1]
        return found


class OnePoolScreen(Screen):
    """Every replica both prefills and decodes."""

    roles = ("both",)

    def _fleets(self, curves: Sequence[Curves], gpus: int, load: float) -> Deployments:
        goal, (every,) = self.goal, curves
        fits = gpus % every.gpus == 0 if goal.given.n_gpus else every.gpus <= gpus
        usable = np.flatnonzero(fits & (every.is_guess == self.guess))
        parts = [(usable, every.take(usable), 0 * usable)]
        if goal.is_closed and goal.limit_ms("ttft") < inf and goal.given.max_requests is None:
            parts += [self._capped(usable, parts[0][1], strain) for strain in CAPPED_STRAINS]
        kinds, caps = (np.concatenate([part[column] for part in parts]) for column in (0, 2))
        own = joined([part[1] for part in parts])
        replicas = gpus // own.gpus
        rate = replicas[:, None] * (own.requests_s if goal.is_closed else own.offered_s)
        in_flight = replicas[:, None] * own.in_flight if goal.is_closed else rate * own.latency_s
        found = self._curves(rate, in_flight, own, own, own.ttft_ms, own.tpot_ms)
        step, kept = replicas / own.load_margin, own.kept * replicas
        return Deployments._make([*found, step, kept, caps, kinds[:, None], replicas[:, None]])

    def _capped(self, kinds: Any, own: Curves, strain: float) -> tuple[Any, Curves, Any]:
        """Under a lower cap, clients wait for a place, and those who have one stay within the TPOT limit."""
        tpot = np.maximum.accumulate(own.tpot_ms * own.tpot_margin[:, None], axis=1)
        wanted = np.full(len(kinds), min(strain * self.goal.limit_ms("tpot"), 1e12))
        caps = (along(tpot, wanted, own.in_flight)[0] // own.ranks).astype(int)
        binds = (caps > 0) & (tpot[:, 0] < wanted) & (tpot[:, -1] > wanted / strain)
        return kinds[binds], own.take(binds).up_to((caps * own.ranks)[binds]), caps[binds]
