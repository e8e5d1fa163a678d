"""The quantities of a model: weights, caches and work. Each only selects from the ledger."""

from collections.abc import Callable, Iterable
from operator import attrgetter

from dsv41sim.errors import InputError
from dsv41sim.evidence.claims.quantity import Absent, Parts, quantity
from dsv41sim.ledger import caches, counts, flops, vision, weights
from dsv41sim.ledger.formats import FORMATS
from dsv41sim.ledger.numeric import Number, ceil_div, exact_div
from dsv41sim.ledger.operators import ACTIVATION_BYTES, operators
from dsv41sim.ledger.tensor import Tensor
from dsv41sim.spec.model import Model

_NOT_BANKS = "windows, unfinished groups, and an engine's wider formats and page padding (see `fit`)"
_NOT_PRODUCTS = "norms, activations, RoPE, Sinkhorn, top-k and the drafter"


def summed(pairs: Iterable[tuple[str, Number]]) -> Parts:
    parts: dict[str, Number] = {}
    for name, value in pairs:
        parts[name] = parts.get(name, 0) + value
    return parts


def _by_part(model: Model, group: str, size: Callable[[Tensor], Number]) -> Parts:
    """Backbone tensors by the operator that uses them; the others by their group."""
    return summed(
        ((t.operator or "embedding, norms, biases") if t.group == "backbone" else t.group, size(t))
        for t in weights.tensors(model)
        if group in ("all", t.group)
    )


def _experts(model: Model) -> list[Tensor]:
    names = ("routed experts", "shared expert")
    return [t for t in weights.tensors(model) if t.group == "backbone" and t.operator in names]


@quantity("B", "file headers, and the padding and copies that an engine adds (see `fit`)")
def checkpoint_bytes(model: Model, group: str) -> Parts:
    """Tensors and their scales, as stored."""
    return _by_part(model, group, attrgetter("bytes"))


@quantity("parameters", "scales, routing tables, and a drafter's copies of shared tensors")
def total_params(model: Model, group: str) -> Number | Parts:
    """Learned values."""
    return weights.total_params(model) if group == "all" else _by_part(model, group, attrgetter("params"))


@quantity("parameters", "the decoder's replayed rows, the head and table look-ups")
def active_params_prefill(model: Model) -> Number:
    """Weights that a prompt token is multiplied by."""
    return weights.active_params(model, prefill=True)


@quantity("parameters", "table look-ups and the drafter")
def active_params_decode(model: Model) -> Number:
    """Weights that a decoded token is multiplied by."""
    return weights.active_params(model)


@quantity("parameters")
def expert_params(model: Model) -> Number:
    """Weights of one routed expert."""
    return sum(t.params_each for t in _experts(model) if t.split == "expert")


@quantity("parameters", "routers and the drafter")
def moe_params(model: Model) -> Parts:
    """Weights of all routed and shared experts."""
    return summed((str(t.operator), t.params) for t in _experts(model))


@quantity("parameters", "routers and the drafter")
def active_moe_params(model: Model) -> Parts:
    """Expert weights that one decoded token uses."""
    return summed((str(t.operator), len(t.layers) * t.used * t.params_each) for t in _experts(model))


@quantity("experts", "the skew of real routing, which touches fewer (see `experts`)")
def distinct_experts(model: Model, rows: Number) -> Number:
    """Routed experts of a layer that a step touches under uniform routing."""
    if not model.n_routed_experts:
        raise Absent(f"{model.name} has no routed experts. Choose a model that has them.")
    return flops.uniform_distinct_experts(model.n_routed_experts, model.num_experts_per_tok, rows)


@quantity("rows")
def engram_lookups(model: Model) -> Number:
    """Table rows that a token reads in one Engram layer."""
    return weights.engram_lookups(model)


@quantity("B", "repeated rows, and any cache of hot ones")
def engram_lookup_bytes(model: Model) -> Number:
    """Table bytes that a token reads in all Engram layers, scales included."""
    return sum(op.calls * op.cache_bytes for op in operators(model) if op.family == "engram")


