"""The fused mHC step: the streams are read once and written once.

The first kernel splits the width among programs, so that a few decode rows still fill the GPU.
The second adds up their partial sums, runs Sinkhorn, and normalises the sublayer's input.
"""

# Triton gives annotations a meaning of its own, so kernels have only tl.constexpr.
# mypy: allow-untyped-defs, allow-incomplete-defs, disable-error-code="assignment"

import torch
import triton
import triton.language as tl
from torch import Tensor

from dsv41sim.tiny.constants import HC_EPS, NORM_EPS
from dsv41sim.tiny.twins import Mixer, Residual

ROWS_PER_PROGRAM = 32
CHANNELS_PER_TILE = 32  # wider tiles spill registers on sm_90
MOST_SPLITS = 16


@triton.jit
def streams_kernel(
    streams,
    mix,
    update,
    output,
    projection,
    new_streams,
    x,
    partial,
    rows,
    N: tl.constexpr,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
    SUMS: tl.constexpr,
    PENDING: tl.constexpr,
):
    """`partial` is [rows, splits, SUMS]: the projection, and last two sums of squares."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = row < rows
    column = tl.arange(0, SUMS)[None, :]
    z = tl.zeros((ROWS, SUMS), tl.float32)
    stream_squares = tl.zeros((ROWS, TILE), tl.float32)
    x_squares = tl.zeros((ROWS, TILE), tl.float32)
    for start in range(0, SPAN, TILE):
        channel = tl.program_id(1) * SPAN + start + tl.arange(0, TILE)
        inside = live & (channel[None, :] < WIDTH)
        where = row * N * WIDTH + channel[None, :]
        old = ()
        for i in tl.static_range(N):
            old += (tl.load(streams + where + i * WIDTH, inside, 0.0).to(tl.float32),)
        if PENDING:
            old += (tl.load(output + row * WIDTH + channel[None, :], inside, 0.0).to(tl.float32),)
        mixed = tl.zeros((ROWS, TILE), tl.float32)
        for j in tl.static_range(N):
            if PENDING:
                stream = tl.zeros((ROWS, TILE), tl.float32)
                for i in tl.static_range(N + 1):
                    stream += tl.load(update + (row * (N + 1) + i) * N + j, live, 0.0) * old[i]
                stored = stream.to(new_streams.dtype.element_ty)
                tl.store(new_streams + where + j * WIDTH, stored, inside)
                stream = stored.to(tl.float32)
            else:
                stream = old[j]
            mixed += tl.load(mix + row * N + j, live, 0.0) * stream
            stream_squares += stream * stream
            used = (channel[:, None] < WIDTH) & (column < N * (N + 2))
            weights = tl.load(projection + (column * N + j) * WIDTH + channel[:, None], used, 0.0)
            z = tl.dot(stream, weights, z)
        x_squares += mixed * mixed
        tl.store(x + row * WIDTH + channel[None, :], mixed.to(x.dtype.element_ty), inside)
    z = tl.where(column == SUMS - 2, tl.sum(stream_squares, 1)[:, None], z)
    z = tl.where(column == SUMS - 1, tl.sum(x_squares, 1)[:, None], z)
    tl.store(partial + (row * tl.num_programs(1) + tl.program_id(1)) * SUMS + column, z, live)


@triton.jit
def coefficients_kernel(
    partial,
    bias,
    scale,
    gain,
    x,
    mix,
    update,
    eps,
    norm_eps,
    N: tl.constexpr,
    WIDTH: tl.constexpr,
    SPLITS: tl.constexpr,
    SUMS: tl.constexpr,
    ITERS: tl.constexpr,
    TILE: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    parts = partial + (row * SPLITS + tl.arange(0, SPLITS)) * SUMS
    to_unit = tl.rsqrt(tl.sum(tl.load(parts + SUMS - 2), 0) / (N * WIDTH) + norm_eps)
    i = tl.arange(0, N)
    z = tl.sum(tl.load(parts[:, None] + i[None, :]), 0) * to_unit
    tl.store(mix + row * N + i, tl.sigmoid(z * tl.load(scale) + tl.load(bias + i)) + eps)
    z = tl.sum(tl.load(parts[:, None] + N + i[None, :]), 0) * to_unit
    spread = 2 * tl.sigmoid(z * tl.load(scale + 1) + tl.load(bias + N + i))
    tl.store(update + (row * (N + 1) + N) * N + i, spread)

    cell = i[:, None] * N + i[None, :]
    z = tl.sum(tl.load(parts[:, None, None] + 2 * N + cell[None, :, :]), 0) * to_unit
    z = z * tl.load(scale + 2) + tl.load(bias + 2 * N + cell)
    flow = tl.exp(z - tl.max(z, 1)[:, None])
    flow = flow / tl.sum(flow, 1)[:, None] + eps
    flow = flow / (tl.sum(flow, 0)[None, :] + eps)
    for _ in range(ITERS - 1):
        flow = flow / (tl.sum(flow, 1)[:, None] + eps)
        flow = flow / (tl.sum(flow, 0)[None, :] + eps)
    tl.store(update + row * (N + 1) * N + cell, flow)

    to_norm = tl.rsqrt(tl.sum(tl.load(parts + SUMS - 1), 0) / WIDTH + norm_eps)
    for start in range(0, WIDTH, TILE):
        channel = start + tl.arange(0, TILE)
        inside = channel < WIDTH
        value = tl.load(x + row * WIDTH + channel, inside, 0.0).to(tl.float32) * to_norm
        value *= tl.load(gain + channel, inside, 0.0).to(tl.float32)
        tl.store(x + row * WIDTH + channel, value.to(x.dtype.element_ty), inside)


def mhc_step(residual: Residual, mixer: Mixer) -> tuple[Tensor, Residual]:
    """The number of streams must be a power of two."""
    streams, mix = residual.streams.contiguous(), residual.mix.contiguous()
    batch, length, n, width = streams.shape
    rows, pending = batch * length, residual.output is not None
    tiles = triton.cdiv(width, CHANNELS_PER_TILE)
    splits = min(MOST_SPLITS, triton.next_power_of_2(tiles))
    sums = max(16, triton.next_power_of_2(n * (n + 2) + 2))

    new_streams = torch.empty_like(streams) if pending else streams
    x = streams.new_empty((batch, length, width))
    partial = mix.new_empty((rows, splits, sums))
    streams_kernel[(triton.cdiv(rows, ROWS_PER_PROGRAM), splits)](
        streams,
        mix,
        mix if residual.update is None else residual.update.contiguous(),
        x if residual.output is None else residual.output.contiguous(),
        mixer.projection,
        new_streams,
        x,
        partial,
        rows,
        N=n,
        WIDTH=width,
        SPAN=triton.cdiv(tiles, splits) * CHANNELS_PER_TILE,
        ROWS=ROWS_PER_PROGRAM,
        TILE=CHANNELS_PER_TILE,
        SUMS=sums,
        PENDING=pending,
        num_stages=2,
    )
    next_mix, update = torch.empty_like(mix), mix.new_empty((batch, length, n + 1, n))
    coefficients_kernel[(rows,)](
        partial,
        mixer.bias,
        mixer.scale,
        mixer.gain,
        x,
        next_mix,
        update,
        HC_EPS,
        NORM_EPS,
        N=n,
        WIDTH=width,
        SPLITS=splits,
        SUMS=sums,
        ITERS=mixer.sinkhorn_iters,
        TILE=1024,
        num_warps=1,  # Sinkhorn's sums then stay inside a warp, with no barrier
    )
    return x, Residual(new_streams, next_mix, update)
