"""Every tensor of a checkpoint."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from dsv41sim.ledger.caches import pooled_groups
from dsv41sim.ledger.formats import BF16, FP32, I64, Format, weight_format
from dsv41sim.ledger.numeric import Number, exact_div
from dsv41sim.ledger.schedule import Layer, decoder_start, drafter_schedule, schedule
from dsv41sim.ledger.tensor import Group, Tensor
from dsv41sim.ledger.vision import vision_tensors
from dsv41sim.spec.model import Model
from dsv41sim.spec.quantisation import EXPERTS

Tensors = Iterator[Tensor]


def tensors(model: Model) -> list[Tensor]:
    found = [*_ends(model), *_blocks(model, schedule(model), "backbone"), *_engram(model)]
    if model.drafter:
        found += _blocks(model, drafter_schedule(model), "drafter")
        found += _dspark(model) if model.drafter == "dspark" else _mtp(model)
    if model.module_formats:
        found = list(_reformatted(model, found))
    return found + vision_tensors(model)


def _reformatted(model: Model, found: list[Tensor]) -> Tensors:
    """Tensors in the formats of `module_formats`. An entry for one layer beats one for all."""
    stated = dict(entry.split(":") for entry in model.module_formats)
    for tensor in found:
        module = tensor.name.removesuffix(".weight")
        everywhere = stated.get(f"mtp.{module}" if tensor.group in ("drafter", "copies") else module)
        by_format: dict[str | None, list[int]] = {} if tensor.layers else {everywhere: []}
        for layer in tensor.layers:
            by_format.setdefault(stated.get(f"layers.{layer}.{module}", everywhere), []).append(layer)
        for name, layers in by_format.items():
            stored = weight_format(model, name) if name else tensor.format
            yield replace(tensor, format=stored, layers=tuple(layers))


def checkpoint_bytes(model: Model) -> Number:
    return sum(tensor.bytes for tensor in tensors(model))


def total_params(model: Model) -> Number:
    """Learned values: neither scales, nor routing tables, nor a drafter's copies of shared tensors."""
    return sum(tensor.params for tensor in tensors(model) if tensor.group not in ("hash_table", "copies"))


def active_params(model: Model, prefill: bool = False) -> Number:
    """The weights that one token is multiplied by. Prefill skips the decoder and the head."""
    stop = decoder_start(model) if prefill else model.num_hidden_layers
    total = 0
    for tensor in tensors(model):
        if tensor.group in ("backbone", "engram_proj"):
            uses = sum(layer < stop for layer in tensor.layers)
            uses += not prefill and tensor.operator == "head"
            total += uses * tensor.used * tensor.params_each
    return total


def _linear(model: Model) -> Format:
    return weight_format(model, model.weight_dtype)


def _norm(model: Model, name: str, width: Number) -> Tensor:
    in_fp32 = model.architecture == "mla" and model.index_topk  # as V3.2 stores them
    return Tensor(f"{name}.weight", (width,), FP32 if in_fp32 else BF16)


def _placed(found: Iterable[Tensor], layers: Iterable[int], group: Group) -> list[Tensor]:
    where = tuple(layers)
    return [replace(tensor, layers=where, group=group) for tensor in found] if where else []


def _ends(model: Model) -> Tensors:
    table = (model.vocab_size, model.hidden_size)
    if not model.tie_word_embeddings:
        yield Tensor("embed.weight", table, BF16, split="rows", used=0)
    yield _norm(model, "norm", model.hidden_size)
    yield Tensor("head.weight", table, BF16, "head", "rows")
    if model.architecture == "v4":
        yield from _stream_mixer(model, "hc_head", model.hc_mult, 1)


def _blocks(model: Model, layers: list[Layer], group: Group) -> Tensors:
    indexes = [layer.index for layer in layers]
    yield from _placed([*_attention(model), *_residual(model)], indexes, group)

    def kind(layer: Layer) -> tuple[str, int]:
        return layer.mode, layer.ratio

    for _, members in groupby(sorted(layers, key=kind), kind):
        alike = list(members)
        found = [*_compressor(model, alike[0]), *_indexer(model, alike[0])]
        yield from _placed(found, (layer.index for layer in alike), group)

    first_moe = model.num_hidden_layers if model.architecture == "dense" else model.first_k_dense_replace
    dense, sparse = [i for i in indexes if i < first_moe], [i for i in indexes if i >= first_moe]
    yield from _placed(_mlp(model, "ffn", model.intermediate_size, _linear(model), "dense mlp"), dense, group)
    yield from _moe(model, sparse, group)