@quantity("layers", "the drafter")
def layers(model: Model, mode: str, half: str) -> int:
    """Layers of a mode: window, full, reindex, reuse or dense."""
    return sum(mode in ("all", layer.mode) for layer in counts.half_layers(model, half))


@quantity("banks")
def banks(model: Model) -> int:
    """Global KV banks."""
    return len(caches.banks(model))


@quantity("entries", "unfinished groups")
def bank_entries(model: Model, context: Number, shared: bool) -> Number:
    """Entries in all banks of one sequence."""
    return counts.bank_entries(model, context, shared)


@quantity("B")
def main_entry_bytes(model: Model) -> Number:
    """One main bank entry, with its scales."""
    return caches.main_entry_bytes(model, caches.design_formats(model))


@quantity("B")
def main_scale_bytes(model: Model) -> Number:
    """The scales in one main bank entry."""
    name = caches.design_formats(model).main
    if name not in FORMATS:
        raise Absent(f"A {name} entry mixes formats, so it has no one scale size. Use main_entry_bytes.")
    return FORMATS[name].scales_bytes((model.head_dim,))


@quantity("B")
def index_entry_bytes(model: Model) -> Number:
    """One index key, with its scales."""
    return caches.index_entry_bytes(model, caches.design_formats(model))


@quantity("B")
def window_entry_bytes(model: Model) -> Number:
    """One window entry, with its scales."""
    return caches.window_entry_bytes(model, caches.design_formats(model))


@quantity("")
def largest_value(number_format: str) -> float:
    """The largest value of E2M1 or E4M3."""
    return counts.largest_value(number_format)


@quantity("B per position", _NOT_BANKS)
def kv_bytes_per_position(model: Model) -> Number:
    """Global KV by design: main entries and index keys."""
    return caches.kv_bytes_per_position(model)


@quantity("B", _NOT_BANKS)
def bank_bytes(model: Model, context: Number) -> Number:
    """Global KV of one sequence."""
    return caches.bank_bytes(model, context)


@quantity("B", "the spare slots that engines keep for rejected drafts")
def window_bytes(model: Model, context: Number, drafter: bool) -> Number:
    """Sliding windows of one sequence."""
    return caches.window_bytes(model, context, drafter=drafter)


@quantity("B", "an engine's wider formats, page padding and scratch (see `fit`)")
def sequence_bytes(model: Model, context: Number, drafter: bool) -> Number:
    """Banks, windows and unfinished groups of one sequence."""
    return caches.sequence_bytes(model, context, drafter=drafter)


@quantity("keys", "the top-k that follows each scan")
def scored_keys(model: Model, context: Number, half: str) -> Number:
    """Index keys that one decoded token scores."""
    return counts.scored_keys(model, context, half)


@quantity("positions")
def candidate_positions(model: Model) -> Number:
    """The most positions that a Reindex layer scores."""
    limits = (op.limit for op in operators(model) if op.family == "indexer" and op.limit is not None)
    return next(limits, 0)


@quantity("elements", "the GPU's caches")
def mhc_traffic(model: Model) -> Number:
    """Activations that mHC reads and writes, per token and sublayer."""
    sizes = (op.activation_bytes for op in operators(model) if op.name == "mhc update")
    return exact_div(next(sizes, 0), ACTIVATION_BYTES)


def _by_operator(model: Model, spans: flops.Spans, figure: str) -> Parts:
    return summed((item.operator.name, getattr(item, figure)) for item in flops.work(operators(model), spans))


@quantity("FLOP", _NOT_PRODUCTS)
def decode_flops(model: Model, context: Number) -> Parts:
    """One decoded token."""
    return _by_operator(model, flops.decode_spans(model, context), "flops")


@quantity("FLOP", _NOT_PRODUCTS)
def decode_flops_weighted(model: Model, context: Number) -> Parts:
    """One decoded token, counted as the report does: BF16 1, FP8 1/2, FP4 1/4."""
    return _by_operator(model, flops.decode_spans(model, context), "weighted_flops")


