"""What one release runs on one GPU: the kernels and graphs that decide a step's time."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from dsv41sim.engines.release import Release, release_number
from dsv41sim.ledger.numeric import NO_LIMIT
from dsv41sim.spec.gpu import Gpu
from dsv41sim.spec.model import Model

# `native` multiplies the weights as they are stored. The others first unpack 4-bit weights to BF16.
ExpertKernel = Literal["native", "marlin", "humming", "cutlass"]
# `bf16` and `marlin` multiply FP8 weights at the BF16 peak. `triton` is SGLang's first port to Hopper.
DenseKernel = Literal["fp8", "bf16", "marlin", "triton"]
# What the indexer scores in layers that have candidates:
#   candidates  only those
#   context     every visible key, masked afterwards
#   torch       the same in plain torch operations, which write their intermediate results to memory
#   capacity    the same over every slot up to max_context, whatever the request's length
IndexerKernel = Literal["candidates", "context", "torch", "capacity"]
# How attention ranks share the experts. `fused` dispatches, multiplies and combines in one kernel.
ExpertCollective = Literal["all_gather", "all_to_all", "fused"]
# How a GPU reads Engram tables in host memory. On small pages each `scattered` row misses its TLB.
EngramReads = Literal["scattered", "sorted", "huge_pages"]

_release_number = lru_cache(release_number)


@dataclass(frozen=True)
class Kernels:
    experts: ExpertKernel
    collective: ExpertCollective
    dense: DenseKernel
    prefill_heads: int  # attention pads a GPU's heads to so many
    decode_heads: int
    prefill_indexer: IndexerKernel
    decode_indexer: IndexerKernel
    shards_indexer: bool  # TP divides a long prompt's rows; otherwise every GPU repeats them
    decoder_rows: int  # of a prompt's chunk, where the decoder is skipped for the rest
    prompt_graph_tokens: int  # a step with prompts runs in a piecewise graph up to this size
    decoder_graph_tokens: int  # the skipped decoder has a graph of its own up to this many rows
    cp_within_rank: bool  # a prompt is shared by the TP GPUs of one rank, not by several ranks
    engram_reads: EngramReads
    fast_tokeniser: bool  # not the Hugging Face one
    launch_week: bool  # a build of the model's first days, before its small kernels were fused
    piecewise_decode: bool = False  # decode steps have no full graph either
    gathered_tensors: int = 1  # of a row, each in a collective of its own, where ranks share by all_gather
    overlapped_mhc_rows: float = NO_LIMIT  # past so many, mHC's coefficients hold up the main stream


def release_kernels(engine: Release, version: str, gpu: Gpu, model: Model) -> dict[str, Any]:
    """The fields of `Kernels` that an engine's data holds, at this release and on this GPU."""
    found: dict[str, Any] = {}
    for since, changes in engine.kernel_releases.items():
        if _release_number(since) <= _release_number(version):
            found |= changes.get("all", {}) | changes.get(gpu.generation, {})
    if model.architecture == "v4.1":
        return found
    # The data is of V4.1's kernels. Those of earlier models are mature in every release.
    heads = {} if model.index_topk else {"prefill_heads": 1, "decode_heads": 1}
    indexer = {"prefill_indexer": "context", "decode_indexer": "context", "shards_indexer": False}
    found.pop("overlapped_mhc_rows", None)
    return found | heads | indexer | {"dense": "fp8", "launch_week": False}


def expert_kernel(named: ExpertKernel, gpu: Gpu, model: Model) -> ExpertKernel:
    """`named` is the kernel that `moe_backend` stands for. Without FP4 units, 4-bit weights are unpacked."""
    if not model.n_routed_experts or "fp4" not in model.expert_dtype:
        return "native"
    if gpu.fp4_tflops:
        return "native" if named == "cutlass" else named
    return "humming" if named == "native" else named
