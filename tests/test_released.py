"""Files that the first release wrote or read. They stay as they are, and must always open whole."""

import json
import shutil
from dataclasses import fields
from pathlib import Path

import pytest
import yaml

from benchmarks.operator_fit import add_measured
from dsv41sim import Scenario
from dsv41sim.readers.config import load_model
from dsv41sim.report.results.measure import MeasureResult
from dsv41sim.spec.calibration import Calibration
from dsv41sim.spec.gpu import Gpu
from dsv41sim.spec.presets import load_preset
from dsv41sim.spec.workload import Workload

RELEASED = Path(__file__).parent / "data/released"


@pytest.fixture
def answer(cli, monkeypatch):
    monkeypatch.chdir(RELEASED)

    def run(line, exit_code=0):
        ran = cli(*line.split(), "--json")
        assert ran.exit_code == exit_code, ran.output
        return json.loads(ran.stdout)

    return run


def stored(name):
    document = yaml.safe_load((RELEASED / name).read_text())
    return {key: value for key, value in document.items() if key != "version"}


def lost(wanted, found):
    return {key: found.get(key) for key, value in wanted.items() if found.get(key) != value}


def test_the_copies_are_unchanged(shared):
    for original in (shared / "released").iterdir():
        assert (RELEASED / original.name).read_bytes() == original.read_bytes()


def test_scenario(answer, tmp_path):
    found = answer(f"fit --scenario scenario.yaml --save {tmp_path}/again.yaml")
    assert not lost(stored("scenario.yaml"), found["scenario"])
    assert found["breakdown"]["routed experts"] == 48_129_638_400  # 256 experts on 4 GPUs
    assert Scenario.load(tmp_path / "again.yaml") == Scenario.load("scenario.yaml")


def test_claims(answer):
    """The third claim is 0.1.0's own figure, which left out that vLLM's default kernel pads the experts."""
    claims = answer("check claims.yaml", exit_code=1)["claims"]
    assert [(claim["id"], claim["status"], claim["stated"], claim["unit"]) for claim in claims] == [
        ("kv-per-token", "pass", 890, "B"),
        ("longest-cache", "pass", 0.87, "GiB"),
        ("weights", "fail", 75, "GiB"),
    ]
    assert (claims[2]["low"], claims[2]["high"]) == (71.25, 78.75)


def test_model(answer):
    found = answer("model model.yaml")
    sizes = (found["checkpoint_bytes"], found["total_params"], found["kv_bytes_per_position"])
    assert sizes == (510_286_023_000, 763_205_315_794, 890)
    assert not lost(stored("model.yaml"), load_model("model.yaml").model_dump(mode="json"))


def test_gpu(answer):
    found = answer("estimate --gpu gpu.yaml --tp 8")
    assert found["usd_per_hour"] == pytest.approx(8 * 2.9)
    assert sum(answer("fit --gpu gpu.yaml --tp 8")["breakdown"].values()) == pytest.approx(143_771 * 2**20)
    assert not lost(stored("gpu.yaml"), load_preset(Gpu, "hardware/gpus", "gpu.yaml").model_dump(mode="json"))


def test_workload(answer):
    found = answer("estimate --tp 4 --workload workload.yaml")["scenario"]
    load = {"input_tokens": 77_000, "cached_tokens": 73_920, "output_tokens": 600, "concurrency": 64}
    assert not lost(load, found)
    assert not lost(stored("workload.yaml"), load_preset(Workload, "workloads", "workload.yaml").model_dump())


def test_deployment(answer):
    found, wanted = answer("simulate --deployment deployment.yaml --requests 20"), stored("deployment.yaml")
    assert [lost(*pair) for pair in zip(wanted["pools"], found["pools"], strict=True)] == [{}, {}]
    assert not lost(wanted["tiers"], found["tiers"])
    assert (found["router"], found["completed"]) == ("least_loaded", 20)


@pytest.mark.parametrize("option", [1, 2])
def test_plan(answer, option):
    found = answer(f"simulate --deployment plan.json --option {option} --requests 20")
    (wanted,) = json.loads(Path("plan.json").read_text())["options"][option - 1]["pools"]
    traffic = {"workload", "input_tokens", "cached_tokens", "output_tokens", "images", "lengths", "arrivals"}
    assert set(lost(wanted, found["pools"][0])) <= {*traffic, "concurrency"}
    assert (found["concurrency"], found["completed"]) == (256, 20)


RUNS = {1: (2.2, 70, 430), 16: (5.1, 105, 2950), 128: (14.5, 220, 8500)}


def test_runs(answer, tmp_path):
    found = answer(
        f"calibrate runs.csv --gpu b200 --engine vllm --tp 4 --draft-tokens 5 -o {tmp_path}/c.yaml"
    )
    assert sorted(figure["measured"] for figure in found["figures"]) == sorted(sum(RUNS.values(), ()))


CALIBRATED = "estimate --gpu b200 --tp 4 --draft-tokens 5 --input-tokens 2048 --output-tokens 512"


def test_calibration_still_corrects_the_runs_that_it_was_fitted_to(answer):
    assert not lost(stored("calibration.yaml"), Calibration.load("calibration.yaml").model_dump())

    def errors(concurrency, options=""):
        found = answer(f"{CALIBRATED} --concurrency {concurrency} {options}")
        figures = (found["tpot_ms"], found["ttft_ms"], found["output_tok_s"])
        return [abs(figure / value - 1) for figure, value in zip(figures, RUNS[concurrency], strict=True)]

    after = {concurrency: errors(concurrency, "--calibration calibration.yaml") for concurrency in RUNS}
    tpot, ttft, throughput = after[128]
    assert max(*after[1], *after[16], tpot, throughput) < 0.1
    assert ttft < min(0.3, errors(128)[1])


def test_calibration_asks_for_a_new_fit_and_claims_no_measured_interval(answer):
    line = f"{CALIBRATED} --concurrency 16 --engine-version 0.32.0"
    assert answer(line)["evidence"]["level"] == "measured"
    found = answer(f"{line} --calibration calibration.yaml")
    assert found["evidence"]["level"] == "related" and not found["evidence"].get("calibrated")
    assert any("Calibrate again" in note for note in found["notes"])


@pytest.mark.parametrize("command", ["session", "speculate"])
def test_calibration_for_another_engine_is_said_not_to_apply(answer, command):
    found = answer(f"{command} --gpu b200 --tp 4 --engine sglang --calibration calibration.yaml")
    assert any("not applied" in note for note in found["notes"])


def test_measurements(tmp_path):
    import pandas

    document = stored("measured.yaml") | {"path": "measured.yaml"}
    assert "6 operator timings" in str(
        MeasureResult(**{f.name: document[f.name] for f in fields(MeasureResult)})
    )
    copy = Path(shutil.copy(RELEASED / "measured.yaml", tmp_path))
    assert add_measured(pandas.DataFrame(), tmp_path).empty  # a CPU's times never enter the fit
    copy.write_text(copy.read_text().replace("CPU (x86_64)", "b200").replace("type: cpu", "type: cuda"))
    times_us = add_measured(pandas.DataFrame(), tmp_path)["time_us"].tolist()
    assert times_us == [row["time_us"] for row in document["timings"]]
