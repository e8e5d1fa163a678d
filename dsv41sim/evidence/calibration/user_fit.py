"""Fitting a few corrections to a user's own runs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.engines.registry import load_engine
from dsv41sim.errors import InputError
from dsv41sim.evidence.calibration.regression import NOISE, Regression, Unknown
from dsv41sim.memory.startup import Started, runnable
from dsv41sim.planning.points import timed
from dsv41sim.progress import tracked
from dsv41sim.queueing.predict import Predictor
from dsv41sim.spec.calibration import Calibration, Measurement
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import with_traffic
from dsv41sim.timing.constants import Scoped, constants, fit_id
from dsv41sim.timing.published import base_metric
from dsv41sim.timing.trust import published_evidence

# What most often differs between two servers, and by how much (a standard deviation of the logarithm).
SPREADS = {
    "launch": 0.3,
    "memory_overhead": 0.7,
    "compute_overhead": 0.7,
    "indexer_overhead": 0.6,
    "link_overhead": 0.5,
    "expert_unpack_gb_s": 0.3,
    "engram_read_us": 0.5,
    "step_ms": 0.5,
    "request_step_us": 0.7,
    "stream_row_us": 0.7,
    "eager_layer_us": 0.5,
    "piecewise_share": 0.5,
    "request_ms": 0.6,
    "prompt_token_us": 1.0,
    "acceptance_spread": 0.6,
}
UNKNOWNS = [Unknown("all", name, spread) for name, spread in SPREADS.items()]
# A user's runs share one set-up, so they agree with each other better than published ones do.
OWN_RUN_WEIGHT = 4.0
FOLDS = 5
MIN_INTERVAL_LOADS = 3
# Runs are refused past any of these. No published stock run is that far from its left-out prediction.
MAX_GAP_BEFORE = 4.0  # between measured and predicted, in the median
MAX_GAP_AFTER = 2.0  # the same for one run, once corrected
MAX_ERROR_AFTER = 0.25
CHECK = "Check model, gpu, n_gpus, the layout, draft_tokens and the units."
# What a run must state: one field of each group.
_NEEDED = (("gpu",), ("engine",), ("n_gpus", "tp", "dp"), ("input_tokens",), ("concurrency", "request_rate"))


class UserFit(NamedTuple):
    """The arrays have an entry for each measured figure. Ratios are predicted over measured."""

    calibration: Calibration
    runs: Any
    metrics: Any
    measured: Any
    before: Any
    after: Any
    left_out: Any  # None with a single load
    notes: list[str]


def fit_runs(runs: Sequence[Measurement]) -> UserFit:
    started = [start(run) for run in runs]
    setups = sorted({(deployment.gpu.name, deployment.engine.name) for deployment, _ in started})
    if len(setups) > 1:
        listing = ", ".join(f"{engine} on {gpu}" for gpu, engine in setups)
        raise InputError(
            f"A calibration is for one GPU and engine, and these runs have {listing}. Split them."
        )
    applies = Predictor(started).figures()
    measured = [
        {name: value for name, value in run.measured.items() if name in applies and applies[name][place] > 0}
        for place, run in enumerate(runs)
    ]
    if not any(measured):
        raise InputError("No measured figure applies to a pool of this role. Check role, or add step_ms.")
    regression = regression_for(started, _in_closed_form(started, measured, applies))
    logs = solve(regression)
    before, after = regression.errors(0 * logs), regression.errors(logs)
    _require_explained([run.label for run in runs], regression.runs, before, after)

    # Repeats of one load are left out together.
    scenarios = [repr(deployment.scenario) for deployment, _ in started]
    loads = np.unique(np.array(scenarios)[regression.runs], return_inverse=True)[1]
    left_out = _left_out_errors(regression, loads) if loads.any() else None
    calibration = Calibration(
        gpu=setups[0][0],
        engine=setups[0][1],
        factors=_factors(logs),
        runs=len(runs),
        fit_id=fit_id(),
        interval_factors={} if left_out is None else _interval_factors(regression.metrics, loads, left_out),
        measurements=tuple(_as_started(run, pair) for run, pair in zip(runs, started, strict=True)),
    )
    return UserFit(
        calibration,
        regression.runs,
        regression.metrics,
        np.array([value for figures in measured for value in figures.values()]),
        np.exp(before),
        np.exp(after),
        left_out=None if left_out is None else np.exp(left_out),
        notes=[note for deployment, _ in started for note in deployment.notes],
    )


def _in_closed_form(
    started: Sequence[Started], measured: Sequence[Mapping[str, float]], solved: Mapping[str, Any]
) -> list[dict[str, float]]:
    """The fit times the closed form. Its gap from a replay must not go into the factors."""
    points = timed(started, [published_evidence(deployment) for deployment, _ in started])
    return [
        {
            name: value * solved[name][place] / (point.figures[name] or solved[name][place])
            for name, value in figures.items()
        }
        for place, (figures, point) in enumerate(zip(measured, points, strict=True))
    ]


def fit_factors(started: Sequence[Started], measured: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The corrections alone, however well they explain the runs."""
    return _factors(solve(regression_for(started, measured)))


