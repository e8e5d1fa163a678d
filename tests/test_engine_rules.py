"""Each engine's refusals, defaults and pools. conformance/ holds the same rules against the engines' code."""

from pathlib import Path

import pytest

import dsv41sim
from dsv41sim.errors import InputError
from dsv41sim.memory.budget import logged_tokens
from dsv41sim.memory.resolve import resolve
from dsv41sim.memory.startup import runnable
from dsv41sim.spec.gpu import GIB
from dsv41sim.spec.scenario import Scenario

SGLANG = {"engine": "sglang"}
MEGA = {"moe_backend": "deep_gemm_mega_moe"}
ADAPTIVE = {"draft_tokens": 5, "verify": "adaptive"}


def deployed(**fields):
    return resolve(Scenario(**fields))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"gpu": "h200", "tp": 2, "pp": 4}, "share a bank.*Use pp 2"),
        ({"tp": 2, "pp": 4, "role": "prefill"}, "with role prefill"),
        ({"cp": 4, "role": "prefill"}, "context parallelism with role"),
        ({"cp": 4, **MEGA}, "context parallelism with moe_backend"),
        ({"cp": 4, "bounded_replay": False}, "no bounded replay"),
        ({"gpu": "a100-80g", "cp": 8}, "context parallelism on a100"),
        ({"gpu": "mi355x", "cp": 4}, "on ROCm with prefix caching"),
        ({"tp": 2, "pp": 2, **ADAPTIVE}, "with pipeline stages"),
        ({"tp": 4, "max_graph_tokens": 0, **ADAPTIVE}, "without graphs"),
        ({"gpu": "mi355x", "dp": 8, "redundant_experts": 8}, "aiter_mega_moe"),
        ({"dp": 16, **MEGA}, "one NVLink domain"),
        ({"dp": 6, "draft_tokens": 5, **MEGA}, "drafter's 128 experts"),
        ({"dp": 7, **MEGA}, "does not divide 384 experts"),
        ({"tp": 4, "ep": 1, **MEGA}, "Use ep 4"),
        ({"gpu": "h200", "dp": 8, "engine_version": "0.34.0", **MEGA}, "has no moe_backend"),
        ({"gpu": "h200", "tp": 8, "moe_backend": "flashinfer_trtllm"}, "Use humming or marlin"),
        ({**SGLANG, "tp": 4, "max_batched_tokens": 1000}, "Use max_batched_tokens 768"),
        ({**SGLANG, "dp": 6}, "Use max_batched_tokens 2560"),
        ({**SGLANG, "dp": 6, "max_batched_tokens": 2048, "draft_tokens": 5}, "drafter's 128 experts"),
        ({**SGLANG, "tp": 2, "dp": 2, "draft_tokens": 5}, "needs tp 1"),
        ({**SGLANG, "tp": 4, "role": "decode", **ADAPTIVE}, "with role decode"),
        ({**SGLANG, "dp": 4, "moe_backend": "megamoe", **ADAPTIVE}, "with MegaMoE"),
        ({**SGLANG, "tp": 4, "dp": 2, "max_requests": 1}, "multiple of 4"),
        ({**SGLANG, "gpu": "mi355x", "dp": 32, "ep": 1}, "sharded 32 ways"),
        ({**SGLANG, "gpu": "mi355x", "cp": 4}, "on ROCm"),
        ({**SGLANG, "gpu": "h200", "tp": 8, "ep": 1, "moe_backend": "auto"}, "moe_backend marlin"),
        ({"engine": "deepinfer", "ep": 4, "expert_dtype": "int4-g32"}, "loads only mxfp4"),
    ],
)
def test_refusals(fields, words):
    with pytest.raises(InputError, match=words):
        deployed(**fields)


