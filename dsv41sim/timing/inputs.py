"""What the step time needs to know of deployments, as arrays whose last axis is the deployment."""

from collections.abc import Sequence
from dataclasses import astuple
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.builds import require_timing
from dsv41sim.engines.layout import node_gpus
from dsv41sim.engines.release import EXPERT_TILE
from dsv41sim.ledger.weights import engram_lookups
from dsv41sim.memory.offload import offload_time
from dsv41sim.moe.load import ExpertLoad, expert_load
from dsv41sim.spec.gpu import Gpu
from dsv41sim.timing.datasheet import HEAD, datasheet_times
from dsv41sim.timing.kernel import kernels
from dsv41sim.timing.speculation import accept_length, overshoot_tokens

FAMILIES = ("gemm", "moe", "attention", "indexer", "topk", "mhc", "allreduce", "alltoall")
# The kernels that run each expert format, best first.
MOE_KERNELS = {
    "mxfp4": ("moe/w4a8_mxfp4_mxfp8", "moe/w4a16_mxfp4"),
    "nvfp4": ("moe/nvfp4", "moe/w4a16_mxfp4"),
    "fp8": ("moe/fp8_block",),
}
SCALE_OUT_LATENCY = 2  # an exchange's floor between nodes, over that inside one (DeepEP's timings)
TIMED_CORES = 132  # the floors were timed on GPUs with this many SMs, or a few more
DISK_BYTES_S = 50e6  # 200,000 random reads a second, of one Engram row each
DEEPINFER_TAIL_ROWS = 140

Rig = SimpleNamespace


class Parallelism(NamedTuple):
    tp: Any
    pp: Any
    dp: Any


class Drafting(NamedTuple):
    draft_tokens: Any
    accept_length: Any
    overshoot_tokens: Any  # that an answer's last step yields past its end


class Schedule(NamedTuple):
    chunk_tokens: Any
    mixes: Any
    wait_steps: Any
    replay_rows: Any
    tokenisers: Any
    round_robin: Any
    chunk_multiple_tokens: Any


def rig(deployments: Sequence[Deployment], live: bool) -> Rig:
    facts = [_facts(deployment, live or deployment.scenario.role == "both") for deployment in deployments]
    columns = np.array([list(row.values()) for row in facts], dtype=float).T
    found = dict(zip(facts[0], columns, strict=True))
    found |= _stacked([_times(deployment) for deployment in deployments])
    for name in ("expert_read_us", "gemm_read_us"):  # the head and the drafter are never offloaded
        found[name][..., :HEAD, :] *= found["read_slowdown"]
    found |= _stacked(
        [_kernels(deployment.gpu.generation, deployment.model.expert_dtype) for deployment in deployments]
    )
    for name, drafter in (("experts", False), ("draft_experts", True)):
        loads = [_expert_load(deployment, drafter) for deployment in deployments]
        kinds = {load: kind for kind, load in enumerate(dict.fromkeys(loads))}
        found |= {name: tuple(kinds), f"{name}_kind": np.array([kinds[load] for load in loads])}
    return Rig(**found)


def take(whole: Rig, indexes: Any) -> Rig:
    parts = vars(whole).items()
    return Rig(**{name: part if isinstance(part, tuple) else part[..., indexes] for name, part in parts})


def _stacked(tables: list[dict[str, Any]]) -> dict[str, Any]:
    """Cached tables, few of them distinct, as one. Short leading axes are padded with zeros."""
    distinct = {id(table): table for table in tables}
    places = {key: place for place, key in enumerate(distinct)}
    indexes = [places[id(table)] for table in tables]
    found = {}
    for name in tables[0]:
        parts = [np.asarray(table[name], dtype=float) for table in distinct.values()]
        whole = np.full((*max(part.shape for part in parts), len(parts)), float(name.endswith("ratio")))
        for place, part in enumerate(parts):
            whole[..., place][tuple(map(slice, part.shape))] = part
        found[name] = whole[..., indexes]
    return found


def _times(deployment: Deployment) -> dict[str, Any]:
    require_timing(deployment.model)
    generation = deployment.gpu.generation
    # Elsewhere the engines score the whole bank, and mask it afterwards.
    candidates = generation == "blackwell" or (generation == "hopper" and deployment.engine.name != "sglang")
    return datasheet_times(deployment.model, deployment.formats, deployment.gpu, candidates)


@cache
def _kernels(generation: str, expert_dtype: str) -> dict[str, Any]:
    fitted = kernels(generation)
    moe = next(fitted[name] for name in (*MOE_KERNELS.get(expert_dtype, ()), "moe") if name in fitted)
    return {f"{family}_kernel": astuple((fitted | {"moe": moe})[family]) for family in FAMILIES}


def _expert_load(deployment: Deployment, drafter: bool) -> ExpertLoad:
    model, scenario = deployment.model, deployment.scenario
    if not model.n_routed_experts or (drafter and not scenario.draft_tokens):
        return expert_load("uniform", 1, 1, 1, 0)
    if drafter and model.drafter == "dspark":
        experts = model.dspark_n_routed_experts
        return expert_load("uniform", experts, model.dspark_num_experts_per_tok, min(scenario.ep, experts), 0)
    return expert_load(
        scenario.routing,
        model.n_routed_experts,
        model.num_experts_per_tok,
        scenario.ep,
        scenario.redundant_experts,
    )


