"""What a sequence keeps between steps: banks, windows and unfinished groups."""

from dataclasses import dataclass

from dsv41sim.ledger.formats import FP32, entry_bytes
from dsv41sim.ledger.numeric import Number, exact_div, minimum
from dsv41sim.ledger.schedule import Layer, drafter_schedule, schedule
from dsv41sim.spec.model import Model


@dataclass(frozen=True)
class CacheFormats:
    """Entry formats by name (see `formats.entry_bytes`)."""

    main: str
    index: str
    window: str


@dataclass(frozen=True)
class Bank:
    """The entries that one layer writes, one per `ratio` positions."""

    writer: int
    ratio: int
    readers: tuple[int, ...]
    main_entry_bytes: Number
    index_entry_bytes: Number

    @property
    def entry_bytes(self) -> Number:
        return self.main_entry_bytes + self.index_entry_bytes

    @property
    def bytes_per_position(self) -> Number:
        return exact_div(self.entry_bytes, self.ratio)


def design_formats(model: Model) -> CacheFormats:
    """The formats that the model was designed for. Engines often store wider ones."""
    main, index, window = {
        "v4.1": ("nvfp4", "mxfp4", "mxfp8"),
        "v4": ("fp8_v4", "mxfp4", "fp8_v4"),
        "mla": ("fp8_mla" if model.index_topk else "bf16", "fp8_block", "bf16"),
        "dense": ("bf16", "bf16", "bf16"),
    }[model.architecture]
    return CacheFormats(model.kv_format or main, model.index_format or index, model.window_format or window)


def main_entry_bytes(model: Model, formats: CacheFormats) -> Number:
    if model.architecture == "dense":
        return 2 * model.num_key_value_heads * entry_bytes(formats.main, model.head_dim)
    width = model.kv_lora_rank + model.qk_rope_head_dim if model.architecture == "mla" else model.head_dim
    return entry_bytes(formats.main, width, model.qk_rope_head_dim)


def index_entry_bytes(model: Model, formats: CacheFormats) -> Number:
    return entry_bytes(formats.index, model.index_head_dim)


def window_entry_bytes(model: Model, formats: CacheFormats) -> Number:
    return entry_bytes(formats.window, model.head_dim, model.qk_rope_head_dim)


def banks(model: Model, formats: CacheFormats | None = None, drafter: bool = False) -> list[Bank]:
    formats = formats or design_formats(model)
    layers = schedule(model) + (drafter_schedule(model) if drafter else [])
    main_bytes, index_bytes = main_entry_bytes(model, formats), index_entry_bytes(model, formats)
    return [
        Bank(
            writer.index,
            writer.ratio,
            tuple(layer.index for layer in layers if layer.bank == writer.index),
            main_bytes,
            index_bytes if writer.selects else 0,
        )
        for writer in layers
        if writer.writes_bank
    ]


def kv_bytes_per_position(model: Model, formats: CacheFormats | None = None) -> Number:
    return sum(bank.bytes_per_position for bank in banks(model, formats))


def bank_bytes(model: Model, positions: Number, formats: CacheFormats | None = None) -> Number:
    return sum(bank.entry_bytes * (positions // bank.ratio) for bank in banks(model, formats))


def window_bytes(
    model: Model, positions: Number, formats: CacheFormats | None = None, drafter: bool = False
) -> Number:
    layers = model.num_hidden_layers + (len(drafter_schedule(model)) if drafter else 0)
    slots = minimum(positions, model.sliding_window)
    return layers * slots * window_entry_bytes(model, formats or design_formats(model))


def pooled_groups(model: Model, layer: Layer) -> int:
    """Groups that one entry pools: in V4's indexed layers, its own and the one before."""
    return 2 if model.architecture == "v4" and layer.selects else 1


def pending_bytes(model: Model) -> Number:
    """FP32 values and gates of the groups that are not yet compressed."""
    total = 0
    for layer in schedule(model):
        if layer.writes_bank and layer.ratio > 1:
            groups = pooled_groups(model, layer)
            width = model.head_dim + (model.index_head_dim if groups > 1 else 0)
            total += 2 * FP32.bytes((groups * layer.ratio, groups * width))
    return total


def sequence_bytes(
    model: Model, positions: Number, formats: CacheFormats | None = None, drafter: bool = False
) -> Number:
    """All the state of one sequence."""
    return (
        bank_bytes(model, positions, formats)
        + window_bytes(model, positions, formats, drafter)
        + pending_bytes(model)
    )
