import csv
import json

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import dsv41sim
from benchmarks.memory import errors, published
from dsv41sim.errors import InputError
from dsv41sim.memory.budget import memory
from dsv41sim.memory.resolve import resolve
from dsv41sim.memory.startup import runnable
from dsv41sim.readers.config import model_names
from dsv41sim.spec.gpu import GIB, gpu_names
from dsv41sim.spec.scenario import Scenario

PUBLISHED = list(published())
ENGRAM_BYTES = 202_758_032_400
H100_SEPTEMBER = {"gpu": "h100", "tp": 8, "engine_version": "0.29.1", "draft_tokens": 5, "vision": False}
H200_SGLANG = {
    "gpu": "h200",
    "engine": "sglang",
    "engine_version": "0.5.20",
    "tp": 4,
    "ep": 4,
    "max_context": 524288,
    "max_batched_tokens": 4096,
}


def predict(**fields):
    return memory(resolve(Scenario(**fields)))


@pytest.mark.parametrize(("row", "scenario"), PUBLISHED, ids=[row["label"] for row, _ in PUBLISHED])
def test_published_figures(row, scenario):
    right, weights, pool, tokens_given_pool, tokens = errors(row, scenario)
    assert right is not False
    assert abs(weights or 0) < 3
    assert abs(pool or 0) < 3
    assert abs(tokens_given_pool or 0) < 2
    assert abs(tokens or 0) < 5


def test_a_release_older_than_the_model_is_not_taken():
    assert resolve(Scenario(tp=4, engine_version="0.26.0")).engine.version == "0.29.1"
    assert resolve(Scenario(model="v4-flash", tp=4, engine_version="0.26.1")).engine.version == "0.26.0"


def test_rocm_decode_scores_share_the_workspace():
    def scratch_bytes(requests):
        return predict(gpu="mi355x", tp=4, max_requests=requests).breakdown["indexer scratch"]

    assert scratch_bytes(8) == scratch_bytes(256) < scratch_bytes(4096)


@pytest.mark.parametrize(
    ("fields", "allocated"),
    [
        ({"engine": "deepinfer", "ep": 4}, 891),
        ({}, 1188),
        ({"index_dtype": "mxfp4"}, 990),
        ({"kv_dtype": "fp8_ds_mla"}, 1716),
        ({"gpu": "h200"}, 1827),
        ({"gpu": "a100-80g"}, 915.75),
        ({"engine": "sglang", "tp": 4}, 1632.5),
        ({"engine": "sglang", "dp": 4}, 890),
        ({"engine": "sglang", "tp": 4, "kv_dtype": "v41"}, 890),
        ({"engine": "sglang", "tp": 4, "engine_version": "0.5.22", "draft_tokens": 5}, 1670.75),
        ({"model": "deepseek-v3", "tp": 8}, 70272),
        ({"model": "deepseek-v3.2", "tp": 8}, 48068),
        ({"model": "deepseek-v1", "tp": 4}, 389120 / 4),
    ],
)
def test_bytes_per_position(fields, allocated):
    assert predict(**fields).pool.bytes_per_position == pytest.approx(allocated)


def test_sharded_experts_are_padded_and_whole_ones_are_not():
    sharded, whole = predict(tp=8).breakdown, predict(tp=8, ep=8).breakdown
    assert sharded["expert padding"] == pytest.approx(sharded["routed experts"] / 3)
    assert "expert padding" not in whole
    assert whole["routed experts"] == 288_777_830_400 // 8


def test_tensor_parallel_ranks_each_hold_the_whole_cache():
    assert predict(tp=4).pool == predict(tp=8).pool


def test_host_holds_one_engram_copy_per_server_and_node():
    assert predict(gpu="mi355x", tp=2, n_gpus=8).host_bytes == 4 * ENGRAM_BYTES
    assert predict(gpu="mi355x", dp=8).host_bytes == ENGRAM_BYTES
    assert predict(dp=16).host_bytes == 2 * ENGRAM_BYTES
    assert predict(tp=4, engram="gpu").host_bytes == 0


def test_unified_memory_pays_for_host_engram():
    assert not predict(gpu="dgx-spark", tp=4).fits
    assert predict(gpu="dgx-spark", tp=4, engram="disk").fits


