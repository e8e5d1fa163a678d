"""What each layer's attention does: which bank it writes or reads, and who selects for it."""

from dataclasses import dataclass
from typing import Literal

from dsv41sim.spec.model import Model

Mode = Literal["window", "full", "reindex", "reuse", "dense"]
V4_INDEXED_RATIO = 4  # V4 selects among entries only at this ratio


@dataclass(frozen=True)
class Layer:
    """`full` writes a bank and selects in it; `dense` writes one and attends to all of it."""

    index: int
    mode: Mode
    ratio: int = 0  # positions per bank entry
    bank: int | None = None  # the layer that writes the bank read here
    selector: int | None = None  # the layer whose selection is used here
    in_candidates: bool = False  # selects only among the candidate blocks

    @property
    def writes_bank(self) -> bool:
        return self.bank == self.index

    @property
    def selects(self) -> bool:
        return self.selector == self.index


def schedule(model: Model) -> list[Layer]:
    return [_layer(model, index) for index in range(model.num_hidden_layers)]


def drafter_schedule(model: Model) -> list[Layer]:
    """Drafter blocks, numbered on from the last layer."""
    first = model.num_hidden_layers
    blocks = range(first, first + model.num_nextn_predict_layers) if model.drafter else ()
    return [Layer(index, "window") if model.sliding_window else _layer(model, index) for index in blocks]


def decoder_start(model: Model) -> int:
    """The first layer that prefill may skip: no layer above the last KV source adds to a bank."""
    return max(model.kv_source_layer_ids, default=model.num_hidden_layers)


def _layer(model: Model, index: int) -> Layer:
    ratio = model.compress_ratios[index] if model.architecture in ("v4", "v4.1") else 1
    if not ratio:
        return Layer(index, "window")
    if model.architecture != "v4.1":
        selects = ratio == V4_INDEXED_RATIO if model.architecture == "v4" else bool(model.index_topk)
        return Layer(index, "full", ratio, index, index) if selects else Layer(index, "dense", ratio, index)
    bank = model.bank_of(index)
    selector = max(source for source in model.index_source_layer_ids if source <= index)
    mode: Mode = "full" if bank == index else "reindex" if selector == index else "reuse"
    source = model.candidate_source
    return Layer(
        index, mode, ratio, bank, selector, selector == index and source is not None and index > source
    )
