"""The vision tower: its tensors, and the work of one image."""

from dataclasses import replace
from math import isqrt

from dsv41sim.ledger.formats import BF16
from dsv41sim.ledger.numeric import Number, ceil_div
from dsv41sim.ledger.tensor import Tensor
from dsv41sim.spec.model import Model


def vision_tensors(model: Model) -> list[Tensor]:
    if not model.vision_num_hidden_layers:
        return []
    d, width, hidden = model.hidden_size, model.vision_hidden_size, model.vision_intermediate_size

    def biased(name: str, outputs: Number, inputs: Number, operator: str) -> list[Tensor]:
        return [
            Tensor(f"{name}.weight", (outputs, inputs), BF16, operator),
            Tensor(f"{name}.bias", (outputs,), BF16),
        ]

    block = [
        *biased("vision.blocks.attn.wqkv", 3 * width, width, "tower"),
        *biased("vision.blocks.attn.wo", width, width, "tower"),
        Tensor("vision.blocks.mlp.w1.weight", (2 * hidden, width), BF16, "tower"),
        Tensor("vision.blocks.mlp.w2.weight", (width, hidden), BF16, "tower"),
        *(Tensor(f"vision.blocks.{name}.weight", (width,), BF16) for name in ("norm1", "norm2")),
    ]
    found = [
        *biased("vision.patch_embed.proj", width, 3 * model.vision_patch_size**2, "tower"),
        *(replace(tensor, per_layer=model.vision_num_hidden_layers) for tensor in block),
        Tensor("vision.norm.weight", (width,), BF16),
        *biased("aligner.w1", d, model.vision_downsample_ratio**2 * width, "aligner"),
        *biased("aligner.w2", d, d, "aligner"),
        *(Tensor(f"image_{name}", (d,), BF16) for name in ("start", "end", "newline")),
    ]
    return [replace(tensor, group="vision") for tensor in found]


def largest_square_patches(model: Model) -> int:
    """Patches along one side of the largest square image: g groups take g (g + 1) + 2 positions."""
    groups = (isqrt(4 * (model.vision_max_image_tokens - 2) + 1) - 1) // 2
    return groups * model.vision_downsample_ratio


def image_positions(model: Model, rows: Number, columns: Number) -> Number:
    """Positions of an image of rows x columns patches: groups, row ends and two delimiters."""
    ratio = model.vision_downsample_ratio
    return ceil_div(rows, ratio) * (ceil_div(columns, ratio) + 1) + 2


def image_flops(model: Model, rows: Number, columns: Number) -> Number:
    """BF16 FLOPs of the tower and the aligner for an image of rows x columns patches."""
    ratio, patches = model.vision_downsample_ratio, rows * columns
    units = {"tower": patches, "aligner": ceil_div(rows, ratio) * ceil_div(columns, ratio)}
    linear_macs = sum(t.params * units[t.operator] for t in vision_tensors(model) if t.operator)
    attention_macs = 2 * model.vision_num_hidden_layers * model.vision_hidden_size * patches**2
    return 2 * (linear_macs + attention_macs)
