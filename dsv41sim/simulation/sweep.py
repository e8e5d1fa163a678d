"""The most load that a deployment carries within its limits, found by replays in parallel."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, TypeVar

from dsv41sim.errors import InputError
from dsv41sim.simulation.experiment import Experiment
from dsv41sim.simulation.outcome import Outcome, Percentiles

T = TypeVar("T")

# The loads tried never depend on the number of workers, so every executor gives one answer.
WIDENING_ROUNDS = 4  # each of three doublings or halvings
NARROWING_ROUNDS = 2  # each cuts the bracket in four: from a factor of 2 to 4.4%
MAX_WORKERS = 4
CONNECT_TIMEOUT_S = 10


@dataclass(frozen=True)
class Limits:
    """Latency limits, and the share of requests that must meet both."""

    max_ttft_ms: float | None = None
    max_tpot_ms: float | None = None
    min_share: float = 0.9

    def __post_init__(self) -> None:
        for name in ("max_ttft_ms", "max_tpot_ms"):
            if (limit := getattr(self, name)) is not None and not limit > 0:
                raise InputError(f"{name} is {limit:g}. Use a positive number of milliseconds.")
        if not 0 < self.min_share <= 1:
            raise InputError(f"min_share is {self.min_share:g}. Use a share above 0 and up to 1, like 0.9.")


@dataclass(frozen=True)
class LoadPoint:
    """One replay in brief."""

    load: float  # clients or requests per second, as the experiment counts it
    within_limits: float
    passes: bool
    hit_rate: float
    output_tok_s: float
    rejected: int
    ttft_ms: Percentiles
    tpot_ms: Percentiles


def try_load(experiment: Experiment, limits: Limits, load: float) -> LoadPoint:
    return load_point(experiment.at(load).run(), limits, load)


def load_point(outcome: Outcome, limits: Limits, load: float) -> LoadPoint:
    share = outcome.share_within(limits.max_ttft_ms, limits.max_tpot_ms)
    return LoadPoint(
        load,
        share,
        share >= limits.min_share,
        outcome.hit_rate,
        outcome.tokens_per_s()[1],
        int((~outcome.served).sum()),
        Percentiles.of(outcome.ttft_ms),
        Percentiles.of(outcome.tpot_ms),
    )


def sweep_load(
    experiment: Experiment, limits: Limits, executor: Executor, progress: Callable[[int], None] | None = None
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


def in_parallel(
    executor: Executor, function: Callable[..., T], calls: Sequence[Sequence[Any]]
) -> Iterator[T]:
    """The results of the calls, in their order."""
    futures = [executor.submit(function, *arguments) for arguments in calls]
    return (future.result() for future in futures)


@contextmanager
def workers(executor: Executor | None = None, scheduler: str | None = None) -> Iterator[Executor]:
    """The caller's executor, or a Dask cluster's, or local processes that end with the block."""
    if executor is not None:
        yield executor
    elif scheduler is not None:
        with _dask_client(scheduler) as client:
            yield client.get_executor(pure=False)
    else:
        others = set(multiprocessing.active_children())
        # Workers ignore Ctrl-C: the parent gets it too, and ends them without their tracebacks.
        with ProcessPoolExecutor(
            min(MAX_WORKERS, os.cpu_count() or 1),
            initializer=signal.signal,
            initargs=(signal.SIGINT, signal.SIG_IGN),
        ) as pool:
            try:
                yield pool
            except BaseException:
                for worker in set(multiprocessing.active_children()) - others:
                    worker.terminate()
                raise


def _dask_client(address: str) -> Any:
    if not find_spec("distributed"):
        raise InputError("--scheduler needs Dask. Install it with: pip install 'dsv41sim[dask]'")
    from distributed import Client

    try:
        return Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}. Check the address.") from None
