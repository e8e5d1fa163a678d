"""The bytes and FLOPs behind each row of the public kernel timing tables.

Each function takes one table and returns its rows as work: the operator `family`, the `variant`
of it that ran, the `shape` that is left out of a fit as a whole, `bytes`, `flops` at `precision`,
the `link` that the bytes cross, and `time_us`. docs/operators.md states the same in words.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from pandas import DataFrame

# Bytes a weight, scales included, and the precision that multiplies it.
WEIGHT_BYTES = {
    "bf16": 2,
    "fp8_block": 1,
    "nvfp4": 0.5 + 1 / 16,
    "w4a8_mxfp4_mxfp8": 0.5 + 1 / 32,
    "w4a16_mxfp4": 0.5 + 1 / 32,
}
PRECISION = {
    "bf16": "bf16",
    "fp8_block": "fp8",
    "nvfp4": "fp4",
    "w4a8_mxfp4_mxfp8": "fp8",
    "w4a16_mxfp4": "bf16",
}
INDEX_DIM = 128
LAW_DRAWS = 32
# Below this many tokens, a call timed without a CUDA graph shows its launches and not its kernels.
EAGER_TOKENS = 1024
# The share of datasheet bandwidth that one SM can draw alone, set on the one-row top-k timings.
SM_GB_S = 50


def _work(
    table: "DataFrame", family: Any, shape: list[str], n_bytes: Any, flops: Any = 0.0, **rest: Any
) -> "DataFrame":
    columns = {"variant": "", "precision": "bf16", "link": "hbm", "time_us": table.get("us")} | rest
    names = table[shape].astype(str).agg(" ".join, axis=1)
    return table[["gpu"]].assign(family=family, shape=names, bytes=n_bytes, flops=flops, **columns)


def gemm(t: "DataFrame") -> "DataFrame":
    n_bytes = t.n * t.k * t.dtype.map(WEIGHT_BYTES) + 2 * t.m * (t.k + t.n)
    flops = 2.0 * t.m * t.n * t.k
    precision = t.dtype.map(PRECISION)
    # The table without an engine times DeepGEMM, which is also what SGLang calls.
    variant = t.get("engine", "sglang") + "-" + precision
    return _work(t, "gemm", ["n", "k"], n_bytes, flops, precision=precision, variant=variant)


def _busiest_rank(distribution: str, tokens: int, experts: int, topk: int, ep: int) -> Any:
    """Distinct experts and (token, expert) pairs on the rank that a benchmark timed."""
    pairs = tokens * topk
    if distribution in ("balanced", "uniform"):
        return min(np.ceil(pairs / ep), experts / ep), np.ceil(pairs / ep)
    # The tables name the law but not its draws. This takes each expert's load from a power law
    # between 1 and the token count.
    power = 1 - float(distribution.rpartition("_")[2])
    rng = np.random.default_rng(0)
    loads = (1 + (max(tokens, 2) ** power - 1) * rng.random((LAW_DRAWS, experts))) ** (1 / power)
    counts = np.diff(np.floor(pairs * loads.cumsum(axis=1) / loads.sum(axis=1)[:, None]), prepend=0)
    counts = rng.permuted(counts, axis=1).reshape(LAW_DRAWS, ep, -1)
    busiest = counts[np.arange(LAW_DRAWS), counts.sum(axis=2).argmax(axis=1)]
    return (busiest > 0).sum(axis=1).mean(), busiest.sum(axis=1).mean()


def _experts(t: "DataFrame", family: str, variant: Any) -> "DataFrame":
    keys = list(zip(t.distribution, t.tokens, t.experts, t.topk, t.ep, strict=True))
    ranks = {key: _busiest_rank(*key) for key in set(keys)}
    distinct, pairs = np.array([ranks[key] for key in keys]).T
    inter = t.inter / t.tp
    weights = 3 * t.hidden * inter
    n_bytes = distinct * weights * t.dtype.map(WEIGHT_BYTES) + pairs * 2 * (2 * t.hidden + 3 * inter)
    rest = {"precision": t.dtype.map(PRECISION), "variant": variant}
    return _work(t, family, ["hidden", "tp", "ep"], n_bytes, 2 * pairs * weights, **rest)


def moe(t: "DataFrame") -> "DataFrame":
    return _experts(t, "moe", t.dtype)


def megamoe(t: "DataFrame") -> "DataFrame":
    return _experts(t.assign(tokens=t.tokens_per_rank * t.ep, tp=1), "megamoe", "")


def grouped_gemm(t: "DataFrame") -> "DataFrame":
    ep = t.experts // t.local_experts
    tokens = t.tokens_per_expert * t.experts // t.topk
    t = t.assign(
        us=t.up_us + t.down_us, ep=ep, tp=1, tokens=tokens, distribution="balanced", dtype="fp8_block"
    )
    return _experts(t, "moe", "deepgemm")


def v41_head(t: "DataFrame") -> "DataFrame":
    return gemm(t[(t.op == "lm_head") & (t.m >= EAGER_TOKENS)])


def v41_moe(t: "DataFrame") -> "DataFrame":
    return moe(t[t.tokens >= EAGER_TOKENS])


def _mean_context(t: "DataFrame") -> Any:
    return t.past_tokens + (t.new_tokens + 1) / 2


def _attention(t: "DataFrame", variant: str, entries: Any, cache_bytes: Any, key: int) -> "DataFrame":
    rows = t.batch * t.new_tokens
    n_bytes = t.batch * cache_bytes + 2 * rows * t.heads * (key + 512)
    flops = 2.0 * rows * t.heads * entries * (key + 512)
    return _work(t, "attention", ["batch", "new_tokens"], n_bytes, flops, variant=variant)


def sparse_attention_v4(t: "DataFrame") -> "DataFrame":
    context = _mean_context(t)
    entries = np.minimum(context, 128) + context // t.compress_ratio
    # A request's queries share their entries, which leave memory once.
    return _attention(t, "v4", entries, (entries + t.new_tokens) * 584, 512)


def sparse_attention_dsa(t: "DataFrame") -> "DataFrame":
    # The kernel walks all topk slots however short the context, and SGLang pads it to 128 heads on
    # Blackwell.
    t = t.assign(heads=np.where(t.generation == "blackwell", np.maximum(t.heads, 128), t.heads))
    read = np.minimum(t.new_tokens * t.topk, t.past_tokens + t.new_tokens)
    return _attention(t, "dsa", t.topk, read * 2 * 576, 576)


def indexer_logits(t: "DataFrame") -> "DataFrame":
    rows, keys = t.batch * t.new_tokens, _mean_context(t) / t.compress_ratio
    n_bytes = t.batch * keys * (INDEX_DIM + 4) + rows * (t.index_heads * INDEX_DIM + 4 * keys)
    # The ragged kernel gives each SM a block of queries, which walks the keys of all its requests.
    # A small batch leaves SMs idle and takes as long as a full wave.
    block = 128 / t.index_heads
    wave = block * t.sms
    requests_a_block = np.clip(block / t.new_tokens, 1, t.batch)
    padded = np.where(t.kernel == "ragged", np.ceil(rows / wave) * wave * requests_a_block, rows)
    flops = 2.0 * padded * keys * t.index_heads * INDEX_DIM
    rest = {"precision": "fp8", "variant": t.engine + "-" + t.kernel}
    return _work(t, "indexer", ["batch", "new_tokens"], n_bytes, flops, **rest)


def indexer_topk(t: "DataFrame") -> "DataFrame":
    rows, keys = t.batch * t.new_tokens, _mean_context(t) / t.compress_ratio
    # One SM selects for a row (v2 shares a long row among a cluster of 8), so a batch too small to
    # draw the whole bandwidth takes as long as one that does.
    sms_a_row = np.where((t.kernel == "v2") & (keys > 32768), 8, 1)
    n_bytes = 4 * np.maximum(rows, t.hbm_gb_s / SM_GB_S / sms_a_row) * (keys + 2 * t.topk)
    return _work(t, "topk", ["batch", "new_tokens"], n_bytes, variant=t.kernel)


def mhc(t: "DataFrame") -> "DataFrame":
    site = t.pivot_table("us", ["gpu", "engine", "hidden", "hc_mult", "sites", "tokens"], "op")
    t = site.dropna().reset_index()
    # Before a sublayer: read the streams, write their mix. After: read both, write the streams.
    n_bytes = 2.0 * t.tokens * t.hidden * (3 * t.hc_mult + 2)
    return _work(t, "mhc", ["hidden", "tokens"], n_bytes, time_us=(t.pre + t.post) / t.sites)


def collectives(t: "DataFrame") -> "DataFrame":
    sent = t.bytes * (t.gpus - 1) / t.gpus * np.where(t.op == "all_reduce", 2, 1)
    family = np.where(t.impl == "nccl", "nccl", "allreduce")
    variant = np.where(t.impl == "nccl", t.gpus.astype(str) + "-gpus", t.impl)
    return _work(t, family, ["bytes"], sent, link="scale_up", variant=variant)


def _exchange(t: "DataFrame", copies: Any, value_bytes: Any, **rest: Any) -> "DataFrame":
    sent = t.tokens_per_rank * copies * t.hidden * value_bytes
    return _work(t, "alltoall", ["tokens_per_rank"], sent, **rest)


def _other_targets(targets: Any, topk: Any) -> Any:
    """Expected ranks or nodes, its own aside, that hold any of a token's experts."""
    return (targets - 1) * (1 - (1 - 1 / targets) ** topk)


