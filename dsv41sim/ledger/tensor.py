"""One kind of checkpoint tensor, and the layers that hold it."""

from dataclasses import dataclass
from math import prod
from typing import Literal

from dsv41sim.ledger.formats import Format
from dsv41sim.ledger.numeric import Number

Group = Literal["backbone", "engram_table", "engram_proj", "drafter", "vision", "hash_table", "copies"]
Split = Literal["rows", "cols", "replicated", "expert"]


@dataclass(frozen=True)
class Tensor:
    name: str  # as in the checkpoint, after `layers.N.` or `mtp.N.`
    shape: tuple[Number, ...]  # output x input
    format: Format
    operator: str | None = None  # the operator that multiplies by it
    split: Split = "replicated"  # under tensor parallelism
    per_layer: Number = 1
    used: Number = 1  # how many of a layer's one token uses; 0 for a lookup table
    layers: tuple[int, ...] = ()  # empty outside the layers; drafter blocks follow the last layer
    group: Group = "backbone"

    @property
    def count(self) -> Number:
        return max(len(self.layers), 1) * self.per_layer

    @property
    def params_each(self) -> Number:
        return prod(self.shape)

    @property
    def bytes_each(self) -> Number:
        return self.format.bytes(self.shape)

    @property
    def params(self) -> Number:
        return self.count * self.params_each

    @property
    def bytes(self) -> Number:
        return self.count * self.bytes_each
