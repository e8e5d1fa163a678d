from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from dsv41sim import InputError, estimate, fit
from dsv41sim.ledger import flops
from dsv41sim.ledger.operators import operators
from dsv41sim.memory.resolve import resolve
from dsv41sim.readers.config import model_names
from dsv41sim.spec.gpu import gpu_names
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing.batch import Batch
from dsv41sim.timing.step import StepModel

LAYOUTS = [
    {"tp": 1},
    {"tp": 4},
    {"tp": 8, "ep": 8},
    {"tp": 1, "dp": 8},
    {"tp": 2, "dp": 16},
    {"tp": 2, "pp": 2},
]
FASTER = [
    ("hbm_gb_s",),
    ("bf16_tflops", "fp8_tflops", "fp4_tflops"),
    ("sms",),
    ("scale_up_gb_s", "scale_out_gb_s"),
    ("host_link_gb_s",),
    ("host_speed",),
]


@st.composite
def deployments(draw):
    model = draw(st.sampled_from(model_names()))
    dense = model == "deepseek-v1"
    scenario = Scenario(
        model=model,
        gpu=draw(st.sampled_from(gpu_names())),
        engine=draw(st.sampled_from(["vllm", "vllm", "sglang"])),
        draft_tokens=0 if dense else draw(st.sampled_from([0, 1, 5])),
        verify=draw(st.sampled_from(["fixed", "adaptive"])),
        routing=draw(st.sampled_from(["real", "uniform"])),
        **draw(st.sampled_from(LAYOUTS[:2] if dense else LAYOUTS)),
    )
    try:
        return resolve(scenario)
    except InputError:
        reject()


def steps_of(**fields):
    return StepModel(resolve(Scenario(**fields)))


@given(deployments())
def test_step_time_never_falls_with_more_context_or_requests(deployment):
    requests, contexts = np.geomspace(1, 2048, 60)[:, None], np.geomspace(1, 2**20, 30)
    steps = StepModel(deployment)
    for batch in (
        Batch(requests, contexts),
        Batch(prefill_tokens=16 * requests, prefill_past_tokens=contexts),
    ):
        times_ms = steps.step_ms(batch)
        assert (np.diff(times_ms, axis=0) >= -1e-9).all()
        assert (np.diff(times_ms, axis=1) >= -1e-9).all()


@given(deployments(), st.integers(1, 512), st.integers(1, 4000))
def test_no_step_beats_the_datasheet(deployment, requests, tokens):
    model, gpu, layout = deployment.model, deployment.gpu, deployment.layout
    ops, steps = operators(model, deployment.formats), StepModel(deployment)
    for batch, spans, count in (
        (Batch(requests, tokens), flops.decode_spans(model, tokens), requests),
        (Batch(prefill_tokens=tokens), flops.prefill_spans(model, tokens), 1),
    ):
        work = flops.work(ops, spans)
        compute_s = count * sum(item.flops / gpu.peak_flops(item.operator.precision) for item in work)
        weights_s = sum(item.weight_bytes for item in work if item.operator.family != "moe") / (
            1e9 * gpu.hbm_gb_s
        )
        assert steps.step_ms(batch) >= 1e3 * max(compute_s, weights_s) / (layout.tp * layout.pp)


def test_many_deployments_at_once_equal_each_alone():
    fields = [{"tp": 4}, {"dp": 8, "draft_tokens": 5}, {"model": "v3", "tp": 8}, {"model": "v4-pro", "tp": 8}]
    together = StepModel([resolve(Scenario(**each)) for each in fields])
    batch = Batch(24, 9000, prefill_tokens=700)
    assert together.step_ms(batch) == pytest.approx([steps_of(**each).step_ms(batch) for each in fields])


def test_tp_replicates_the_indexer():
    batch = Batch(prefill_tokens=8192, prefill_past_tokens=900_000)
    narrow, wide = (steps_of(tp=tp).breakdown_ms(batch) for tp in (2, 8))
    assert wide["indexer"] == pytest.approx(narrow["indexer"])
    assert wide["experts"] < 0.75 * narrow["experts"]


def test_real_routing_reads_fewer_experts_than_uniform():
    real, uniform = (
        steps_of(tp=4, routing=routing).breakdown_ms(Batch(64, 1000)) for routing in ("real", "uniform")
    )
    assert real["experts"] < 0.9 * uniform["experts"]