def test_overrides_reach_memory():
    stock, narrow = predict(tp=4), predict(tp=4, overrides={"n_routed_experts": 192, "head_dim": 256})
    assert narrow.breakdown["routed experts"] == stock.breakdown["routed experts"] / 2
    assert narrow.pool.bytes_per_position < stock.pool.bytes_per_position


def test_resident_requests_take_arrays():
    found, lengths = predict(tp=4), [1, 8192, 200_000]
    assert found.resident_requests(np.array(lengths, float)).tolist() == [
        *map(found.resident_requests, lengths)
    ]


def test_launch_build_fails_on_its_logits_buffer_and_a_smaller_chunk_fixes_it():
    result = dsv41sim.fit(**H100_SEPTEMBER, max_batched_tokens=8192, max_requests=2)
    assert not result.fits
    assert "16.0 GiB" in result.reason
    fix = result.fixes[0]
    assert "--max-num-batched-tokens 4096" in fix.command
    assert "--gpu-memory-utilization 0.92" in fix.command
    assert fix.kv_bytes / GIB == pytest.approx(13.47, rel=0.03)
    assert fix.logged_kv_tokens == pytest.approx(7.02e6, rel=0.03)


@pytest.mark.parametrize(
    ("fraction", "requests", "cause"), [(0.92, 64, None), (0.8, 64, "fraction"), (0.92, 256, "window pool")]
)
def test_gate_in_ci(cli, fraction, requests, cause):
    fields = H200_SGLANG | {"mem_fraction": fraction, "max_requests": requests}
    run = cli("fit", "--json", *(f"--{name.replace('_', '-')}={value}" for name, value in fields.items()))
    answer = json.loads(run.stdout)
    assert (run.exit_code, answer["cause"]) == (int(cause is not None), cause)
    assert answer["fixes"]


def test_a_long_prompt_kills_only_the_release_with_unbounded_scores():
    fields = H200_SGLANG | {"mem_fraction": 0.92, "max_requests": 64}
    assert predict(**fields).dies_on(500_000)
    assert not predict(**fields).dies_on(100_000)
    assert not predict(**fields | {"engine_version": None}).dies_on(500_000)
    assert "kill" in dsv41sim.fit(**fields).warnings[0]


