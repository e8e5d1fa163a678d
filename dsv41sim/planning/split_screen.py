"""The screen of separate prefill and decode pools, with a vision pool where there are images."""

from collections.abc import Sequence
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from dsv41sim.memory.startup import Started
from dsv41sim.planning.candidates import Shape, shape
from dsv41sim.planning.curves import Curves, along, ttft_limit_ms
from dsv41sim.planning.screen import Screen, Screened
from dsv41sim.planning.space import Space
from dsv41sim.timing.step import StepModel

VISION_USE = 0.8  # of a vision GPU's time; beyond it its queue would matter
DECODERS_PER_LAYOUT = 2  # kinds of replica that are paired with the best prefill replica of each layout
POOL_COUNTS = 24  # of decode replicas, tried on one number of GPUs
HALVINGS = 10


class SplitScreen(Screen):
    roles = ("prefill", "decode")

    def __init__(self, space: Space, guess: bool) -> None:
        super().__init__(space, guess)
        self._pairs: dict[tuple[int, int], Any] = {}  # by the kinds of replica that each role has so far

    def _servers(self, kinds: list[int]) -> list[Started]:
        return super()._servers(kinds) + ([self._vision] if self._vision else [])

    def _weigh(self, curves: Sequence[Curves], gpus: int, load: float) -> Screened:
        """Each size of each decode pool, with the GPUs that are left for prefill."""
        goal, (every_front, every_back) = self.goal, curves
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

    def _paired(self, front: Curves, back: Curves) -> Any:
        """A prefill and a decode replica in each row: the best of their layouts, where they can pair."""
        key = len(front.gpus), len(back.gpus)
        if key not in self._pairs:
            fronts, backs = (self.space.started[role] for role in self.roles)
            best_fronts = _best_of_each_layout(fronts, front.merit(self.goal), 1)
            pairs = [
                (i, j)
                for j in _best_of_each_layout(backs, back.merit(self.goal), DECODERS_PER_LAYOUT)
                for i in best_fronts
                if (front.is_guess[i] or back.is_guess[j]) == self.guess
                and not backs[j][0].engine.pairing_refusal(fronts[i][0], backs[j][0])
            ]
            self._pairs[key] = np.array(pairs, int).reshape(-1, 2)
        return self._pairs[key]

    @cached_property
    def _vision(self) -> Started | None:
        apart = self.goal.given.images and self.space.engine.vision_pools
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
