"""FP4 packing, and the decoding that the attention and indexer kernels inline."""

# Triton gives annotations a meaning of its own, so kernels have only tl.constexpr.
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl
from torch import Tensor

from dsv41sim.tiny import formats

PACK_VALUES_PER_PROGRAM = 4096


@triton.jit
def e2m1_value(code):
    # Placed in an FP16's low exponent and top mantissa bits, a code is its value times 2^-14.
    bits = ((code & 7) << 9) | ((code & 8) << 12)
    return bits.to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32) * 16384.0


@triton.jit
def e4m3_value(code):
    bits = ((code & 127) << 7) | ((code & 128) << 8)
    return bits.to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32) * 256.0


@triton.jit
def scale_value(code, POWER_OF_TWO: tl.constexpr):
    return (code << 23).to(tl.float32, bitcast=True) if POWER_OF_TWO else e4m3_value(code)


@triton.jit
def load_entries(
    entries,
    index,
    WIDTH: tl.constexpr,
    BITS: tl.constexpr,
    BLOCK: tl.constexpr,
    POWER_OF_TWO: tl.constexpr,
):
    """The packed entries at `index`, decoded to [len(index), WIDTH]; zeros where it is -1."""
    CODES: tl.constexpr = WIDTH * BITS // 8
    BLOCKS: tl.constexpr = WIDTH // BLOCK
    COUNT: tl.constexpr = index.shape[0]
    first = entries + index[:, None].to(tl.int64) * (CODES + BLOCKS)
    present = index[:, None] >= 0
    codes = tl.load(first + tl.arange(0, CODES)[None, :], present, 0).to(tl.int32)
    scales = tl.load(first + CODES + tl.arange(0, BLOCKS)[None, :], present, 0).to(tl.int32)
    values = tl.interleave(e2m1_value(codes), e2m1_value(codes >> 4)) if BITS == 4 else e4m3_value(codes)
    blocks = tl.reshape(values, (COUNT, BLOCKS, BLOCK))
    return tl.reshape(blocks * scale_value(scales, POWER_OF_TWO)[:, :, None], (COUNT, WIDTH))


@triton.jit
def _e2m1_code(x):
    # Count the midpoints passed; > and >= alternate so that a tie goes to the even code.
    size = tl.abs(x)
    code = (size > 0.25).to(tl.int32) + (size >= 0.75).to(tl.int32) + (size > 1.25).to(tl.int32)
    code += (size >= 1.75).to(tl.int32) + (size > 2.5).to(tl.int32) + (size >= 3.5).to(tl.int32)
    return (code + (size > 5.0).to(tl.int32)) | ((x.to(tl.int32, bitcast=True) >> 28) & 8)


@triton.jit
def _scale_code(wanted, POWER_OF_TWO: tl.constexpr):
    if POWER_OF_TWO:
        code = (wanted.to(tl.int32, bitcast=True) + 0x7FFFFF) >> 23
    else:
        bits = tl.minimum(wanted, 448.0).to(tl.int32, bitcast=True)
        normal = ((bits + 0x7FFFF + ((bits >> 20) & 1)) >> 20) - (120 << 3)
        # Adding 2^14 leaves FP32 a step of 2^-9, which is E4M3's step below 2^-6.
        subnormal = (wanted + 16384.0).to(tl.int32, bitcast=True) & 15
        code = tl.where(wanted < 0.015625, subnormal, normal)
    return code


@triton.jit
def pack_kernel(
    x,
    packed,
    rows,
    least_peak,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    POWER_OF_TWO: tl.constexpr,
    ROWS: tl.constexpr,
):
    BLOCKS: tl.constexpr = WIDTH // BLOCK
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    values = tl.load(x + row * WIDTH + tl.arange(0, WIDTH)[None, :], row < rows, 0.0)
    blocks = tl.reshape(values.to(tl.float32), (ROWS, BLOCKS, BLOCK))
    peak = tl.maximum(tl.max(tl.abs(blocks), 2), least_peak)
    scales = _scale_code(tl.div_rn(peak, 6.0), POWER_OF_TWO)
    codes = _e2m1_code(tl.div_rn(blocks, scale_value(scales, POWER_OF_TWO)[:, :, None]))
    low, high = tl.split(tl.reshape(codes, (ROWS, WIDTH // 2, 2)))
    first = packed + row * (WIDTH // 2 + BLOCKS)
    tl.store(first + tl.arange(0, WIDTH // 2)[None, :], (low | high << 4).to(tl.uint8), row < rows)
    tl.store(first + WIDTH // 2 + tl.arange(0, BLOCKS)[None, :], scales.to(tl.uint8), row < rows)


def pack(x: Tensor, form: formats.Format) -> Tensor:
    """Pack FP4 entries whose width is a power of two. FP8 is a cast, and stays with torch."""
    if form.bits == 8:
        return formats.pack(x, form)
    width = x.shape[-1]
    rows, per_program = x.numel() // width, max(1, PACK_VALUES_PER_PROGRAM // width)
    packed = x.new_empty((*x.shape[:-1], form.packed_width(width)), dtype=torch.uint8)
    pack_kernel[(triton.cdiv(rows, per_program),)](
        x.contiguous(),
        packed,
        rows,
        form.least_peak,
        WIDTH=width,
        BLOCK=form.block,
        POWER_OF_TWO=form.power_of_two,
        ROWS=per_program,
    )
    return packed
