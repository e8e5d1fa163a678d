"""The most load that a deployment carries within its limits, found by replays in parallel."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

from dsv41sim.simulation.experiment import Experiment
from dsv41sim.simulation.outcome import Outcome, Percentiles
from dsv41sim.simulation.workers import in_parallel
from dsv41sim.spec.slo import Slo

# The loads tried never depend on the number of workers, so every executor gives one answer.
WIDENING_ROUNDS = 4  # each of three doublings or halvings
NARROWING_ROUNDS = 2  # each cuts the bracket in four: from a factor of 2 to 4.4%


@dataclass(frozen=True)
class LoadPoint:
    """One replay in brief."""

    load: float  # requests in flight, users or requests per second, as the experiment counts it
    within_limits: float
    passes: bool
    hit_rate: float
    output_tok_s: float
    rejected: int
    ttft_ms: Percentiles
    tpot_ms: Percentiles


def try_load(experiment: Experiment, limits: Slo, load: float) -> LoadPoint:
    return load_point(experiment.at(load).run(), limits, load)


def load_point(outcome: Outcome, limits: Slo, load: float) -> LoadPoint:
    share = outcome.share_within(limits)
    return LoadPoint(
        load,
        share,
        not outcome.cache_collapsed
        if limits.keep_hits
        else all(check.holds for check in outcome.checks(limits)),
        outcome.hit_rate,
        outcome.tokens_per_s()[1],
        int((~outcome.served).sum()),
        outcome.percentiles(outcome.ttft_ms),
        outcome.percentiles(outcome.tpot_ms),
    )


def sweep_load(
    experiment: Experiment, limits: Slo, executor: Executor, progress: Callable[[int], None] | None = None
) -> list[LoadPoint]:
    """Replays by rising load that bracket the limit, starting from the experiment's own load."""
    points: dict[float, LoadPoint] = {}

    def try_all(loads: Sequence[float]) -> None:
        wanted = {max(1, round(load)) if experiment.is_closed else load for load in loads}
        for point in in_parallel(
            executor, try_load, [(experiment, limits, x) for x in sorted(wanted - set(points))]
        ):
            points[point.load] = point
            if progress:
                progress(len(points))

    try_all([experiment.load * factor for factor in (0.5, 1, 2)])
    for _ in range(WIDENING_ROUNDS):
        if all(point.passes for point in points.values()):
            try_all([max(points) * factor for factor in (2, 4, 8)])
        elif not any(point.passes for point in points.values()):
            try_all([min(points) / factor for factor in (2, 4, 8)])
    for _ in range(NARROWING_ROUNDS):
        best = most_load(list(points.values()))
        if best and best.load < max(points):
            ratio = min(load for load in points if load > best.load) / best.load
            try_all([best.load * ratio ** (quarter / 4) for quarter in (1, 2, 3)])
    return [points[load] for load in sorted(points)]


def most_load(points: Sequence[LoadPoint]) -> LoadPoint | None:
    """The last point that passes before a higher load first fails."""
    best = None
    for point in sorted(points, key=lambda point: point.load):
        if point.passes:
            best = point
        elif best:
            break
    return best
