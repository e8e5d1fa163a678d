"""Index scores from packed keys, over a whole bank or over gathered candidates."""

# Triton gives annotations a meaning of its own, so kernels have only tl.constexpr.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from dsv41sim.tiny.kernels.codec import load_entries

KEYS_PER_TILE = 128
TILES_PER_PROGRAM = 8  # a query is as large as a tile of keys, so it must serve several


@triton.jit
def score_kernel(
    queries,
    weights,
    keys,
    visible,
    candidates,
    out,
    rows_per_sequence,
    key_stride,
    count,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    HEAD_TILE: tl.constexpr,
    TILE: tl.constexpr,
    TILES: tl.constexpr,
    GATHER: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    head = tl.arange(0, HEAD_TILE)
    where = (row * HEADS + head[None, :]) * WIDTH + tl.arange(0, WIDTH)[:, None]
    query = tl.load(queries + where, head[None, :] < HEADS, 0.0)
    weight = tl.load(weights + row * HEADS + head, head < HEADS, 0.0).to(tl.float32)
    seen = tl.load(visible + row % rows_per_sequence)
    own_keys = keys + row // rows_per_sequence * key_stride
    first = tl.program_id(1) * TILES * TILE
    for start in range(first, tl.minimum(first + TILES * TILE, count), TILE):
        tile = start + tl.arange(0, TILE)
        if GATHER:
            index = tl.load(candidates + row * count + tile, tile < count, -1)
        else:
            index = tl.where(tile < seen, tile, -1)
        key = load_entries(own_keys, index, WIDTH, 4, 32, True).to(query.dtype)
        scores = tl.sum(tl.maximum(tl.dot(key, query), 0.0) * weight[None, :], 1)
        scores = tl.where(index >= 0, scores, float("-inf"))
        tl.store(out + row * count + tile, scores, tile < count)


def score(query: Tensor, weights: Tensor, keys: Tensor, visible: Tensor, candidates: Tensor | None) -> Tensor:
    batch, rows, heads, width = query.shape
    count = keys.shape[1] if candidates is None else candidates.shape[-1]
    out = query.new_empty((batch, rows, count), dtype=torch.float32)
    score_kernel[(batch * rows, triton.cdiv(count, KEYS_PER_TILE * TILES_PER_PROGRAM))](
        query.contiguous(),
        weights.contiguous(),
        keys,
        visible,
        visible if candidates is None else candidates.contiguous(),
        out,
        rows,
        keys.stride(0),
        count,
        HEADS=heads,
        WIDTH=width,
        HEAD_TILE=max(16, triton.next_power_of_2(heads)),
        TILE=KEYS_PER_TILE,
        TILES=TILES_PER_PROGRAM,
        GATHER=candidates is not None,
    )
    return out
