import csv

import numpy as np
import pytest

import dsv41sim
from benchmarks.profiles import shares
from dsv41sim.evidence.calibration import scores
from dsv41sim.evidence.calibration.timing_fit import TimingFit
from dsv41sim.timing.constants import fitted
from dsv41sim.timing.kernel import kernels
from dsv41sim.timing.published import published_runs

LIMITS = {"step_ms": 0.06, "tpot_ms": 0.09, "output_tok_s": 0.10, "ttft_ms": 0.24}


@pytest.fixture(scope="module")
def fit():
    return TimingFit(published_runs())


def test_the_stored_constants_are_those_that_the_published_runs_give(fit):
    stored = fitted()["constants"]
    for scope, constants in fit.constants().items():
        assert constants == pytest.approx(stored[scope], rel=0.03), "run benchmarks/fit_timing.py"


@pytest.mark.slow
def test_left_out_errors_are_within_their_limits_and_no_worse_than_stored(fit):
    errors = np.abs(np.expm1(fit.left_out_errors(fit.groups("series"))))
    counted = np.array([run.scored and run.fields["gpu"] in scores.well_measured_gpus() for run in fit.runs])
    for score in dsv41sim.accuracy().scores:
        error = errors[counted & (fit.regression.metrics == score.metric)].mean()
        assert error == pytest.approx(score.error, abs=0.003), "run benchmarks/fit_timing.py"
        assert score.error <= LIMITS[score.metric]
        assert 0.70 <= score.coverage <= 0.95


def test_the_readme_states_the_stored_errors(request):
    readme = (request.config.rootpath / "README.md").read_text()
    for score in dsv41sim.accuracy().scores:
        assert f"| {score.error:.1%} | {score.author_error:.1%} |" in readme


@pytest.mark.parametrize("engine", ["vllm", "sglang", "deepinfer"])
def test_the_fit_wants_no_efficiency_above_one_on_blackwell(engine):
    base, own, table = fitted()["constants"]["all"], fitted()["constants"][engine], kernels("blackwell")
    table = table | {"moe": table["moe/w4a8_mxfp4_mxfp8"]}
    for family, side in (
        (family, side) for family in ("gemm", "moe", "attention", "indexer") for side in ("memory", "compute")
    ):
        multiple = base.get(f"{family}_{side}") or base[f"{family}_rate"]
        assert getattr(table[family], f"{side}_efficiency") * multiple * own[side] <= 1


def test_experts_take_about_the_time_that_profiles_show():
    for cases in shares().values():
        for case in cases:
            published_ms, predicted_ms = next(iter(case.values()))
            assert predicted_ms == pytest.approx(published_ms, rel=0.2)


def test_every_scored_run_is_in_the_table(shared):
    with open(shared / "measurements/serving.csv") as file:
        rows = [
            row for row in csv.DictReader(file) if row["scored"] and row["model"] == "deepseek-v4.1-flash"
        ]
    listed = sorted(
        (row["series"], metric, float(row[metric])) for row in rows for metric in row["scored"].split()
    )
    assert listed == sorted((p.series, p.metric, p.published) for p in dsv41sim.accuracy().points)
