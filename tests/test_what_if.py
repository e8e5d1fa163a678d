import json
import random

import numpy as np
import pytest
import sympy
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import dsv41sim
from dsv41sim import InputError, estimate, explain, fit, sensitivity, sweep
from dsv41sim.evidence.claims.formula import substituted
from dsv41sim.ledger import flops
from dsv41sim.readers.config import load_model

SERVERS = [
    {"gpu": "b200", "tp": 4, "draft_tokens": 5},
    {"gpu": "h200", "tp": 8, "engine": "sglang"},
    {"gpu": "gb300", "dp": 8, "n_gpus": 16},
    {"gpu": "b200", "tp": 8, "model": "deepseek-v4-flash"},
]
# Limits are stated, so that a changed key leaves the engine's choices as they are.
BATCH = {"concurrency": 48, "input_tokens": 30_000, "cached_tokens": 8000, "max_batched_tokens": 8192}
TIMES = ("decode_step_time", "prefill_time", "request_time", "request_cost")
KEYS = {
    "hbm_gb_s": [2000, 11_000],
    "bf16_tflops": [500, 4000],
    "scale_up_gb_s": [50, 2000],
    "launch_us": [1.5, 20],
    "host_speed": [0.5, 3],
    "hidden_size": [2048, 4608],
    "moe_intermediate_size": [1024, 2048],
    "index_topk": [128, 2048],
    "index_n_heads": [16, 128],
    "sliding_window": [64, 256],
    "hc_mult": [2, 8],
}
TRAFFIC = {
    "concurrency": [1, 7, 100],
    "input_tokens": [8001, 9000, 200_000],
    "cached_tokens": [0, 29_990],
    "output_tokens": [2, 3000],
}


def at(found, **values):
    return float(substituted(found.expression, {found.symbols[k]: sympy.Float(v) for k, v in values.items()}))


@settings(max_examples=12, deadline=None, derandomize=True, phases=[Phase.generate])
@given(
    st.sampled_from(SERVERS),
    st.sampled_from(TIMES),
    st.sampled_from([*KEYS]),
    st.sampled_from([*TRAFFIC]),
    st.data(),
)
def test_a_formula_equals_the_numbers_away_from_where_it_was_made(server, quantity, key, length, data):
    found = explain(quantity, symbolic=[key, length], **server, **BATCH)
    assert sum(term.value for term in found.terms) == pytest.approx(found.value, rel=1e-9)
    value, tokens = data.draw(st.sampled_from(KEYS[key])), data.draw(st.sampled_from(TRAFFIC[length]))
    moved = explain(
        quantity, overrides={key: value}, symbolic="usd_per_hour", **server, **BATCH | {length: tokens}
    )
    assert at(found, **{key: value, length: tokens}) == pytest.approx(moved.value, rel=1e-9)


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize(("quantity", "role"), [("decode_step_time", "decode"), ("prefill_time", "prefill")])
def test_a_step_is_that_of_estimate_by_operator(server, quantity, role):
    fields = server | {"role": role, "concurrency": 4, "input_tokens": 1500}
    found, expected = explain(quantity, symbolic="hbm_gb_s", **fields), estimate(**fields)
    assert 1e3 * found.value == pytest.approx(expected.step_ms)
    assert {term.name: 1e3 * term.value for term in found.terms} == pytest.approx(
        {name: time_ms for name, time_ms in expected.breakdown.items() if time_ms > 1e-12}
    )


@pytest.mark.parametrize("fields", [{"concurrency": 64}, {"concurrency": 1, "input_tokens": 100_000}])
def test_a_wave_takes_and_costs_what_estimate_says_of_a_benchmark(fields):
    expected = estimate(tp=4, **fields)
    time, cost = (explain(name, tp=4, symbolic="price", **fields).value for name in TIMES[2:])
    assert time == pytest.approx(fields["concurrency"] / expected.requests_s, rel=0.05)
    assert cost == pytest.approx(expected.usd_per_hour / 3600 / expected.requests_s, rel=0.05)


def test_a_formula_is_differentiated_solved_and_printed():
    fields = {"tp": 4, "ep": 4, "concurrency": 50}
    found = explain("decode_step_time", symbolic="concurrency", **fields)
    batch, smooth = found.symbols["concurrency"], found.smooth
    slope = (at(found, concurrency=51) - at(found, concurrency=49)) / 2
    assert float(smooth.diff(batch).subs(batch, 50)) == pytest.approx(slope, rel=0.05)
    assert sympy.nsolve(smooth - found.value, batch, 40) == pytest.approx(50)
    assert sympy.lambdify(batch, found.expression)(50.0) == pytest.approx(found.value)
    assert r"\text{experts} &=" in found.to_latex()

    most = explain("decode_step_time - 14 ms", solve="concurrency", **fields).crossing["concurrency"]
    assert at(found, concurrency=most - 1) < 0.014 < at(found, concurrency=most)


