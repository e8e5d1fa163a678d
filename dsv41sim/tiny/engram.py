"""Engram: rows of a hashed n-gram table, gated into the residual streams."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from dsv41sim.spec.model import Model
from dsv41sim.tiny.probe import operator
from dsv41sim.tiny.shapes import engram_primes
from dsv41sim.tiny.state import IMAGE
from dsv41sim.tiny.twins import Residual, unit
from dsv41sim.tiny.weights import Checkpoint


class Engram:
    def __init__(self, model: Model, layer: int, make: Checkpoint):
        name, d, n = f"layers.{layer}.engram", model.hidden_size, model.hc_mult
        self.model, orders = model, model.engram_max_ngram_size
        primes = engram_primes(
            model.engram_vocab_size, len(model.engram_layer_ids), orders, model.engram_n_heads
        )[model.engram_layer_ids.index(layer)]
        self.primes = torch.tensor(primes, device=make.device).view(orders - 1, -1)
        self.offsets = torch.tensor(np.cumsum([0, *primes[:-1]]), device=make.device)
        bound = (2**63 - 1) // model.engram_compressed_vocab_size // 2
        draws = np.random.default_rng(10007 * layer).integers(0, bound, orders, dtype=np.int64)
        self.multipliers = (2 * draws + 1).tolist()
        self.table = make.fp8(f"{name}.embed", sum(primes), model.engram_head_dim, rows_per_scale=1)
        self.wkv = make.fp8(f"{name}.wkv", (n + 1) * d, len(primes) * model.engram_head_dim)
        self.q_weight = make.bf16(f"{name}.q_weight", n, d, std=0.1, mean=1)
        self.k_weight = make.bf16(f"{name}.k_weight", n, d, std=0.1, mean=1)

    def addresses(self, tokens: Tensor, start: int, stop: int) -> Tensor:
        """Table rows [B, T, orders x heads] of positions start..stop, from token ids alone."""
        reach = len(self.multipliers) - 1
        history = pad(tokens[:, max(0, start - reach) : stop], (reach, 0), value=IMAGE)
        hashes, mixed = [], torch.zeros_like(tokens[:, start:stop])
        blocked = mixed.bool()
        for back, multiplier in enumerate(self.multipliers):
            token = history[:, : history.shape[1] - back][:, start - stop :]
            blocked = blocked | (token == IMAGE)
            # The real classes merge spellings; with no tokenizer, any many-to-one map serves.
            classes = (
                token.masked_fill(blocked, self.model.engram_pad_token_id)
                % self.model.engram_compressed_vocab_size
            )
            mixed = mixed ^ (classes * multiplier)
            hashes.append(mixed)
        return (torch.stack(hashes[1:], -1)[..., None] % self.primes).flatten(2) + self.offsets

    @operator("engram")
    def __call__(self, residual: Residual, tokens: Tensor, start: int) -> Residual:
        streams = residual.streams
        _, length, n, d = streams.shape
        rows = self.table.rows(self.addresses(tokens, start, start + length))
        keys, value = self.wkv(rows.flatten(2)).unflatten(-1, (n + 1, d)).split([n, 1], 2)
        queries, keys = unit(streams) * self.q_weight, unit(keys) * self.k_weight
        match = (queries[..., None, :] @ keys[..., None])[..., 0] * d**-0.5
        gate = (match.sign() * match.abs().clamp(min=1e-6).sqrt()).sigmoid()
        gate = gate * (tokens[:, start : start + length, None, None] != IMAGE)
        return residual._replace(streams=(streams + gate * value).to(streams.dtype))
