"""`measure` on the CPU, and as much of its GPU path as runs without one. No test judges a time."""

import sys
from contextlib import nullcontext
from dataclasses import astuple, replace
from itertools import cycle
from types import SimpleNamespace
from unittest.mock import call, create_autospec, patch

import pandas
import pytest

import dsv41sim
from benchmarks.operator_fit import add_measured
from dsv41sim import files
from dsv41sim.readers.config import load_model
from dsv41sim.timing.kernel import Kernel, kernel_us
from dsv41sim.tiny.shapes import small

torch = pytest.importorskip("torch")

from dsv41sim.evidence.measure import measurement as measure  # noqa: E402
from dsv41sim.evidence.measure import runs as measure_runs  # noqa: E402
from dsv41sim.evidence.measure import timer as measure_timer  # noqa: E402
from dsv41sim.evidence.measure.operators import Operands, disagreement  # noqa: E402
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
    assert result.ok and not saved["complete"] and saved["format"] == 1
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


class _OnCpu(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        moved = {"device": "cpu"} if (kwargs or {}).get("device") == "cuda" else {}
        return func(*args, **(kwargs or {}) | moved)


@pytest.fixture
def cuda(monkeypatch):
    """Stand-ins for torch.cuda. A graph takes 0.1 ms, or 0.25 with the calls."""
    pytest.importorskip("triton")
    names = "Stream current_stream stream synchronize CUDAGraph graph Event set_sync_debug_mode"
    mocks = {name: create_autospec(getattr(torch.cuda, name)) for name in names.split()}
    mocks["Event"].return_value.elapsed_time.side_effect = cycle([0.25, 0.25, 0.1])
    mocks["stream"].return_value = mocks["graph"].return_value = nullcontext()
    mocks["is_available"] = lambda: True
    mocks["get_device_name"] = lambda: "NVIDIA H100 80GB HBM3"
    mocks["get_device_capability"] = lambda: (9, 0)
    monkeypatch.setattr(
        measure_timer, "torch", SimpleNamespace(cuda=SimpleNamespace(**mocks), ones=torch.ones)
    )
    monkeypatch.setattr(measure_timer, "EVICTION_BYTES", 64)
    for name in ("is_available", "get_device_name", "get_device_capability"):
        monkeypatch.setattr(torch.cuda, name, mocks[name])
    with _OnCpu():
        yield SimpleNamespace(**mocks)


def test_a_gpu_run_writes_a_file_that_the_operator_fit_reads(cuda, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dsv41sim.api.measure.load_model", lambda: MODEL)
    monkeypatch.setattr(measure, "triton_backend", lambda: replace(TORCH))
    monkeypatch.setitem(measure.COPY_BYTES, "cuda", 10**6)
    monkeypatch.setattr(measure, "fit_and_predict", lambda *_: ({}, []))
    result = dsv41sim.measure(quick=True)
    assert result.ok and result.path == "measured-cuda-quick.yaml" and "6 of 6 kernels match" in str(result)
    # Two rounds of a call fill the least graph, so each is charged half of what they add to it.
    assert {row["time_us"] for row in result.timings} == {75}
    assert files.read_yaml(result.path)["copy_gb_s"] == 2 * 10**6 / 75 / 1e3
    rows = add_measured(pandas.DataFrame(), tmp_path)
    assert len(rows) == len(result.timings) and set(rows.generation) == {"hopper"}


def test_a_call_that_waits_is_refused_before_any_capture(cuda):
    def waits():
        if cuda.set_sync_debug_mode.call_args == call("error"):
            raise RuntimeError("called a synchronizing CUDA operation")

    with pytest.raises(RuntimeError, match="waits for this GPU"):
        measure_timer.time_us([{"moe": [waits]}], "cuda", 1)
    assert not cuda.graph.called and cuda.set_sync_debug_mode.call_args == call("default")


def test_a_gpu_without_triton_is_refused(cuda, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(dsv41sim.InputError, match="need Triton"):
        dsv41sim.measure()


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