@pytest.mark.parametrize(
    ("fields", "skips"),
    [
        ({"tp": 4, "ep": 4}, True),
        ({"dp": 4, **MEGA}, True),
        ({"tp": 2, "dp": 2, "ep": 1}, True),
        ({"tp": 2, "pp": 2}, True),
        ({"tp": 2, "dp": 2, "ep": 4}, False),
        ({"tp": 4, "ep": 4, **MEGA}, False),
        ({"tp": 2, "pp": 4}, False),
        ({"tp": 4, "engine_version": "0.31.0"}, False),
        ({"gpu": "mi355x", "tp": 4, "engine_version": "0.32.0"}, False),
        ({"gpu": "mi355x", "tp": 2, "dp": 2}, True),
        ({**SGLANG, "tp": 4, "engine_version": "0.5.22"}, False),
        ({**SGLANG, "tp": 4, "engine_version": "0.5.23"}, True),
    ],
)
def test_decoder_skip(fields, skips):
    assert deployed(**fields).skips_decoder is skips


@pytest.mark.parametrize(
    ("fields", "name", "value"),
    [
        ({"tp": 4}, "mem_fraction", 1),
        ({"tp": 4, "role": "decode"}, "mem_fraction", 0.92),
        ({"gpu": "gb300", "tp": 4, "role": "decode"}, "mem_fraction", 1),
        ({"gpu": "mi355x", "tp": 4, "role": "prefill"}, "mem_fraction", 0.92),
        ({"tp": 4, "engine_version": "0.33.0"}, "mem_fraction", 0.92),
        ({**SGLANG, "tp": 4}, "mem_fraction", 0.855),
        ({"tp": 4, "max_requests": 8}, "max_graph_tokens", 8192),
        ({"tp": 4, "engine_version": "0.34.0"}, "max_graph_tokens", 1024),
        ({"gpu": "h200", "tp": 8, "max_requests": 1, "draft_tokens": 5}, "max_graph_tokens", 8),
        ({**SGLANG, "tp": 4, "max_requests": 16, "max_graph_tokens": 96}, "max_graph_tokens", 16),
        ({"tp": 4, "max_requests": 1, "max_context": 8192}, "max_batched_tokens", 8192),
        ({"cp": 4}, "kv_dtype", "fp8_ds_mla"),
        ({"dp": 8}, "moe_backend", "flashinfer_trtllm"),
        ({"gpu": "h200", "tp": 8}, "moe_backend", "humming"),
        ({"gpu": "h200", "tp": 8, "engine_version": "0.31.0"}, "moe_backend", "marlin"),
        ({**SGLANG, "gpu": "h200", "tp": 8, "ep": 1}, "moe_backend", "marlin"),
        ({"tp": 4, "engine_version": "0.30.1"}, "engine_version", "0.30.1"),
    ],
)
def test_defaults(fields, name, value):
    assert getattr(deployed(**fields).scenario, name) == value


@pytest.mark.parametrize(
    ("fields", "block_bytes"),
    [
        ({"tp": 2, "pp": 2}, 101_376),
        ({"tp": 2, "pp": 4}, 76_032),
        ({"tp": 2, "pp": 2, "draft_tokens": 7}, 152_064),
        ({"gpu": "h200", "tp": 4, "pp": 2}, 98_304),
        ({"cp": 4}, 212_256),
        ({"gpu": "rtx-pro-6000", "dp": 8, "cp": 4}, 276_480),
    ],
)
def test_vllms_blocks_are_those_of_its_planner(fields, block_bytes):
    assert deployed(**fields).kv_pool.page_bytes == block_bytes


@pytest.mark.parametrize(
    ("fields", "nodes", "leaves_more"),
    [
        ({"dp": 12}, 2, False),
        ({"dp": 20}, 4, True),
        ({"tp": 4, "dp": 3}, 3, True),
        ({"tp": 8, "pp": 2}, 2, False),
        ({"gpu": "gb300", "tp": 8, "dp": 2}, 4, False),
        ({"gpu": "gb300", "tp": 2, "dp": 3}, 3, True),
    ],
)
def test_ranks_spread_evenly_over_nodes(fields, nodes, leaves_more):
    result = dsv41sim.fit(**fields)
    assert f"--nnodes {nodes} " in result.command
    assert any("spread evenly" in note for note in result.notes) is leaves_more