@quantity("B", "the sharing of weights in a batch, and the GPU's caches")
def decode_bytes(model: Model, context: Number) -> Parts:
    """Weights, cache and activations that one decoded token, alone in its batch, moves."""
    return _by_operator(model, flops.decode_spans(model, context), "bytes")


def _prompt(model: Model, context: Number, cached: Number, skip: bool, replay: bool) -> flops.Spans:
    if isinstance(context - cached, int) and cached >= context:
        raise InputError(
            f"cached_tokens ({cached:,}) must be below context ({context:,}), which includes them."
        )
    return flops.prefill_spans(model, context, cached, skip=skip, encoder_replay=replay)


@quantity("FLOP", f"{_NOT_PRODUCTS}; the vision tower")
def prefill_flops(
    model: Model, context: Number, cached_tokens: Number, skip: bool, encoder_replay: bool
) -> Parts:
    """A whole prompt."""
    return _by_operator(model, _prompt(model, context, cached_tokens, skip, encoder_replay), "flops")


@quantity("FLOP", f"{_NOT_PRODUCTS}; the vision tower")
def prefill_flops_weighted(model: Model, context: Number, skip: bool) -> Parts:
    """A whole uncached prompt, counted as the report does."""
    return _by_operator(model, _prompt(model, context, 0, skip, False), "weighted_flops")


@quantity("FLOP per token", f"{_NOT_PRODUCTS}; the vision tower")
def prefill_flops_per_token(model: Model, context: Number, skip: bool) -> Parts:
    """An uncached prompt, over its length."""
    return {name: part / context for name, part in prefill_flops(model, context, 0, skip, False).items()}


@quantity("rows")
def encoder_rows(model: Model, context: Number, cached_tokens: Number, encoder_replay: bool) -> Number:
    """Rows of a prompt that pass the encoder."""
    return _prompt(model, context, cached_tokens, True, encoder_replay)["encoder"].new


@quantity("rows")
def decoder_rows(model: Model, context: Number, cached_tokens: Number, skip: bool) -> Number:
    """Rows of a prompt that pass the decoder."""
    return _prompt(model, context, cached_tokens, skip, False)["decoder"].new


@quantity("rows", "the projection that makes the decoder's bank")
def prefill_layer_rows(model: Model, context: Number, skip: bool) -> Number:
    """Passes of one row through one layer in an uncached prompt."""
    return counts.layer_rows(model, _prompt(model, context, 0, skip, False))


@quantity("rows")
def exact_replay_rows(model: Model, half: str) -> Number:
    """Rows that rebuild lost windows exactly."""
    if not model.sliding_window:
        raise Absent(f"{model.name} has no windows. Choose a model that has them.")
    return counts.exact_replay_rows(model, half)


def _side(model: Model, pixels: Number) -> Number:
    if not model.vision_num_hidden_layers:
        raise Absent(f"{model.name} has no vision tower. Choose a model that has one.")
    return ceil_div(pixels, model.vision_patch_size)


@quantity("patches")
def image_patches(model: Model, pixels: Number) -> Number:
    """Patches of a square image."""
    return _side(model, pixels) ** 2


@quantity("positions", "row ends and delimiters")
def image_features(model: Model, pixels: Number) -> Number:
    """Groups of patches in a square image."""
    return ceil_div(_side(model, pixels), model.vision_downsample_ratio) ** 2


@quantity("positions", "the shrinking of an image that would pass vision_max_image_tokens")
def image_positions(model: Model, pixels: Number) -> Number:
    """Positions that a square image takes: features, row ends and delimiters."""
    return vision.image_positions(model, _side(model, pixels), _side(model, pixels))


@quantity("FLOP", "the language model's work on the image's positions")
def image_flops(model: Model, pixels: Number) -> Number:
    """The vision tower and aligner on a square image."""
    return vision.image_flops(model, _side(model, pixels), _side(model, pixels))
