"""`diagnose`: does a running server perform as it should, what binds, and what to change."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike as OsPath
from typing import Any

from dsv41sim.api.inputs import ScenarioLike, read_inputs
from dsv41sim.files import PathLike
from dsv41sim.planning.diagnosis.diagnosis import diagnosis
from dsv41sim.readers.benchmarks.runs import read_runs
from dsv41sim.readers.metrics import read_metrics
from dsv41sim.report.results.diagnose import DiagnoseResult, diagnose_result


def diagnose(
    *results: PathLike,
    metrics: PathLike | Sequence[PathLike] | None = None,
    scenario: ScenarioLike = None,
    **fields: Any,
) -> DiagnoseResult:
    """Measured beside expected, the causes that bind, and changes ranked by their predicted gain.

    `results` are benchmark files, and `metrics` one saved /metrics page or two. `command` and `log`
    describe the server, as do scenario fields. With nothing measured, give the load.
    """
    inputs = read_inputs(scenario, fields)
    runs = [run for path in results for run in read_runs(path, fields.get("model"))]
    scrapes = [metrics] if isinstance(metrics, str | OsPath) else metrics
    launched = fields.get("command") is not None or fields.get("log") is not None
    found = diagnosis(inputs.scenario, runs, read_metrics(scrapes) if scrapes else None, launched)
    return diagnose_result(replace(found, notes=[*inputs.notes, *found.notes]))