def _attention(model: Model) -> Tensors:
    d, heads, rank, linear = model.hidden_size, model.num_attention_heads, model.q_lora_rank, _linear(model)
    if model.architecture == "dense":
        width, kv_width = heads * model.head_dim, model.num_key_value_heads * model.head_dim
        yield Tensor("attn.wq.weight", (width, d), linear, "query", "rows")
        yield Tensor("attn.wkv.weight", (2 * kv_width, d), linear, "key-value", "rows")
        yield Tensor("attn.wo.weight", (d, width), linear, "attention output", "cols")
        return
    yield Tensor("attn.wq_a.weight", (rank, d), linear, "query")
    yield _norm(model, "attn.q_norm", rank)
    if model.architecture == "mla":
        latent, plain, rope = model.kv_lora_rank, model.qk_nope_head_dim, model.qk_rope_head_dim
        yield Tensor("attn.wq_b.weight", (heads * (plain + rope), rank), linear, "query", "rows")
        yield Tensor("attn.wkv_a.weight", (latent + rope, d), linear, "key-value")
        yield _norm(model, "attn.kv_norm", latent)
        yield Tensor(
            "attn.wkv_b.weight", (heads * (plain + model.v_head_dim), latent), linear, "key-value", "rows"
        )
        yield Tensor("attn.wo.weight", (d, heads * model.v_head_dim), linear, "attention output", "cols")
        return
    width, grouped = heads * model.head_dim, model.o_groups * model.o_lora_rank
    yield Tensor("attn.wq_b.weight", (width, rank), linear, "query", "rows")
    yield Tensor("attn.wkv.weight", (model.head_dim, d), linear, "key-value")
    yield _norm(model, "attn.kv_norm", model.head_dim)
    yield Tensor("attn.attn_sink", (heads,), FP32, split="rows")
    yield Tensor(
        "attn.wo_a.weight", (grouped, exact_div(width, model.o_groups)), linear, "attention output", "rows"
    )
    yield Tensor("attn.wo_b.weight", (d, grouped), linear, "attention output", "cols")


def _residual(model: Model) -> Tensors:
    for sublayer in ("attn", "ffn"):
        yield _norm(model, f"{sublayer}_norm", model.hidden_size)
        if model.hc_mult:
            yield from _stream_mixer(model, f"hc_{sublayer}", model.hc_mult * (model.hc_mult + 2), 3)


def _stream_mixer(model: Model, name: str, outputs: Number, scales: int) -> Tensors:
    yield Tensor(f"{name}_fn", (outputs, model.hc_mult * model.hidden_size), FP32, "mhc projection")
    yield Tensor(f"{name}_base", (outputs,), FP32)
    yield Tensor(f"{name}_scale", (scales,), FP32)


def _compressor(model: Model, layer: Layer) -> Tensors:
    if not layer.writes_bank or model.architecture not in ("v4", "v4.1"):
        return
    groups = pooled_groups(model, layer)
    widths = {"attn.compressor": model.head_dim}
    if model.architecture == "v4" and layer.selects:
        widths["attn.indexer.compressor"] = model.index_head_dim
    for name, width in widths.items():
        yield Tensor(f"{name}.wkv.weight", (groups * width, model.hidden_size), BF16, "compressor")
        if layer.ratio > 1:
            yield Tensor(f"{name}.wgate.weight", (groups * width, model.hidden_size), BF16, "compressor")
        if model.architecture == "v4":
            yield Tensor(f"{name}.ape", (layer.ratio, groups * width), FP32)
        yield _norm(model, f"{name}.norm", width)


def _indexer(model: Model, layer: Layer) -> Tensors:
    if not layer.selects:
        return
    d, heads, width = model.hidden_size, model.index_n_heads, model.index_head_dim
    yield Tensor(
        "attn.indexer.wq_b.weight", (heads * width, model.q_lora_rank), _linear(model), "index query"
    )
    yield Tensor("attn.indexer.weights_proj.weight", (heads, d), BF16, "index head weights")
    if model.architecture == "mla":
        yield Tensor("attn.indexer.wk.weight", (width, d), _linear(model), "index key")
        yield Tensor("attn.indexer.k_norm.bias", (width,), FP32)
        yield _norm(model, "attn.indexer.k_norm", width)
    elif model.architecture == "v4.1" and layer.writes_bank:
        yield Tensor("attn.indexer.wk.weight", (width, model.head_dim), BF16, "index key")
        yield _norm(model, "attn.indexer.k_norm", width)


