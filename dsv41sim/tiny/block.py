"""One layer: attention and MoE, each between two mHC steps."""

import torch
from torch import Tensor

from dsv41sim.spec.model import Model
from dsv41sim.tiny import twins
from dsv41sim.tiny.attention import Attention, Rows
from dsv41sim.tiny.backends import Backend
from dsv41sim.tiny.moe import MoE
from dsv41sim.tiny.probe import operator
from dsv41sim.tiny.twins import Mixer, Residual
from dsv41sim.tiny.weights import Checkpoint

settle = operator("mhc update")(twins.settle)
read = operator("mhc mix")(twins.read)


def open_streams(embeddings: Tensor, n: int) -> Residual:
    """Every stream starts as the embedding, and the first sublayer reads the first stream."""
    batch, length, _ = embeddings.shape
    first = torch.arange(n, device=embeddings.device) == 0
    mix = twins.precise(first.to(embeddings.dtype)).repeat(batch, length, 1)
    return Residual(embeddings[:, :, None].repeat(1, 1, n, 1), mix)


def cut(residual: Residual, rows: slice) -> Residual:
    return Residual._make(None if part is None else part[:, rows] for part in residual)


def _mixer(model: Model, name: str, sublayer: str, make: Checkpoint) -> Mixer:
    n, d = model.hc_mult, model.hidden_size
    return Mixer(
        make.fp32(f"{name}.hc_{sublayer}_fn", n * (n + 2), n * d, std=(n * d) ** -0.5),
        make.fp32(f"{name}.hc_{sublayer}_base", n * (n + 2), std=1),
        make.fp32(f"{name}.hc_{sublayer}_scale", 3, std=0.1, mean=0.5),
        make.gain(f"{name}.{sublayer}_norm", d),
        model.hc_sinkhorn_iters,
    )


class Block:
    """Layers past the backbone's last are the drafter's."""

    def __init__(self, model: Model, layer: int, make: Checkpoint, backend: Backend):
        if layer < model.num_hidden_layers:
            name, routing = f"layers.{layer}", (model.n_routed_experts, model.num_experts_per_tok)
        else:
            name = f"mtp.{layer - model.num_hidden_layers}"
            routing = (model.dspark_n_routed_experts, model.dspark_num_experts_per_tok)
        self.step = operator("mhc step")(backend.mhc_step)
        self.before_attention = _mixer(model, name, "attn", make)
        self.attention = Attention(model, layer, f"{name}.attn", make, backend)
        self.before_moe = _mixer(model, name, "ffn", make)
        self.moe = MoE(model, *routing, f"{name}.ffn", make, backend)

    def __call__(self, residual: Residual, rows: Rows) -> Residual:
        x, residual = self.step(residual, self.before_attention)
        if self.attention.compressor is not None:
            self.attention.compressor(x, rows.start, rows.state)
        residual = residual._replace(output=self.attention(x, rows))
        x, residual = self.step(residual, self.before_moe)
        return residual._replace(output=self.moe(x, rows.image))

    def bank_only(self, residual: Residual, rows: Rows) -> None:
        """All that the decoder's first layer does for rows that skip the decoder."""
        assert self.attention.compressor is not None
        x = read_normed(settle(residual), self.before_attention.gain)
        self.attention.compressor(x, rows.start, rows.state)


@operator("mhc mix")
def read_normed(residual: Residual, gain: Tensor) -> Tensor:
    return twins.norm(twins.read(residual), gain)
