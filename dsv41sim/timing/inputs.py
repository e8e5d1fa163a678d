"""What the step time needs to know of a deployment, as small records of numbers.

`arrays.stack` turns those of many deployments into records of arrays. A switch is 0 or 1.
"""

from functools import cache
from typing import Any, NamedTuple

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.builds import require_timing
from dsv41sim.engines.kernels import Kernels
from dsv41sim.ledger.numeric import NO_LIMIT, maximum, minimum
from dsv41sim.ledger.weights import engram_lookups
from dsv41sim.memory.offload import offload_time
from dsv41sim.moe.load import ExpertLoad, expert_load
from dsv41sim.spec.gpu import Gpu
from dsv41sim.timing.datasheet import Datasheet, Ratios, datasheet_times, widened_families
from dsv41sim.timing.kernel import kernels as timed_kernels
from dsv41sim.timing.speculation import accept_length, overshoot_tokens

DISK_GB_S = 0.05  # 200,000 random reads a second, of one Engram row each
# Of a scattered read's time. The engines' sources give both: vLLM's engram.py, and SGLang's.
ENGRAM_READ_SHARES = {"scattered": 1, "sorted": 1 / 4, "huge_pages": 1 / 10}
# The GPU's keys that a step's time falls with.
GPU_RATES = (
    "hbm_gb_s",
    "bf16_tflops",
    "fp8_tflops",
    "fp4_tflops",
    "sms",
    "scale_up_gb_s",
    "scale_out_gb_s",
    "host_link_gb_s",
    "host_speed",
)
TIMED_SM_TFLOPS = 7.4  # BF16, on the weakest SM that the kernels were timed on: an H100's


class Timed(NamedTuple):
    """A kernel family as it was timed: an empty call, and its time beyond the datasheet's as a share."""

    floor_us: Any
    memory_overhead: Any
    compute_overhead: Any


class TimedKernels(NamedTuple):
    gemm: Timed
    moe: Timed
    attention: Timed
    indexer: Timed
    topk: Timed
    mhc: Timed
    allreduce: Timed
    nccl: Timed
    alltoall: Timed


class Parallelism(NamedTuple):
    tp: Any
    pp: Any
    dp: Any
    attention_tp: Any
    kv_shards: Any
    cp_gpus: Any  # of one rank, that share a prompt
    cp_ranks: Any  # that share a prompt


class Drafting(NamedTuple):
    draft_tokens: Any
    accept_length: Any
    overshoot_tokens: Any  # that an answer's last step yields past its end
    passes: Any  # of the drafter in a step
    adaptive: Any
    uneven: Any  # each request accepts its own number of drafts


class Schedule(NamedTuple):
    """The engine's scheduling policy as numbers, for the closed form."""

    chunk_tokens: Any
    mixes: Any
    wait_steps: Any
    replay_rows: Any
    tokenisers: Any
    round_robin: Any
    chunk_multiple_tokens: Any
    balancers: Any
    blocks: Any  # as `prefill_blocks_scheduler`


class Weights(NamedTuple):
    top_k: Any
    expert_width: Any  # on one GPU, padded
    expert_share: Any  # of a whole expert
    sm_gb_s: Any  # memory bandwidth for each SM
    unpacks_experts: Any
    unpacks_dense: Any
    offload_slowdown: Any  # of the layers' weight reads
    offload_copy_us: Any


class Attention(NamedTuple):
    decode_share: Any  # of all heads, on one GPU, padding included
    prefill_share: Any
    overlapped_mhc_rows: Any
    decoder_rows: Any  # of a prompt's chunk
    indexer_shards: Any  # of a prompt's rows
    torch_heads: Any  # whose index scores are written out in prefill
    torch_decode: Any
    capacity_tokens: Any  # scanned in decode whatever the context


class Links(NamedTuple):
    """Times for each byte of the rows that a collective moves; 0 where the layout has no such collective."""

    allreduce_byte_us: Any
    allgather_byte_us: Any
    allgather_calls: Any  # in a layer, with the reduce-scatter
    alltoall_byte_us: Any
    pipeline_byte_us: Any
    tp_leaves_domain: Any
    dp_leaves_domain: Any
    fused: Any  # one kernel dispatches, multiplies and combines


class Engram(NamedTuple):
    byte_us: Any
    off_gpu: Any
    host_reads: Any  # of one GPU for each row and table, counted as scattered reads