def test_vllm_keeps_windows_for_one_batch_more_than_it_has_stages():
    blocks = 30 * GIB // 101_376
    request_blocks = 8192 + 5 * (3 * 16384 // 32 + 5) + 1
    assert logged_tokens(deployed(tp=2, pp=2), 30 * GIB) == int(blocks / request_blocks * 2**20)


@pytest.mark.parametrize(("backend", "width"), [("humming", 384), ("marlin", 320)])
def test_the_kernel_sets_the_padding_of_experts(backend, width):
    fields = {"gpu": "h200", "tp": 8, "moe_backend": backend}
    parts = dsv41sim.fit(**fields).breakdown
    assert deployed(**fields).expert_width == width
    assert parts["expert padding"] / parts["routed experts"] == pytest.approx(width / 288 - 1)


def test_kernels_to_try_run_here_and_keep_the_precision():
    assert deployed(gpu="h200", dp=8).moe_choices == ["humming", "marlin", "flashinfer_cutlass"]
    assert "deep_gemm_mega_moe" in deployed(dp=8).moe_choices
    assert "deep_gemm_mega_moe" not in deployed(dp=16).moe_choices
    assert deployed(**SGLANG, gpu="h200", tp=8, ep=1).moe_choices == ["marlin", "humming"]


def test_wide_expert_parallelism_is_estimated_with_a_fused_kernel_unless_a_command_was_given():
    wide = Scenario(gpu="gb300", dp=32)
    assert dict(runnable(wide)[0].chosen) == MEGA
    assert not runnable(wide.model_copy(update={"tune_limits": False}))[0].fuses_experts


def test_a_default_that_the_engine_refuses_is_repaired():
    assert dict(runnable(Scenario(**SGLANG, dp=6))[0].chosen)["max_batched_tokens"] == 2560


def test_sglang_starts_on_sixteen_gpus_only_with_a_whole_shared_expert():
    assert "SGLANG_SHARED_EXPERT_TP1=1" in dsv41sim.fit(**SGLANG, gpu="h200", dp=16).command
    assert "SHARED_EXPERT" not in dsv41sim.fit(**SGLANG, gpu="h200", dp=8).command


@pytest.mark.parametrize(
    ("engine", "drafts", "refused"), [("sglang", 5, True), ("sglang", 0, False), ("vllm", 5, False)]
)
def test_pools_of_unequal_tp(engine, drafts, refused):
    prefill = deployed(engine=engine, tp=4, role="prefill", draft_tokens=drafts)
    decode = deployed(engine=engine, dp=8, role="decode", draft_tokens=drafts)
    assert bool(decode.engine.pairing_refusal(prefill, decode)) is refused


def test_septembers_sglang_fails_in_graph_capture_until_the_graphs_are_capped():
    command = (Path(__file__).parent / "data/launch/uncapped-graphs.sh").read_text().strip()
    old = {"gpu": "b200", "engine_version": "0.5.20"}
    failed = dsv41sim.fit(command=command, **old)
    assert failed.cause == "graphs"
    assert {"max_graph_tokens": 384} in [fix.changes for fix in failed.fixes]
    assert dsv41sim.fit(command=f"{command} --cuda-graph-max-bs-decode 64", **old).fits
    assert dsv41sim.fit(command=command, gpu="b200").fits


@pytest.mark.parametrize(("drafts", "cause"), [(0, None), (5, "graphs")])
def test_drafts_overflow_the_graphs_of_a_tight_h200(drafts, cause):
    server = {"gpu": "h200", "engine_version": "0.5.20", "tp": 4, "ep": 4, "mem_fraction": 0.92}
    limits = {"max_context": 524288, "max_batched_tokens": 4096, "max_requests": 64}
    assert dsv41sim.fit(**SGLANG, **server, **limits, draft_tokens=drafts).cause == cause


def test_a_ratio_sizes_sglangs_window_pool_by_its_main_pool():
    found = dsv41sim.fit(gpu="b200", command="sglang serve --tp 4 --swa-full-tokens-ratio 0.1")
    assert "--swa-full-tokens-ratio 0.1" in found.command
    assert found.kv_bytes_per_position == pytest.approx(1632.5 + 0.1 * 40 * 585, rel=0.001)
    assert found.breakdown["window pool"] < 0.1 * GIB
    with pytest.raises(InputError, match="no setting for swa_full_tokens_ratio"):
        deployed(tp=4, swa_full_tokens_ratio=0.1)
