"""The totals of one model at one context length: sizes, banks and FLOPs."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from dsv41sim.ledger import caches, flops, vision, weights
from dsv41sim.ledger.operators import operators
from dsv41sim.ledger.schedule import Layer, decoder_start, schedule
from dsv41sim.spec.model import Model


@dataclass(frozen=True)
class OperatorRow:
    """One decoded row, and one whole prompt, at the result's context."""

    name: str
    precision: str
    decode_flops: int
    decode_bytes: float
    prefill_flops: int
    prefill_bytes: float


@dataclass(frozen=True)
class ModelSummary:
    model: str
    context: int
    checkpoint_bytes: int
    total_params: int
    active_params_prefill: int
    active_params_decode: int
    formats: dict[str, str]  # by part
    kv_bytes_per_position: float
    sequence_bytes: int  # banks, windows and unfinished groups at this context
    banks: int
    bank_layout: list[caches.Bank]
    layer_modes: dict[str, int]
    decode_flops: int
    decode_flops_weighted: float
    prefill_flops: int
    prefill_flops_per_token: float
    prefill_flops_no_skip: int
    image_flops: int  # the largest square image
    bytes_by_group: dict[str, int]
    params_by_group: dict[str, int]
    operators: list[OperatorRow]
    _layers: list[Layer]
    _decoder_start: int


def summarise(spec: Model, context: int) -> ModelSummary:
    ops, layers, banks = operators(spec), schedule(spec), caches.banks(spec)
    decode = flops.work(ops, flops.decode_spans(spec, context))
    prefill = flops.work(ops, flops.prefill_spans(spec, context))
    sizes: Counter[str] = Counter()
    params: Counter[str] = Counter()
    for tensor in weights.tensors(spec):
        sizes[tensor.group] += tensor.bytes
        params[tensor.group] += tensor.params
    side = vision.largest_square_patches(spec)
    return ModelSummary(
        model=spec.name,
        context=context,
        checkpoint_bytes=sizes.total(),
        total_params=weights.total_params(spec),
        active_params_prefill=weights.active_params(spec, prefill=True),
        active_params_decode=weights.active_params(spec),
        formats=_formats(spec),
        kv_bytes_per_position=caches.kv_bytes_per_position(spec),
        sequence_bytes=caches.sequence_bytes(spec, context),
        banks=len(banks),
        bank_layout=banks,
        layer_modes=dict(Counter(layer.mode for layer in layers)),
        decode_flops=flops.total_flops(decode),
        decode_flops_weighted=flops.total_flops(decode, weighted=True),
        prefill_flops=flops.total_flops(prefill),
        prefill_flops_per_token=flops.total_flops(prefill) / context,
        prefill_flops_no_skip=flops.prefill_flops(spec, context, skip=False),
        image_flops=vision.image_flops(spec, side, side),
        bytes_by_group=dict(sizes),
        params_by_group=dict(params),
        operators=_operator_rows(decode, prefill),
        _layers=layers,
        _decoder_start=decoder_start(spec),
    )


def _formats(spec: Model) -> dict[str, str]:
    design = caches.design_formats(spec)
    parts = [
        ("weights", spec.weight_dtype, True),
        ("experts", spec.expert_dtype, spec.n_routed_experts),
        ("engram", spec.engram_embed_quant, spec.engram_layer_ids),
        ("kv", design.main, True),
        ("index", design.index, spec.index_topk),
        ("window", design.window, spec.sliding_window),
    ]
    return {part: name for part, name, present in parts if present}


def _operator_rows(decode: list[flops.Work], prefill: list[flops.Work]) -> list[OperatorRow]:
    totals: dict[tuple[str, str], list[Any]] = {}
    for step, prompt in zip(decode, prefill, strict=True):
        figures = totals.setdefault((step.operator.name, step.operator.precision), [0, 0, 0, 0])
        for i, figure in enumerate((step.flops, step.bytes, prompt.flops, prompt.bytes)):
            figures[i] += figure
    rows = [OperatorRow(*key, *figures) for key, figures in totals.items()]
    return sorted(rows, key=lambda row: -row.decode_flops)
