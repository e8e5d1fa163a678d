"""Sparse attention straight from the packed window and bank: no decoded entry reaches memory."""

# Triton gives annotations a meaning of its own, so kernels have only tl.constexpr.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from dsv41sim.tiny.kernels.codec import load_entries

ENTRIES_PER_TILE = 32
MOST_HEADS_PER_PROGRAM = 32  # their FP32 sums, 512 wide, take a quarter of an SM's registers


@triton.jit
def _absorb(query, entries, index, scale, peak, total, sums):
    """One tile of the online softmax."""
    entries = entries.to(query.dtype)
    logits = tl.dot(query, tl.trans(entries)) * scale
    logits = tl.where(index[None, :] >= 0, logits, float("-inf"))
    new_peak = tl.maximum(peak, tl.max(logits, 1))
    fade, weights = tl.exp(peak - new_peak), tl.exp(logits - new_peak[:, None])
    sums = tl.dot(weights.to(query.dtype), entries, sums * fade[:, None])
    return new_peak, total * fade + tl.sum(weights, 1), sums


@triton.jit
def attend_kernel(
    queries,
    sinks,
    window,
    slots,
    bank,
    selected,
    out,
    rows_per_sequence,
    window_stride,
    bank_stride,
    slot_count,
    selected_count,
    scale,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    HEAD_TILE: tl.constexpr,
    TILE: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    sequence = row // rows_per_sequence
    head = tl.program_id(1) * HEAD_TILE + tl.arange(0, HEAD_TILE)
    where = (row * HEADS + head[:, None]) * WIDTH + tl.arange(0, WIDTH)[None, :]
    query = tl.load(queries + where, head[:, None] < HEADS, 0.0)

    # The sink is the first logit: it weighs 1 and adds nothing to the sums.
    peak = tl.load(sinks + head, head < HEADS, 0.0).to(tl.float32)
    total = tl.full((HEAD_TILE,), 1.0, tl.float32)
    sums = tl.zeros((HEAD_TILE, WIDTH), tl.float32)
    for start in range(0, slot_count, TILE):
        tile = start + tl.arange(0, TILE)
        index = tl.load(slots + row % rows_per_sequence * slot_count + tile, tile < slot_count, -1)
        entries = load_entries(window + sequence * window_stride, index, WIDTH, 8, 32, True)
        peak, total, sums = _absorb(query, entries, index, scale, peak, total, sums)
    for start in range(0, selected_count, TILE):
        tile = start + tl.arange(0, TILE)
        index = tl.load(selected + row * selected_count + tile, tile < selected_count, -1)
        entries = load_entries(bank + sequence * bank_stride, index, WIDTH, 4, 16, False)
        peak, total, sums = _absorb(query, entries, index, scale, peak, total, sums)
    tl.store(out + where, (sums / total[:, None]).to(query.dtype), head[:, None] < HEADS)


def attend(
    query: Tensor,
    sink: Tensor,
    window: Tensor,
    slots: Tensor,
    bank: Tensor | None,
    selected: Tensor | None,
) -> Tensor:
    batch, rows, heads, width = query.shape
    if bank is None or selected is None:
        bank, selected, selected_count = window, slots, 0
    else:
        selected_count = selected.shape[-1]
    head_tile = min(MOST_HEADS_PER_PROGRAM, max(16, triton.next_power_of_2(heads)))
    query = query.contiguous()
    out = torch.empty_like(query)
    attend_kernel[(batch * rows, triton.cdiv(heads, head_tile))](
        query,
        sink,
        window,
        slots.contiguous(),
        bank,
        selected.contiguous(),
        out,
        rows,
        window.stride(0),
        bank.stride(0),
        slots.shape[-1],
        selected_count,
        width**-0.5,
        HEADS=heads,
        WIDTH=width,
        HEAD_TILE=head_tile,
        TILE=ENTRIES_PER_TILE,
        num_warps=8,
        num_stages=2,
    )
    return out
