from dataclasses import astuple
from itertools import product
from typing import get_args

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import operator_fit as fitting
from dsv41sim import files
from dsv41sim.errors import InputError
from dsv41sim.spec.gpu import Generation, load_gpu
from dsv41sim.timing.kernel import Kernel, kernel_us, kernels

FAMILIES = {"gemm", "moe", "attention", "indexer", "topk", "mhc", "allreduce", "alltoall"}
TIMES = st.floats(0, 1e7)


def write_gemms(folder, kernel):
    """A table of BF16 products on an H100 that takes exactly the time that `kernel` gives."""
    gpu = load_gpu("h100")
    table = pandas.DataFrame(product([1, 64, 4096], [256, 4096, 16384], [1024, 8192]), columns=list("mnk"))
    n_bytes = 2 * (table.n * table.k + table.m * table.k + table.m * table.n)
    flops = 2 * table.m * table.n * table.k
    us = kernel_us(kernel, n_bytes / gpu.hbm_gb_s / 1e3, flops / gpu.bf16_tflops / 1e6)
    table.assign(gpu="h100", engine="vllm", dtype="bf16", us=us).to_csv(folder / "gemm.csv", index=False)


@pytest.mark.parametrize("generation", get_args(Generation))
@given(TIMES, TIMES)
def test_no_kernel_beats_the_datasheet_or_gains_from_more_work(generation, memory_us, compute_us):
    assert kernels(generation).keys() >= FAMILIES
    for kernel in kernels(generation).values():
        time_us = kernel_us(kernel, memory_us, compute_us)
        assert time_us > max(memory_us, compute_us)
        assert time_us < min(
            kernel_us(kernel, 2 * memory_us + 1, compute_us), kernel_us(kernel, memory_us, 2 * compute_us + 1)
        )


def test_arrays_pass_through():
    times = kernel_us(Kernel(5, 0.5, 0.25), np.array([0, 10, 0]), np.array([0, 0, 10]))
    assert times == pytest.approx([5, 25, 45])


def test_the_fit_recovers_known_constants(tmp_path):
    write_gemms(tmp_path, Kernel(8, 0.85, 0.55))
    timings = fitting.load_timings(tmp_path)
    assert astuple(fitting.fit_constants(timings)["hopper"]["gemm"]) == pytest.approx(
        (8, 0.85, 0.55), rel=0.01
    )
    assert fitting.left_out_errors(timings)[0].by_family < 0.01


def test_no_efficiency_is_fitted_above_1(tmp_path):
    write_gemms(tmp_path, Kernel(8, 1.5, 2.0))
    kernel = fitting.fit_constants(fitting.load_timings(tmp_path))["hopper"]["gemm"]
    assert (kernel.memory_efficiency, kernel.compute_efficiency) == (1, 1)


def test_own_gpu_timings_join_the_fit_and_cpu_ones_do_not(tmp_path):
    write_gemms(tmp_path, Kernel(8, 0.85, 0.55))
    rows = [
        {"family": "gemm", "name": "q", "shape": {"m": m}, "bytes": 3.35e6 * m, "flops": 0}
        | {"precision": "fp16", "time_us": 3 + 2 * m}
        for m in (1, 10, 100)
    ]
    for kind, device in (("cuda", "NVIDIA H100 80GB HBM3"), ("cpu", "CPU (x86_64)")):
        files.write_yaml(tmp_path / f"{kind}.yaml", {"device": device, "device_type": kind, "timings": rows})
    own = fitting.fit_constants(fitting.add_measured(fitting.load_timings(tmp_path), tmp_path))["hopper"]
    assert astuple(own["gemm/own"])[:2] == pytest.approx((3, 0.5), rel=0.01)


def test_a_wrong_folder_or_table_is_named(tmp_path):
    with pytest.raises(InputError, match="none of the kernel tables"):
        fitting.load_timings(tmp_path)
    (tmp_path / "gemm.csv").write_text("gpu,us\nh100,5\n")
    with pytest.raises(InputError, match=r"gemm\.csv is not laid out"):
        fitting.load_timings(tmp_path)


def test_shipped_constants_come_from_the_tables_and_hold_on_shapes_left_out(shared):
    timings = fitting.add_measured(fitting.load_timings(shared / "measurements/kernels"))
    for generation, fitted in fitting.fit_constants(timings).items():
        for name, kernel in fitted.items():
            assert astuple(kernels(generation)[name]) == pytest.approx(astuple(kernel), rel=0.02)
    errors = {error.family: error.by_implementation for error in fitting.left_out_errors(timings)}
    assert errors.keys() >= FAMILIES and max(errors.values()) <= 0.15
