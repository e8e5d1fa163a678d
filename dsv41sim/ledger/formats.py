"""Number formats of weights and cache entries, with their scales."""

from dataclasses import dataclass
from math import prod

from dsv41sim.ledger.numeric import Number, ceil_div, exact_div
from dsv41sim.spec.model import Model


@dataclass(frozen=True)
class Format:
    """Values of `bits` each, with one scale per block of rows x columns."""

    name: str
    bits: int
    precision: str  # what a product with these values is computed in
    block: tuple[Number, Number] = (1, 1)
    scale_bytes: int = 0

    def scales_bytes(self, shape: tuple[Number, ...]) -> Number:
        if not self.scale_bytes:
            return 0
        rows, columns = prod(shape[:-1]), shape[-1]
        return self.scale_bytes * ceil_div(rows, self.block[0]) * ceil_div(columns, self.block[1])

    def bytes(self, shape: tuple[Number, ...]) -> Number:
        values = prod(shape)
        packed = ceil_div(values, 2) if self.bits == 4 else values * exact_div(self.bits, 8)
        return packed + self.scales_bytes(shape)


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
