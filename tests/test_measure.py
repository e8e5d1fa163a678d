"""`measure` on the CPU, and as much of its GPU path as runs without one. No test judges a time."""

from dataclasses import astuple
from unittest.mock import patch

import pytest

import dsv41sim
from dsv41sim import files
from dsv41sim.cost.kernel import Kernel, kernel_us
from dsv41sim.readers.config import load_model
from dsv41sim.tiny.shapes import small

torch = pytest.importorskip("torch")

from dsv41sim.evidence import measure, measure_runs  # noqa: E402
from dsv41sim.evidence.measure_operators import Operands, disagreement  # noqa: E402
from dsv41sim.tiny.backends import TORCH, triton_backend  # noqa: E402
from dsv41sim.tiny.generate import prefill, random_prompt, step  # noqa: E402
from dsv41sim.tiny.network import Network  # noqa: E402

MODEL = small(load_model(), index_topk=16)


def test_a_quick_run_saves_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.setattr("dsv41sim.api.measure.load_model", lambda: MODEL)
    run = measure_runs.Run
    plan = measure_runs.Experiment(
        MODEL, [run(1, 40, 2, 1)] * 2 + [run(1, 40, 9, 9)], [run(2, 0, 20, 8, True)] * 8, {}
    )
    monkeypatch.setattr(measure, "experiment", lambda *_: plan)
    result = dsv41sim.measure(tmp_path / "cpu.yaml", "cpu", quick=True)
    saved = files.read_yaml(tmp_path / "cpu.yaml")
    assert result.ok and saved["complete"] and saved["format"] == 1
    assert saved["timings"] == result.timings and len(result.comparisons) == 1
    assert {row["family"] for row in result.timings} == {"gemm", "moe", "attention", "indexer", "topk", "mhc"}
    assert list(result.timings[0]) == ["family", "name", "shape", "bytes", "flops", "precision", "time_us"]
    assert "No Triton kernel ran" in str(result) and result.charts()


def test_a_wrong_kernel_and_a_failed_step_are_saved_and_stop_nothing(tmp_path, monkeypatch):
    def out_of_memory(*_):
        raise torch.OutOfMemoryError("no room")

    monkeypatch.setattr(measure, "fit_and_predict", out_of_memory)
    run = measure.Measurement(MODEL, "cpu", quick=True)
    run.backend = type(TORCH)(**vars(TORCH) | {"attend": lambda *args: 1.1 * TORCH.attend(*args)})
    saved = run.run(tmp_path / "cpu.yaml")
    assert [check["name"] for check in saved["checks"] if not check["ok"]] == ["sparse_attention"]
    assert saved["failures"] == [{"step": "whole runs", "error": "OutOfMemoryError: no room"}]
    assert saved["kernels"] and all(row["bound_us"] > 0 for row in saved["kernels"])


def test_bad_input_is_refused_before_any_work(cli, tmp_path):
    assert "Cannot write" in cli("measure", "--out", tmp_path / "no" / "file.yaml").stderr
    assert "Use cpu or cuda" in cli("measure", "--device", "tpu").stderr


def test_the_fit_recovers_known_constants():
    true = Kernel(5.0, 2000.0, 400_000.0)
    sizes = [(size, work) for size in (1e4, 1e7, 1e9) for work in (1e5, 1e9, 1e12)]
    timed = [([(3, size, work)], 3 * kernel_us(true, size / 1e3, work / 1e3)) for size, work in sizes]
    assert astuple(measure_runs.fit_kernel(timed)) == pytest.approx(astuple(true), rel=1e-3)


@pytest.mark.parametrize("gpu", [False, True])
def test_no_predicted_run_has_the_size_of_a_fitted_one(gpu):
    plan = measure_runs.experiment(load_model(), gpu)
    fitted, predicted = (
        {(run.batch, start, stop) for run in runs for start, stop, _ in run.passes()}
        for runs in (plan.fitted, plan.predicted)
    )
    assert not fitted & predicted


def test_disagreement_sees_a_wrong_mask_and_a_nan():
    twin = torch.tensor([1.0, -torch.inf])
    assert disagreement(twin.clone(), twin) == 0
    assert all(disagreement(torch.tensor(wrong), twin) > 1 for wrong in ([1.0, 0], [torch.nan, -torch.inf]))


def test_the_fp8_product_runs():
    case = Operands(MODEL, "cpu", torch.bfloat16).gemm("any", 1, 32, 64, fp8=True)
    assert case.run(TORCH).shape == (1, 32) and case.bytes == 64 + 32 * 64 + 2 * 32


def test_a_pass_with_kernels_never_reads_a_value_back():
    """A CUDA graph needs that. Meta tensors hold no values, so any read would raise."""
    triton = pytest.importorskip("triton")
    network = Network(MODEL, dtype=torch.bfloat16, device="meta", backend=triton_backend())
    state, prompt = network.new_state(40, batch=2), random_prompt(network, 33, batch=2)
    with patch.object(triton.JITFunction, "run") as launch:
        prefill(network, state, prompt, replay=7)
        assert step(network, state, prompt[:, :1]).dtype == torch.bfloat16
    assert launch.called
