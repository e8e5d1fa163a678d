"""Predictions of published runs that were left out of the fit: how they are stored and scored."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsv41sim.files import DATA, read_text
from dsv41sim.spec.gpu import load_gpu
from dsv41sim.timing.published import MEASURED
from dsv41sim.timing.trust import LEVELS

LEFT_OUT_FILE = DATA / "hardware/left_out.csv"
INTERVAL_SHARE = 0.8
Factors = dict[str, dict[str, float]]  # by level of evidence, then by figure


@dataclass(frozen=True)
class Point:
    """One published figure, and its prediction by fits that never saw its series or its author."""

    series: str
    author: str
    gpu: str
    build: str
    use: str  # scored, or informal where its conditions are unclear
    level: str  # the evidence that the other authors' runs give for it
    metric: str
    published: float
    without_series: float
    without_author: float


@dataclass(frozen=True)
class Score:
    """Errors are mean absolute relative ones, with authors weighing the same."""

    metric: str
    figures: int
    authors: int
    error: float  # each series left out in turn
    author_error: float  # each author left out
    coverage: float  # inside intervals that are set from the other authors' errors


@dataclass(frozen=True)
class Coverage:
    level: str
    figures: int
    authors: int
    coverage: float


def stored_points() -> list[Point]:
    rows = list(csv.reader(read_text(LEFT_OUT_FILE).splitlines()))[1:]
    return [Point(*row[:-3], *map(float, row[-3:])) for row in rows]  # type: ignore[arg-type,call-arg]


def scored(points: Sequence[Point], build: str = "stock") -> list[Point]:
    return [point for point in points if (point.use, point.build) == ("scored", build)]


def on_blackwell(points: Sequence[Point]) -> list[Point]:
    gpus = {gpu for gpu in {point.gpu for point in points} if load_gpu(gpu).generation == "blackwell"}
    return [point for point in points if point.gpu in gpus]


def only_series_of_gpu(points: Sequence[Point]) -> list[Point]:
    counts = Counter(gpu for gpu, _ in {(point.gpu, point.series) for point in points})
    return [point for point in points if counts[point.gpu] == 1]


def intervals_without_each_author(points: Sequence[Point]) -> dict[str, Factors]:
    authors = {point.author for point in points}
    return {author: interval_factors([p for p in points if p.author != author]) for author in authors}


def scores(points: Sequence[Point], intervals: dict[str, Factors]) -> list[Score]:
    found = []
    for metric in MEASURED:
        if own := [point for point in points if point.metric == metric]:
            weights, authors = _author_weights(own), {point.author for point in own}
            published = np.array([point.published for point in own])
            predicted = np.array([(point.without_series, point.without_author) for point in own]).T
            errors = (np.abs(predicted / published - 1) @ weights).tolist()
            inside = float(_inside(own, intervals) @ weights)
            found.append(Score(metric, len(own), len(authors), errors[0], errors[1], inside))
    return found


def coverages(points: Sequence[Point], intervals: dict[str, Factors]) -> list[Coverage]:
    found = []
    for level in LEVELS:
        if own := [point for point in _evidential(points) if point.level == level]:
            inside = float(_inside(own, intervals) @ _author_weights(own))
            found.append(Coverage(level, len(own), len({point.author for point in own}), inside))
    return found


def interval_factors(points: Sequence[Point]) -> Factors:
    """By level of evidence and figure, from the errors with the author left out.

    Few authors stand behind any one pair. So each figure has a scale, and each level a multiple of it.
    """
    points = _evidential(points)
    misses, weights = _misses(points), _author_weights(points)
    metrics, levels = (np.array([getattr(point, name) for point in points]) for name in ("metric", "level"))
    metrics[metrics == "step_ms"] = "tpot_ms"  # few authors time steps, and TPOT is mostly steps
    known = levels != "guess"
    scales = {
        metric: np.average(misses[at], weights=weights[at])
        for metric in np.unique(metrics[known]).tolist()
        for at in [known & (metrics == metric)]
    }
    scaled = misses / [scales[metric] for metric in metrics]
    found, multiple = {}, 0.0
    for level in LEVELS:
        own = [point for point in points if point.level == level]
        share = np.quantile(
            scaled[levels == level], INTERVAL_SHARE, weights=_author_weights(own), method="inverted_cdf"
        )
        multiple = max(multiple, share)
        found[level] = {
            metric: round(float(np.exp(multiple * scales[metric.replace("step", "tpot")])), 3)
            for metric in MEASURED
        }
    return found


def _evidential(points: Sequence[Point]) -> list[Point]:
    """Scored runs are too few where an answer is a guess, so informal ones count there."""
    return [point for point in points if point.use == "scored" or point.level == "guess"]


def _misses(points: Sequence[Point]) -> Any:
    return np.abs(np.log([point.without_author / point.published for point in points]))


def _author_weights(points: Sequence[Point]) -> Any:
    counts = Counter(point.author for point in points)
    return np.array([1 / counts[point.author] / len(counts) for point in points])


def _inside(points: Sequence[Point], intervals: dict[str, Factors]) -> Any:
    return _misses(points) <= np.log([intervals[point.author][point.level][point.metric] for point in points])
