"""What a batch of equally long sequences keeps between passes: banks, windows, open groups."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dsv41sim.spec.model import Model
from dsv41sim.tiny.constants import COMPRESS_ROPE_THETA, ROPE_THETA, YARN_FACTOR, YARN_ORIGINAL_POSITIONS
from dsv41sim.tiny.formats import INDEX, MAIN, WINDOW
from dsv41sim.tiny.twins import precise

IMAGE = -1  # the token id of a position inside an image span


class Ring:
    """The values of the last few positions, as [B, slots, ...]."""

    def __init__(self, data: Tensor):
        self.data, self.slots = data, data.shape[1]

    def _at(self, start: int, stop: int) -> Tensor:
        return torch.arange(start, stop, device=self.data.device) % self.slots

    def read(self, start: int, stop: int) -> Tensor:
        return self.data[:, self._at(start, stop)]

    def write(self, start: int, values: Tensor) -> None:
        stop, kept = start + values.shape[1], values[:, -self.slots :]
        self.data.index_copy_(1, self._at(stop - kept.shape[1], stop), kept)


@dataclass(frozen=True)
class Bank:
    """A Full layer's packed entries and index keys, one of each per `ratio` positions."""

    ratio: int
    entries: Tensor  # [B, capacity // ratio, bytes]
    keys: Tensor
    open_group: Ring | None  # (Wc x, Wg x) of recent positions; ratio 1 has no groups


def _frequencies(model: Model, compressed: bool) -> Tensor:
    """Plain RoPE for window-only layers; YaRN on another base for layers with a bank."""
    width = model.qk_rope_head_dim
    pair = torch.arange(width // 2, dtype=torch.float64)
    if not compressed:
        return ROPE_THETA ** (-2 * pair / width)

    def pair_turning(times: int) -> float:
        turns = YARN_ORIGINAL_POSITIONS / (2 * math.pi * times)
        return width * math.log(turns) / (2 * math.log(COMPRESS_ROPE_THETA))

    low, high = max(math.floor(pair_turning(32)), 0), min(math.ceil(pair_turning(1)), width - 1)
    ramp = ((pair - low) / (high - low)).clamp(0, 1)
    return COMPRESS_ROPE_THETA ** (-2 * pair / width) * (1 - ramp + ramp / YARN_FACTOR)


def rotate(x: Tensor, phases: Tensor) -> Tensor:
    """Turn the last channels of x [B, T, ..., e], in adjacent pairs, by phases [T, pairs]."""
    width = 2 * phases.shape[-1]
    pairs = torch.view_as_complex(precise(x[..., -width:]).unflatten(-1, (-1, 2)).contiguous())
    turned = torch.view_as_real(pairs * (phases[:, None] if x.dim() == 4 else phases))
    return torch.cat([x[..., :-width], turned.flatten(-2).to(x.dtype)], -1)


class State:
    """Caches for up to `capacity` positions. Drafting adds the drafter's windows, and spare
    ring slots so that rejected rows overwrite nothing that is still needed."""

    def __init__(
        self,
        model: Model,
        batch: int,
        capacity: int,
        drafting: bool,
        dtype: torch.dtype,
        device: torch.device,
    ):
        def zeros(*shape: int, kind: torch.dtype = torch.uint8) -> Tensor:
            return torch.zeros(batch, *shape, dtype=kind, device=device)

        self.length = 0
        self.banked = 0  # positions that a prefix cache supplied; their entries are not rewritten
        self.encoder_from = 0  # windows hold nothing older than these two positions
        self.decoder_from = 0
        self.drafting = drafting
        self.spare = model.dspark_block_size if drafting else 0
        self.tokens = zeros(capacity, kind=torch.int64)
        layers = model.num_hidden_layers + (model.num_nextn_predict_layers if drafting else 0)
        window = (model.sliding_window + self.spare, WINDOW.packed_width(model.head_dim))
        self.windows = [Ring(zeros(*window)) for _ in range(layers)]
        self.banks = {}
        wide = torch.promote_types(dtype, torch.float32)
        for layer in model.kv_source_layer_ids:
            ratio = model.compress_ratios[layer]
            entries = zeros(capacity // ratio, MAIN.packed_width(model.head_dim))
            keys = zeros(capacity // ratio, INDEX.packed_width(model.index_head_dim))
            group = Ring(zeros(ratio + self.spare, 2, model.head_dim, kind=wide))
            self.banks[layer] = Bank(ratio, entries, keys, group if ratio > 1 else None)
        positions = torch.arange(capacity + self.spare, dtype=torch.float64)[:, None]
        self.phases = {
            compressed: (1j * positions * _frequencies(model, compressed)).exp().to(device, wide.to_complex())
            for compressed in (False, True)
        }

    def roll_back(self, rows: int) -> None:
        """Forget the last rows. What they wrote stays unseen until it is overwritten."""
        if rows > self.spare:
            raise ValueError(f"the rings can forget {self.spare} rows, not {rows}")
        self.length -= rows

    def adopt_prefix(self, cached: "State", hit: int, replay: int) -> None:
        """Take a prefix cache's banks. The last `replay` hit positions are then to be run again,
        or more if an open group reaches further back."""
        for own, theirs in zip(self.banks.values(), cached.banks.values(), strict=True):
            own.entries[:, : hit // own.ratio] = theirs.entries[:, : hit // own.ratio]
            own.keys[:, : hit // own.ratio] = theirs.keys[:, : hit // own.ratio]
            replay = max(replay, hit % own.ratio)
        self.tokens[:, :hit] = cached.tokens[:, :hit]
        self.banked = hit
        self.length = self.encoder_from = self.decoder_from = max(0, hit - replay)


def written_bytes(packed: Tensor) -> int:
    """Bytes of the entries that hold something. A written entry has a scale, so it is not zero."""
    return packed[packed.bool().any(-1)].nbytes