@pytest.mark.parametrize(
    "slower",
    [
        {"overrides": {"index_topk": 4096}},
        {"overrides": {"moe_intermediate_size": 4608}},
        {"overrides": {"candidate_source_layer_id": -1}},
        {"expert_dtype": "fp8"},
        {"engram": "disk"},
        {"max_graph_tokens": 0},
    ],
)
def test_settings_reach_the_step_time(slower):
    batch = Batch(64, 200_000)
    assert steps_of(tp=8, **slower).step_ms(batch) > 1.01 * steps_of(tp=8).step_ms(batch)


def test_bounded_replay_nearly_halves_prefill():
    on, off = (
        steps_of(dp=4, bounded_replay=flag).step_ms(Batch(prefill_tokens=16384)) for flag in (True, False)
    )
    assert 1.7 < off / on < 2.1


@given(deployments(), st.sampled_from(FASTER), st.floats(1.01, 100))
def test_a_faster_gpu_never_makes_a_step_slower(deployment, keys, times):
    gpu = deployment.gpu
    faster = gpu.model_copy(update={key: times * getattr(gpu, key) for key in keys if getattr(gpu, key)})
    requests, tokens = np.array([0, 1, 7, 300])[:, None], np.array([0, 100, 1000, 8192, 30000])
    batch = Batch(requests, 50_000, prefill_tokens=tokens, prefill_past_tokens=20_000)
    before, after = (StepModel(replace(deployment, gpu=each)).step_ms(batch) for each in (gpu, faster))
    assert (after <= before * (1 + 1e-9)).all()


def test_a_gpus_file_sets_its_host_and_launch_costs():
    deployment = resolve(Scenario(engine="sglang", tp=4))

    def times_ms(**keys):
        steps = StepModel(replace(deployment, gpu=deployment.gpu.model_copy(update=keys)))
        return steps.step_ms(Batch(prefill_tokens=64)), steps.step_ms(Batch(1, 1000))

    eager_ms, decode_ms = times_ms()
    assert times_ms(host_speed=2)[0] == pytest.approx(eager_ms / 2, rel=0.01)
    assert times_ms(launch_us=1)[1] < 0.75 * decode_ms


def test_one_decoding_request_slows_a_chunk_only_by_pushing_the_decoder_out_of_its_graph():
    def slowdown(max_requests):
        steps = steps_of(tp=4, engine_version="0.32.0", max_batched_tokens=8192, max_requests=max_requests)
        return steps.step_ms(Batch(1, 1000, 8192)) / steps.step_ms(Batch(prefill_tokens=8192))

    assert slowdown(max_requests=256) < 1.01
    assert slowdown(max_requests=64) > 1.3


def test_releases_differ_in_what_the_indexer_scans():
    def indexer_ms(**fields):
        return steps_of(gpu="h200", tp=8, ep=8, **fields).breakdown_ms(Batch(32, 8000))["indexer"]

    old, new = ({"engine": "sglang", "engine_version": version} for version in ("0.5.21", "0.5.22"))
    assert indexer_ms(**old) > 5 * indexer_ms(**old, max_context=32768)
    assert indexer_ms(**new) == pytest.approx(indexer_ms(**new, max_context=32768))
    long = Batch(prefill_tokens=8192, prefill_past_tokens=500_000)
    before, after = (
        steps_of(gpu="h200", tp=8, engine_version=version).breakdown_ms(long)["indexer"]
        for version in ("0.34.0", "0.35.0")
    )
    assert after < before / 4


def test_an_unknown_newer_release_is_timed_as_the_newest():
    batch = Batch(8, 9000, prefill_tokens=700)
    assert steps_of(tp=4, engine_version="0.99.0").step_ms(batch) == steps_of(tp=4).step_ms(batch)


def test_humming_prefills_faster_than_marlin():
    marlin, humming = (
        steps_of(gpu="h100", tp=8, moe_backend=name).breakdown_ms(Batch(prefill_tokens=8192))["experts"]
        for name in ("marlin", "humming")
    )
    assert humming < 0.9 * marlin


def test_a_wide_replica_needs_the_fused_all_to_all():
    gathered, fused = (
        steps_of(gpu="gb200", dp=32, moe_backend=name).breakdown_ms(Batch(256, 1000))["exchange"]
        for name in ("flashinfer_trtllm", "deep_gemm_mega_moe")
    )
    assert fused < gathered / 3


