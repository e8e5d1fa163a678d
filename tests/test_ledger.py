import csv
from collections import Counter

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from dsv41sim.ledger import caches, flops, vision, weights
from dsv41sim.ledger.operators import operators
from dsv41sim.ledger.schedule import schedule
from dsv41sim.readers.config import load_model, model_names

V41 = load_model()
CONTEXTS = (4096, 32768, 131072, 1048576)


@pytest.mark.parametrize(
    ("name", "size_bytes"),
    [
        ("deepseek-v4.1-flash", 510_286_023_000),
        ("deepseek-v4-flash", 159_609_485_896),
        ("deepseek-v4-pro", 864_704_792_696),
        ("deepseek-v3.2", 689_471_107_200),
        ("deepseek-v3", 688_574_839_360),
    ],
)
def test_checkpoint_bytes_are_exact(name, size_bytes):
    assert weights.checkpoint_bytes(load_model(name)) == size_bytes


def test_parameters():
    assert weights.total_params(V41) == 763_205_315_794
    assert weights.active_params(V41, prefill=True) == 7_892_875_448
    assert weights.active_params(V41) == 16_130_583_664
    assert weights.active_params(load_model("deepseek-v3")) == 36_625_611_264


def test_every_tensor_of_the_checkpoint(shared):
    with open(shared / "model/tensors.csv") as file:
        rows = list(csv.DictReader(file))
    listed, ours = Counter(), Counter()
    for row in rows:
        listed[row["shape"], int(row["bytes_each"])] += int(row["count"])
    for tensor in weights.tensors(V41):
        ours["x".join(map(str, tensor.shape)), tensor.bytes_each] += tensor.count
    assert ours == listed


@pytest.mark.parametrize(
    ("name", "size_bytes"),
    [("v4.1", 890), ("v4-flash", 3514.25), ("v3.2", 48_068), ("v3", 70_272), ("v1", 389_120)],
)
def test_kv_bytes_per_position(name, size_bytes):
    assert caches.kv_bytes_per_position(load_model(name)) == size_bytes


def test_state_of_a_sequence():
    assert Counter(layer.mode for layer in schedule(V41)) == {
        "window": 2,
        "full": 4,
        "reindex": 4,
        "reuse": 30,
    }
    assert caches.bank_bytes(V41, 1001) == 356 * (3 * 500 + 1001)
    assert caches.window_bytes(V41, 1001, drafter=True) == 2_906_112
    assert caches.pending_bytes(V41) == 24_576


@pytest.mark.parametrize(
    ("figure", "gflop"),
    [
        (lambda n: flops.decode_flops(V41, n), (35.72, 36.71, 38.72, 57.51)),
        (lambda n: flops.decode_flops(V41, n, weighted=True), (20.23, 20.47, 20.98, 25.67)),
        (lambda n: flops.prefill_flops(V41, n) / n, (17.74, 17.59, 18.16, 23.79)),
        (lambda n: flops.prefill_flops(V41, n, skip=False) / n, (34.04, 34.88, 36.01, 45.45)),
        (lambda n: flops.decode_flops(load_model("v4-flash"), n, weighted=True), (16.5, 17.7, 21.8, 60.3)),
        (lambda n: flops.decode_flops(load_model("v3.2"), n, weighted=True), (75.4, 89.7, 138.8, 597.3)),
        (lambda n: flops.decode_flops(load_model("v1"), n, weighted=True), (146, 236, 542, 3400)),
    ],
)
def test_flops(figure, gflop):
    assert [figure(n) / 1e9 for n in CONTEXTS] == pytest.approx(gflop, rel=0.005)


def test_bytes_of_a_decode_step():
    step = flops.work(operators(V41), flops.decode_spans(V41, 131072))
    assert sum(w.cache_bytes for w in step if w.operator.family == "attention") == 8_306_688
    assert sum(w.cache_bytes for w in step if w.operator.family == "indexer") == 68 * (327_680 + 4 * 16384)
    assert sum(w.weight_bytes for w in step if w.operator.family == "moe") == 4_512_153_600
    assert sum(w.weight_bytes for w in step) == pytest.approx(13.04e9, rel=0.001)


def test_largest_image():
    side = vision.largest_square_patches(V41)
    assert (side, vision.image_positions(V41, side, side)) == (93, 994)
    assert vision.image_flops(V41, side, side) == pytest.approx(17.1e12, rel=0.005)


@given(st.integers(0, 300), st.integers(1, 9), st.none() | st.integers(1, 40))
def test_pairs_equal_the_sum_over_rows(positions, ratio, limit):
    rows = [min(n // ratio, limit or n) for n in range(1, positions + 1)]
    assert flops.pairs(positions, ratio, limit) == sum(rows)


@pytest.mark.parametrize("name", model_names())
def test_integers_arrays_and_symbols_agree(name):
    model, lengths = load_model(name), [1, 127, 1025, 16385, 1048576]
    n = sympy.Symbol("n", integer=True, positive=True)
    for figure in (flops.decode_flops, flops.prefill_flops, caches.sequence_bytes):
        exact = [figure(model, length) for length in lengths]
        assert all(isinstance(value, int) for value in exact)
        assert figure(model, np.array(lengths, dtype=float)) == pytest.approx(exact, rel=1e-12)
        formula = figure(model, n)
        assert [formula.subs(n, length) for length in lengths] == exact


def test_a_width_can_be_a_symbol():
    d = sympy.Symbol("d", integer=True, positive=True)
    formula = weights.checkpoint_bytes(V41.model_copy(update={"hidden_size": d}))
    assert formula.subs(d, 4096) == weights.checkpoint_bytes(load_model(overrides={"hidden_size": 4096}))


@pytest.mark.parametrize(
    ("name", "config"),
    [("v3", "DeepseekV3Config"), ("v3.2", "DeepseekV32Config"), ("v4-flash", "DeepseekV4Config")],
)
def test_parameters_reconcile_with_transformers(name, config):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    ratios = list(load_model(name).compress_ratios)
    with torch.device("meta"):  # the schedule aside, each config class defaults to the released model
        settings = getattr(transformers, config)(**({"compress_ratios": ratios} if ratios else {}))
        theirs = transformers.AutoModelForCausalLM.from_config(settings)
    stored = sum(value.numel() for value in theirs.state_dict().values())
    ours = [t for t in weights.tensors(load_model(name)) if t.group in ("backbone", "hash_table")]
    assert sum(tensor.params for tensor in ours) == stored
