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
# Above 0.8, because the model's form was chosen with every published run in view.
INTERVAL_SHARE = 0.85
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
            authors = [point.author for point in own]
            weights = _author_weights(authors)
            published = np.array([point.published for point in own])
            predicted = np.array([(point.without_series, point.without_author) for point in own]).T
            errors = (np.abs(predicted / published - 1) @ weights).tolist()
            inside = float(_inside(own, intervals) @ weights)
            found.append(Score(metric, len(own), len(set(authors)), errors[0], errors[1], inside))
    return found


def coverages(points: Sequence[Point], intervals: dict[str, Factors]) -> list[Coverage]:
    found = []
    for level in LEVELS:
        if own := [point for point in _evidential(points) if point.level == level]:
            authors = [point.author for point in own]
            inside = float(_inside(own, intervals) @ _author_weights(authors))
            found.append(Coverage(level, len(own), len(set(authors)), inside))
    return found


def interval_factors(points: Sequence[Point]) -> Factors:
    """From the errors with the author left out. No level is narrower than the one before it.

    Few authors stand behind a `measured` or `related` figure, so those share a scale for each figure, and
    each level has one multiple of it. Few time steps, which take TPOT's factors.
    """
    points = _evidential(points)
    authors, levels = np.array([(point.author, point.level) for point in points]).T
    metrics = np.array([point.metric.replace("step", "tpot") for point in points])
    misses, guess = _misses(points), levels == "guess"

    def quantile(values: Any, at: Any) -> Any:
        weights = _author_weights(authors[at])
        return np.quantile(values[at], INTERVAL_SHARE, weights=weights, method="inverted_cdf")

    names, places = np.unique(metrics, return_inverse=True)
    known = [~guess & (metrics == name) for name in names]
    scales = np.array([misses[at] @ _author_weights(authors[at]) for at in known])
    widths = [scales * quantile(misses / scales[places], levels == level) for level in LEVELS[:-1]]
    widths.append([quantile(misses, guess & (metrics == name)) for name in names])
    columns = dict(zip(names, np.exp(np.maximum.accumulate(widths)).round(3).T.tolist(), strict=True))
    return {
        level: {metric: columns[metric.replace("step", "tpot")][row] for metric in MEASURED}
        for row, level in enumerate(LEVELS)
    }


def _evidential(points: Sequence[Point]) -> list[Point]:
    """Scored runs are too few where an answer is a guess, so informal ones count there."""
    return [point for point in points if point.use == "scored" or point.level == "guess"]


def _misses(points: Sequence[Point]) -> Any:
    return np.abs(np.log([point.without_author / point.published for point in points]))


def _author_weights(authors: Any) -> Any:
    _, places, counts = np.unique(authors, return_inverse=True, return_counts=True)
    return 1 / (counts[places] * len(counts))


def _inside(points: Sequence[Point], intervals: dict[str, Factors]) -> Any:
    return _misses(points) <= np.log([intervals[point.author][point.level][point.metric] for point in points])
