"""Memory that is neither weights nor KV: activations, indexer scratch, graphs and exchange buffers.

Indexer sizes follow the engines' source. The three constants marked `logs` are set from published
start-up logs (see docs/memory.md).
"""

from math import log2
from typing import TYPE_CHECKING

from dsv41sim.ledger.caches import index_entry_bytes
from dsv41sim.ledger.schedule import V4_INDEXED_RATIO
from dsv41sim.memory.weights import GIB
from dsv41sim.spec.model import Model

if TYPE_CHECKING:
    from dsv41sim.engines.base import Deployment

LIVE_COPIES = 2.6  # logs: of one layer's BF16 activations, at the peak
GRAPH_GIB_PER_DOUBLING = 0.41  # logs
ROCM_GRAPH_GROWTH = 3  # logs
SMALLEST_GRAPH_TOKENS = 8
EXCHANGE_GIB = 2  # SGLang's own reserve for all-to-all buffers
GATHERED_REQUESTS = 4  # vLLM unpacks this many requests' banks to BF16 at a time
UNBOUNDED_LOGIT_BYTES = 6  # FP32 scores and a BF16 copy


def scratch(deployment: "Deployment") -> dict[str, float]:
    """Bytes by part that every started server holds, on each GPU."""
    layout = deployment.layout
    if deployment.scenario.role == "vision":
        return {"activations": _activation_bytes(deployment)}
    parts = {
        "activations": _activation_bytes(deployment),
        "indexer scratch": _indexer_bytes(deployment),
        "graphs": _graph_bytes(deployment),
        "exchange buffers": EXCHANGE_GIB * GIB * (layout.dp > 1 and layout.ep > 1),
    }
    return {name: size for name, size in parts.items() if size}


def startup_logit_bytes(deployment: "Deployment") -> int:
    """One buffer of indexer scores that early vLLM builds on CUDA allocate while they start."""
    if _on_rocm(deployment) or deployment.model.architecture != "v4.1":
        return 0
    scenario = deployment.scenario
    return deployment.engine.startup_logit_bytes * scenario.max_batched_tokens * scenario.max_context


def longest_prompt_tokens(deployment: "Deployment", spare_bytes: float) -> int | None:
    """The prompt length past which indexer scores outgrow `spare_bytes`; None if they never do.

    vLLM and DeepInfer count the scores before they size the cache. SGLang does not.
    """
    scenario, model, cap_gib = deployment.scenario, deployment.model, deployment.engine.logits_cap_gib
    if deployment.engine.name != "sglang" or scenario.role in ("decode", "vision"):
        return None
    if spare_bytes < 0:  # not even one chunk's activations have room
        return 0
    if not model.index_topk or (cap_gib is not None and cap_gib * GIB <= spare_bytes):
        return None
    per_position = UNBOUNDED_LOGIT_BYTES * scenario.max_batched_tokens / _indexed_ratio(model)
    longest = int(spare_bytes / per_position)
    return longest if longest < scenario.max_context else None


def _on_rocm(deployment: "Deployment") -> bool:
    return deployment.gpu.generation.startswith("cdna")


def _indexed_ratio(model: Model) -> int:
    """Positions per key in the longest bank that is scanned."""
    if model.architecture == "v4":
        return V4_INDEXED_RATIO
    return min((model.compress_ratios[layer] for layer in model.kv_source_layer_ids), default=1)


def _token_bytes(deployment: "Deployment") -> float:
    model, layout = deployment.model, deployment.layout
    streams = max(model.hc_mult, 1) * model.hidden_size
    queries = model.num_attention_heads * (model.head_dim or model.qk_nope_head_dim + model.qk_rope_head_dim)
    if not model.sliding_window:  # sparse kernels pad a rank's heads back up
        queries //= deployment.attention_tp
    # Experts that are not dealt out see the tokens of every attention rank.
    routed = model.num_experts_per_tok * max(1, layout.dp / layout.ep)
    width = (model.moe_intermediate_size or model.intermediate_size) / layout.expert_cuts
    mlp = (routed or 1) * (model.hidden_size + 2 * width)
    growth = deployment.engine.activation_growth.get(deployment.gpu.generation, 1)
    return growth * LIVE_COPIES * 2 * (streams + queries + mlp)


def _activation_bytes(deployment: "Deployment") -> float:
    """The larger of a full step's activations and the FP32 logits that it samples from."""
    scenario = deployment.scenario
    sampled_rows = scenario.max_requests * (1 + scenario.draft_tokens)
    only_decodes = deployment.engine.name == "sglang" and scenario.role == "decode"
    tokens = sampled_rows if only_decodes else scenario.max_batched_tokens
    return max(tokens * _token_bytes(deployment), min(sampled_rows, tokens) * deployment.model.vocab_size * 4)


def _indexer_bytes(deployment: "Deployment") -> float:
    scenario, model, engine = deployment.scenario, deployment.model, deployment.engine
    if not model.index_topk or engine.name == "sglang":
        return 0
    keys = scenario.max_context / _indexed_ratio(model)
    scores = min((engine.logits_cap_gib or 0) * GIB, 4 * keys * scenario.max_batched_tokens)
    if engine.name == "deepinfer":
        return scores
    # One workspace serves whichever is largest: gathered index keys, unpacked banks, or ROCm's decode scores.
    workspace = engine.workspace_keys * keys * index_entry_bytes(model, deployment.formats)
    if deployment.formats.main not in ("fp8", "bf16"):
        workspace = max(workspace, GATHERED_REQUESTS * keys * 2 * (model.head_dim or model.kv_lora_rank))
    if _on_rocm(deployment):  # FP32 scores of every decoded row; early builds allow for every batched one
        rows = scenario.max_batched_tokens
        if not engine.startup_logit_bytes:
            rows = min(rows, scenario.max_requests * (1 + scenario.draft_tokens))
        workspace = max(workspace, 4 * rows * keys)
    return workspace + scores


def _graph_bytes(deployment: "Deployment") -> float:
    doublings = log2(1 + deployment.scenario.max_graph_tokens / SMALLEST_GRAPH_TOKENS)
    return GRAPH_GIB_PER_DOUBLING * GIB * doublings * (ROCM_GRAPH_GROWTH if _on_rocm(deployment) else 1)
