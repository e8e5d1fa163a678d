"""Counts that the report argues with: rows replayed, entries stored, keys scored."""

from dsv41sim.ledger import caches, flops
from dsv41sim.ledger.numeric import Number, ceil_div
from dsv41sim.ledger.operators import operators
from dsv41sim.ledger.schedule import Layer, decoder_start, schedule
from dsv41sim.spec.model import Model

HALVES = ("both", "encoder", "decoder")
# Exponent bits, mantissa bits, and top codes that stand for no number (OCP microscaling formats, v1.0).
SMALL_FLOATS = {"e2m1": (2, 1, 0), "e4m3": (4, 3, 1)}


def largest_value(name: str) -> float:
    exponent_bits, mantissa_bits, reserved = SMALL_FLOATS[name]
    return 2 ** (2 ** (exponent_bits - 1)) * (2 - (1 + reserved) / 2**mantissa_bits)


def half_layers(model: Model, half: str) -> list[Layer]:
    layers, split = schedule(model), decoder_start(model)
    return {"both": layers, "encoder": layers[:split], "decoder": layers[split:]}[half]


def exact_replay_rows(model: Model, half: str) -> Number:
    """Rows that rebuild the windows exactly: each layer reaches a window less one further back."""
    return 1 + len(half_layers(model, half)) * (model.sliding_window - 1)


def bank_entries(model: Model, positions: Number, shared: bool = True) -> Number:
    """Entries in all banks; if not `shared`, as if each reading layer kept its own copy."""
    return sum(
        (1 if shared else len(bank.readers)) * (positions // bank.ratio) for bank in caches.banks(model)
    )


def scored_keys(model: Model, context: Number, half: str) -> Number:
    """Index keys that one decoded row scores."""
    stages = ("encoder", "decoder") if half == "both" else (half,)
    scans = [op for op in operators(model) if op.family == "indexer" and op.stage in stages]
    return sum(op.calls * flops.visible(op, context) for op in scans)


def layer_rows(model: Model, spans: flops.Spans) -> Number:
    """Passes of one row through one layer."""
    encoder, decoder = (len(half_layers(model, half)) for half in ("encoder", "decoder"))
    return encoder * spans["encoder"].new + decoder * spans["decoder"].new


def ring_slots(model: Model, draft_tokens: Number) -> Number:
    """A ring holds a window, and a step's rows, any of which may be taken back."""
    return model.sliding_window + draft_tokens + 1


def expert_slots(experts: Number, redundant: Number, ep: Number) -> Number:
    """A layer's routed experts, and their spare copies, on the fullest of `ep` ranks."""
    return ceil_div(experts + redundant, ep)