def test_compression_ratios_and_expert_load_are_symbols():
    fields = {"dp": 8, "concurrency": 256, "input_tokens": 300_000}
    found = explain("decode_step_time", symbolic="compress_ratios", **fields)
    ratios = [4 if ratio == 2 else ratio for ratio in load_model().compress_ratios]
    wider = explain("decode_step_time", overrides={"compress_ratios": ratios}, symbolic="price", **fields)
    assert at(found, compress_ratio_1=1, compress_ratio_2=4) == pytest.approx(wider.value)
    assert wider.value < found.value

    skewed, even = (
        explain("decode_step_time", symbolic="busiest_experts,busiest_share", routing=routing, **fields)
        for routing in ("real", "uniform")
    )
    assert 1 / 8 < even.values["busiest_share"] < skewed.values["busiest_share"]
    assert at(skewed, **even.values) == pytest.approx(even.value)


@pytest.mark.parametrize(("key", "value"), [("n_routed_experts", 256), ("num_experts_per_tok", 8)])
def test_other_expert_counts_scale_the_sampled_load(key, value):
    fields = {"tp": 4, "ep": 4, "concurrency": 64}
    moved = explain("decode_step_time", overrides={key: value}, symbolic="price", **fields)
    found = explain("decode_step_time", symbolic=key, **fields)
    assert at(found, **{key: value}) == pytest.approx(moved.value, rel=0.03)


@pytest.mark.parametrize(
    ("quantity", "fields", "message"),
    [
        ("request_time", {"request_rate": 3}, "Give concurrency"),
        ("request_time", {"role": "decode"}, "Use role both"),
        ("decode_step_time", {"tp": 4, "concurrency": 50_000}, "at once"),
        ("decode_step_time", {"gpu": "h100", "tp": 1}, "does not fit"),
        ("decode_step_time", {"symbolic": "tp"}, "sweep"),
        ("decode_step_time", {"symbolic": "hbm_gbs"}, "hbm_gb_s"),
        ("kv_bytes_per_position", {"gpu": "h200"}, "take a scenario's fields"),
        ("kv_bytes_per_position", {"overrides": {"hbm_gb_s": 1}}, "GPU's key"),
    ],
)
def test_what_has_no_formula_is_refused(quantity, fields, message):
    with pytest.raises(InputError, match=message):
        explain(quantity, **fields)


def test_a_claim_can_state_a_time(tmp_path):
    step_ms = estimate(gpu="h200", tp=8, role="decode", concurrency=8).step_ms
    call = 'decode_step_time(gpu="h200", tp=8, role="decode", concurrency=8)'
    for figure, holds in ((step_ms, True), (2 * step_ms, False)):
        (tmp_path / "post.md").write_text(f"A step takes {figure:.1f} ms <!-- check: {call} -->.\n")
        assert dsv41sim.check([tmp_path / "post.md"]).ok is holds


def test_a_set_gpu_key_equals_a_gpu_file_and_is_no_flag(tmp_path):
    preset = (dsv41sim.files.DATA / "hardware/gpus/b200.yaml").read_text()
    (tmp_path / "fast.yaml").write_text(preset.replace("hbm_gb_s: 7700", "hbm_gb_s: 12000"))
    changed = estimate(tp=4, overrides=["HBM-GB-S=12000"])
    assert changed.step_ms == estimate(tp=4, gpu=tmp_path / "fast.yaml").step_ms < estimate(tp=4).step_ms

    larger = fit(tp=4, overrides={"memory_mib": 300_000})
    assert larger.kv_tokens > fit(tp=4).kv_tokens
    assert "override" not in larger.command
    assert "memory_mib" not in fit(tp=4, overrides={"memory_mib": 300_000, "index_topk": 256}).command
    with pytest.raises(InputError, match="hbm_gb_s"):
        fit(overrides={"hbm_gb_s": -1})


@pytest.mark.parametrize("key", ["hbm_gb_s", "fp4_tflops", "scale_up_gb_s", "launch_us", "host_speed"])
def test_a_changed_gpu_is_not_measured(key):
    nearest = estimate(gpu="b200", tp=4).nearest_run.scenario
    fields = {name: nearest[name] for name in ("gpu", "engine", "engine_version", "tp", "input_tokens")}
    assert estimate(**fields, overrides={"usd_per_hour": 1}).evidence.level == "measured"
    assert estimate(**fields, overrides={key: 5}).evidence.level != "measured"