def deepep(t: "DataFrame") -> "DataFrame":
    t = t.melt(list(t.columns.drop(["dispatch_us", "combine_us"])), var_name="op", value_name="us")
    targets = np.where(t.nodes > 1, t.nodes, np.where(t.gpu == "gb300", 4, 8))
    # Low-latency mode sends a copy for each expert, normal mode one for each rank or node.
    copies = np.where(t["mode"] == "normal", _other_targets(targets, t.topk), t.topk * (1 - 1 / targets))
    value_bytes = np.where(t.op == "dispatch_us", 1 + 4 / 128, 2)
    link = np.where(t.nodes > 1, "scale_out", "scale_up")
    variant: Any = "deepep-" + t["mode"].str.replace("_", "-") + np.where(t.nodes > 1, "-rdma", "")
    return _exchange(t, copies, value_bytes, link=link, variant=variant)


def alltoall_nvl72(t: "DataFrame") -> "DataFrame":
    value_bytes = np.where(t.op == "dispatch", t.dtype.map(WEIGHT_BYTES), 2)
    copies = _other_targets(t.ep, t.topk)
    return _exchange(t, copies, value_bytes, link="scale_up", variant="one-sided")


TABLES: dict[str, Callable[["DataFrame"], "DataFrame"]] = {
    "gemm.csv": gemm,
    "gemm_h800_h20.csv": gemm,
    "moe.csv": moe,
    "grouped_gemm_h800_h20.csv": grouped_gemm,
    "megamoe.csv": megamoe,
    "sparse_attention_v4.csv": sparse_attention_v4,
    "sparse_attention_dsa.csv": sparse_attention_dsa,
    "indexer_logits.csv": indexer_logits,
    "indexer_topk.csv": indexer_topk,
    "mhc.csv": mhc,
    "collectives.csv": collectives,
    "deepep.csv": deepep,
    "alltoall_nvl72.csv": alltoall_nvl72,
}
# V4.1's own shapes, which are never fitted.
CHECK_TABLES = {"v41_gemm.csv": v41_head, "v41_moe.csv": v41_moe}
