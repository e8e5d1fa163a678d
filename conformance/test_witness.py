"""The pretended machines take the paths that real ones take."""

import pytest

from conformance import client
from conformance.scenarios import typed_command
from conformance.starts import AMPLE_KV_BYTES
from conformance.upgrade import changes

# Kernels of other GPUs, or of other models.
NOT_ON_A_B200 = {
    "has_flashinfer_fp8_blockscale_gemm",
    "has_flashinfer_localized_moe",
    "has_flashinfer_prims_ts_sparse_mla",
    "has_flashinfer_sm90_nope_mla",
    "has_flashinfer_topk_varlen_gvr2",
    "is_flashinfer_fp8_blockscale_gemm_supported",
    "is_flashmla_dense_supported",
}


def test_vllm_finds_its_gpu_libraries():
    probes = client.ask("vllm", "b200", "probes.probes")
    assert probes["has_deep_select"] and probes["has_deep_gemm_sparse_mqa"]
    assert {name for name, found in probes.items() if not found} <= NOT_ON_A_B200


@pytest.mark.parametrize(
    ("engine", "gpu", "attention", "experts"),
    [
        ("vllm", "b200", "DeepseekV4MegaAttnAttention", "flashinfer_trtllm"),
        ("vllm", "h200", "DeepseekV41HopperAttention", "humming"),
        ("vllm", "a100-80g", "DeepseekV41AmpereAttention", "marlin"),
        ("vllm", "rtx-pro-6000", "DeepseekV4FlashInferSM120Attention", "deep_gemm"),
        ("vllm", "mi355x", "DeepseekV41ROCMAiterMLAAttention", "triton_unfused"),
        ("sglang", "b200", "flashmla_mega", "flashinfer_mxfp4"),
        ("sglang", "h200", "flashmla", "flashinfer_mxfp4"),
    ],
)
def test_each_gpu_gets_its_own_kernels(engine, gpu, attention, experts):
    command = typed_command({"engine": engine, "gpu": gpu, "dp": 8, "ep": 8})
    answer = client.start(engine, gpu, command, AMPLE_KV_BYTES)
    assert answer["attention"] == attention
    assert experts in answer["moe_backends"]


def test_a_refusal_comes_in_the_engines_words():
    command = typed_command({"engine": "sglang", "gpu": "h200", "tp": 8, "max_batched_tokens": 1000})
    assert "divisible by page_size" in client.start("sglang", "h200", command, AMPLE_KV_BYTES)["refused"]


def test_an_upgrade_lists_what_changed():
    old = {("h200", name): {"outcome": "starts", "kv_tokens": 10} for name in "abc"}
    new = old | {
        ("h200", "a"): {"outcome": "refused: no"},
        ("h200", "b"): {"outcome": "starts", "kv_tokens": 9},
    }
    assert [text.splitlines()[0] for text in changes(old, new)] == [
        "kv_tokens (1 of 3 scenarios)",
        "starts -> refused: no (1 of 3 scenarios)",
    ]
