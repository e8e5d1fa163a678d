"""Each kind of replica's latency against its load, in closed form, and the strain that follows."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.memory.budget import Memory
from dsv41sim.memory.host import host_need, room_bytes
from dsv41sim.memory.startup import Started
from dsv41sim.planning.goal import WAITED_PROMPTS, WAITED_SHARE, Goal
from dsv41sim.planning.tune import most_host_cache_gb
from dsv41sim.queueing import predict
from dsv41sim.queueing.hits import routed_hit_tokens
from dsv41sim.queueing.load import MEDIAN
from dsv41sim.queueing.steady import steady
from dsv41sim.simulation.scheduler.drafting import slow_answers
from dsv41sim.timing.kv_transfer import HANDOVER_S, send_s
from dsv41sim.timing.step import StepModel
from dsv41sim.timing.trust import pool_evidence

POINTS = 14
LEAST_OTHERS = 0.15  # requests beside one's own, at the first point after the idle one
PREFILL_QUEUE = 64  # prompts for each rank, at the last point


class Curves(NamedTuple):
    """Arrays whose first axis is the kind of replica. The first five have a second: rising loads."""

    in_flight: Any
    requests_s: Any  # that a closed loop of so many completes
    ttft_ms: Any  # at about the limits' percentile, as is the next
    tpot_ms: Any
    latency_s: Any  # the mean
    gpus: Any  # that a replica takes up on rented nodes
    ranks: Any
    kept: Any  # requests whose tokens the GPUs hold, or the largest tier in host memory
    is_guess: Any
    ttft_margin: Any
    tpot_margin: Any
    load_margin: Any

    def take(self, kinds: Any) -> "Curves":
        return Curves(*(column[kinds] for column in self))

    @property
    def offered_s(self) -> Any:
        """The rate of random arrivals at which one finds the others in flight, by Little's law."""
        return np.maximum.accumulate(self.requests_s * (1 - 1 / self.in_flight + 1e-9), axis=1)

    def up_to(self, in_flight: Any) -> "Curves":
        """Cut off at so many requests."""
        points = np.minimum(self.in_flight, in_flight[:, None])
        return Curves._make([*along(self.in_flight, points, *self[:5]), *self[5:]])

    def at_limits(self, goal: Goal, curve: Any) -> Any:
        return along(self._strain(goal), np.ones(len(curve)), curve)[0]

    def merit(self, goal: Goal) -> Any:
        """Requests a second for each GPU at the limits. Far less for one that misses them when idle."""
        rate, idle_strain = self.at_limits(goal, self.requests_s), self._strain(goal)[:, 0]
        return rate / self.gpus / self.load_margin / np.maximum(idle_strain, 1) ** 8

    def _strain(self, goal: Goal) -> Any:
        ttft = self.ttft_ms * self.ttft_margin[:, None] / goal.limit_ms("ttft")
        tpot = self.tpot_ms * self.tpot_margin[:, None] / goal.limit_ms("tpot")
        return np.maximum.accumulate(np.maximum(ttft, tpot), axis=1)


def joined(parts: Sequence[Curves]) -> Curves:
    return Curves(*map(np.concatenate, zip(*parts, strict=True)))


def along(x: Any, wanted: Any, *curves: Any) -> list[Any]:
    """Row by row, each curve where `x`, which never falls, equals `wanted`. Level beyond its ends.

    `wanted` has one value for each row, or several.
    """
    if wanted.ndim == 1:
        return [curve[:, 0] for curve in along(x, wanted[:, None], *curves)]
    rows = np.arange(len(x))[:, None]
    high = np.clip((x[:, None] <= wanted[..., None]).sum(axis=2), 1, x.shape[1] - 1)
    start = x[rows, high - 1]
    share = np.clip((wanted - start) / np.maximum(x[rows, high] - start, 1e-12), 0, 1)
    return [(1 - share) * curve[rows, high - 1] + share * curve[rows, high] for curve in curves]


def ttft_limit_ms(goal: Goal, idle_ttft_ms: Any, margin: Any, latency_s: Any) -> Any:
    if goal.bounds_queue:
        return (1 + WAITED_PROMPTS) * idle_ttft_ms + WAITED_SHARE * 1e3 * latency_s
    return goal.limit_ms("ttft") / margin


