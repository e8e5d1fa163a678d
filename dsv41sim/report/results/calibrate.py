"""The result of `calibrate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsv41sim.evidence.calibration.user_fit import CHECK, MIN_INTERVAL_LOADS, UserFit
from dsv41sim.files import PathLike
from dsv41sim.report.charts import Chart, Series, agreement
from dsv41sim.report.result import Result
from dsv41sim.report.serving import METRIC_LABELS
from dsv41sim.report.view import Block, Table, percent
from dsv41sim.spec.calibration import Calibration

SUSPECT_GAP = 2.0  # between measured and predicted: more than published runs of one set-up differ by


@dataclass(frozen=True)
class Figure:
    run: str
    metric: str
    measured: float
    before: float
    after: float


@dataclass(frozen=True)
class CalibrationResult(Result):
    """Errors are mean absolute relative ones."""

    calibration: Calibration
    output: str | None
    error_before: float
    error_after: float  # on the runs that were fitted
    error_left_out: float | None  # on runs left out in turn; None with a single load
    warning: str
    figures: list[Figure]
    notes: list[str]

    def records(self) -> Sequence[Any]:
        return self.figures

    def view(self) -> Sequence[Block]:
        left_out = "One load cannot show how the fit carries over."
        if self.error_left_out is not None:
            left_out = f"On runs left out of the fit in turn it is {percent(self.error_left_out)}."
        intervals = f"With {MIN_INTERVAL_LOADS} loads or more, intervals would come from your own runs."
        if factors := self.calibration.interval_factors:
            listing = ", ".join(f"{METRIC_LABELS[metric]} {factor:.2f}" for metric, factor in factors.items())
            intervals = f"Near these runs, the 80% intervals are now these factors each way: {listing}."
        saved = f"Wrote {self.output}: give it to any command with --calibration." if self.output else ""
        rows = [[f.run, METRIC_LABELS[f.metric], f.measured, f.before, f.after] for f in self.figures]
        return [
            f"Calibrated {self.calibration.engine} on {self.calibration.gpu}. "
            f"The mean error on your runs goes from {percent(self.error_before)} "
            f"to {percent(self.error_after)}. {left_out} {intervals}\n{saved}".strip(),
            self.warning,
            Table(["Run", "Figure", "Measured", "Before", "After"], rows),
            "\n".join(self.notes),
        ]

    def charts(self) -> Sequence[Chart]:
        measured = [figure.measured for figure in self.figures]
        series = [
            Series("before", measured, [figure.before for figure in self.figures], points=True),
            Series("after", measured, [figure.after for figure in self.figures], points=True),
        ]
        return agreement("Predicted against measured", "measured", "ms or tokens/s", series)


def calibration_result(fit: UserFit, output: PathLike | None, notes: Sequence[str]) -> CalibrationResult:
    labels = [run.label for run in fit.calibration.measurements]
    figures = (fit.measured * np.array([np.ones_like(fit.before), fit.before, fit.after])).T.tolist()
    gap, warning = np.exp(np.median(np.abs(np.log(fit.before)))), ""
    if gap >= SUSPECT_GAP:
        warning = (
            f"These runs are {gap:.1f} times off the uncalibrated prediction, "
            f"so they may be of another set-up. {CHECK}"
        )
    return CalibrationResult(
        fit.calibration,
        output=None if output is None else str(output),
        error_before=_mean_error(fit.before),
        error_after=_mean_error(fit.after),
        error_left_out=None if fit.left_out is None else _mean_error(fit.left_out),
        warning=warning,
        figures=[
            Figure(labels[run], str(metric), *values)
            for run, metric, values in zip(fit.runs, fit.metrics, figures, strict=True)
        ],
        notes=list(dict.fromkeys([*notes, *fit.notes])),
    )


def _mean_error(ratios: Any) -> float:
    return float(np.abs(ratios - 1).mean())