class Host(NamedTuple):
    speed: Any
    ranks: Any  # that share it
    live: Any
    prompt_graph_tokens: Any
    decoder_graph_tokens: Any
    decode_graph_tokens: Any
    piecewise_decode: Any


class StepInputs(NamedTuple):
    datasheet: Datasheet
    timed: TimedKernels
    layout: Parallelism
    drafting: Drafting
    weights: Weights
    attention: Attention
    links: Links
    engram: Engram
    host: Host


def step_inputs(deployment: Deployment, live: bool, ratios: Ratios = ()) -> StepInputs:
    require_timing(deployment.model)
    scenario, model, gpu = deployment.scenario, deployment.model, deployment.gpu
    kernels, layout = deployment.engine.kernels(deployment), deployment.layout
    candidates = kernels.decode_indexer == "candidates", kernels.prefill_indexer == "candidates"
    cp_gpus = layout.cp if kernels.cp_within_rank else 1
    return StepInputs(
        datasheet_times(model, deployment.formats, gpu, widened_families(kernels), candidates, ratios),
        _timed(gpu.generation, gpu.launch_us, gpu.bf16_tflops / gpu.sms),
        Parallelism(
            tp=layout.tp,
            pp=layout.pp,
            dp=layout.dp,
            attention_tp=deployment.attention_tp,
            kv_shards=deployment.kv_shards,
            cp_gpus=cp_gpus,
            cp_ranks=layout.cp // cp_gpus,
        ),
        Drafting(
            draft_tokens=scenario.draft_tokens,
            accept_length=accepted_tokens(deployment),
            overshoot_tokens=overshoot_tokens(scenario.draft_tokens, accepted_tokens(deployment)),
            passes=scenario.draft_tokens if model.drafter == "mtp" else min(scenario.draft_tokens, 1),
            adaptive=scenario.verify == "adaptive",
            uneven=scenario.draft_tokens != 0 and not scenario.shared_acceptance,
        ),
        _weights(deployment, kernels),
        _attention(deployment, kernels),
        _links(deployment, kernels),
        _engram(deployment, kernels),
        Host(
            speed=gpu.host_speed,
            ranks=max(gpu.node_gpus // layout.tp, 1),
            live=live or scenario.role == "both",
            prompt_graph_tokens=kernels.prompt_graph_tokens,
            decoder_graph_tokens=kernels.decoder_graph_tokens,
            decode_graph_tokens=scenario.max_graph_tokens,
            piecewise_decode=kernels.piecewise_decode,
        ),
    )


def schedule(deployment: Deployment) -> Schedule:
    policy = deployment.engine.scheduling(deployment)
    return Schedule(
        chunk_tokens=deployment.scenario.max_batched_tokens,
        mixes=policy.mixes_prefill,
        wait_steps=policy.prefill_wait_steps,
        replay_rows=policy.hit_replay_tokens,
        tokenisers=policy.tokenisers,
        chunk_multiple_tokens=policy.chunk_multiple_tokens,
        round_robin=policy.rank_balancing == "round_robin",
        balancers=policy.balancers,
        blocks=policy.prefill_blocks_scheduler,
    )


def accepted_tokens(deployment: Deployment) -> float:
    """Tokens per step, as stated or by default. Adaptive verification forgoes about the last draft."""
    scenario = deployment.scenario
    drafts = scenario.draft_tokens - (scenario.verify == "adaptive" and scenario.draft_tokens > 1)
    return scenario.accept_length or accept_length(drafts, deployment.model.drafter)


def expert_loads(deployment: Deployment) -> tuple[ExpertLoad, ExpertLoad]:
    """The loads of the model's experts and of the drafter's."""
    model, scenario = deployment.model, deployment.scenario
    own = drafter = expert_load("uniform", 1, 1, 1, 0)
    if model.n_routed_experts:
        top_k, spare = model.num_experts_per_tok, scenario.redundant_experts
        own = expert_load(scenario.routing, model.n_routed_experts, top_k, scenario.ep, spare)
    if model.n_routed_experts and scenario.draft_tokens:
        drafter = own
        if model.drafter == "dspark":
            experts, top_k = model.dspark_n_routed_experts, model.dspark_num_experts_per_tok
            drafter = expert_load("uniform", experts, top_k, min(scenario.ep, experts), 0)
    return own, drafter


def launch_us(gpu: Gpu) -> float:
    return gpu.launch_us or timed_kernels(gpu.generation)["gemm"].floor_us


@cache
def _timed(generation: str, launch_us: float | None, sm_tflops: float) -> TimedKernels:
    """A GPU's own `launch_us` takes the place of a product's floor, and scales the others with it."""
    table = timed_kernels(generation)
    floor_scale = launch_us / table["gemm"].floor_us if launch_us else 1
    # Feeding a tensor core takes the same time however slow it is, so an H20 comes nearer to its peak.
    compute_scale = minimum(sm_tflops / TIMED_SM_TFLOPS, 1)
    return TimedKernels(
        *(
            Timed(
                floor_us=floor_scale * kernel.floor_us,
                memory_overhead=1 / kernel.memory_efficiency - 1,
                compute_overhead=compute_scale * (1 / kernel.compute_efficiency - 1),
            )
            for kernel in map(table.__getitem__, TimedKernels._fields)
        )
    )


def _weights(deployment: Deployment, kernels: Kernels) -> Weights:
    model, gpu, offload = deployment.model, deployment.gpu, offload_time(deployment)
    width = deployment.expert_width if model.n_routed_experts else 1
    return Weights(
        top_k=model.num_experts_per_tok,
        expert_width=width,
        expert_share=width / (model.moe_intermediate_size or 1),
        sm_gb_s=gpu.hbm_gb_s / gpu.sms,
        unpacks_experts=kernels.experts != "native",
        unpacks_dense=kernels.dense in ("marlin", "triton"),
        offload_slowdown=offload.read_slowdown,
        offload_copy_us=offload.copy_us,
    )


def _attention(deployment: Deployment, kernels: Kernels) -> Attention:
    model, heads = deployment.model, deployment.model.num_attention_heads

    def share(padded_heads: int) -> float:
        return maximum(heads / deployment.attention_tp, minimum(padded_heads, heads)) / heads

    return Attention(
        decode_share=share(kernels.decode_heads),
        prefill_share=share(kernels.prefill_heads),
        overlapped_mhc_rows=kernels.overlapped_mhc_rows,
        decoder_rows=kernels.decoder_rows if deployment.skips_decoder else NO_LIMIT,
        indexer_shards=deployment.attention_tp if kernels.shards_indexer else 1,
        torch_heads=model.index_n_heads if kernels.prefill_indexer == "torch" else 0,
        torch_decode=kernels.decode_indexer in ("torch", "capacity"),
        capacity_tokens=deployment.scenario.max_context if kernels.decode_indexer == "capacity" else 0,
    )


def _links(deployment: Deployment, kernels: Kernels) -> Links:
    gpu, layout = deployment.gpu, deployment.layout
    tp, gpus = layout.tp, layout.tp * layout.dp
    near = min(gpus, gpu.scale_up_domain)
    # Gathered rows pass every link of a ring, and NCCL runs one ring through each network card of a node.
    ring_gb_s = minimum(gpu.scale_up_gb_s, near * gpu.scale_out_gb_s) if gpus > near else gpu.scale_up_gb_s
    gather_us = 1e-3 * (gpus - 1) / gpus / ring_gb_s
    # In an all-to-all the two kinds of link work at once.
    direct_us = 1e-3 * maximum((near - 1) / gpu.scale_up_gb_s, (gpus - near) / gpu.scale_out_gb_s) / gpus
    gathers = kernels.collective == "all_gather"
    return Links(
        allreduce_byte_us=2e6 * (tp - 1) / tp / gpu.link_bytes_s(tp),
        allgather_byte_us=gather_us if layout.dp > 1 and gathers else 0,
        allgather_calls=kernels.gathered_tensors + 1,
        alltoall_byte_us=0 if gathers else direct_us,
        pipeline_byte_us=1e6
        * (layout.pp - 1)
        * (deployment.model.hc_mult or 1)
        / gpu.link_bytes_s(layout.gpus),
        tp_leaves_domain=tp > gpu.scale_up_domain,
        dp_leaves_domain=gpus > gpu.scale_up_domain,
        fused=kernels.collective == "fused",
    )


def _engram(deployment: Deployment, kernels: Kernels) -> Engram:
    gpu, place = deployment.gpu, deployment.scenario.engram
    gb_s = {"gpu": gpu.hbm_gb_s, "host": gpu.host_link_gb_s, "disk": DISK_GB_S}[place]
    reads = engram_lookups(deployment.model) * ENGRAM_READ_SHARES[kernels.engram_reads] / deployment.layout.tp
    return Engram(
        byte_us=1e-3 / gb_s / deployment.layout.tp,
        off_gpu=place != "gpu",
        host_reads=reads if place == "host" else 0,
    )
