"""`calibrate`: fit the time model to your own benchmark runs."""

from pathlib import Path
from typing import Any

from dsv41sim.api.inputs import ScenarioLike, merged
from dsv41sim.errors import InputError
from dsv41sim.evidence.calibration.user_fit import fit_runs
from dsv41sim.files import PathLike, all_or_nothing
from dsv41sim.readers.benchmarks.runs import Run, read_runs
from dsv41sim.report.results.calibrate import CalibrationResult, calibration_result
from dsv41sim.spec.calibration import Calibration, Measurement

MAX_RUNS = 2000


def calibrate(
    *files: PathLike, output: PathLike | None = None, scenario: ScenarioLike = None, **fields: Any
) -> CalibrationResult:
    """Fit to benchmark results, or to the runs in a calibration file, and write a calibration to `output`.

    Scenario fields state what the files leave out, and win over what they say.
    """
    with all_or_nothing(output):
        runs = [run for file in files for run in _runs(file, fields.get("model"))]
        if not 0 < len(runs) <= MAX_RUNS:
            raise InputError(f"Give benchmark files that hold 1 to {MAX_RUNS:,} runs, not {len(runs):,}.")
        given = merged(scenario, fields)
        stated = given.set_fields() | ({"model": given.model} if fields.get("model") else {})
        distinct = {repr((sorted(run.fields.items()), sorted(run.measured.items()))): run for run in runs}
        notes = [note for run in runs for note in run.notes]
        if copies := len(runs) - len(distinct):
            notes.append(f"Exact copies of another run are left out: {copies}.")
        fit = fit_runs([_measurement(run, stated) for run in distinct.values()])
        if output is not None:
            fit.calibration.save(output)
        return calibration_result(fit, output, notes)


def _runs(file: PathLike, model: str | None) -> list[Run]:
    if Path(file).suffix.lower() not in (".yaml", ".yml"):
        return read_runs(file, model)
    if not (stored := Calibration.load(file).measurements):
        raise InputError(f"{file} does not store its runs. Give the benchmark results that it was made from.")
    return [Run(run.label, run.scenario, run.measured) for run in stored]


def _measurement(run: Run, stated: dict[str, Any]) -> Measurement:
    try:
        scenario = merged(run.fields, stated)
    except InputError as error:
        raise InputError(f"{run.label}: {error}") from None
    fields = scenario.model_dump(mode="json", exclude_defaults=True, exclude={"calibration"})
    return Measurement(label=run.label, scenario=fields, measured=run.measured)
