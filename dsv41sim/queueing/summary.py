"""One deployment's steady state as plain figures, with their intervals and the time by operator."""

from dataclasses import replace
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.queueing import predict
from dsv41sim.queueing.load import Load, Steady
from dsv41sim.queueing.steady import steady
from dsv41sim.timing import trust
from dsv41sim.timing.batch import Batch
from dsv41sim.timing.step import StepModel


class OperatorTimes(NamedTuple):
    batches: dict[str, Batch]  # the kinds of step that the pool runs
    step_ms: dict[str, float]  # of the first of them
    shares: dict[str, float]  # of all step time, the largest first


def figures_of(state: Steady, deployment: Deployment) -> dict[str, Any]:
    """None where a figure does not apply."""
    scenario = deployment.scenario
    found = predict.totals(
        state, predict.traffic_of(scenario), deployment.replicas, predict.mode_of(scenario)
    )
    values = {name: np.asarray(value).item() for name, value in found.items()}
    return {name: value if isfinite(value) else None for name, value in values.items()}


def tokeniser_use(steps: StepModel, load: Load, state: Steady) -> float:
    """The share of the time for which the replica's tokenisers are busy."""
    tokenise_ms = steps.host_ms(load.input_tokens) - steps.host_ms(0.0)
    return (state.request_rate * tokenise_ms / 1e3 / steps.scheduling.tokenisers).item()


def operator_times(steps: StepModel, state: Steady, mode: str) -> OperatorTimes:
    if mode == "vision":
        return OperatorTimes({}, {"vision": state.step_ms.item()}, {"vision": 1.0})
    share = state.prefill_step_share.item()
    kinds = {"decode step": (state.decode, 1 - share), "prefill step": (state.prefill, share)}
    if mode in ("decode", "prefill"):
        kinds = {name: kind for name, kind in kinds.items() if name.startswith(mode)}
    parts = [
        ({name: time_ms.item() for name, time_ms in steps.breakdown_ms(batch).items()}, weight)
        for batch, weight in kinds.values()
    ]
    shares = {
        name: sum(weight * part[name] / sum(part.values()) for part, weight in parts) for name in parts[0][0]
    }
    return OperatorTimes(
        {name: batch for name, (batch, _) in kinds.items()},
        parts[0][0],
        dict(sorted(shares.items(), key=lambda item: -item[1])),
    )


def intervals(
    deployment: Deployment, evidence: trust.Evidence, figures: dict[str, Any], steps: StepModel, load: Load
) -> dict[str, tuple[float, float]]:
    """The 80% interval of each metric that applies."""
    factor = evidence.factor
    found = {
        name: trust.interval(figures[name], factor(name))
        for name in (*predict.METRICS, *predict.MEANS)
        if figures[name]
    }
    if predict.mode_of(deployment.scenario) != "poisson":
        return found
    # At a given rate, slower GPUs are also busier ones, and queues magnify the difference.
    busier = factor("output_tok_s")
    rates = load.request_rate * np.array([1 / busier, busier])
    state = steady(steps, replace(load, request_rate=rates), "poisson")
    ends = predict.totals(state, predict.traffic_of(deployment.scenario), deployment.replicas, "poisson")
    low, high = ({name: float(ends[name][end]) for name in found} for end in (0, 1))
    for name in found:
        if name.endswith("_s"):
            found[name] = (min(high[name] / busier, figures[name]), max(low[name] * busier, figures[name]))
        else:
            found[name] = (
                min(low[name] / factor(name), found[name][0]),
                max(high[name] * factor(name), found[name][1]),
            )
    return found
