"""Combinations of settings that SGLang refuses."""

from collections.abc import Iterator
from math import ceil

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.layout import Layout, uneven_drafter
from dsv41sim.engines.release import EXPERT_TILE
from dsv41sim.engines.sglang.limits import graph_alignment
from dsv41sim.spec.gpu import Gpu
from dsv41sim.spec.model import Model

SCALE_BLOCK = 32  # weights of V4.1 that share a scale, which no shard may split


def off_tile(model: Model, gpu: Gpu, layout: Layout) -> bool:
    """The default FP4 kernel refuses widths off its tile, except on data-centre Blackwell."""
    return (
        gpu.generation in ("hopper", "blackwell-workstation")
        and model.expert_dtype == "mxfp4"
        and model.moe_intermediate_size % (EXPERT_TILE * layout.expert_shards) != 0
    )


def refusals(deployment: Deployment) -> Iterator[str]:
    scenario, layout, gpu = deployment.scenario, deployment.layout, deployment.gpu
    if scenario.cpu_offload_gb and scenario.cpu_offload_gb % 1:
        yield f"SGLang offloads whole GiB. Use cpu_offload_gb {ceil(scenario.cpu_offload_gb)}."
    if (
        scenario.moe_backend == "flashinfer_mxfp4"
        and layout.expert_shards > 1
        and off_tile(deployment.model, gpu, layout)
    ):
        marlin = ", or moe_backend marlin" if gpu.generation == "hopper" else ""
        yield (
            f"SGLang's FP4 kernel on {gpu.name} refuses experts sharded {layout.expert_shards} ways. "
            f"Use ep {layout.stage_gpus}{marlin}."
        )
    if (
        (gpu.is_amd or scenario.moe_backend == "humming")  # the other kernels pad a shard
        and deployment.model.architecture == "v4.1"
        and deployment.model.moe_intermediate_size % (SCALE_BLOCK * layout.expert_shards)
    ):
        shards = layout.expert_shards
        yield f"SGLang's kernel here refuses experts sharded {shards} ways. Use ep {layout.stage_gpus}."
    alignment = graph_alignment(layout, deployment.fuses_experts)
    if scenario.role != "prefill" and scenario.max_graph_tokens % alignment:
        yield (
            f"SGLang captures graphs of a multiple of {alignment} tokens here, and has none as small as "
            f"{scenario.max_graph_tokens}. Use max_graph_tokens {alignment * (1 + scenario.draft_tokens)}."
        )
    if layout.cp > 1 and gpu.is_amd and deployment.model.architecture == "v4.1":
        yield "SGLang refuses context parallelism for this model on ROCm. Use cp 1."
    if scenario.draft_tokens and deployment.model.drafter == "dspark":
        yield from _dspark(deployment)
    if scenario.bounded_replay and layout.tp > 1 and layout.dp > 1:
        yield (
            "SGLang refuses bounded replay where attention is both tensor- and data-parallel. "
            f"Use tp 1 with dp {layout.stage_gpus}, or turn bounded_replay off."
        )


def _dspark(deployment: Deployment) -> Iterator[str]:
    """See arg_groups/speculative_hook.py, deepseek_v4_hook.py and speculative/dspark_components/."""
    scenario, layout = deployment.scenario, deployment.layout
    if layout.tp > 1 and layout.dp > 1:
        yield f"With dp, SGLang's drafter needs tp 1. Use dp {layout.stage_gpus}, or draft_tokens 0."
    if refusal := uneven_drafter(layout, deployment.model, scenario.redundant_experts, "SGLang"):
        yield refusal
    if scenario.verify == "adaptive" and scenario.role != "both":
        yield f"SGLang refuses adaptive verification with role {scenario.role}. Use verify fixed."
    if scenario.verify == "adaptive" and layout.dp > 1 and deployment.fuses_experts:
        yield "SGLang refuses adaptive verification with MegaMoE under attention DP. Use verify fixed."
    if scenario.role == "decode" and layout.cp > 1:
        yield "With drafts, SGLang refuses context parallelism in a decode pool. Use cp 1."
