"""Combinations of settings that SGLang refuses."""

from collections.abc import Iterator
from math import ceil

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.layout import Layout
from dsv41sim.engines.release import EXPERT_TILE
from dsv41sim.spec.gpu import Gpu
from dsv41sim.spec.model import Model


def needs_marlin(model: Model, gpu: Gpu, layout: Layout) -> bool:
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
        gpu.generation != "hopper"
        and layout.expert_shards > 1
        and needs_marlin(deployment.model, gpu, layout)
    ):
        yield (
            f"SGLang's FP4 kernel on {gpu.name} refuses experts sharded {layout.expert_shards} ways. "
            f"Use ep {layout.stage_gpus}."
        )
    if scenario.bounded_replay and layout.tp > 1 and layout.dp > 1:
        yield (
            "SGLang refuses bounded replay where attention is both tensor- and data-parallel. "
            f"Use tp 1 with dp {layout.stage_gpus}, or turn bounded_replay off."
        )
