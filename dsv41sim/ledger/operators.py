"""Every operator, with its multiply-adds and bytes per unit of work.

Norms, activations, RoPE, Sinkhorn and top-k have no multiply-adds here.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from dsv41sim.ledger import caches
from dsv41sim.ledger.caches import CacheFormats
from dsv41sim.ledger.formats import weight_format
from dsv41sim.ledger.numeric import Number
from dsv41sim.ledger.schedule import Layer, decoder_start, drafter_schedule, schedule
from dsv41sim.ledger.tensor import Tensor
from dsv41sim.ledger.weights import engram_lookups, tensors
from dsv41sim.spec.model import Model

# Which rows run an operator. `bank`: each position, once. `encoder`: those, and replayed ones.
# `decoder`: a prompt's last rows. `head`: sampled rows. `draft`: drafted rows.
# `draft_context`: the positions that the drafter looks back on.
Stage = Literal["bank", "encoder", "decoder", "head", "draft", "draft_context"]
Family = Literal["gemm", "moe", "attention", "indexer", "mhc", "engram"]
# The unit of work: a row, a finished bank entry, or a row paired with a window slot or a bank entry.
Per = Literal["row", "entry", "window", "key"]

ACTIVATION_BYTES = 2
_FAMILIES: dict[str, Family] = {"routed experts": "moe", "mhc projection": "mhc"}


@dataclass(frozen=True)
class Operator:
    """Sizes are for one call."""

    name: str
    family: Family
    stage: Stage
    precision: str
    calls: Number
    macs: Number  # per unit
    per: Per = "row"
    ratio: int = 1  # positions per entry or key
    limit: Number = None  # the most slots or keys that a row sees
    prompt_macs: Number = None  # where prefill takes another form
    weight_bytes: Number = 0  # of one expert, for routed experts
    cache_bytes: Number = 0  # per unit
    activation_bytes: Number = 0  # per row
    split: bool = False  # tensor parallelism divides it
    experts: Number = 0
    top_k: Number = 0


def operators(model: Model, formats: CacheFormats | None = None) -> list[Operator]:
    formats = formats or caches.design_formats(model)
    layers = schedule(model) + drafter_schedule(model)
    found = [op for tensor in tensors(model) for op in _products(model, tensor)]
    for (stage, alike), calls in Counter(
        (_stage(model, layer.index), _kind(layer)) for layer in layers
    ).items():
        found += _attention(model, formats, alike, stage, calls)
    return [*found, *_streams(model, layers), *_engram(model), *_draft_extras(model, found)]


def _stage(model: Model, layer: int) -> Stage:
    if layer >= model.num_hidden_layers:
        return "draft"
    return "decoder" if layer >= decoder_start(model) else "encoder"


def _engram_stage(model: Model, layer: int) -> Stage:
    """Engram runs before its layer, so the decoder's bank depends on one at the decoder's first layer."""
    return "encoder" if layer <= decoder_start(model) else "decoder"


def _kind(layer: Layer) -> Layer:
    """A layer without its place, so that layers which cost the same compare equal."""
    return replace(layer, index=0, bank=None, selector=0 if layer.selects else None)


def _products(model: Model, tensor: Tensor) -> Iterator[Operator]:
    """The product of rows with one weight matrix."""
    name = tensor.operator
    if name is None or tensor.group == "vision":
        return
    per_entry = name == "index key" and model.architecture == "v4.1"

    def stage(layer: int) -> Stage:
        if name == "draft input" and model.drafter == "dspark":
            return "draft_context"
        if name in ("compressor", "index key") and tensor.group == "backbone":
            return "bank"
        return _engram_stage(model, layer) if tensor.group == "engram_proj" else _stage(model, layer)

    stages: Iterable[Stage] = map(stage, tensor.layers) if tensor.layers else ["head"]
    family, routed = _FAMILIES.get(name, "gemm"), tensor.split == "expert"
    for where, calls in Counter(stages).items():
        yield Operator(
            name,
            family,
            where,
            tensor.format.precision,
            calls,
            macs=tensor.used * tensor.params_each,
            per="entry" if per_entry else "row",
            ratio=model.compress_ratios[tensor.layers[0]] if per_entry or name == "compressor" else 1,
            weight_bytes=tensor.bytes_each,
            activation_bytes=0 if family == "mhc" else tensor.used * ACTIVATION_BYTES * sum(tensor.shape),
            split=tensor.split != "replicated",
            experts=tensor.per_layer if routed else 0,
            top_k=tensor.used if routed else 0,
        )


def _pair_macs(model: Model) -> Number:
    """One query against one entry, over all heads: the score, then the weighted sum."""
    if model.architecture == "mla":
        return model.num_attention_heads * (2 * model.kv_lora_rank + model.qk_rope_head_dim)
    return 2 * model.num_attention_heads * model.head_dim


def _attention(
    model: Model, formats: CacheFormats, layer: Layer, stage: Stage, calls: int
) -> Iterator[Operator]:
    macs = _pair_macs(model)
    attention = Operator("attention", "attention", stage, "bf16", calls, macs, split=True)
    queries_and_outputs = ACTIVATION_BYTES * macs
    if model.sliding_window:
        yield replace(
            attention,
            name="window attention",
            per="window",
            limit=model.sliding_window,
            cache_bytes=caches.window_entry_bytes(model, formats),
            activation_bytes=queries_and_outputs,
        )
    if layer.ratio:
        expanded = model.architecture == "mla" and layer.mode == "dense"
        expanded_width = model.qk_nope_head_dim + model.qk_rope_head_dim + model.v_head_dim
        yield replace(
            attention,
            name="bank attention",
            per="key",
            ratio=layer.ratio,
            limit=None if layer.mode == "dense" else model.index_topk,
            prompt_macs=model.num_attention_heads * expanded_width if expanded else None,
            cache_bytes=caches.main_entry_bytes(model, formats),
            activation_bytes=0 if model.sliding_window else queries_and_outputs,
        )
    if layer.selects:
        yield Operator(
            "index scan",
            "indexer",
            stage,
            "fp4" if "fp4" in formats.index else "fp8" if "fp8" in formats.index else "bf16",
            calls,
            macs=model.index_n_heads * model.index_head_dim,
            per="key",
            ratio=layer.ratio,
            limit=model.candidate_topk_blocks * model.candidate_block_size if layer.in_candidates else None,
            cache_bytes=caches.index_entry_bytes(model, formats),
        )


def _streams(model: Model, layers: list[Layer]) -> Iterator[Operator]:
    """mHC: each sublayer mixes the streams into its input, then updates them with its output."""
    if not model.hc_mult:
        return
    streams, d = model.hc_mult, model.hidden_size
    passes = 1 if model.architecture == "v4.1" else 2
    traffic_bytes = passes * (2 * streams + 2) * d * ACTIVATION_BYTES
    updates = Counter(_stage(model, layer.index) for layer in layers for _ in ("attention", "moe"))
    mixes = updates + Counter[Stage](["head", "draft"] if model.drafter else ["head"])
    if updates["decoder"]:  # the decoder's bank is made from its first layer's mixed input
        mixes.update({"decoder": -1, "encoder": 1})
    for stage, calls in mixes.items():
        yield Operator("mhc mix", "mhc", stage, "fp32", calls, streams * d)
    for stage, calls in updates.items():
        macs = streams * (streams + 1) * d
        yield Operator("mhc update", "mhc", stage, "fp32", calls, macs, activation_bytes=traffic_bytes)


def _engram(model: Model) -> Iterator[Operator]:
    row_bytes = weight_format(model, model.engram_embed_quant).bytes((model.engram_head_dim,))
    lookup_bytes = engram_lookups(model) * row_bytes
    width = model.hc_mult * model.hidden_size
    for stage, calls in Counter(_engram_stage(model, layer) for layer in model.engram_layer_ids).items():
        yield Operator("engram lookup", "engram", stage, "fp32", calls, 0, cache_bytes=lookup_bytes)
        streams_bytes = 2 * width * ACTIVATION_BYTES
        yield Operator("engram gate", "mhc", stage, "fp32", calls, width, activation_bytes=streams_bytes)


def _draft_extras(model: Model, found: list[Operator]) -> Iterator[Operator]:
    """What a drafter does with tensors that it shares or uses twice."""
    if model.drafter:
        yield from (replace(op, stage="draft") for op in found if op.name == "head")
    if model.drafter == "dspark":
        yield from (
            replace(op, stage="draft_context")
            for op in found
            if (op.name, op.stage) == ("key-value", "draft")
        )
        macs = model.dspark_block_size * _pair_macs(model)
        yield Operator(
            "block attention", "attention", "draft", "bf16", model.num_nextn_predict_layers, macs, split=True
        )