def exchange_byte_us(gpu: Gpu, gpus: int) -> float:
    """Time per byte that a GPU sends evenly to a group. Its two kinds of link work at once."""
    near = min(gpus, gpu.scale_up_domain)
    return 1e-3 * max((near - 1) / gpu.scale_up_gb_s, (gpus - near) / gpu.scale_out_gb_s) / gpus


def accepted_tokens(deployment: Deployment) -> float:
    """Tokens per step, as stated or by default. Adaptive verification forgoes about the last draft."""
    scenario = deployment.scenario
    drafts = scenario.draft_tokens - (scenario.verify == "adaptive" and scenario.draft_tokens > 1)
    return scenario.accept_length or accept_length(drafts, deployment.model.drafter)


def _facts(deployment: Deployment, live: bool) -> dict[str, float]:
    scenario, model, gpu, engine = deployment.scenario, deployment.model, deployment.gpu, deployment.engine
    tp, pp, dp, _, cp = layout = deployment.layout
    width = model.moe_intermediate_size or EXPERT_TILE
    cut_width = deployment.expert_width or width
    tail_rows = DEEPINFER_TAIL_ROWS if engine.name == "deepinfer" else model.sliding_window
    engram_bytes_s = {"gpu": 1e9 * gpu.hbm_gb_s, "host": 1e9 * gpu.host_link_gb_s, "disk": DISK_BYTES_S}
    prefill_graphs = engine.name == "vllm"
    policy = engine.scheduling(deployment)
    return {
        "tp": tp,
        "pp": pp,
        "dp": dp,
        "host_ranks": max(node_gpus(gpu) // tp, 1),
        "attention_tp": deployment.attention_tp,
        "cp_in_rank": cp if engine.name == "sglang" else 1,
        "cp_ranks": 1 if engine.name == "sglang" else cp,
        "fewer_cores": max(TIMED_CORES / gpu.sms, 1),
        "heads": model.num_attention_heads / deployment.attention_tp,
        "kv_cuts": deployment.kv_shards,
        "top_k": model.num_experts_per_tok,
        "expert_width": cut_width,
        "expert_share": cut_width / width,
        "allreduce_byte_us": 2e6 * (tp - 1) / tp / gpu.link_bytes_s(tp),
        "allreduce_floors": (tp > 1) * (SCALE_OUT_LATENCY if tp > gpu.scale_up_domain else 1),
        "alltoall_byte_us": (dp > 1) * exchange_byte_us(gpu, tp * dp),
        "alltoall_floors": (dp > 1) * (SCALE_OUT_LATENCY if tp * dp > gpu.scale_up_domain else 1),
        "fused_moe": gpu.generation == "blackwell",
        "hop_byte_us": 1e6 * (pp - 1) * max(model.hc_mult, 1) / gpu.link_bytes_s(layout.gpus),
        "engram_byte_us": 1e6 / engram_bytes_s[scenario.engram] / tp,
        "engram_remote": scenario.engram != "gpu",
        "rdma_reads": engram_lookups(model) * (engine.name == "deepinfer" and scenario.engram == "host"),
        "tail_rows": tail_rows if scenario.bounded_replay else np.inf,
        # vLLM keeps no windows with a cached prefix, so a hit replays its last rows.
        "replay_rows": model.sliding_window * (scenario.bounded_replay and engine.name == "vllm"),
        "drafts": scenario.draft_tokens,
        "draft_passes": scenario.draft_tokens if model.drafter == "mtp" else min(scenario.draft_tokens, 1),
        "adaptive": scenario.verify == "adaptive",
        "accept_length": accepted_tokens(deployment),
        "overshoot_tokens": overshoot_tokens(scenario.draft_tokens, accepted_tokens(deployment)),
        "tokenisers": policy.tokenisers,
        "round_robin": policy.rank_balancing == "round_robin",
        "chunk_multiple_tokens": policy.chunk_multiple_tokens,
        "live": live,
        # A replayed decoder has a fixed shape, so vLLM runs it as a graph in any step.
        "graphs_decoder": prefill_graphs and scenario.bounded_replay,
        "prefill_graph_tokens": scenario.max_graph_tokens * prefill_graphs,
        # The published steps of fixed prefill batches show no wait for the host, which runs ahead.
        "prefill_waits": live or scenario.role != "prefill" or not scenario.max_graph_tokens,
        "decode_graph_tokens": scenario.max_graph_tokens,
        "chunk_tokens": scenario.max_batched_tokens,
        "wait_steps": max(scenario.prefill_wait_steps, 1),
        # SGLang gives a prompt its own step, but under attention DP the other ranks go on decoding.
        "mixes": policy.mixes_prefill,
        **offload_time(deployment)._asdict(),
    }