def test_sessions_near_or_past_the_cliff_are_warned_of():
    def warned(sessions):
        return " ".join(dsv41sim.fit(tp=4, concurrency=sessions, input_tokens="134k").warnings)

    resident = dsv41sim.fit(tp=4, input_tokens="134k").resident_requests
    assert not warned(resident // 3)
    assert "to spare" in warned(resident - 10)
    assert "stay resident" in warned(resident + 1)


def test_too_few_gpus_is_fixed_by_more():
    result = dsv41sim.fit(gpu="h100", tp=2)
    assert result.cause == "weights"
    assert result.fixes[-1].changes["n_gpus"] == 8


def test_runnable_changes_only_unset_limits_and_says_so():
    deployment, found = runnable(Scenario(**H100_SEPTEMBER, input_tokens=1000))
    assert found.fits
    assert dict(deployment.chosen) == {"max_batched_tokens": 4096}
    assert "max_batched_tokens 4096" in deployment.notes[-1]
    fixed = Scenario(**H100_SEPTEMBER, max_batched_tokens=8192, max_context=2**20)
    assert not runnable(fixed)[1].fits


def test_smallest_layout_starts_and_divides_the_gpus():
    assert resolve(Scenario()).layout.gpus == 2
    assert resolve(Scenario(gpu="h100")).layout.gpus == 8
    assert resolve(Scenario(gpu="h200", n_gpus=12)).replicas == 3


@pytest.mark.parametrize(
    ("fields", "way_out"),
    [
        ({"tp": 3}, "Use tp 4"),
        ({"tp": 16}, "Use tp 8 with dp 2"),
        ({"tp": 4, "n_gpus": 7}, "Use n_gpus 8"),
        ({"tp": 8, "ep": 2}, "Use ep 1"),
        ({"engine": "sglang", "tp": 4, "pp": 2}, "Use pp 1"),
        ({"engine": "sglang", "gpu": "a100-80g"}, "Use engine vllm"),
        ({"engine": "sglang", "gpu": "rtx-pro-6000", "tp": 8, "ep": 1}, "Use ep 8"),
        ({"engine": "sglang", "dp": 8, "redundant_experts": 3}, "Use redundant_experts 8"),
        ({"engine": "deepinfer", "tp": 4}, "Use tp 1 with dp 4"),
        ({"gpu": "h200", "index_dtype": "mxfp4"}, "Use fp8"),
        ({"gpu": "h200", "kv_dtype": "nvfp4_ds_mla"}, "Use fp8_ds_mla"),
        ({"tp": 2, "pp": 4, "draft_tokens": 5}, "Use pp 2"),
        ({"max_context": 2_000_000}, "Use 1048576"),
        ({"input_tokens": 2_000_000}, "1048576"),
        ({"draft_tokens": 3, "accept_length": 4.5}, "at most 4"),
        ({"model": "deepseek-v1", "draft_tokens": 1}, "Use draft_tokens 0"),
        ({"engine_version": "newish"}, "like 0.36.0"),
    ],
)
def test_refusals_give_the_nearest_valid_value(fields, way_out):
    with pytest.raises(InputError, match=way_out):
        resolve(Scenario(**fields))


def test_every_published_serving_run_starts(shared):
    with open(shared / "measurements/serving.csv", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            fields = {k: v for k, v in row.items() if k in Scenario.model_fields and v not in ("", "trace")}
            assert runnable(Scenario.parse(fields))[1].fits, row["id"]


@st.composite
def deployments(draw):
    def maybe(*values):
        return draw(st.sampled_from((None, *values)))

    scenario = Scenario(
        model=draw(st.sampled_from(("deepseek-v4.1-flash",) * 5 + model_names())),
        gpu=draw(st.sampled_from(("b200", "gb300", *gpu_names()))),
        engine=maybe("sglang", "deepinfer"),
        engine_version=maybe(None, "0.5.20", "0.5.22", "0.29.1", "0.32.0"),
        tp=maybe(1, 4, 8),
        dp=maybe(None, 2, 16),
        role=maybe(None, "prefill", "decode"),
        engram=maybe("gpu", "host"),
        vision=maybe(False),
        bounded_replay=maybe(False),
        draft_tokens=maybe(0, 3),
        verify=maybe("adaptive"),
        mem_fraction=maybe(0.9),
        max_batched_tokens=maybe(4096),
        max_requests=maybe(32),
        max_graph_tokens=maybe(None, 0, 192),
    )
    try:
        return resolve(scenario)
    except InputError:
        assume(False)


@given(deployments())
def test_memory_adds_up_and_resolving_twice_changes_nothing(deployment):
    found = memory(deployment)
    assert resolve(deployment.scenario).scenario == deployment.scenario
    assert found.fits == (found.kv_tokens > 0) == (not found.reason)
    if found.fits and not found.danger:
        assert sum(found.breakdown.values()) == pytest.approx(deployment.gpu.memory_bytes, abs=20)
        assert found.kv_tokens * found.pool.bytes_per_position <= found.kv_bytes


@given(deployments())
def test_each_fix_starts_with_the_tokens_that_it_promises(deployment):
    for fix in dsv41sim.fit(deployment.scenario).fixes:
        after = dsv41sim.fit(
            command=fix.command, gpu=deployment.gpu.name, engine_version=deployment.engine.version
        )
        assert (after.fits, after.kv_tokens) == (True, fix.kv_tokens)


def test_a_fix_that_dies_on_long_prompts_is_not_first():
    found = dsv41sim.fit(gpu="h100", engine="sglang", tp=4, engram="host", draft_tokens=5)
    assert ["dies on" in fix.cost for fix in found.fixes] == [False, True]


def test_a_request_limit_below_the_load_is_the_first_fix():
    found = dsv41sim.fit(tp=2, max_requests=8, concurrency=64)
    assert found.fixes[0].changes == {"max_requests": 64}


def test_the_headline_names_changes_to_the_model():
    assert "flash (n_routed_experts 272) on" in str(dsv41sim.fit(tp=4, overrides={"n_routed_experts": 272}))
    assert "flash on" in str(dsv41sim.fit(tp=4))
