"""The vision tower and aligner: an image in, the embeddings of its span out."""

import torch
from torch import Tensor
from torch.nn.functional import gelu, linear, pad, silu

from dsv41sim.spec.model import Model
from dsv41sim.tiny.constants import ROPE_THETA, VISION_NORM_EPS
from dsv41sim.tiny.probe import operator
from dsv41sim.tiny.state import rotate
from dsv41sim.tiny.weights import Checkpoint


def _affine(make: Checkpoint, name: str, outputs: int, inputs: int) -> tuple[Tensor, Tensor]:
    weight = make.bf16(f"{name}.weight", outputs, inputs)
    return weight, make.bf16(f"{name}.bias", outputs, std=0.02)


class _Block:
    def __init__(self, model: Model, name: str, make: Checkpoint):
        width, inner = model.vision_hidden_size, model.vision_intermediate_size
        self.heads = model.vision_num_attention_heads
        self.norm1 = make.norm(f"{name}.norm1", width, VISION_NORM_EPS)
        self.wqkv = _affine(make, f"{name}.attn.wqkv", 3 * width, width)
        self.wo = _affine(make, f"{name}.attn.wo", width, width)
        self.norm2 = make.norm(f"{name}.norm2", width, VISION_NORM_EPS)
        self.w1 = make.bf16(f"{name}.mlp.w1.weight", 2 * inner, width)
        self.w2 = make.bf16(f"{name}.mlp.w2.weight", width, inner)

    def __call__(self, x: Tensor, phases: Tensor) -> Tensor:
        qkv = linear(self.norm1(x), *self.wqkv).unflatten(-1, (3, self.heads, -1))
        query, key, value = qkv.permute(1, 2, 0, 3)
        logits = rotate(query, phases) @ rotate(key, phases).mT * query.shape[-1] ** -0.5
        x = x + linear((logits.softmax(-1) @ value).transpose(0, 1).flatten(1), *self.wo)
        gate, up = linear(self.norm2(x), self.w1).chunk(2, -1)
        return x + linear(silu(gate) * up, self.w2)


class VisionTower:
    def __init__(self, model: Model, make: Checkpoint):
        width, d = model.vision_hidden_size, model.hidden_size
        self.patch, self.group = model.vision_patch_size, model.vision_downsample_ratio
        self.head_width = width // model.vision_num_attention_heads
        self.phase_dtype = make.precise.to_complex()
        self.embed = _affine(make, "vision.patch_embed.proj", width, 3 * self.patch**2)
        layers = range(model.vision_num_hidden_layers)
        self.blocks = [_Block(model, f"vision.blocks.{layer}", make) for layer in layers]
        self.norm = make.norm("vision.norm", width, VISION_NORM_EPS)
        self.w1 = _affine(make, "aligner.w1", d, self.group**2 * width)
        self.w2 = _affine(make, "aligner.w2", d, d)
        self.start, self.end, self.newline = (
            make.bf16(f"image_{mark}", d, std=1) for mark in ("start", "end", "newline")
        )

    def _phases(self, rows: int, columns: int) -> Tensor:
        """Half of a head's pairs turn with the patch's row, half with its column."""
        pairs = self.head_width // 4
        places = torch.cartesian_prod(torch.arange(rows), torch.arange(columns))
        angles = places[..., None] * ROPE_THETA ** (-torch.arange(pairs).double() / pairs)
        return (1j * angles.flatten(1)).exp().to(self.start.device, self.phase_dtype)

    @operator("vision")
    def __call__(self, pixels: Tensor) -> Tensor:
        """[height, width, 3], already at its final size -> [h (w + 1) + 2, d] for h x w groups."""
        patches = _tiles(pixels.to(self.start), self.patch)
        x, phases = linear(patches.flatten(0, 1), *self.embed), self._phases(*patches.shape[:2])
        for block in self.blocks:
            x = block(x, phases)
        groups = _tiles(self.norm(x).unflatten(0, patches.shape[:2]), self.group)
        grid = linear(gelu(linear(groups, *self.w1)), *self.w2)
        lines = torch.cat([grid, self.newline.expand(len(grid), 1, -1)], 1).flatten(0, 1)
        return torch.cat([self.start[None], lines, self.end[None]])


def _tiles(grid: Tensor, side: int) -> Tensor:
    """[H, W, C], zero-padded to whole tiles -> [H / side, W / side, C side side]."""
    grid = pad(grid, (0, 0, 0, -grid.shape[1] % side, 0, -grid.shape[0] % side))
    return grid.unfold(0, side, side).unfold(1, side, side).flatten(2)
