"""A drafter like EAGLE-4's, which drafts one token a pass and prices each before it makes it.

No such drafter is released for these models. Its size and its rule are those published for
Qwen3.8-27B (github.com/eagle-hq/EAGLE-4, as reported at ai.thesatyajit.com/articles/eagle-4).
"""

from collections.abc import Sequence

import numpy as np

from dsv41sim.moe.placement import Floats
from dsv41sim.spec.gpu import Gpu
from dsv41sim.timing.kernel import kernel_us, kernels
from dsv41sim.timing.speculation import tokens_per_step
from dsv41sim.timing.verification import Round

MAX_DEPTH = 12
# The least gain, in tokens, that is worth the time of one plain step. It rises with depth and load.
THRESHOLD = 2.5
DEPTH_LOSS = 0.04
LOAD_RATIOS = (1.25, 2.0)
# Assumed: the ratio rises with the log of the load, over the range that the paper measures.
LOADS = (1, 512)

# One BF16 layer: 0.435B parameters at a width of 5,120, in four products.
LAYER_WEIGHTS_PER_WIDTH_SQUARED = 0.435e9 / 5120**2
LAYER_PRODUCTS = 4
SMALL_KERNELS = 4  # two norms, the rotation and the activation, each only a launch
WINDOW = 4096
ENTRY_BYTES = 1024  # assumed: one 512-wide BF16 entry a position, shared by the heads
SHORT_LIST_RANK = 128
SHORT_LIST_TOKENS = 128
SHORT_LIST_RECALL = 0.982  # how often the list holds the full head's choice


def draft_pass_ms(gpu: Gpu, hidden: int, vocab: int, tp: int, requests: float, short_list: bool) -> float:
    """One pass of the drafter, which makes one token for each request."""
    fitted = kernels(gpu.generation)

    def call_us(family: str, n_bytes: float, flops: float) -> float:
        return kernel_us(fitted[family], n_bytes / gpu.hbm_gb_s / 1e3, flops / gpu.peak_flops("bf16") * 1e6)

    def product_us(weights: float) -> float:
        return call_us("gemm", 2 * weights / tp, 2 * requests * weights / tp)

    time_us = LAYER_PRODUCTS * product_us(LAYER_WEIGHTS_PER_WIDTH_SQUARED * hidden**2 / LAYER_PRODUCTS)
    time_us += call_us("attention", requests * WINDOW * ENTRY_BYTES, 4 * requests * WINDOW * hidden / tp)
    time_us += SMALL_KERNELS * call_us("gemm", 0, 0)
    if tp > 1:
        sent_bytes = 2 * requests * hidden * 2 * (tp - 1) / tp
        time_us += 2 * kernel_us(fitted["allreduce"], sent_bytes / gpu.link_bytes_s(tp) * 1e6, 0)
    if not short_list:
        return (time_us + product_us(vocab * hidden)) / 1e3
    # Each request gathers its own rows of the full head.
    gathered = requests * SHORT_LIST_TOKENS * hidden / tp
    time_us += product_us(hidden * SHORT_LIST_RANK) + product_us(vocab * SHORT_LIST_RANK)
    time_us += call_us("topk", 4 * requests * vocab / tp, 0) + call_us("gemm", 2 * gathered, 2 * gathered)
    return time_us / 1e3


def rounds_by_depth(rates: Sequence[float], verify_ms: Floats, draft_ms: float) -> list[Round]:
    """A round at each depth from 0. `verify_ms` is the target's time for 1, 2, 3 ... rows a request."""
    return [
        Round(depth, tokens_per_step(rates[:depth]), float(verify_ms[depth] + depth * draft_ms))
        for depth in range(len(rates) + 1)
    ]


def rule_depth(rates: Sequence[float], verify_ms: Floats, draft_ms: float, requests: float) -> int:
    """Draft one token deeper while its expected gain pays both for drafting and for checking it."""
    threshold = THRESHOLD * np.interp(np.log(requests), np.log(LOADS), LOAD_RATIOS)
    price_ms = np.maximum(draft_ms * (1 + DEPTH_LOSS * np.arange(len(rates))), np.diff(verify_ms))
    return int(np.cumprod(np.cumprod(rates) >= threshold * price_ms / verify_ms[0]).sum())
