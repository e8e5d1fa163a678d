"""Weights on one GPU, as an engine cuts, pads and expands them."""

from collections import Counter
from functools import lru_cache
from math import ceil, gcd
from typing import TYPE_CHECKING, NamedTuple

from dsv41sim.engines.layout import EXPERT_TILE, Layout, node_gpus, stages
from dsv41sim.ledger.counts import expert_slots
from dsv41sim.ledger.formats import MXFP4
from dsv41sim.ledger.tensor import Tensor
from dsv41sim.ledger.weights import engram_lookups, tensors
from dsv41sim.spec.model import Model

if TYPE_CHECKING:
    from dsv41sim.engines.base import Deployment

GIB = 2**30
EXPANDED_BYTES = 3  # a BF16 copy for large steps, and a packed FP8 copy for small ones
ROTARY_TABLES = 2  # FP32, one for window layers and one for layers with a bank


class Kind(NamedTuple):
    """Tensors that are placed alike."""

    group: str
    split: str  # `expert`, `shared`, `cut` or `whole`
    fp8_linear: bool


class Cuts(NamedTuple):
    """How many ways each kind is cut, and what is loaded at all."""

    layout: Layout
    attention: int
    shared_expert: int
    engram_projection: int
    engram_share: float  # of the tables, on one GPU
    vision_share: float
    expert_tile: int
    kept_scale_bytes: int
    redundant_experts: int
    drafter: bool
    expanded: bool


def weights_on_gpu(deployment: "Deployment") -> dict[str, float]:
    """Bytes by part on the fullest GPU. Their sum is what the engine logs as weights."""
    scenario, model = deployment.scenario, deployment.model
    parts = dict(_fullest_stage(model, _cuts(deployment)))
    if scenario.role == "vision":
        return {"vision": parts["vision"]}
    rotary_bytes = ROTARY_TABLES * scenario.max_context * model.qk_rope_head_dim * 4
    return parts | {"load buffers": rotary_bytes + deployment.engine.load_buffers_gib * GIB}


def engram_table_bytes(model: Model) -> int:
    return sum(size for stage in _stage_bytes(model, 1) for kind, size in stage.items() if _is_table(kind))


def host_copies(deployment: "Deployment") -> int:
    """Copies of the Engram tables that one replica keeps in host memory."""
    if deployment.scenario.engram != "host" or deployment.scenario.role == "vision":
        return 0
    return deployment.layout.dp // _sharing_ranks(deployment) if deployment.engine.name == "vllm" else 1


def _is_table(kind: Kind) -> bool:
    return kind.group == "engram_table"


def _sharing_ranks(deployment: "Deployment") -> int:
    """vLLM's attention ranks share the tables only within a node."""
    tp, pp, dp, _, _ = deployment.layout
    return gcd(dp, max(1, node_gpus(deployment.gpu) // (tp * pp)))


def _engram_share(deployment: "Deployment") -> float:
    scenario, layout, engine = deployment.scenario, deployment.layout, deployment.engine
    in_memory = scenario.engram == "gpu" or (scenario.engram == "host" and deployment.gpu.unified_memory)
    if not in_memory or not deployment.model.engram_layer_ids:
        return 0
    if engine.name != "vllm":
        return 1 / (layout.tp * layout.dp)
    heads = engram_lookups(deployment.model)  # vLLM deals whole hash heads
    return ceil(heads / (layout.tp * (_sharing_ranks(deployment) if engine.engram_over_dp else 1))) / heads


def _cuts(deployment: "Deployment") -> Cuts:
    scenario, engine, layout = deployment.scenario, deployment.engine, deployment.layout
    generation = deployment.gpu.generation
    all_to_all = layout.dp > 1 and layout.ep > 1
    slow_mxfp8 = generation == "ampere" or (generation == "hopper" and layout.tp > 1)
    return Cuts(
        layout,
        attention=deployment.attention_tp,
        shared_expert=1 if all_to_all else layout.tp,
        engram_projection=layout.tp if engine.name == "vllm" and not all_to_all else 1,
        engram_share=_engram_share(deployment),
        vision_share=scenario.vision / (layout.tp if engine.name == "vllm" else 1),
        expert_tile=engine.expert_tile.get(generation, EXPERT_TILE),
        kept_scale_bytes=engine.kept_scale_bytes.get(generation, 0),
        redundant_experts=scenario.redundant_experts,
        drafter=scenario.draft_tokens > 0,
        expanded=engine.expands_dense and slow_mxfp8 and deployment.model.architecture == "v4.1",
    )


@lru_cache(maxsize=4096)
def _fullest_stage(model: Model, cuts: Cuts) -> dict[str, float]:
    placed = [_place(model, stage, cuts) for stage in _stage_bytes(model, cuts.layout.pp)]
    return max(placed, key=lambda parts: sum(parts.values()))


def _place(model: Model, stage: dict[Kind, int], cuts: Cuts) -> dict[str, float]:
    parts: dict[str, float] = dict.fromkeys(
        ("routed experts", "expert padding", "dense weights", "drafter", "engram tables", "vision"), 0
    )
    ways = {"cut": cuts.attention, "shared": cuts.shared_expert, "whole": 1}
    for kind, size in stage.items():
        if kind.group == "drafter" and not cuts.drafter:
            continue
        if _is_table(kind):
            parts["engram tables"] += size * cuts.engram_share
        elif kind.group == "vision":
            parts["vision"] += size * cuts.vision_share
        elif kind.split != "expert":
            share = 1 / (cuts.engram_projection if kind.group == "engram_proj" else ways[kind.split])
            growth = EXPANDED_BYTES if cuts.expanded and kind.fp8_linear else 1
            parts["drafter" if kind.group == "drafter" else "dense weights"] += size * share * growth
        elif kind.group == "drafter":
            experts = model.dspark_n_routed_experts or model.n_routed_experts
            parts["drafter"] += size * _expert_share(experts, 0, cuts) * _padding(model, cuts)
        else:
            held = size * _expert_share(model.n_routed_experts, cuts.redundant_experts, cuts)
            parts["routed experts"] += held
            parts["expert padding"] += held * (_padding(model, cuts) - 1)
    return {name: size for name, size in parts.items() if size}


def _expert_share(experts: int, redundant: int, cuts: Cuts) -> float:
    return expert_slots(experts, redundant, cuts.layout.ep) / experts / cuts.layout.expert_cuts


def _padding(model: Model, cuts: Cuts) -> float:
    """Quantised kernels round each slice of an expert up to whole tiles; some keep the loader's scales."""
    if model.expert_dtype == "bf16":
        return 1
    width = model.moe_intermediate_size / cuts.layout.expert_cuts
    kept = cuts.kept_scale_bytes / MXFP4.bytes(MXFP4.block) * (model.expert_dtype == "mxfp4")
    return (1 + kept) * ceil(width / cuts.expert_tile) * cuts.expert_tile / width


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
    split = {"expert": "expert", "replicated": "whole"}.get(tensor.split, "cut")
    shared = tensor.operator == "shared expert"
    return Kind(tensor.group, "shared" if shared else split, tensor.format.name in ("fp8", "mxfp8"))