def _kept(goal: Goal, deployment: Deployment, memory: Memory, tokens: int) -> float:
    on_host = (
        1e9 * most_host_cache_gb(goal, deployment) / memory.pool.bytes_for(tokens)
        if goal.replays_cache
        else 0
    )
    return max(memory.resident_requests(tokens) * deployment.layout.dp, on_host)


def _footprint(deployment: Deployment) -> int:
    """Its GPUs, or more where a node's RAM runs out before its GPUs do."""
    node_gpus = deployment.gpu.node_gpus
    fitting = min(room_bytes(deployment.gpu) / host_need(deployment).peak_bytes, node_gpus)
    return max(deployment.layout.gpus, node_gpus // max(int(fitting), 1))


def curves(goal: Goal, started: Sequence[Started], role: str) -> Curves:
    deployments = [deployment for deployment, _ in started]
    steps, traffic = StepModel(deployments, live=True), predict.traffic_of(goal.served)
    slots = np.array([predict.slots(*each, traffic) for each in started], dtype=float)
    hits = np.array([routed_hit_tokens(each, traffic) for each in deployments], dtype=float)
    most = steps.layout.dp * (PREFILL_QUEUE if role == "prefill" else slots)
    others = np.geomspace(LEAST_OTHERS, np.maximum(most - 1, 2 * LEAST_OTHERS), POINTS - 1, axis=1)
    in_flight = 1 + np.pad(others, ((0, 0), (1, 0)))
    kinds = np.repeat(np.arange(len(started)), POINTS)
    load = predict.replica_load(traffic | {"cached_tokens": hits[kinds], "requests": 0.0}, 1, slots[kinds])
    # A rate has the closed form take the others in flight as those that a random arrival finds.
    is_random = role == "prefill" or not goal.is_closed or goal.pause_s > 0
    load = replace(load, concurrency=in_flight.ravel(), request_rate=float(is_random))
    if role == "prefill":
        load = replace(load, output_tokens=1, images=0 if deployments[0].engine.vision_pools else load.images)
    mode = "burst" if goal.given.arrivals == "burst" else "decode" if role == "decode" else "closed"
    state = steady(steps.take(kinds), load, mode)
    least_share = min(each.min_share for each in goal.limits.requirements())
    quantile = -1 if least_share >= 0.8 else MEDIAN
    rate, ttft_ms, tpot_ms = (
        np.reshape(values, in_flight.shape)
        for values in (
            state.request_rate,
            state.ttft_quantiles_ms[quantile],
            state.tpot_quantiles_ms[quantile],
        )
    )
    if mode != "burst":  # some answers are harder to draft than others, the more so in company
        columns = (*steps.drafting[:2], steps.constants.acceptance_spread)
        slow = np.array(
            [
                slow_answers(int(n), mean, spread, least_share)
                for n, mean, spread in zip(*columns, strict=True)
            ]
        )
        tpot_ms = tpot_ms * (1 + (slow[:, None] - 1) * (np.sqrt(1 - 1 / in_flight) if goal.is_closed else 1))
    if role == "decode":
        ttft_ms = 0 * rate
    elif role == "prefill":
        transfer_s = send_s(deployments[0], int(traffic["input_tokens"]))
        rate = np.minimum(rate, steps.layout.dp[:, None] / transfer_s if transfer_s else inf)
        ttft_ms, tpot_ms = ttft_ms + 1e3 * (transfer_s + HANDOVER_S), 0 * rate
    evidence = [pool_evidence(each) for each in deployments]
    margins = [goal.margin(each) for each in evidence]
    tokens = int(predict.positions(traffic))
    return Curves(
        in_flight,
        rate,
        ttft_ms,
        tpot_ms,
        in_flight / rate,
        np.array([each.layout.gpus if goal.given.n_gpus else _footprint(each) for each in deployments]),
        np.array([each.layout.dp for each in deployments]),
        np.array([_kept(goal, *each, tokens) for each in started]),
        np.array([each.level == "guess" for each in evidence]),
        *(np.array([getattr(each, name) for each in margins]) for name in ("ttft", "tpot", "load")),
    )
