"""The kernels and graphs of a vLLM step."""

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.kernels import ExpertKernel, Kernels, expert_kernel, release_kernels

_UNPACKING: dict[str, ExpertKernel] = {
    "marlin": "marlin",
    "humming": "humming",
    "flashinfer_cutlass": "cutlass",
}


def kernels(deployment: Deployment) -> Kernels:
    scenario, model, gpu = deployment.scenario, deployment.model, deployment.gpu
    data = release_kernels(deployment.engine, scenario.engine_version, gpu, model)
    data["fast_tokeniser"] = bool(scenario.rust_frontend)
    if deployment.layout.cp > 1:  # models/config.py
        data |= {"prefill_indexer": "context", "decode_indexer": "context"}
    if data.pop("maps_shared_engram", False) and gpu.is_rack and deployment.layout.dp > 1:
        data["engram_reads"] = "huge_pages"
    graph_tokens = 0 if scenario.cudagraph_mode == "full_decode_only" else scenario.max_graph_tokens
    return Kernels(
        **data,
        experts=expert_kernel(_UNPACKING.get(scenario.moe_backend, "native"), gpu, model),
        # Only MegaMoE or a flag gives an all-to-all (config/parallel.py).
        collective="fused" if deployment.fuses_experts else "all_gather",
        gathered_tensors=3,  # the row, its experts and their weights (device_communicators/all2all.py)
        decoder_rows=model.sliding_window,
        prompt_graph_tokens=graph_tokens,
        # models/deepseek_v41/nvidia/decoder_replay_cudagraph.py
        decoder_graph_tokens=graph_tokens if deployment.skips_decoder else 0,
        piecewise_decode=scenario.cudagraph_mode == "piecewise",
        cp_within_rank=False,
    )