def _factors(logs: Any) -> dict[str, float]:
    return {name: float(f"{factor:.4g}") for name, factor in zip(SPREADS, np.exp(logs), strict=True)}


def regression_for(
    started: Sequence[Started], measured: Sequence[Mapping[str, float]], scoped: Scoped | None = None
) -> Regression:
    """Corrections to the fitted constants, or to `scoped`."""
    return Regression(started, measured, UNKNOWNS, constants([each for each, _ in started], scoped))


def solve(regression: Regression, used: Any = True) -> Any:
    """The logarithms of the corrections, from the measurements marked in `used`."""
    return regression.solve(OWN_RUN_WEIGHT * used * np.ones(len(regression.measured)))


def start(run: Measurement) -> Started:
    try:
        scenario = Scenario.parse(run.scenario | {"calibration": None})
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
    tp = min(scenario.n_gpus or 1, load_engine(scenario.engine or "").usual_tp)
    return scenario.model_copy(update={"tp": tp, "dp": (scenario.n_gpus or 1) // tp})


def _as_started(run: Measurement, started: Started) -> Measurement:
    """With the release and layout written out, so that the run means the same under later defaults."""
    fixed = {name: getattr(started[0].scenario, name) for name in ("engine_version", "tp", "dp")}
    return run.model_copy(update={"scenario": run.scenario | fixed})


def _require_explained(labels: Sequence[str], runs: Any, before: Any, after: Any) -> None:
    gap, error = np.exp(np.median(np.abs(before))), np.abs(np.expm1(after)).mean()
    run_gaps = {labels[run]: np.exp(np.abs(after[runs == run]).mean()) for run in np.unique(runs)}
    worst = max(run_gaps, key=run_gaps.__getitem__)
    faults = {
        f"they are {gap:,.1f} times off the prediction": gap > MAX_GAP_BEFORE,
        f"{worst} stays {run_gaps[worst]:,.1f} times off": run_gaps[worst] > MAX_GAP_AFTER,
        f"{error:.0%} of error is left": error > MAX_ERROR_AFTER,
    }
    for fault in (fault for fault, found in faults.items() if found):
        raise InputError(f"No calibration explains these runs: {fault}, so nothing was written. {CHECK}")


def _left_out_errors(regression: Regression, loads: Any) -> Any:
    folds, errors = loads % FOLDS, np.empty(len(loads))
    for fold in tracked(np.unique(folds), "Fitting without each run"):
        errors[folds == fold] = regression.errors(solve(regression, folds != fold))[folds == fold]
    return errors


def _interval_factors(metrics: Any, loads: Any, errors: Any) -> dict[str, float]:
    """Student's 80% interval for one more run. It is never narrower than repeats of a run differ."""
    from scipy.special import stdtrit

    found, kinds = {}, np.array([base_metric(metric) for metric in metrics])
    for metric, noise in NOISE.items():
        own = kinds == metric
        if (count := len(np.unique(loads[own]))) >= MIN_INTERVAL_LOADS:
            spread = max(np.sqrt(np.mean(errors[own] ** 2)), noise)
            found[metric] = round(float(np.exp(stdtrit(count, 0.9) * spread)), 3)
    return found
