"""The kernels and graphs of an SGLang step."""

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.kernels import ExpertKernel, Kernels, expert_kernel, release_kernels

_UNPACKING: dict[str, ExpertKernel] = {
    "marlin": "marlin",
    "humming": "humming",
    "flashinfer_mxfp4": "cutlass",
}


def kernels(deployment: Deployment) -> Kernels:
    scenario, model, gpu = deployment.scenario, deployment.model, deployment.gpu
    data = release_kernels(deployment.engine, scenario.engine_version, gpu, model)
    if deployment.layout.cp > 1 and data["prefill_indexer"] == "candidates":  # dsv4/v41_indexer/__init__.py
        data["prefill_indexer"] = "context"
    if scenario.draft_tokens and "overlapped_mhc_rows" in data:  # models/deepseek_v4_mhc.py
        data["overlapped_mhc_rows"] = 0
    return Kernels(
        **data,
        experts=expert_kernel(_UNPACKING.get(scenario.moe_backend, "native"), gpu, model),
        collective="fused" if deployment.fuses_experts else "all_gather",
        decoder_rows=model.sliding_window,
        # Graphs for prompts are off by default (arg_groups/cuda_graph_hook.py).
        prompt_graph_tokens=0,
        decoder_graph_tokens=0,
        cp_within_rank=True,
        engram_reads="huge_pages",  # layers/engram.py
    )
