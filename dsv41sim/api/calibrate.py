"""`calibrate`: fit the time model to your own benchmark runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsv41sim.api.inputs import ScenarioLike, merged
from dsv41sim.errors import InputError
from dsv41sim.evidence.calibration import user_fit as fitting
from dsv41sim.files import PathLike, all_or_nothing
from dsv41sim.memory.startup import Started, runnable
from dsv41sim.progress import tracked
from dsv41sim.queueing.predict import Predictor
from dsv41sim.readers.benchmarks.runs import Run, read_runs
from dsv41sim.report.charts import Chart, Series, agreement
from dsv41sim.report.result import Result
from dsv41sim.report.serving import METRIC_LABELS
from dsv41sim.report.view import Block, Table, percent
from dsv41sim.spec.calibration import Calibration
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import with_traffic

MAX_RUNS = 2000
FOLDS = 5
MAX_ERROR_AFTER = 1.0
SUSPECT_RATIO = 2.5  # between measured and predicted: more than published runs of one set-up differ by
# What a run must state: one field of each group.
_NEEDED = (("gpu",), ("engine",), ("n_gpus", "tp", "dp"), ("input_tokens",), ("concurrency", "request_rate"))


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
    error_left_out: float | None  # on runs left out in turn; None with a single run
    warning: str
    figures: list[Figure]
    notes: list[str]

    def records(self) -> Sequence[Any]:
        return self.figures

    def view(self) -> Sequence[Block]:
        left_out = "One run cannot show how the fit carries over: add another load."
        if self.error_left_out is not None:
            left_out = f"On runs left out of the fit in turn it is {percent(self.error_left_out)}."
        saved = f"Wrote {self.output}: give it to any command with --calibration." if self.output else ""
        rows = [[f.run, METRIC_LABELS[f.metric], f.measured, f.before, f.after] for f in self.figures]
        return [
            f"Calibrated {self.calibration.engine} on {self.calibration.gpu}. "
            f"The mean error on your runs goes from {percent(self.error_before)} "
            f"to {percent(self.error_after)}. {left_out}\n{saved}".strip(),
            self.warning,
            Table(["Run", "Figure", "Measured", "Before", "After"], rows),
            "\n".join(self.notes),
        ]

    def charts(self) -> Sequence[Chart]:
        measured = [figure.measured for figure in self.figures]
        series = [
            Series(name, measured, [getattr(figure, name) for figure in self.figures], points=True)
            for name in ("before", "after")
        ]
        return agreement("Predicted against measured", "measured", "ms or tokens/s", series)


def calibrate(
    *files: PathLike, output: PathLike | None = None, scenario: ScenarioLike = None, **fields: Any
) -> CalibrationResult:
    """Fit to benchmark results, and write a calibration file to `output`.

    Scenario fields state what the files leave out, and win over what they say.
    """
    with all_or_nothing(output):
        runs = [run for file in files for run in read_runs(file, fields.get("model"))]
        return _calibrate(runs, output, scenario, fields)


def _calibrate(
    runs: list[Run], output: PathLike | None, scenario: ScenarioLike, fields: dict[str, Any]
) -> CalibrationResult:
    if not 0 < len(runs) <= MAX_RUNS:
        raise InputError(f"Give benchmark files that hold 1 to {MAX_RUNS:,} runs, not {len(runs):,}.")
    given = merged(scenario, fields)
    stated = given.set_fields() | ({"model": given.model} if fields.get("model") else {})
    started = [_start(run, stated) for run in runs]
    setups = sorted({(deployment.gpu.name, deployment.engine.name) for deployment, _ in started})
    if len(setups) > 1:
        listing = ", ".join(f"{engine} on {gpu}" for gpu, engine in setups)
        raise InputError(
            f"A calibration is for one GPU and engine, and these runs have {listing}. Split them."
        )
    applies = Predictor(started).figures()
    measured = [
        {name: v for name, v in run.measured.items() if applies[name][i] > 0} for i, run in enumerate(runs)
    ]
    if not any(measured):
        raise InputError("No measured figure applies to a pool of this role. Check role, or add step_ms.")
    regression = fitting.regression_for(started, measured)
    logs = fitting.solve(regression)
    before, after = np.exp(regression.errors(0 * logs)), np.exp(regression.errors(logs))
    if (left := np.abs(after - 1).mean().item()) > MAX_ERROR_AFTER:
        raise InputError(
            f"No calibration explains these runs: {percent(left)} of error is left, so nothing was written. "
            "Check model, gpu, n_gpus, the layout and draft_tokens."
        )
    calibration = Calibration(
        gpu=setups[0][0], engine=setups[0][1], factors=fitting.factors(logs), runs=len(runs)
    )
    if output is not None:
        calibration.save(output)
    figures = zip(regression.runs, regression.metrics, regression.measured, before, after, strict=True)
    notes = [
        note
        for run, (deployment, _) in zip(runs, started, strict=True)
        for note in (*run.notes, *deployment.notes)
    ]
    return CalibrationResult(
        calibration,
        output=None if output is None else str(output),
        error_before=np.abs(before - 1).mean().item(),
        error_after=left,
        error_left_out=_left_out_error(regression) if len(runs) > 1 else None,
        warning=_warning(before),
        figures=[
            Figure(runs[i].label, str(name), *(v * np.array([1, b, a])).tolist())
            for i, name, v, b, a in figures
        ],
        notes=list(dict.fromkeys(notes)),
    )


def _warning(ratios: Any) -> str:
    gap = np.exp(np.median(np.abs(np.log(ratios))))
    if gap < SUSPECT_RATIO:
        return ""
    return (
        f"These runs are {gap:.1f} times off the uncalibrated prediction, so they may be of another set-up. "
        "Check model, gpu, n_gpus, the layout and draft_tokens before you rely on this."
    )


def _start(run: Run, stated: dict[str, Any]) -> Started:
    try:
        scenario = merged(run.fields, stated).model_copy(update={"calibration": None})
        missing = [group[0] for group in _NEEDED if not any(getattr(scenario, name) for name in group)]
        if missing:
            options = " ".join(f"--{name.replace('_', '-')} X" for name in missing)
            raise InputError(f"it does not state {', '.join(missing)}. Add {options}.")
        deployment, memory = runnable(with_traffic(_whole_server(scenario)))
        if not memory.fits:
            raise InputError(f"as described, this server would not start. {memory.reason} Check its options.")
    except InputError as error:
        raise InputError(f"{run.label}: {error}") from None
    return deployment, memory


def _whole_server(scenario: Scenario) -> Scenario:
    """A benchmark talks to one server, so a GPU count without a layout is that server's."""
    if scenario.tp or scenario.dp or scenario.ep or scenario.pp:
        return scenario
    tp = 1 if scenario.engine == "deepinfer" else min(scenario.n_gpus or 1, 8)
    return scenario.model_copy(update={"tp": tp, "dp": (scenario.n_gpus or 1) // tp})


def _left_out_error(regression: Any) -> float:
    folds, errors = regression.runs % FOLDS, np.empty(len(regression.runs))
    for fold in tracked(np.unique(folds), "Fitting without each run"):
        errors[folds == fold] = regression.errors(fitting.solve(regression, folds != fold))[folds == fold]
    return np.abs(np.expm1(errors)).mean().item()
