"""The three block-scaled number formats, really packed into bytes.

A packed entry is its value codes followed by one scale byte per block.
"""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import embedding

E4M3 = torch.float8_e4m3fn
E2M1_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


@dataclass(frozen=True)
class Format:
    """E2M1 (4 bits) or E4M3 (8 bits) values, with an E8M0 or E4M3 scale per block."""

    bits: int
    block: int
    largest: float
    least_peak: float  # keeps the scale of an all-zero block above zero
    power_of_two: bool

    def packed_width(self, width: int) -> int:
        return width * self.bits // 8 + width // self.block


MAIN = Format(bits=4, block=16, largest=6.0, least_peak=6 * 2.0**-9, power_of_two=False)
INDEX = Format(bits=4, block=32, largest=6.0, least_peak=6 * 2.0**-126, power_of_two=True)
WINDOW = Format(bits=8, block=32, largest=448.0, least_peak=1e-4, power_of_two=True)


def encode_e2m1(x: Tensor) -> Tensor:
    """Four-bit codes, one per byte. The grid's step is 0.5 below 2, 1 below 4, then 2."""
    size = x.abs().clamp(max=6.0)
    coarse = torch.where(size < 4, size.round() + 2, (size / 2).round() + 4)
    code = torch.where(size < 2, (size * 2).round(), coarse)
    return (code + 8 * x.signbit()).to(torch.uint8)


@cache
def _byte_values(bits: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """What each of the 256 bytes holds: [256, 2] for E2M1, low nibble first; [256, 1] for E4M3."""
    byte = torch.arange(256)
    if bits == 8:
        return byte.to(torch.uint8).view(E4M3).float()[:, None].to(device, dtype)
    nibble = torch.tensor([*E2M1_MAGNITUDES, *(-size for size in E2M1_MAGNITUDES)])
    return torch.stack([nibble[byte & 15], nibble[byte >> 4]], -1).to(device, dtype)


def decode(codes: Tensor, bits: int, dtype: torch.dtype) -> Tensor:
    """The unscaled values in bytes of E2M1 pairs or of E4M3."""
    return embedding(codes.int(), _byte_values(bits, dtype, codes.device)).flatten(-2)


def decode_e8m0(codes: Tensor) -> Tensor:
    return (codes.int() << 23).view(torch.float32)


def _scales(codes: Tensor, form: Format) -> Tensor:
    return decode_e8m0(codes) if form.power_of_two else codes.view(E4M3).float()


def _scaled_blocks(x: Tensor, form: Format) -> tuple[Tensor, Tensor, Tensor]:
    """x divided by its scales as [..., blocks, block], the scales, and their byte codes."""
    blocks = x.float().unflatten(-1, (-1, form.block))
    peak = blocks.abs().amax(-1).clamp(min=form.least_peak)
    # CUDA turns division by a Python number into a product, which would move exact ties.
    wanted = peak / torch.full_like(peak, form.largest)
    if form.power_of_two:
        codes = ((wanted.view(torch.int32) + 0x7FFFFF) >> 23).to(torch.uint8)
    else:
        codes = wanted.clamp(max=448.0).to(E4M3).view(torch.uint8)
    scales = _scales(codes, form)[..., None]
    return blocks / scales, scales, codes


def pack(x: Tensor, form: Format) -> Tensor:
    """[..., width] floats -> [..., form.packed_width(width)] bytes."""
    blocks, _, scale_codes = _scaled_blocks(x, form)
    if form.bits == 8:
        codes = blocks.flatten(-2).to(E4M3).view(torch.uint8)
    else:
        nibbles = encode_e2m1(blocks.flatten(-2))
        codes = nibbles[..., 0::2] | nibbles[..., 1::2] << 4
    return torch.cat([codes, scale_codes], -1)


def unpack(packed: Tensor, form: Format, dtype: torch.dtype) -> Tensor:
    """The inverse of `pack`, up to its rounding."""
    blocks = packed.shape[-1] // form.packed_width(form.block)
    values = decode(packed[..., :-blocks], form.bits, dtype).unflatten(-1, (blocks, form.block))
    return values.mul_(_scales(packed[..., -blocks:], form).to(dtype)[..., None]).flatten(-2)


def round_fp8(x: Tensor) -> Tensor:
    """x as an FP8 or FP4 linear map sees it: rounded like a window entry."""
    blocks, scales, _ = _scaled_blocks(x, WINDOW)
    return (blocks.to(E4M3).float() * scales).flatten(-2).to(x.dtype)
