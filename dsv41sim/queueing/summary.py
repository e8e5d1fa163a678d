"""Steady states as plain figures, with their intervals and the time by operator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.queueing import predict
from dsv41sim.queueing.load import Load, Steady
from dsv41sim.queueing.steady import steady
from dsv41sim.timing import trust
from dsv41sim.timing.batch import Batch
from dsv41sim.timing.step import StepModel

Interval = tuple[Any, Any]
BUSY_TOKENISER = 0.85  # of the time


class OperatorTimes(NamedTuple):
    batches: dict[str, Batch]  # the kinds of step that the pool runs
    step_ms: dict[str, float]  # of the first of them
    shares: dict[str, float]  # of all step time, the largest first


def by_point(columns: Mapping[str, Any], points: int) -> list[dict[str, Any]]:
    """Arrays as one mapping of plain numbers a point. None stands where a figure does not apply."""
    lists = []
    for values in columns.values():
        array = np.broadcast_to(np.nan if values is None else values, points)
        listed = array.tolist()
        lists.append(listed if np.isfinite(array).all() else [x if isfinite(x) else None for x in listed])
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def tokeniser_use(steps: StepModel, load: Load, state: Steady) -> Any:
    """The share of the time for which the replica's tokenisers are busy."""
    tokenise_ms = steps.host_ms(load.input_tokens) - steps.host_ms(0.0)
    return state.request_rate * tokenise_ms / 1e3 / steps.scheduling.tokenisers


def operator_times(steps: StepModel, state: Steady, mode: str) -> list[OperatorTimes]:
    if mode == "vision":
        return [OperatorTimes({}, {"vision": time_ms}, {"vision": 1.0}) for time_ms in state.step_ms.tolist()]
    share, points = state.prefill_step_share, len(state.step_ms)
    kinds = {"decode step": (state.decode, 1 - share), "prefill step": (state.prefill, share)}
    if mode in ("decode", "prefill"):
        kinds = {name: kind for name, kind in kinds.items() if name.startswith(mode)}
    parts = [steps.breakdown_ms(batch) for batch, _ in kinds.values()]
    weighted = [(part, kind[1], sum(part.values())) for part, kind in zip(parts, kinds.values(), strict=True)]
    shares = {name: sum(weight * part[name] / total for part, weight, total in weighted) for name in parts[0]}
    batches = [by_point(vars(batch), points) for batch, _ in kinds.values()]
    return [
        OperatorTimes(
            {name: Batch(**fields) for name, fields in zip(kinds, own_batches, strict=True)},
            step_ms,
            {name: own[name] for name in sorted(own, key=own.__getitem__, reverse=True)},
        )
        for step_ms, own, *own_batches in zip(
            by_point(parts[0], points), by_point(shares, points), *batches, strict=True
        )
    ]


def interval_factors(evidence: Sequence[trust.Evidence], places: Any) -> dict[str, Any]:
    """For each metric, the factor of each point, whose evidence is at one of these places."""
    names = (*predict.METRICS, *predict.MEANS)
    return {name: np.array([each.factor(name) for each in evidence])[places] for name in names}


def intervals(
    figures: Mapping[str, Any], factors: Mapping[str, Any], busier: "tuple[Any, Any] | None" = None
) -> dict[str, Interval]:
    """The 80% interval of each metric. `busier` holds the figures of `at_interval_ends`, at a given rate."""
    found = {name: trust.interval(figures[name], factor) for name, factor in factors.items()}
    if busier is None:
        return found
    (low, high), slower = busier, factors["output_tok_s"]
    for name, factor in factors.items():
        if name.endswith("_s"):
            ends, inner = (high[name] / slower, low[name] * slower), (figures[name], figures[name])
        else:
            ends, inner = (low[name] / factor, high[name] * factor), found[name]
        found[name] = np.minimum(ends[0], inner[0]), np.maximum(ends[1], inner[1])
    return found


def at_interval_ends(
    steps: StepModel, load: Load, traffic: Mapping[str, Any], replicas: Any, factor: Any, kinds: Any = None
) -> tuple[Any, Any]:
    """At a given rate, slower GPUs are also busier ones, and queues magnify the difference."""
    points = len(load.request_rate)
    twice = np.tile(np.arange(points), 2)
    both = Load(**{name: np.broadcast_to(value, points)[twice] for name, value in vars(load).items()})
    rates = np.concatenate([load.request_rate * (1 / factor), load.request_rate * factor])
    own_steps = steps.take(twice) if len(steps.layout.dp) > 1 else steps
    state = steady(
        own_steps, replace(both, request_rate=rates), "poisson", None if kinds is None else kinds[twice]
    )
    doubled = {name: np.broadcast_to(value, points)[twice] for name, value in traffic.items()}
    found = predict.totals(state, doubled, np.broadcast_to(replicas, points)[twice], "poisson")
    return {name: each[:points] for name, each in found.items()}, {
        name: each[points:] for name, each in found.items()
    }
