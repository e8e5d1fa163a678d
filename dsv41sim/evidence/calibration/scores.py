"""Predictions of published runs that were left out of the fit: how they are made, stored and scored."""

import csv
import io
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from dsv41sim.files import DATA, all_or_nothing, read_text, write_text
from dsv41sim.spec.gpu import load_gpu
from dsv41sim.timing.constants import TIMING_FILE
from dsv41sim.timing.published import MEASURED, published_runs
from dsv41sim.timing.trust import LEVELS, well_measured_gpus

if TYPE_CHECKING:
    from dsv41sim.evidence.calibration.timing_fit import TimingFit

LEFT_OUT_FILE = DATA / "hardware/left_out.csv"
# Above 0.8, because the model's form was chosen with every published run in view.
INTERVAL_QUANTILE = 0.85
_HEADER = "# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.\n"


@dataclass(frozen=True)
class Point:
    """One published figure, and its prediction by fits that never saw its series or its author."""

    series: str
    gpu: str
    metric: str
    published: float
    without_series: float
    without_author: float


@dataclass(frozen=True)
class Score:
    metric: str
    figures: int
    error: float  # mean absolute relative error, each series left out in turn
    author_error: float  # the same, each author left out
    coverage: float  # inside an interval that is set from the other series' errors


def left_out_points(fit: "TimingFit") -> list[Point]:
    regression = fit.regression
    by_series = fit.left_out_errors(fit.groups("series"))
    by_author = fit.left_out_errors(fit.groups("author"))
    predictions = (regression.measured * np.exp([by_series, by_author])).T
    return [
        Point(
            run.series,
            run.fields["gpu"],
            str(metric),
            float(published),
            *(float(f"{p:.5g}") for p in predicted),
        )
        for run, metric, published, predicted in zip(
            fit.runs, regression.metrics, regression.measured, predictions, strict=True
        )
        if run.scored
    ]


def stored_points() -> list[Point]:
    rows = list(csv.reader(read_text(LEFT_OUT_FILE).splitlines()))[1:]
    return [Point(series, gpu, metric, *map(float, numbers)) for series, gpu, metric, *numbers in rows]


def headline(points: Sequence[Point]) -> list[Point]:
    """Without a series that is the only evidence for its GPU; that is reported apart."""
    return [point for point in points if point.gpu in well_measured_gpus()]


def _ratios(points: Sequence[Point], metric: str, column: str) -> Any:
    return np.array([getattr(point, column) / point.published for point in points if point.metric == metric])


def _factor(ratios: Any) -> float:
    return float(np.exp(np.quantile(np.abs(np.log(ratios)), INTERVAL_QUANTILE)))


def scores(points: Sequence[Point], reference: Sequence[Point]) -> list[Score]:
    """The errors of `points`. Their intervals come from `reference`."""
    found = []
    for metric in MEASURED:
        own = [point for point in points if point.metric == metric]
        if not own:
            continue
        ratios = _ratios(own, metric, "without_series")
        factors = {
            series: _factor(_ratios([p for p in reference if p.series != series], metric, "without_series"))
            for series in {point.series for point in own}
        }
        inside = np.abs(np.log(ratios)) <= np.log([factors[point.series] for point in own])
        author_error = np.abs(_ratios(own, metric, "without_author") - 1).mean()
        found.append(
            Score(
                metric, len(own), np.abs(ratios - 1).mean().item(), author_error.item(), inside.mean().item()
            )
        )
    return found


def interval_factors(fit: "TimingFit", points: Sequence[Point]) -> dict[str, dict[str, float]]:
    """By level of evidence. A guess errs as runs outside Blackwell do when their GPU is left out."""
    gpus = [run.fields["gpu"] for run in fit.runs]
    groups = [None if load_gpu(gpu).generation == "blackwell" else gpu for gpu in gpus]
    by_gpu = np.exp(fit.left_out_errors(groups))
    found: dict[str, dict[str, float]] = {level: {} for level in LEVELS}
    for metric in MEASURED:
        # Those runs time no steps, but TPOT is mostly steps.
        guesses = by_gpu[(fit.regression.metrics == metric.replace("step", "tpot")) & ~np.isnan(by_gpu)]
        ratios = [
            _ratios(headline(points), metric, column) for column in ("without_series", "without_author")
        ]
        factors = np.maximum.accumulate([_factor(each) for each in (*ratios, guesses)])
        for level, factor in zip(LEVELS, factors, strict=True):
            found[level][metric] = round(float(factor), 3)
    return found


def refit(write: bool = False) -> list[Point]:
    """Fit the constants and predict each left-out figure; with `write`, store both."""
    import yaml

    from dsv41sim.evidence.calibration.timing_fit import TimingFit

    fit = TimingFit(published_runs())
    points = left_out_points(fit)
    if write:
        document = {"constants": fit.constants(), "interval_factors": interval_factors(fit, points)}
        table = io.StringIO()
        csv.writer(table, lineterminator="\n").writerows(
            [[f.name for f in fields(Point)], *map(astuple, points)]
        )
        with all_or_nothing(TIMING_FILE, LEFT_OUT_FILE):
            write_text(TIMING_FILE, _HEADER + yaml.safe_dump(document, sort_keys=False))
            write_text(LEFT_OUT_FILE, table.getvalue())
    return points
