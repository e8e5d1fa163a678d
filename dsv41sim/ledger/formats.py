"""Number formats of weights and cache entries, with their scales."""

from dataclasses import dataclass
from fractions import Fraction
from math import prod

from dsv41sim.ledger.numeric import Number, ceil_div
from dsv41sim.spec.model import Model
from dsv41sim.spec.quantisation import EXL3_FORMAT, INTEGER_FORMAT
from dsv41sim.spec.record import MAX_COUNT


@dataclass(frozen=True)
class Format:
    """Values of `bits` each, with one scale, and perhaps a zero point, per block of rows x columns."""

    name: str
    bits: int | Fraction
    precision: str  # what a product with these values is computed in
    block: tuple[Number, Number] = (1, 1)
    scale_bytes: int = 0
    zero_point_bits: int = 0

    def scales_bytes(self, shape: tuple[Number, ...]) -> Number:
        if not self.scale_bytes:
            return 0
        rows, columns = prod(shape[:-1]), shape[-1]
        blocks = ceil_div(rows, self.block[0]) * ceil_div(columns, self.block[1])
        return self.scale_bytes * blocks + _packed_bytes(blocks, self.zero_point_bits)

    def bytes(self, shape: tuple[Number, ...]) -> Number:
        return _packed_bytes(prod(shape), self.bits) + self.scales_bytes(shape)


def _packed_bytes(values: Number, bits: int | Fraction) -> Number:
    size, per = bits.numerator, 8 * bits.denominator
    return values * (size // per) if size % per == 0 else ceil_div(values * size, per)


I64 = Format("i64", 64, "fp32")
FP32 = Format("fp32", 32, "fp32")
BF16 = Format("bf16", 16, "bf16")
FP8 = Format("fp8", 8, "fp8")
FP8_BLOCK = Format("fp8_block", 8, "fp8", (1, 128), 4)
MXFP8 = Format("mxfp8", 8, "fp8", (1, 32), 1)
MXFP4 = Format("mxfp4", 4, "fp8", (1, 32), 1)  # experts multiply FP8 activations by these
NVFP4 = Format("nvfp4", 4, "fp4", (1, 16), 1)
FORMATS = {each.name: each for each in (BF16, FP8, FP8_BLOCK, MXFP8, MXFP4, NVFP4)}


def weight_format(model: Model, name: str) -> Format:
    """FP8 weights have the model's block size; V4 and later store a scale in one byte."""
    if integer := INTEGER_FORMAT.fullmatch(name):
        bits, group = int(integer["bits"]), int(integer["group"] or MAX_COUNT)
        return Format(name, bits, "bf16", (1, group), BF16.bytes((1,)), bits if integer["zero_points"] else 0)
    if exl3 := EXL3_FORMAT.fullmatch(name):
        return Format(name, Fraction(exl3["bits"]), "bf16")
    if name != "fp8":
        return FORMATS[name]
    return Format("fp8", 8, "fp8", model.weight_block_size, 1 if model.architecture in ("v4", "v4.1") else 4)


def entry_bytes(name: str, width: Number, rope_width: Number = 0) -> Number:
    """One cache entry of `width` channels, of which `rope_width` are rotary.

    `fp8_v4` and `fp8_mla` keep the rotary channels in BF16. The first has a one-byte scale per 64
    channels, padded to 8 bytes.
    """
    plain_width = width - rope_width
    if name == "fp8_v4":
        return plain_width + 8 * ceil_div(plain_width, 8 * 64) + BF16.bytes((rope_width,))
    if name == "fp8_mla":
        return FP8_BLOCK.bytes((plain_width,)) + BF16.bytes((rope_width,))
    return FORMATS[name].bytes((width,))