@pytest.mark.parametrize("load", [{"concurrency": [3, 200]}, {"request_rate": [0.5, 40]}])
def test_a_sweep_has_the_intervals_and_evidence_of_estimate(load):
    frame = sweep(tp=4, hbm_gb_s=[7700, 9000], input_tokens=[100, 8000, 900_000], **load)
    for row in frame.to_dict("records"):
        fields = {name: row[name] for name in ("input_tokens", *load)}
        alone = estimate(tp=4, overrides={"hbm_gb_s": row["hbm_gb_s"]}, **fields)
        assert (row["evidence"], row["kv_tokens"]) == (alone.evidence.level, alone.kv_tokens)
        for name, ends in alone.intervals.items():
            assert (row[f"{name}_low"], row[f"{name}_high"]) == pytest.approx(ends)
        assert row["decode_flops"] == flops.decode_flops(load_model(), row["input_tokens"] + 256)
        skips = alone._deployment.skips_decoder
        assert row["prefill_flops"] == pytest.approx(
            flops.prefill_flops(load_model(), row["input_tokens"], skips)
        )
        assert row["kv_bytes_per_request"] > 0.9 * row["input_tokens"] * row["kv_bytes_per_position"]


def _numbers_rounded(result):
    return json.loads(
        json.dumps(result), parse_float=lambda text: pytest.approx(float(text), rel=1e-9, abs=1e-12)
    )


@pytest.mark.parametrize("command", [fit, estimate])
def test_cases_equal_single_answers(command, tmp_path):
    from dsv41sim.memory.server import _for_short_requests

    rng = random.Random(0)
    servers = [
        *SERVERS,
        {},
        {"gpu": "h200", "tp": 4},
        {"tp": 4, "max_context": 16384},
        {"gpu": "h100", "tp": 2},
    ]
    loads = [
        {"concurrency": 3, "output_tokens": 20},
        {"concurrency": 300},
        {"concurrency": 40, "requests": 100, "images": 1},
        {"request_rate": 2},
        {"concurrency": 16, "arrivals": "burst"},
        {"concurrency": 8, "role": "decode"},
        {"concurrency": 2, "role": "prefill", "cpu_offload_gb": 4},
        {"workload": "coding-agent", "input_tokens": 50_000},
    ]
    rows = [
        rng.choice(servers) | {"input_tokens": int(10 ** rng.uniform(2, 5.5))} | rng.choice(loads)
        for _ in range(60)
    ]
    names = sorted({name for row in rows for name in row})
    lines = [names, *([str(row.get(name, "")) for name in names] for row in rows)]
    (tmp_path / "cases.csv").write_text("\n".join(map(",".join, lines)))
    for row, case in zip(rows, command(cases=tmp_path / "cases.csv").cases, strict=True):
        _for_short_requests.cache_clear()
        if case.error:
            with pytest.raises(InputError) as refusal:
                command(**row)
            assert str(refusal.value) == case.error
        else:
            assert case.result.to_dict() == _numbers_rounded(command(**row).to_dict()), row


def test_sensitivity_ranks_single_estimates():
    fields = {"tp": 4, "concurrency": 64}
    found, base = sensitivity(factor=2, **fields), estimate(**fields)
    effects = {each.key: each for each in found.effects}
    faster = estimate(overrides={"hbm_gb_s": 15_400}, **fields)
    assert effects["hbm_gb_s"].cost_saving == pytest.approx(1 - base.requests_s / faster.requests_s)
    assert effects["hbm_gb_s"].next_limit == next(iter(faster.time_shares))
    assert found.best("gpu").key == "hbm_gb_s"
    assert effects["scale_out_gb_s"].cost_saving == pytest.approx(0, abs=1e-9)  # one node sends nothing out
    assert effects["num_hidden_layers"].error
    savings = [each.cost_saving for each in found.effects if not each.error]
    assert np.all(np.diff(savings) <= 0)
    assert "hbm_gb_s (GPU)" in found.charts()[0].values
    assert "Best change to the GPU: hbm_gb_s" in str(found)


def test_sensitivity_of_a_server_that_does_not_start_says_so():
    found = sensitivity(gpu="h100", tp=1)
    assert not found.ok
    assert "Does not fit" in str(found)
    with pytest.raises(InputError, match="factor"):
        sensitivity(factor=1)
