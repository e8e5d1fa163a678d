"""The ledger's operators as times at one GPU's datasheet rates, summed by stage and family.

Arrays end in an axis of stages. A `read` is per step; `traffic` and `compute` are per row.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.engines.kernels import Kernels
from dsv41sim.ledger.caches import CacheFormats
from dsv41sim.ledger.numeric import NO_LIMIT
from dsv41sim.ledger.operators import ACTIVATION_BYTES, Operator, operators
from dsv41sim.ledger.vision import image_flops, largest_square_patches
from dsv41sim.spec.gpu import Gpu
from dsv41sim.spec.model import Model

ENCODER, DECODER, HEAD, DRAFT = STAGES = range(4)
# What the drafter does with a processed position is small, and is charged to the drafted rows.
_STAGE_OF = {"bank": ENCODER, "encoder": ENCODER, "decoder": DECODER, "head": HEAD}
Ratios = tuple[tuple[int, Any], ...]  # compression ratios, each with what stands in for it


class Products(NamedTuple):
    """Products of rows with weights. For routed experts: one expert, and one (row, expert) pair."""

    calls: Any
    read_us: Any
    traffic_us: Any
    compute_us: Any


class KeyTerms(NamedTuple):
    """Work for each key that a row sees, as (term, stage): a term for each compression ratio and limit."""

    keys_per_position: Any
    limit: Any
    calls: Any
    own_read_us: Any  # a row with a limit gathers its own keys
    shared_read_us: Any  # rows that see a whole bank share one pass over it
    compute_us: Any


class Datasheet(NamedTuple):
    layers: Any
    moe_layers: Any
    replicated: Products
    sharded: Products  # TP divides these
    experts: Products
    mhc: Products
    query_traffic_us: Any
    decode_attention: KeyTerms
    prefill_attention: KeyTerms
    decode_scan: KeyTerms
    prefill_scan: KeyTerms
    scan_calls: Any
    engram_tables: Any
    engram_bytes: Any
    byte_us: Any
    row_bytes: Any
    logits_bytes: Any
    image_us: Any


@lru_cache(maxsize=256)
def datasheet_times(
    model: Model,
    formats: CacheFormats,
    gpu: Gpu,
    widened: frozenset[str],
    candidates: tuple[bool, bool],
    ratios: Ratios = (),
) -> Datasheet:
    """`widened` names the families that multiply in BF16; `candidates` is for decode and for prefill."""
    family: dict[str, list[Operator]] = defaultdict(list)
    for op in operators(model, formats):
        compresses = op.per in ("key", "entry") or op.name == "compressor"
        ratio = dict(ratios).get(op.ratio, op.ratio)
        family[op.family].append(replace(op, ratio=ratio) if ratios and compresses else op)
    byte_us = 1e-3 / gpu.hbm_gb_s

    def mac_us(op: Operator) -> float:
        narrow = op.precision in ("fp4", "fp8")
        return 2e6 / gpu.peak_flops("bf16" if narrow and op.family in widened else op.precision)

    def products(ops: Sequence[Operator]) -> Products:
        return Products(
            calls=_by_stage(ops, lambda op: op.family != "mhc" or op.activation_bytes != 0),
            read_us=_by_stage(ops, lambda op: op.weight_bytes * byte_us),
            traffic_us=_by_stage(ops, lambda op: op.activation_bytes * byte_us / (op.top_k or 1)),
            compute_us=_by_stage(ops, lambda op: op.macs * mac_us(op) / op.ratio / (op.top_k or 1)),
        )

    def key_terms(ops: Sequence[Operator], prefill: bool, limited: bool = True) -> KeyTerms:
        terms: list[dict[tuple[float, float], Any]] = [defaultdict(float) for _ in STAGES]
        for op in ops:
            if op.per in ("window", "key"):
                own = limited and op.limit is not None
                macs = op.prompt_macs if prefill and op.prompt_macs else op.macs
                read_us = op.cache_bytes * byte_us
                sizes = [1, read_us if own else 0, 0 if own else read_us, macs * mac_us(op)]
                terms[_stage(op)][1 / op.ratio, op.limit if own else NO_LIMIT] += op.calls * np.array(sizes)
        listed = [[(*kind, *sums) for kind, sums in stage.items()] for stage in terms]
        empty, longest = (0.0,) * len(KeyTerms._fields), max(1, *map(len, listed))
        return KeyTerms(*np.array([stage + [empty] * (longest - len(stage)) for stage in listed]).T.copy())

    side = largest_square_patches(model)
    return Datasheet(
        layers=_by_stage(family["attention"], lambda op: op.activation_bytes != 0),
        moe_layers=_by_stage(family["gemm"], lambda op: op.name == "router"),
        replicated=products([op for op in family["gemm"] if not op.split]),
        sharded=products([op for op in family["gemm"] if op.split]),
        experts=products(family["moe"]),
        mhc=products(family["mhc"]),
        query_traffic_us=_by_stage(family["attention"], lambda op: op.activation_bytes * byte_us),
        decode_attention=key_terms(family["attention"], prefill=False),
        prefill_attention=key_terms(family["attention"], prefill=True),
        decode_scan=key_terms(family["indexer"], prefill=False, limited=candidates[0]),
        prefill_scan=key_terms(family["indexer"], prefill=True, limited=candidates[1]),
        scan_calls=_by_stage(family["indexer"], lambda op: 1),
        engram_tables=_by_stage(family["engram"], lambda op: 1),
        engram_bytes=_by_stage(family["engram"], lambda op: op.cache_bytes),
        byte_us=byte_us,
        row_bytes=model.hidden_size * ACTIVATION_BYTES,
        logits_bytes=model.vocab_size * 4,
        image_us=1e6 * image_flops(model, side, side) / gpu.peak_flops("bf16"),
    )


def widened_families(kernels: Kernels) -> frozenset[str]:
    """The operator families whose narrow operands these kernels multiply in BF16."""
    in_bf16 = {
        "gemm": kernels.dense in ("bf16", "marlin"),
        "moe": kernels.experts != "native",
    }
    return frozenset(family for family, widened in in_bf16.items() if widened)


def _stage(op: Operator) -> int:
    return _STAGE_OF.get(op.stage, DRAFT)


def _by_stage(ops: Sequence[Operator], per_call: Callable[[Operator], Any]) -> Any:
    sums = [0.0 for _ in STAGES]
    for op in ops:
        sums[_stage(op)] += op.calls * per_call(op)
    return np.array(sums)
