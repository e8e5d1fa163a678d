"""The closed form's part in a plan: which deployments of a given size are worth a replay, in which order."""

from collections.abc import Callable, Collection
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.engines.defaults import request_tokens
from dsv41sim.memory.startup import Started
from dsv41sim.planning import tune
from dsv41sim.planning.candidates import Candidate, Shape, SizedPool, Strain, shape
from dsv41sim.planning.curves import Curves, along, ttft_limit_ms
from dsv41sim.planning.space import Space
from dsv41sim.timing.step import StepModel

VISION_USE = 0.8  # of a vision GPU's time; beyond it its queue would matter
KEPT_PER_LAYOUT = 2  # kinds of replica that are paired with the other pool's
POOL_COUNTS = 24  # of decode replicas, tried in one budget
HALVINGS = 10


class Table(NamedTuple):
    """Deployments as arrays, with one entry or row each."""

    strain: Any  # the columns of Strain
    cache: Any  # what the sessions need, over what there is
    tpot_ms: Any
    in_flight: Any
    sessions: Any
    kinds: Any  # a column for each pool
    replicas: Any


class Screen:
    """One GPU and engine, with one pool or split ones, and with evidence or by guess."""

    def __init__(self, space: Space, split: bool, guess: bool) -> None:
        self.space, self.goal, self.split, self.guess = space, space.goal, split, guess
        self.roles = ("prefill", "decode") if split else ("both",)
        self.evaluated = 0
        self._pairs: dict[tuple[int, ...], Any] = {}

    def table(self, gpus: int, load: float, skip: Collection[Shape] = (), widest: int | None = None) -> Table:
        """Each kind of deployment, as large as `gpus` allow. `skip` has layouts not to decode on."""
        found = [self.space.curves(role, min(widest or gpus, gpus - self.split)) for role in self.roles]
        if None in found:
            return Table(np.zeros((0, 3)), *np.zeros((4, 0)), *np.zeros((2, 0, len(found)), int))
        weigh: Callable[..., Table] = self._split_pools if self.split else self._one_pool
        table = weigh(*found, gpus, load)
        self.evaluated += len(table.cache)
        if not skip:
            return table
        skipped = np.array([shape(each) in skip for each, _ in self.space.started[self.roles[-1]]])
        return Table(*(column[~skipped[table.kinds[:, -1]]] for column in table))

    def least_strain(self, gpus: int, load: float, skip: Collection[Shape] = ()) -> float:
        table = self.table(gpus, load, skip)
        return float(np.maximum(table.strain.max(axis=1), table.cache * (table.cache > 1)).min(initial=inf))

    def candidate(self, table: Table, row: int, load: float) -> Candidate:
        kinds, counts = table.kinds[row].tolist(), table.replicas[row].tolist()
        started = [self.space.started[role][kind] for role, kind in zip(self.roles, kinds, strict=True)]
        started += [self._vision] if self._vision else []
        return Candidate(
            tuple(SizedPool(*each, count) for each, count in zip(started, counts, strict=True)),
            load,
            Strain(*table.strain[row].tolist()),
            float(table.tpot_ms[row]),
            float(table.in_flight[row]),
            float(table.sessions[row]),
            keeps_sessions=bool(table.cache[row] <= 1),
            key=(*kinds, *counts, load),
        )

    def layouts(self, table: Table) -> Any:
        """For each row, a number that is the same where the decoding layout is."""
        return np.array([hash(shape(each)) for each, _ in self.space.started[self.roles[-1]]])[
            table.kinds[:, -1]
        ]

    def _one_pool(self, every: Curves, gpus: int, load: float) -> Table:
        goal = self.goal
        fits = gpus % every.gpus == 0 if goal.given.n_gpus else every.gpus <= gpus
        kinds = np.flatnonzero(fits & (every.is_guess == self.guess))
        own = every.take(kinds)
        replicas = gpus // own.gpus
        share = load * own.load_margin / replicas
        loads = own.offered_s
        if goal.is_closed:
            share = np.ceil(share - 1e-9)
            loads = np.maximum.accumulate(own.in_flight + goal.pause_s * own.requests_s, axis=1)
        curves = own.ttft_ms, own.tpot_ms, own.latency_s, own.in_flight
        ttft_ms, tpot_ms, latency_s, in_flight = along(loads, share, *curves)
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

    def _split_pools(self, every_front: Curves, every_back: Curves, gpus: int, load: float) -> Table:
        """Each size of each decode pool, with the GPUs that are left for prefill."""
        goal = self.goal
        pairs = self._paired(every_front, every_back)
        most = gpus // every_back.gpus[pairs[:, 1]]
        counts = np.ceil(most[:, None] * np.linspace(0, 1, POOL_COUNTS + 1)[1:] - 1e-9).astype(int)
        pair, place = np.nonzero(np.diff(counts, prepend=0) > 0)
        (fronts, backs), decoders = pairs[pair].T, counts[pair, place]
        encoders = self._vision_gpus(every_back.take(backs), decoders, load)
        left = gpus - decoders * every_back.gpus[backs] - encoders
        prefillers, spare = np.divmod(left, every_front.gpus[fronts])
        usable = (prefillers > 0) & ((spare == 0) | (not goal.given.n_gpus))
        fronts, backs, prefillers, decoders, encoders = (
            each[usable] for each in (fronts, backs, prefillers, decoders, encoders)
        )
        front, back = every_front.take(fronts), every_back.take(backs)
        front_s, back_s = front.offered_s * prefillers[:, None], back.offered_s * decoders[:, None]
        stressed = load * np.maximum(front.load_margin, back.load_margin)

        def latency_s(rate: Any) -> Any:
            return along(front_s, rate, front.latency_s)[0] + along(back_s, rate, back.latency_s)[0]

        most_s = np.minimum(front_s[:, -1], back_s[:, -1])
        rate, use, waits_s = stressed, stressed / most_s, 0
        if goal.is_closed:  # the rate at which so many clients are busy
            rate = step = most_s / 2
            for _ in range(HALVINGS):
                step = step / 2
                rate = rate + np.where(rate * (goal.pause_s + latency_s(rate)) < stressed, step, -step)
            excess = stressed / (most_s * (goal.pause_s + latency_s(most_s)))
            waits_s = np.maximum(stressed - stressed / excess, 0) / most_s
            use = excess * (goal.limit_ms("ttft") == inf)
        ttft_ms = along(front_s, rate, front.ttft_ms)[0] + 1e3 * waits_s
        (tpot_ms,) = along(back_s, rate, back.tpot_ms)
        ttft_margin, life_s = np.maximum(front.ttft_margin, back.ttft_margin), latency_s(rate)
        strain = [
            ttft_ms / ttft_limit_ms(goal, front.ttft_ms[:, 0], ttft_margin, life_s),
            tpot_ms * back.tpot_margin / goal.limit_ms("tpot"),
            use,
        ]
        replicas = [prefillers, decoders, encoders] if self._vision else [prefillers, decoders]
        return self._table(
            strain, front, load, tpot_ms, np.minimum(rate, most_s) * life_s, [fronts, backs], replicas
        )

    def _table(
        self,
        strain: list[Any],
        front: Curves,
        load: float,
        tpot_ms: Any,
        in_flight: Any,
        kinds: list[Any],
        replicas: list[Any],
    ) -> Table:
        goal = self.goal
        sessions = load + 0 * in_flight if goal.is_closed else in_flight + load * goal.pause_s
        cache = 0 * sessions
        if goal.reuses and goal.given.arrivals != "burst":
            kept = np.maximum(front.kept, self._kept_on_host()[kinds[0]])
            cache = tune.cache_cover(goal) * sessions / (kept * replicas[0])
        return Table(
            np.stack(strain, 1),
            cache,
            tpot_ms,
            in_flight,
            sessions,
            np.stack(kinds, 1),
            np.stack(replicas, 1),
        )

    def _kept_on_host(self) -> Any:
        started, tokens = self.space.started[self.roles[0]], request_tokens(self.goal.given)
        key = (len(started),)
        if key not in self._pairs:
            self._pairs[key] = np.array(
                [
                    1e9 * tune.most_host_cache_gb(self.goal, d) / memory.pool.bytes_for(tokens)
                    for d, memory in started
                ]
            )
        return self._pairs[key]

    def _paired(self, front: Curves, back: Curves) -> Any:
        """A prefill and a decode replica in each row: the best of their layouts, where they can pair."""
        key = len(front.gpus), len(back.gpus)
        if key not in self._pairs:
            fronts, backs = (self.space.started[role] for role in self.roles)
            pairs = [
                (i, j)
                for j in _best_of_each_layout(backs, back.merit(self.goal), KEPT_PER_LAYOUT)
                for i in self._best_fronts(front)
                if (front.is_guess[i] or back.is_guess[j]) == self.guess
                and not backs[j][0].engine.pairing_refusal(fronts[i][0], backs[j][0])
            ]
            self._pairs[key] = np.array(pairs, int).reshape(-1, 2)
        return self._pairs[key]

    def _best_fronts(self, front: Curves) -> list[int]:
        key = (len(front.gpus), 0, 0)
        if key not in self._pairs:
            self._pairs[key] = _best_of_each_layout(self.space.started["prefill"], front.merit(self.goal), 1)
        return self._pairs[key]

    @cached_property
    def _vision(self) -> Started | None:
        apart = self.split and self.goal.given.images and self.space.engine.vision_pools
        return self.space.vision_server() if apart else None

    @cached_property
    def _vision_s(self) -> float:
        """A vision GPU's time for one request."""
        image_ms = float(StepModel(self._vision[0]).image_ms) if self._vision else 0
        return (self.goal.given.images or 0) * image_ms / 1e3

    def _vision_gpus(self, back: Curves, replicas: Any, load: float) -> Any:
        rate = load * back.load_margin
        if self.goal.is_closed and self._vision:
            clients = back.in_flight + self.goal.pause_s * back.requests_s
            rate = replicas * along(clients, rate / replicas, back.requests_s)[0]
        return np.ceil(rate * self._vision_s / VISION_USE).astype(int)


def _best_of_each_layout(started: list[Started], merit: Any, count: int) -> list[int]:
    found: dict[Shape, list[int]] = {}
    for kind in np.argsort(-merit, kind="stable").tolist():
        found.setdefault(shape(started[kind][0]), []).append(kind)
    return [kind for kinds in found.values() for kind in kinds[:count]]
