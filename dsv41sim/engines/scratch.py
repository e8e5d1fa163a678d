"""Memory that is neither weights nor KV, where the engines agree on it.

Constants marked `logs` are set from published start-up logs (see docs/memory.md).
"""

from math import log2

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.release import AUTO
from dsv41sim.ledger.schedule import V4_INDEXED_RATIO
from dsv41sim.spec.gpu import GIB
from dsv41sim.spec.model import Model

LIVE_COPIES = 2.6  # logs: of one layer's BF16 activations, at the peak
GRAPH_GIB_PER_DOUBLING = 0.41  # logs
ROCM_GRAPH_GROWTH = 3  # logs
SMALLEST_GRAPH_TOKENS = 8
ALL_TO_ALL_GIB = 2  # SGLang's own reserve for these buffers
FP32_BYTES = 4


def usual_scratch(
    deployment: Deployment, step_tokens: int, token_bytes: float, indexer_bytes: float
) -> dict[str, float]:
    """Bytes by part, for a server whose largest step has `step_tokens`, with `token_bytes` alive for each."""
    scenario = deployment.scenario
    sampled_rows = min(step_tokens, scenario.max_requests * (1 + scenario.draft_tokens))
    logit_bytes = sampled_rows * deployment.model.vocab_size * FP32_BYTES
    parts = {"activations": max(step_tokens * token_bytes, logit_bytes)}
    if scenario.role != "vision":
        parts |= {"indexer scratch": indexer_bytes, "graphs": _graph_bytes(deployment)}
        # On CUDA, the known kernels that are not fused gather tokens with no buffers of their own.
        gathers = scenario.moe_backend != AUTO and not deployment.gpu.is_amd
        if deployment.fuses_experts or (deployment.layout.sends_tokens_to_experts and not gathers):
            parts["exchange buffers"] = ALL_TO_ALL_GIB * GIB
    return {name: size for name, size in parts.items() if size}


def budget_after_scratch(deployment: Deployment, taken_bytes: float, scratch_bytes: float) -> float:
    """The KV budget of an engine that measures its scratch, and whose fraction covers everything."""
    kept_back = (1 - deployment.scenario.mem_fraction) * deployment.gpu.visible_bytes
    return deployment.usable_bytes - taken_bytes - scratch_bytes - kept_back


def indexed_ratio(model: Model) -> int:
    """Positions per key in the longest bank that is scanned."""
    if model.architecture == "v4":
        return V4_INDEXED_RATIO
    return min((model.compress_ratios[layer] for layer in model.kv_source_layer_ids), default=1)


def indexed_keys(deployment: Deployment) -> float:
    """Keys that the indexer scans at the longest context."""
    model = deployment.model
    return deployment.scenario.max_context / indexed_ratio(model) if model.index_topk else 0


def score_bytes(deployment: Deployment, cap_gib: float) -> float:
    """A chunk's indexer scores, which are computed in pieces of at most `cap_gib`."""
    return min(cap_gib * GIB, FP32_BYTES * indexed_keys(deployment) * deployment.scenario.max_batched_tokens)


def live_token_bytes(deployment: Deployment, with_experts: bool = True) -> float:
    """One token's activations at the peak of a step."""
    model = deployment.model
    kept_for_drafter = len(model.dspark_target_layer_ids) if deployment.scenario.draft_tokens else 0
    streams = (max(model.hc_mult, 1) + kept_for_drafter) * model.hidden_size
    queries = model.num_attention_heads * (model.head_dim or model.qk_nope_head_dim + model.qk_rope_head_dim)
    if not model.sliding_window:  # sparse kernels pad a rank's heads back up
        queries //= deployment.attention_tp
    return LIVE_COPIES * (2 * (streams + queries) + (expert_token_bytes(deployment) if with_experts else 0))


def expert_token_bytes(deployment: Deployment) -> float:
    """One copy of a token's activations in the experts, or in a dense layer's MLP."""
    model, layout = deployment.model, deployment.layout
    # Experts that are sharded over attention ranks see the tokens of all of them.
    routed = model.num_experts_per_tok * max(1, layout.dp / layout.ep)
    width = (model.moe_intermediate_size or model.intermediate_size) / layout.expert_shards
    return 2 * (routed or 1) * (model.hidden_size + 2 * width)


def _graph_bytes(deployment: Deployment) -> float:
    scenario, gpu = deployment.scenario, deployment.gpu
    doublings = log2(1 + scenario.max_graph_tokens / SMALLEST_GRAPH_TOKENS)
    size = GRAPH_GIB_PER_DOUBLING * GIB * doublings * (ROCM_GRAPH_GROWTH if gpu.is_amd else 1)
    if deployment.model.architecture != "v4.1" or scenario.role == "prefill":
        return size
    decode_tokens = min(scenario.max_graph_tokens, scenario.max_requests * (1 + scenario.draft_tokens))
    per_score = deployment.engine.captured_score_bytes.get(gpu.generation, 0)
    return size + per_score * decode_tokens * indexed_keys(deployment)
