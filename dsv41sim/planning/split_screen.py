"""The screen of separate prefill and decode pools, with a vision pool where there are images."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dsv41sim.memory.startup import Started
from dsv41sim.planning.confirm import fleet_share
from dsv41sim.planning.curves import Curves, along
from dsv41sim.planning.screen import Deployments, Screen
from dsv41sim.planning.space import WORTHWHILE, Space
from dsv41sim.planning.tune import cache_cover
from dsv41sim.timing.step import StepModel

VISION_USE = 0.8  # of a vision GPU's time; beyond it its queue would matter
POOL_COUNTS = 24  # of decode replicas, tried on one number of GPUs
# Of the pairs that give a decode layout the same share of the GPUs, so many are kept.
PAIRS_KEPT = 6
LEAST_RATE = 0.4  # of the best pair's, below which a pair is dropped


class SplitScreen(Screen):
    roles = ("prefill", "decode")

    def __init__(self, space: Space, guess: bool) -> None:
        super().__init__(space, guess)
        self._pairs: dict[tuple[int, int], Any] = {}  # by the kinds of replica that each role has so far

    def servers(self, kinds: list[int]) -> list[Started]:
        return super().servers(kinds) + ([self._vision] if self._vision else [])

    def _fleets(self, curves: Sequence[Curves], gpus: int, load: float) -> Deployments:
        kinds, replicas = self._likeliest(curves, gpus, *self._sized(curves, gpus, load))
        front, back = (every.take(kinds[:, pool]) for pool, every in enumerate(curves))
        front_s, back_s = front.offered_s * replicas[:, :1], back.offered_s * replicas[:, 1:2]
        rate = np.where(front_s[:, -1:] < back_s[:, -1:], front_s, back_s)  # the points of the fuller pool
        ttft_ms, prefill_s = along(front_s, rate, front.ttft_ms, front.latency_s)
        tpot_ms, decode_s = along(back_s, rate, back.tpot_ms, back.latency_s)
        found = self._curves(rate, rate * (prefill_s + decode_s), front, back, ttft_ms, tpot_ms)
        step, kept = 1 / np.maximum(front.load_margin, back.load_margin), front.kept * replicas[:, 0]
        return Deployments._make([*found, step, kept, 0 * kinds[:, 0], kinds, replicas])

    def _sized(self, curves: Sequence[Curves], gpus: int, load: float) -> tuple[Any, Any]:
        """Kinds and replicas: each size of each decode pool, with the GPUs that are left for prefill."""
        goal, (front, back) = self.goal, curves
        pairs = self._paired(front, back)
        most = (gpus - 1) // back.gpus[pairs[:, 1]]
        counts = np.ceil(most[:, None] * np.linspace(0, 1, POOL_COUNTS + 1)[1:] - 1e-9).astype(int)
        pair, place = np.nonzero(np.diff(counts, prepend=0) > 0)
        kinds, decoders = pairs[pair], counts[pair, place]
        encoders = self._vision_gpus(back, kinds[:, 1], decoders, load) if self._vision else 0
        left = gpus - decoders * back.gpus[kinds[:, 1]] - encoders
        prefillers, spare = np.divmod(left, front.gpus[kinds[:, 0]])
        usable = (prefillers > 0) & ((spare == 0) | (not goal.given.n_gpus))
        replicas = np.stack([prefillers, decoders, encoders] if self._vision else [prefillers, decoders], 1)
        kinds, replicas = kinds[usable], replicas[usable]
        if not goal.given.n_gpus:  # replicas that a replay of a part would round away are not worth renting
            life_s = goal.pause_s + back.at_limits(goal, back.latency_s)[kinds[:, 1]]
            share = fleet_share(goal, replicas[:, :2], load if goal.is_closed else load * life_s)[:, None]
            replicas[:, :2] = np.ceil(np.floor(replicas[:, :2] * share + 1e-9) / share - 1e-9)
        return kinds, replicas

    def _likeliest(self, curves: Sequence[Curves], gpus: int, kinds: Any, replicas: Any) -> tuple[Any, Any]:
        """By the rate that they hold. Every ratio of the pools keeps some, since replays may favour it."""
        goal, (front, back), (fronts, backs) = self.goal, curves, kinds.T
        rates = [(front.merit(goal) * front.gpus)[fronts] * replicas[:, 0]]
        rates.append((back.merit(goal) * back.gpus)[backs] * replicas[:, 1])
        if goal.reuses:
            kept = front.kept[fronts] * replicas[:, 0] / cache_cover(goal)
            rates.append(kept / (goal.pause_s + back.at_limits(goal, back.latency_s)[backs]))
        rate = np.linalg.norm(1 / np.maximum(rates, 1e-12), 8, axis=0) ** -1  # the least, with ties broken
        rows = np.flatnonzero(rate >= LEAST_RATE * rate.max(initial=0))
        share = POOL_COUNTS * replicas[rows, 1] * back.gpus[backs[rows]] // gpus
        group = self.space.shapes("decode")[backs[rows]] * POOL_COUNTS + share
        order = np.lexsort((-rate[rows], group))
        place = np.arange(len(rows)) - np.searchsorted(group[order], group[order])
        rows = rows[order[place < PAIRS_KEPT]]
        return kinds[rows], replicas[rows]

    def _paired(self, front: Curves, back: Curves) -> Any:
        """A prefill and a decode replica in each row, where they can pair."""
        key = len(front.gpus), len(back.gpus)
        if key not in self._pairs:
            fronts, backs = (self.space.started[role] for role in self.roles)
            # Engram's place decides how many sessions a prefill replica keeps.
            best_fronts = self._best("prefill", front, "max_batched_tokens", "engram")
            pairs = [
                (i, j)
                for j in self._best("decode", back, "draft_tokens")
                for i in best_fronts
                if (front.is_guess[i] or back.is_guess[j]) == self.guess
                and not self.space.engine.pairing_refusal(fronts[i][0], backs[j][0])
            ]
            self._pairs[key] = np.array(pairs, int).reshape(-1, 2)
        return self._pairs[key]

    def _best(self, role: str, curves: Curves, *fields: str) -> list[int]:
        """The best kind of replica for each layout and each value of these fields."""
        found: dict[tuple[Any, ...], int] = {}
        merit, shapes = curves.merit(self.goal).tolist(), self.space.shapes(role).tolist()
        for kind, (deployment, _) in enumerate(self.space.started[role]):
            group = shapes[kind], *(getattr(deployment.scenario, name) for name in fields)
            if group not in found or merit[kind] > WORTHWHILE * merit[found[group]]:
                found[group] = kind
        return list(found.values())

    @cached_property
    def _vision(self) -> Started | None:
        apart = self.goal.given.images and self.space.engine.vision_pools
        return self.space.vision_server() if apart else None

    @cached_property
    def _vision_s(self) -> float:
        """A vision GPU's time for one request."""
        image_ms = float(StepModel(self._vision[0]).image_ms) if self._vision else 0
        return (self.goal.given.images or 0) * image_ms / 1e3

    def _vision_gpus(self, back: Curves, kinds: Any, replicas: Any, load: float) -> Any:
        rate = load * back.load_margin[kinds]
        if self.goal.is_closed:
            clients = back.in_flight + self.goal.pause_s * back.requests_s
            rate = replicas * along(clients[kinds], rate / replicas, back.requests_s[kinds])[0]
        return np.ceil(rate * self._vision_s / VISION_USE).astype(int)