def _mlp(model: Model, name: str, width: Number, stored: Format, operator: str) -> Tensors:
    yield Tensor(f"{name}.w1.weight", (width, model.hidden_size), stored, operator, "rows")
    yield Tensor(f"{name}.w3.weight", (width, model.hidden_size), stored, operator, "rows")
    yield Tensor(f"{name}.w2.weight", (model.hidden_size, width), stored, operator, "cols")


def _moe(model: Model, layers: list[int], group: Group) -> Tensors:
    experts, top_k = model.n_routed_experts, model.num_experts_per_tok
    stored = weight_format(model, model.usual_format(EXPERTS[0], group == "drafter"))
    if group == "drafter" and model.drafter == "dspark":
        experts, top_k = model.dspark_n_routed_experts, model.dspark_num_experts_per_tok
    width = model.moe_intermediate_size
    found = [
        replace(tensor, split="expert", per_layer=experts, used=top_k)
        for tensor in _mlp(model, "ffn.experts", width, stored, "routed experts")
    ]
    if model.n_shared_experts:
        found += _mlp(
            model, "ffn.shared_experts", model.n_shared_experts * width, _linear(model), "shared expert"
        )
    found.append(Tensor("ffn.gate.weight", (experts, model.hidden_size), BF16, "router"))
    yield from _placed(found, layers, group)

    biases = ("bias", "bias_vl") if model.vision_num_hidden_layers else ("bias",)
    hashed = [layer for layer in layers if layer < model.num_hash_layers]
    learned = [Tensor(f"ffn.gate.{name}", (experts,), FP32) for name in biases]
    yield from _placed(learned, layers[len(hashed) :], group)
    yield from _placed(
        [Tensor("ffn.gate.tid2eid", (model.vocab_size, top_k), I64, used=0)], hashed, "hash_table"
    )


def engram_lookups(model: Model) -> Number:
    """Table rows that a token reads in one Engram layer."""
    return (model.engram_max_ngram_size - 1) * model.engram_n_heads


def _engram(model: Model) -> Tensors:
    stored, d, streams = weight_format(model, model.engram_embed_quant), model.hidden_size, model.hc_mult
    for layer, rows in zip(model.engram_layer_ids, model.engram_num_embeddings, strict=True):
        table = Tensor("engram.embed.weight", (rows, model.engram_head_dim), stored, split="rows", used=0)
        yield from _placed([table], [layer], "engram_table")
    shape = ((streams + 1) * d, engram_lookups(model) * model.engram_head_dim)
    found = [Tensor("engram.wkv.weight", shape, _linear(model), "engram projection")]
    found += [Tensor(f"engram.{name}_weight", (streams, d), BF16) for name in "qk"]
    yield from _placed(found, model.engram_layer_ids, "engram_proj")


def _dspark(model: Model) -> Tensors:
    d, rank, blocks = model.hidden_size, model.dspark_markov_rank, drafter_schedule(model)
    taps = len(model.dspark_target_layer_ids)
    first = [
        Tensor("main_proj.weight", (d, taps * d), _linear(model), "draft input"),
        _norm(model, "main_norm", d),
    ]
    last = [
        _norm(model, "norm", d),
        Tensor("markov_head.embed.weight", (model.vocab_size, rank), BF16, used=0),
        Tensor("markov_head.head.weight", (model.vocab_size, rank), BF16, "markov head"),
        Tensor("confidence_head.proj.weight", (1, d + rank), BF16, "confidence head"),
    ]
    if model.architecture == "v4":
        last += _stream_mixer(model, "hc_head", model.hc_mult, 1)
    yield from _placed(first, [blocks[0].index], "drafter")
    yield from _placed(last, [blocks[-1].index], "drafter")


def _mtp(model: Model) -> Tensors:
    d, blocks = model.hidden_size, [layer.index for layer in drafter_schedule(model)]
    found = [_norm(model, name, d) for name in ("enorm", "hnorm", "norm")]
    if model.architecture == "v4":
        found += [Tensor(f"{name}_proj.weight", (d, d), _linear(model), "draft input") for name in "eh"]
        found += _stream_mixer(model, "hc_head", model.hc_mult, 1)
    else:
        found.append(Tensor("eh_proj.weight", (d, 2 * d), BF16, "draft input"))
        copies = [Tensor(f"{name}.weight", (model.vocab_size, d), BF16, used=0) for name in ("embed", "head")]
        yield from _placed(copies, blocks, "copies")
    yield from _placed(found, blocks, "drafter")
