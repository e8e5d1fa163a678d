"""The codecs against ml_dtypes, and the Triton kernels against their twins."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

from dsv41sim.tiny import formats, twins  # noqa: E402

ROOT = Path(__file__).parents[1]
FORMS = (formats.MAIN, formats.INDEX, formats.WINDOW)


def test_e2m1_rounds_as_ml_dtypes_does_ties_included():
    e2m1 = pytest.importorskip("ml_dtypes").float4_e2m1fn
    grid = np.arange(-7, 7, 1 / 8, dtype=np.float32)
    values = np.concatenate([grid, np.nextafter(grid, 9), np.nextafter(grid, -9)])
    assert formats.encode_e2m1(torch.tensor(values)).tolist() == values.astype(e2m1).view(np.uint8).tolist()


@given(st.sampled_from(FORMS), st.integers(0, 999), st.integers(-14, 9))
def test_a_round_trip_is_the_rounding_of_ml_dtypes(form, seed, exponent):
    ml = pytest.importorskip("ml_dtypes")
    x = np.random.default_rng(seed).standard_normal((3, 64), dtype=np.float32) * 2.0**exponent
    blocks = x.reshape(3, -1, form.block)
    wanted = np.maximum(abs(blocks).max(-1, keepdims=True), form.least_peak) / form.largest
    scales = 2 ** np.ceil(np.log2(wanted)) if form.power_of_two else wanted.astype(ml.float8_e4m3fn)
    scales, kind = scales.astype(np.float32), ml.float4_e2m1fn if form.bits == 4 else ml.float8_e4m3fn
    expected = ((blocks / scales).astype(kind).astype(np.float32) * scales).reshape(x.shape)
    assert np.array_equal(formats.unpack(formats.pack(torch.tensor(x), form), form, torch.float32), expected)


def test_real_entries_take_288_68_and_528_bytes_with_the_even_channel_low():
    sizes = [
        formats.pack(torch.zeros(e), form).nbytes for e, form in zip((512, 128, 512), FORMS, strict=True)
    ]
    assert sizes == [288, 68, 528]
    assert formats.pack(torch.tensor([0.5, -6.0] * 8), formats.MAIN)[0] == 0xF1


def test_attention_has_one_softmax_and_a_sink_that_only_divides():
    window, bank = (
        formats.pack(torch.ones(1, 1, 32), formats.WINDOW),
        formats.pack(torch.full((1, 2, 32), 6.0), formats.MAIN),
    )
    slots, selected = torch.tensor([[0, -1]]), torch.tensor([[[-1, 1]]])
    out = twins.attend(torch.zeros(1, 1, 1, 32), torch.tensor([2.0]).log(), window, slots, bank, selected)
    assert torch.allclose(out, torch.tensor((1 + 6) / (1 + 1 + 2)))


def python(script, interpret):
    """Triton reads TRITON_INTERPRET when it is imported, so each mode needs its own process."""
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": str(int(interpret))}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), *sys.path])
    done = subprocess.run([sys.executable, ROOT / script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_kernels_match_their_twins_in_the_interpreter():
    assert "whole model" in python("tests/interpret_kernels.py", interpret=True)


def test_kernels_compile_for_sm_90():
    listing = python("benchmarks/tiny_compile.py", interpret=False)
    assert all(f"{name}_kernel" in listing for name in ("pack", "attend", "score", "streams", "coefficients"))