def test_the_front_end_is_timed_as_the_command_sets_it():
    traffic = {"gpu": "b200", "input_tokens": 100_000, "cached_tokens": 99_000, "concurrency": 1}
    printed, line = fit(gpu="b200", tp=4).command, "vllm serve deepseek-ai/DeepSeek-V4.1-Flash -tp 4"
    ours, read_back, forced, plain = (
        estimate(**fields, **traffic).ttft_ms
        for fields in (
            {"tp": 4},
            {"command": printed},
            {"command": f"VLLM_USE_RUST_FRONTEND=1 {line}"},
            {"command": line},
        )
    )
    assert "VLLM_USE_RUST_FRONTEND=auto" in printed
    assert ours == read_back == forced < plain - 100
    assert "RUST" not in fit(gpu="h200", tp=8).command + fit(tp=4, rust_frontend=False).command


def engram_ms(**fields):
    return steps_of(**{"engram": "host", **fields}).breakdown_ms(Batch(prefill_tokens=8192))["engram"]


def test_host_tables_on_small_pages_slow_prefill_until_a_release_sorts_or_maps_them():
    scattered, by_sorting, mapped = (
        engram_ms(gpu="gb200", dp=4, engine_version=release) for release in ("0.31.0", "0.32.0", "0.34.0")
    )
    assert scattered > 3 * by_sorting > 6 * mapped > 6 * engram_ms(gpu="gb200", dp=4, engram="gpu")
    # Only a rack shares huge pages, and only Blackwell sorts.
    assert engram_ms(gpu="b200", dp=4) == engram_ms(gpu="b200", dp=4, engine_version="0.32.0")
    assert engram_ms(gpu="h200", dp=8) == engram_ms(gpu="h200", dp=8, engine_version="0.31.0")
    assert engram_ms(gpu="b200", tp=4) == pytest.approx(engram_ms(gpu="b200", dp=4) / 4, rel=0.05)


def test_vllm_gathers_three_tensors_across_nodes_where_sglang_gathers_one():
    vllm, sglang = (
        steps_of(gpu="h200", engine=engine, dp=16, tune_limits=False).breakdown_ms(Batch(1, 1000))["exchange"]
        for engine in ("vllm", "sglang")
    )
    assert vllm == pytest.approx(2 * sglang, rel=0.01)


def test_sglang_on_hopper_overlaps_mhc_only_in_small_steps_without_drafts():
    def mhc_ms(requests, **fields):
        steps = steps_of(**{"gpu": "h200", "engine": "sglang", "tp": 8, "ep": 8, **fields})
        return steps.breakdown_ms(Batch(requests, 1000))["mhc"]

    assert min(mhc_ms(65), mhc_ms(1, draft_tokens=5), mhc_ms(2, engine_version="0.5.21")) > 2 * mhc_ms(64)
    assert mhc_ms(65, gpu="b200") < 1.1 * mhc_ms(64, gpu="b200")


@pytest.mark.parametrize(
    ("flags", "slower"),
    [
        ("""--compilation-config '{"cudagraph_mode": "FULL_DECODE_ONLY"}'""", {"ttft_ms"}),
        ("-cc.cudagraph_mode=full_decode_only", {"ttft_ms"}),
        ("-cc.cudagraph_mode PIECEWISE", {"tpot_ms"}),
        ("-O1", {"tpot_ms"}),
        ("--optimization-level 1", {"tpot_ms"}),
        ("-O1 -cc.cudagraph_mode FULL_AND_PIECEWISE", set()),
    ],
)
def test_the_graph_mode_of_a_command_is_timed_and_printed(flags, slower):
    traffic = {"gpu": "b200", "input_tokens": 256, "concurrency": 1}
    line = "vllm serve deepseek-ai/DeepSeek-V4.1-Flash -tp 4"
    usual, changed = (estimate(command=f"{line} {more}", **traffic) for more in ("", flags))
    read_back = estimate(command=fit(gpu="b200", command=f"{line} {flags}").command, **traffic)
    assert {m for m in ("ttft_ms", "tpot_ms") if getattr(changed, m) > 2 * getattr(usual, m)} == slower
    assert (read_back.ttft_ms, read_back.tpot_ms) == (changed.ttft_ms, changed.tpot_ms)
