"""The whole refit: the constants, each left-out prediction, and the intervals that follow."""

import csv
import io
from dataclasses import astuple, fields

import numpy as np
import yaml

from dsv41sim.evidence.calibration.scores import LEFT_OUT_FILE, Point, interval_factors
from dsv41sim.evidence.calibration.timing_fit import TimingFit
from dsv41sim.files import all_or_nothing, write_text
from dsv41sim.timing.constants import TIMING_FILE
from dsv41sim.timing.published import base_metric, published_runs
from dsv41sim.timing.trust import published_evidence

# For a fit that starts from the full one. Only losing a scored author moves it far.
AUTHOR_TANGENTS = 6
SERIES_TANGENTS = 1
_HEADER = "# Written by benchmarks/fit_timing.py from hardware/published_runs.csv. See docs/accuracy.md.\n"


def left_out_points(fit: TimingFit) -> list[Point]:
    """Of every figure but the tuned forks'. An informal series is left out with its author."""
    runs, regression = fit.runs, fit.regression
    authors, series = [run.author for run in runs], [run.series for run in runs]
    scored = {run.author for run in runs if run.scored}
    informal = {run.author for run in runs if run.build != "tuned fork"} - scored
    by_author = np.fmax(
        fit.left_out_errors(authors, sorted(scored), AUTHOR_TANGENTS),
        fit.left_out_errors(authors, sorted(informal), SERIES_TANGENTS),
    )
    by_series = fit.left_out_errors(
        series, sorted({run.series for run in runs if run.scored}), SERIES_TANGENTS
    )
    by_series = np.where(np.isnan(by_series), by_author, by_series)
    figures = (regression.measured * np.exp([0 * by_author, by_series, by_author])).T.tolist()
    return [
        Point(
            run.series,
            run.author,
            run.fields["gpu"],
            run.build,
            "scored" if run.scored else "informal",
            published_evidence(deployment, without_author=run.author).level,
            base_metric(str(metric)),
            published,
            *(float(f"{value:.5g}") for value in predicted),
        )
        for run, deployment, metric, (published, *predicted) in zip(
            runs, fit.deployments, regression.metrics, figures, strict=True
        )
        if run.build != "tuned fork"
    ]


def refit(write: bool = False) -> list[Point]:
    """Fit the constants and predict each left-out figure; with `write`, store both."""
    fit = TimingFit(published_runs())
    points = left_out_points(fit)
    if write:
        document = {"constants": fit.constants(), "interval_factors": interval_factors(points)}
        table = io.StringIO()
        header = [field.name for field in fields(Point)]
        csv.writer(table, lineterminator="\n").writerows([header, *map(astuple, points)])
        with all_or_nothing(TIMING_FILE, LEFT_OUT_FILE):
            write_text(TIMING_FILE, _HEADER + yaml.safe_dump(document, sort_keys=False))
            write_text(LEFT_OUT_FILE, table.getvalue())
    return points
