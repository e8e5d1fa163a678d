"""The ledger's operators as times at one GPU's datasheet rates, summed by stage and family."""

from collections import defaultdict
from functools import lru_cache
from typing import Any

import numpy as np

from dsv41sim.ledger.caches import CacheFormats
from dsv41sim.ledger.operators import ACTIVATION_BYTES, Operator, operators
from dsv41sim.ledger.vision import image_flops, largest_square_patches
from dsv41sim.spec.gpu import Gpu
from dsv41sim.spec.model import Model

ENCODER, DECODER, HEAD, DRAFT = range(4)
# What the drafter does with a processed position is small, and is charged to the drafted rows.
_STAGES = {"bank": ENCODER, "encoder": ENCODER, "decoder": DECODER, "head": HEAD}
WHOLE, SPLIT = range(2)
_NO_LIMIT = 1e18
SCORE_BYTES = 4  # an index score is written once and read once, in 16 bits

_BY_STAGE = [
    "layers",
    "gemm_calls",
    "moe_layers",
    "expert_read_us",
    "pair_compute_us",
    "pair_traffic_us",
    "mhc_calls",
    "mhc_read_us",
    "mhc_traffic_us",
    "mhc_compute_us",
    "query_traffic_us",
    "engram_tables",
    "engram_bytes",
    "scan_calls",
]
_BY_CUT = ("gemm_read_us", "gemm_traffic_us", "gemm_compute_us")
_BY_TERM = ("ratio", "limit", "shared", "read_us", "compute_us", "prompt_compute_us", "score_us")


@lru_cache(maxsize=256)
def datasheet_times(model: Model, formats: CacheFormats, gpu: Gpu, candidates: bool) -> dict[str, Any]:
    """Arrays whose last axis is the stage. `read` is per step; `traffic` and `compute` are per row.

    `gemm_*` lead with an axis of WHOLE and SPLIT. `attention_*` and `scan_*` are per visible key, and
    lead with an axis of terms, one for each ratio and limit. Without `candidates`, scans ignore their limit.
    """
    times = {name: np.zeros(4) for name in _BY_STAGE} | {name: np.zeros((2, 4)) for name in _BY_CUT}
    terms: dict[str, list[dict[tuple[int, float], Any]]] = {
        family: [defaultdict(lambda: np.zeros(4)) for _ in range(4)] for family in ("attention", "scan")
    }
    byte_us = 1e-3 / gpu.hbm_gb_s
    for op in operators(model, formats):
        # V4.1's FP8 scales are too fine for the FP8 units of GPUs without FP4, which multiply in BF16.
        widened = (
            op.family == "gemm"
            and op.precision == "fp8"
            and model.weight_block_size[1] < 128
            and not gpu.fp4_tflops
        )
        stage, mac_us = (
            _STAGES.get(op.stage, DRAFT),
            2e6 / gpu.peak_flops("bf16" if widened else op.precision),
        )
        if op.per in ("window", "key"):
            scan = op.family == "indexer"
            limit = _NO_LIMIT if op.limit is None or (scan and not candidates) else op.limit
            sizes = (op.cache_bytes, op.macs, op.prompt_macs or op.macs, SCORE_BYTES * scan)
            term = terms["scan" if scan else "attention"][stage][op.ratio, limit]
            term += op.calls * np.array(sizes) * (byte_us, mac_us, mac_us, byte_us)
        _add(times, op, stage, byte_us, mac_us)
    for family, by_stage in terms.items():
        times |= {
            f"{family}_{name}": table for name, table in zip(_BY_TERM, _term_tables(by_stage), strict=True)
        }
    side = largest_square_patches(model)
    return times | {
        "row_bytes": model.hidden_size * ACTIVATION_BYTES,
        "row_us": model.hidden_size * ACTIVATION_BYTES * byte_us,
        "logits_us": model.vocab_size * 4 * byte_us,
        "image_us": 1e6 * image_flops(model, side, side) / gpu.peak_flops("bf16"),
    }


def _add(times: dict[str, Any], op: Operator, stage: int, byte_us: float, mac_us: float) -> None:
    read_us, traffic_us = op.calls * op.weight_bytes * byte_us, op.calls * op.activation_bytes * byte_us
    compute_us = op.calls * op.macs * mac_us / op.ratio
    if op.family == "gemm":
        times["gemm_calls"][stage] += op.calls
        for name, time_us in zip(_BY_CUT, (read_us, traffic_us, compute_us), strict=True):
            times[name][int(op.split), stage] += time_us
        times["moe_layers"][stage] += op.calls * (op.name == "router")
    elif op.family == "moe":
        times["expert_read_us"][stage] += read_us
        times["pair_traffic_us"][stage] += traffic_us / op.top_k
        times["pair_compute_us"][stage] += compute_us / op.top_k
    elif op.family == "mhc":
        times["mhc_calls"][stage] += op.calls * (op.activation_bytes > 0)
        times["mhc_read_us"][stage] += read_us
        times["mhc_traffic_us"][stage] += traffic_us
        times["mhc_compute_us"][stage] += compute_us
    elif op.family == "attention":
        times["layers"][stage] += op.calls * (op.activation_bytes > 0)
        times["query_traffic_us"][stage] += traffic_us
    elif op.family == "indexer":
        times["scan_calls"][stage] += op.calls
    else:
        times["engram_tables"][stage] += op.calls
        times["engram_bytes"][stage] += op.calls * op.cache_bytes


def _term_tables(by_stage: list[dict[tuple[int, float], Any]]) -> Any:
    """(quantity, term, stage), padded with terms that cost nothing."""
    tables = np.zeros((len(_BY_TERM), max(1, *map(len, by_stage)), 4))
    tables[0] = 1
    for stage, terms in enumerate(by_stage):
        for term, ((ratio, limit), times_us) in enumerate(terms.items()):
            tables[:, term, stage] = (ratio, limit, limit == _NO_LIMIT, *times_us)
    return tables
