"""The ledger equals the torch model on random architectures, and a broken ledger does not."""

import json
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dsv41sim
from dsv41sim.ledger import caches, flops, operators, weights
from dsv41sim.readers.config import load_model
from dsv41sim.tiny import shapes

MODEL = load_model()


@pytest.fixture(scope="module")
def validation():
    pytest.importorskip("torch")
    from dsv41sim.evidence.validation import comparisons as validation

    return validation


def mismatches(comparisons):
    return [row for row in comparisons if not row.ok]


@settings(max_examples=3)
@given(st.integers(0, 10**6), st.integers(1, 30), st.integers(1, 12))
def test_random_architectures(validation, seed, hit, new):
    assert not mismatches(
        validation.compare_shape("random", shapes.random_shape(MODEL, seed), hit + new, hit)
    )


def test_the_full_size_model_has_the_checkpoints_bytes(validation):
    found = validation.compare_weights("full", MODEL)
    assert not mismatches(found)
    assert sum(row.observed for row in found if "bytes" in row.name) == 510_286_023_000


def test_expert_load_and_images(validation):
    assert not mismatches(validation.compare_routing("full", MODEL, ranks=4))
    assert not mismatches(validation.compare_image("small", shapes.small(MODEL), 4, 8))


def test_a_broken_ledger_fails_the_command_and_each_fault_is_named(validation, cli, monkeypatch):
    def break_(module, name, change):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args: change(original(*args)))

    break_(caches, "index_entry_bytes", lambda size: size + 1)
    break_(operators, "_pair_macs", lambda macs: macs // 2)
    break_(weights, "tensors", lambda found: [t for t in found if t.name != "attn.attn_sink"])
    break_(flops, "uniform_distinct_experts", lambda experts: experts * 1.03)
    break_(
        validation,
        "operators",
        lambda ops: [replace(op, limit=None) if op.name == "index scan" else op for op in ops],
    )
    monkeypatch.setattr(shapes, "thin", shapes.small)  # 8 layers in place of 40, to be quick

    result = cli("validate", "--random-shapes", 0, "--json")
    failed = " | ".join(row["name"] for row in json.loads(result.stdout)["comparisons"] if not row["ok"])
    assert result.exit_code == 1
    for fault in (
        "bytes: banks",
        "FLOPs: attention |",
        "parameters: backbone",
        "distinct experts",
        "keys scored",
    ):
        assert fault in failed
    assert "FLOPs: query" not in failed and "bytes: windows" not in failed


def test_a_mismatch_is_listed_first(validation):
    from dsv41sim.report.results.validate import ValidateResult

    rows = [
        validation.compare(f"random 1 / decode / FLOPs: {name}", 6, seen)
        for name, seen in (("a", 5), ("b", 7))
    ]
    text = str(ValidateResult(rows))
    assert "differ in 2 of 2" in text and "FLOPs: a" in text


def test_agreement_is_shown_by_the_largest_case_of_each_kind(validation):
    from dsv41sim.report.results.validate import ValidateResult

    rows = [
        validation.compare(f"small / {case} / FLOPs: {part}", size, size)
        for case, size in (("decode at 9", 1), ("decode at 10", 20), ("prefill 9", 300))
        for part in ("query", "head")
    ]
    assert ValidateResult(rows).view()[1].rows == [
        ["small", "decode at 10", "FLOPs", 40, 40, 2],
        ["small", "prefill 9", "FLOPs", 600, 600, 1],
    ]


@pytest.mark.parametrize("command", ["validate", "measure"])
def test_without_torch_the_extra_is_named(cli, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "torch", None)
    result = cli(command)
    assert result.exit_code == 2 and "dsv41sim[torch]" in result.stderr


def test_a_negative_count_is_refused():
    with pytest.raises(dsv41sim.InputError, match="random_shapes"):
        dsv41sim.validate(random_shapes=-1)
