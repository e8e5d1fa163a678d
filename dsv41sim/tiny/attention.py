"""One layer's attention: its own window, plus a selection from the nearest bank below."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dsv41sim.spec.model import Model
from dsv41sim.tiny.backends import Backend
from dsv41sim.tiny.formats import WINDOW, round_fp8
from dsv41sim.tiny.indexer import Compressor, Indexer
from dsv41sim.tiny.probe import operator
from dsv41sim.tiny.state import Bank, Ring, State, rotate
from dsv41sim.tiny.weights import Checkpoint


@dataclass
class Rows:
    """The rows of one pass, and what a layer hands to the layers above. None of it is cache."""

    state: State
    start: int
    slots: Tensor  # [T, W]: each row's window, as indices into a ring followed by these rows
    image: Tensor  # [B, T]
    keep: bool = True  # a drafter's rows leave no window entries
    bank: Bank | None = None
    selected: Tensor | None = None
    pool: Tensor | None = None


@operator("window slots")
def causal_rows(state: State, start: int, stop: int, oldest: int, window: int) -> Rows:
    """Rows that each see the last `window` positions, back to `oldest` at most."""
    device, ring = state.tokens.device, state.windows[0].slots
    seen = torch.arange(start, stop, device=device)[:, None] - torch.arange(window, device=device)
    slots = torch.where(seen < start, seen % ring, seen + (ring - start))
    return Rows(state, start, slots.masked_fill(seen < oldest, -1), state.tokens[:, start:stop] < 0)


class Attention:
    """Layers past the backbone's last are the drafter's, and have a window only."""

    def __init__(self, model: Model, layer: int, name: str, make: Checkpoint, backend: Backend):
        d, e, heads = model.hidden_size, model.head_dim, model.num_attention_heads
        rank, groups = model.q_lora_rank, model.o_groups
        self.layer, self.backend, self.heads, self.groups = layer, backend, heads, groups
        self.has_bank = layer < model.num_hidden_layers and model.compress_ratios[layer] > 0
        self.wq_a = make.fp8(f"{name}.wq_a", rank, d)
        self.q_norm = make.norm(f"{name}.q_norm", rank)
        self.wq_b = make.fp8(f"{name}.wq_b", heads * e, rank)
        self.wkv = make.fp8(f"{name}.wkv", e, d)
        self.kv_norm = make.norm(f"{name}.kv_norm", e)
        self.sink = make.fp32(f"{name}.attn_sink", heads, std=1)
        self.wo_a = make.fp8(f"{name}.wo_a", groups * model.o_lora_rank, heads * e // groups)
        self.wo_b = make.fp8(f"{name}.wo_b", d, groups * model.o_lora_rank)
        full = layer in model.kv_source_layer_ids
        indexes = full or layer in model.index_source_layer_ids
        self.compressor = Compressor(model, layer, make, backend) if full else None
        self.indexer = Indexer(model, layer, make, backend) if indexes else None

    def __call__(self, x: Tensor, rows: Rows) -> Tensor:
        """Attend, once the compressor has banked these rows."""
        state = rows.state
        phases = state.phases[self.has_bank][rows.start : rows.start + x.shape[1]]
        latent, query = self._query(x, phases)
        window = self.remember(x, rows.start, phases, state.windows[self.layer], rows.keep)
        if self.compressor is not None:
            rows.bank = state.banks[self.layer]
        if self.indexer is not None and rows.bank is not None:
            rows.selected, rows.pool = self.indexer(x, latent, rows.start, rows.bank, phases, rows.pool)
        bank = rows.bank.entries if self.has_bank and rows.bank is not None else None
        selected = rows.selected if self.has_bank else None
        return self._project(self._attend(query, window, rows.slots, bank, selected), phases)

    @operator("query")
    def _query(self, x: Tensor, phases: Tensor) -> tuple[Tensor, Tensor]:
        latent = self.q_norm(self.wq_a(x))
        return latent, rotate(self.wq_b(latent).unflatten(-1, (self.heads, -1)), phases)

    @operator("key-value")
    def remember(self, x: Tensor, start: int, phases: Tensor, ring: Ring, keep: bool) -> Tensor:
        """The ring as it was, followed by these rows' entries."""
        entries = self.backend.pack(rotate(self.kv_norm(self.wkv(x)), phases), WINDOW)
        window = torch.cat([ring.data, entries], 1)
        if keep:
            ring.write(start, entries)
        return window

    @operator("attention")
    def _attend(
        self,
        query: Tensor,
        window: Tensor,
        slots: Tensor,
        bank: Tensor | None,
        selected: Tensor | None,
    ) -> Tensor:
        return self.backend.attend(query, self.sink, window, slots, bank, selected)

    @operator("attention output")
    def _project(self, heads: Tensor, phases: Tensor) -> Tensor:
        # The values were rotated with the keys; turning back makes their positions relative.
        grouped = round_fp8(rotate(heads, phases.conj()).flatten(2)).flatten(0, 1)
        grouped = grouped.unflatten(1, (self.groups, -1)).transpose(0, 1)
        low_rank = grouped @ self.wo_a.matrix.unflatten(0, (self.groups, -1)).mT
        return self.wo_b(low_rank.transpose(0, 1).reshape(*heads.shape[:2], -1))
