"""Weights on one GPU, as an engine shards, pads and expands them."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.layout import Layout, Sharding, stages
from dsv41sim.ledger.counts import expert_slots
from dsv41sim.ledger.formats import MXFP4
from dsv41sim.ledger.tensor import Tensor
from dsv41sim.ledger.weights import tensors
from dsv41sim.spec.gpu import GIB
from dsv41sim.spec.model import Model

EXPANDED_BYTES = 3  # a BF16 copy for large steps, and a packed FP8 copy for small ones
ROTARY_TABLES = 2  # FP32, one for window layers and one for layers with a bank


class Kind(NamedTuple):
    """Tensors that are placed alike."""

    group: str
    split: str  # `expert`, `shared`, `sharded` or `whole`
    fp8_linear: bool


class Placement(NamedTuple):
    """What is loaded, and how it is spread."""

    layout: Layout
    sharding: Sharding
    expert_growth: float  # from padding and kept scales
    redundant_experts: int
    engram_on_gpu: bool
    vision: bool
    drafter: bool


def weights_on_gpu(deployment: Deployment) -> dict[str, float]:
    """Bytes by part on the fullest GPU. Their sum is what the engine logs as weights."""
    scenario, model = deployment.scenario, deployment.model
    parts = dict(_fullest_stage(model, _placement(deployment)))
    if scenario.role == "vision":
        return {"vision": parts["vision"]}
    rotary_bytes = ROTARY_TABLES * scenario.max_context * model.qk_rope_head_dim * 4
    return parts | {"load buffers": rotary_bytes + deployment.engine.load_buffers_gib * GIB}


@lru_cache(maxsize=256)
def engram_table_bytes(model: Model) -> int:
    return sum(size for stage in _stage_bytes(model, 1) for kind, size in stage.items() if _is_table(kind))


def host_copies(deployment: Deployment) -> int:
    """Copies of the Engram tables that one replica keeps in host memory."""
    if deployment.scenario.engram != "host" or deployment.scenario.role == "vision":
        return 0
    return deployment.sharding.engram_host_copies


def _is_table(kind: Kind) -> bool:
    return kind.group == "engram_table"


def _placement(deployment: Deployment) -> Placement:
    scenario = deployment.scenario
    return Placement(
        deployment.layout,
        deployment.sharding,
        _expert_growth(deployment),
        scenario.redundant_experts,
        engram_on_gpu=scenario.engram == "gpu"
        or (scenario.engram == "host" and deployment.gpu.unified_memory),
        vision=scenario.vision,
        drafter=scenario.draft_tokens > 0,
    )


def _expert_growth(deployment: Deployment) -> float:
    model = deployment.model
    if not model.n_routed_experts:
        return 1
    padding = deployment.expert_width * deployment.layout.expert_shards / model.moe_intermediate_size
    if model.expert_dtype != "mxfp4":
        return padding
    kept_bytes = deployment.engine.kept_scale_bytes.get(deployment.gpu.generation, 0)
    return padding * (1 + kept_bytes / MXFP4.bytes(MXFP4.block))


@lru_cache(maxsize=4096)
def _fullest_stage(model: Model, placement: Placement) -> dict[str, float]:
    placed = [_place(model, stage, placement) for stage in _stage_bytes(model, placement.layout.pp)]
    return max(placed, key=lambda parts: sum(parts.values()))


def _place(model: Model, stage: dict[Kind, int], placement: Placement) -> dict[str, float]:
    parts: dict[str, float] = dict.fromkeys(
        ("routed experts", "expert padding", "dense weights", "drafter", "engram tables", "vision"), 0
    )
    layout, sharding = placement.layout, placement.sharding
    shards = {"sharded": sharding.attention, "shared": sharding.shared_expert, "whole": 1}
    for kind, size in stage.items():
        if kind.group == "drafter" and not placement.drafter:
            continue
        if _is_table(kind):
            parts["engram tables"] += size / sharding.engram_tables if placement.engram_on_gpu else 0
        elif kind.group == "vision":
            parts["vision"] += size / sharding.vision if placement.vision else 0
        elif kind.split != "expert":
            held = size / (sharding.engram_projection if kind.group == "engram_proj" else shards[kind.split])
            growth = EXPANDED_BYTES if sharding.expands_dense and kind.fp8_linear else 1
            parts["drafter" if kind.group == "drafter" else "dense weights"] += held * growth
        elif kind.group == "drafter":
            experts = model.dspark_n_routed_experts or model.n_routed_experts
            parts["drafter"] += size * _expert_share(experts, 0, layout) * placement.expert_growth
        else:
            held = size * _expert_share(model.n_routed_experts, placement.redundant_experts, layout)
            parts["routed experts"] += held
            parts["expert padding"] += held * (placement.expert_growth - 1)
    return {name: size for name, size in parts.items() if size}


def _expert_share(experts: int, redundant: int, layout: Layout) -> float:
    return expert_slots(experts, redundant, layout.ep) / experts / layout.expert_shards


@lru_cache(maxsize=256)
def _stage_bytes(model: Model, pp: int) -> list[dict[Kind, int]]:
    """The checkpoint by pipeline stage. Inputs are on the first; the head and drafter on the last."""
    ranges = stages(model, pp)
    found: list[Counter[Kind]] = [Counter() for _ in ranges]
    for tensor in tensors(model):
        if tensor.group == "copies":  # the drafter borrows the model's own
            continue
        kind = _kind(tensor)
        if tensor.group == "vision" or tensor.name == "embed.weight":
            found[0][kind] += tensor.bytes
        elif tensor.group == "drafter" or not tensor.layers:
            found[-1][kind] += tensor.bytes
        else:
            for stage, layers in zip(found, ranges, strict=True):
                stage[kind] += tensor.bytes // len(tensor.layers) * sum(i in layers for i in tensor.layers)
    return [dict(stage) for stage in found]


def _kind(tensor: Tensor) -> Kind:
    split = {"expert": "expert", "replicated": "whole"}.get(tensor.split, "sharded")
    shared = tensor.operator == "shared expert"
    return Kind(tensor.group, "shared" if shared else split, tensor.format.name in ("fp8", "mxfp8"))
