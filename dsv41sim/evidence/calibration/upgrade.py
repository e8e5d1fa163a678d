"""A calibration that was made under another time model, fitted again under this one."""

import csv
from collections import defaultdict
from functools import cache, lru_cache
from itertools import takewhile
from math import prod

from dsv41sim.errors import InputError
from dsv41sim.evidence.calibration.user_fit import fit_factors, fit_runs, start
from dsv41sim.files import DATA, read_text
from dsv41sim.spec.calibration import Calibration, CalibrationFile, Measurement
from dsv41sim.spec.gpu import load_gpu
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing.constants import fit_id

# From benchmarks/first_release_answers.py. The columns are a run's fields, `metric`, `value` and slopes.
ANSWERS_FILE = DATA / "hardware/first_release_answers.csv"
_EFFICIENCIES = ("memory", "compute", "indexer_rate")  # a larger factor is faster
_LEAST_SHARE = 0.1  # of a time, that one factor leaves


class UpgradedFile(CalibrationFile):
    """Fitting needs the closed form, which rests on the time model, so the scenario carries the way here."""

    def load(self) -> Calibration:
        stored = super().load()
        is_stale = stored.is_fitted and stored.fit_id != fit_id()
        return _upgraded(stored.model_dump_json()) if is_stale else stored


def upgrading(scenario: Scenario) -> Scenario:
    """With a calibration that is fitted again when read, if the time model has changed."""
    path = scenario.calibration
    return scenario if path is None else scenario.model_copy(update={"calibration": UpgradedFile(path)})


@lru_cache(maxsize=8)
def _upgraded(document: str) -> Calibration:
    """Fitted to its runs or, in version 1, to what it said of usual ones. Failing that, it is as stored."""
    stored = Calibration.model_validate_json(document)
    try:
        return fit_runs(stored.measurements).calibration if stored.measurements else _rebuilt(stored)
    except InputError:  # its runs no longer start or fit, or its GPU is the user's own
        return stored


def _rebuilt(stored: Calibration) -> Calibration:
    """Its intervals stay the published ones, since these runs were never measured."""
    # Only runs with drafts moved this factor.
    drafts = stored.factors.get("acceptance_spread", 1) != 1
    rows = _answers().get((load_gpu(stored.gpu).name, stored.engine.strip().lower(), drafts), [])
    if not rows or stored.factors.keys() - rows[0].keys():
        return stored
    figures: dict[tuple[tuple[str, str], ...], dict[str, float]] = defaultdict(dict)
    for row in rows:
        run = tuple(takewhile(lambda cell: cell[0] != "metric", row.items()))
        figures[run][row["metric"]] = _calibrated(row, stored.factors)
    runs = [
        Measurement(scenario={name: value for name, value in run if value}, measured=measured)
        for run, measured in figures.items()
    ]
    factors = fit_factors([start(run) for run in runs], [run.measured for run in runs])
    return Calibration(gpu=stored.gpu, engine=stored.engine, factors=factors, runs=stored.runs)


def _calibrated(row: dict[str, str], factors: dict[str, float]) -> float:
    """The first release's figure under these factors. Each stretches its own share of the time."""
    slower = prod(
        max(1 + float(row[name] or 0) * ((1 / factor if name in _EFFICIENCIES else factor) - 1), _LEAST_SHARE)
        for name, factor in factors.items()
    )
    return float(row["value"]) * (1 / slower if row["metric"].endswith("_s") else slower)


@cache
def _answers() -> dict[tuple[str, str, bool], list[dict[str, str]]]:
    """By GPU, engine and whether it drafts."""
    found = defaultdict(list)
    for row in csv.DictReader(read_text(ANSWERS_FILE).splitlines()):
        found[row["gpu"], row["engine"], row["draft_tokens"] != "0"].append(row)
    return found
