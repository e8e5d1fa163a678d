"""Started deployments, each under its own traffic, timed together."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.memory.server import Started, server_key
from dsv41sim.planning.short_replay import answer
from dsv41sim.queueing import predict, summary
from dsv41sim.queueing.load import Load
from dsv41sim.timing import trust
from dsv41sim.timing.step import StepModel


class Point(NamedTuple):
    figures: dict[str, Any]  # those of `predict.totals`; None where one does not apply
    intervals: dict[str, tuple[float, float]]
    operators: summary.OperatorTimes
    slots: float  # requests that one attention rank runs at once
    hit_tokens: float  # that routing and the cache leave of the cached ones
    tokeniser_use: float
    backlog: bool
    replayed: bool


def timed(started: Sequence[Started], evidence: Sequence[trust.Evidence]) -> list[Point]:
    """One point for each deployment, equal to what it would get alone."""
    kinds: dict[Any, dict[Any, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, (deployment, _) in enumerate(started):
        scenario = deployment.scenario
        # Loads of one kind take the same branches.
        offload = deployment.engine.offload if scenario.cpu_offload_gb else None
        kind = predict.mode_of(scenario), bool(scenario.requests), offload
        kinds[kind][server_key(scenario), scenario.workload, evidence[index]].append(index)
    found: dict[int, Point] = {}
    for (mode, *_), servers in kinds.items():
        groups = [[started[index] for index in group] for group in servers.values()]
        points = _of_one_kind(groups, [key[-1] for key in servers], mode)
        found.update(zip((index for group in servers.values() for index in group), points, strict=True))
    return [found[index] for index in range(len(started))]


def _of_one_kind(groups: list[list[Started]], evidence: list[trust.Evidence], mode: str) -> list[Point]:
    """The members of a group differ only in traffic."""
    servers, sizes = [group[0] for group in groups], list(map(len, groups))
    places, count = np.repeat(np.arange(len(groups)), sizes), sum(sizes)
    traffics = list(map(_traffic, groups))
    traffic = _joined(traffics, sizes)
    load = Load(
        **_joined([vars(predict.load_on(*pair)) for pair in zip(servers, traffics, strict=True)], sizes)
    )
    steps = StepModel([deployment for deployment, _ in servers])
    if len(servers) > 1:
        steps = steps.take(places)
    replicas = np.array([deployment.replicas for deployment, _ in servers])[places]
    state = answer([servers[place] for place in places], steps, load, mode)
    figures = predict.totals(state, traffic, replicas, mode)
    factors, busier = summary.interval_factors(evidence, places), None
    if mode == "poisson":
        busier = summary.at_interval_ends(steps, load, traffic, replicas, factors["output_tok_s"])
    ends = {
        name: list(zip(low.tolist(), high.tolist(), strict=True))
        for name, (low, high) in summary.intervals(figures, factors, busier).items()
    }
    others = {
        "slots": load.slots,
        "hit_tokens": load.cached_tokens,
        "tokeniser_use": summary.tokeniser_use(steps, load, state),
        "backlog": state.backlog,
        "replayed": state.replayed,
    }
    rows = (
        summary.by_point(figures, count),
        summary.operator_times(steps, state, mode),
        summary.by_point(others, count),
    )
    return [
        Point(own, {name: each[index] for name, each in ends.items() if own[name]}, operators, **rest)
        for index, (own, operators, rest) in enumerate(zip(*rows, strict=True))
    ]


def _traffic(group: list[Started]) -> dict[str, Any]:
    rows = [predict.traffic_of(deployment.scenario) for deployment, _ in group]
    return {field: np.array([row[field] for row in rows]) for field in rows[0]}


def _joined(parts: list[dict[str, Any]], sizes: list[int]) -> dict[str, Any]:
    return {
        name: np.concatenate([part[name] + np.zeros(size) for part, size in zip(parts, sizes, strict=True)])
        for name in parts[0]
    }
