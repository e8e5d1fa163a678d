"""`model`: sizes, banks and FLOPs of one model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dsv41sim.api.inputs import merged
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.ledger import caches, flops, vision, weights
from dsv41sim.ledger.operators import operators
from dsv41sim.ledger.schedule import Layer, decoder_start, schedule
from dsv41sim.readers.config import load_model
from dsv41sim.report.charts import Bars, Chart
from dsv41sim.report.layer_map import LayerMap
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table, gb, gib
from dsv41sim.spec.model import Model
from dsv41sim.spec.record import parse_count
from dsv41sim.spec.scenario import DEFAULT_MODEL

DEFAULT_CONTEXT = 128 * 1024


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
class ModelResult(Result):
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

    def records(self) -> Sequence[Any]:
        return self.operators

    def view(self) -> Sequence[Block]:
        modes = ", ".join(f"{count} {mode}" for mode, count in self.layer_modes.items())
        alike: dict[tuple[int, int, int], list[caches.Bank]] = {}
        for bank in self.bank_layout:
            alike.setdefault((bank.ratio, bank.main_entry_bytes, bank.index_entry_bytes), []).append(bank)
        return [
            f"{self.model}: {gb(self.checkpoint_bytes)} ({gib(self.checkpoint_bytes)}) checkpoint, "
            f"{self.total_params / 1e9:,.1f}B parameters, {self.active_params_prefill / 1e9:.1f}B active in "
            f"prefill and {self.active_params_decode / 1e9:.1f}B in decode.\n"
            f"Formats: {', '.join(f'{part} {name}' for part, name in self.formats.items())}.\n"
            f"KV: {self.kv_bytes_per_position:,.10g} bytes per position by design, in {self.banks} banks. "
            f"Layers: {modes}.\n"
            f"At {self.context:,} tokens: {self.sequence_bytes / 1e6:,.1f} MB a sequence; decode "
            f"{self.decode_flops / 1e9:,.2f} GFLOP a token ({self.decode_flops_weighted / 1e9:,.2f} weighted "
            f"by precision); prefill {self.prefill_flops_per_token / 1e9:,.2f}.",
            Table(
                ["Weights", "Parameters", "Size"],
                [
                    [group, self.params_by_group[group], gb(size)]
                    for group, size in self.bytes_by_group.items()
                ],
            ),
            Table(
                ["Banks written by", "Layers reading", "Positions/entry", "Main B", "Index B", "B/position"],
                [
                    [
                        ", ".join(str(bank.writer) for bank in banks)
                        if len(banks) <= 6
                        else f"{len(banks)} layers",
                        sum(len(bank.readers) for bank in banks),
                        *sizes,
                        f"{sum(bank.bytes_per_position for bank in banks):,.10g}",
                    ]
                    for sizes, banks in alike.items()
                ],
            ),
            Table(
                ["Operator", "Precision", "Decode GFLOP", "Decode MB", "Prefill GFLOP/token"],
                [
                    [
                        row.name,
                        row.precision,
                        f"{row.decode_flops / 1e9:,.2f}",
                        f"{row.decode_bytes / 1e6:,.1f}",
                        f"{row.prefill_flops / self.context / 1e9:,.2f}",
                    ]
                    for row in self.operators
                    if row.decode_flops > 0.002 * self.decode_flops
                ],
            ),
        ]

    def charts(self) -> Sequence[Chart]:
        title = f"{self.model}: {self.kv_bytes_per_position:,.10g} bytes of KV per position, bank by bank"
        decode_gflop = {f"{r.name} ({r.precision})": r.decode_flops / 1e9 for r in self.operators[:10]}
        return [
            LayerMap(title, self._layers, self.bank_layout, self._decoder_start),
            Bars(
                f"The largest operators in decode, at {self.context:,} tokens",
                "GFLOP per token",
                decode_gflop,
            ),
        ]


def model(
    model: PathLike = DEFAULT_MODEL,
    context: int | str | None = None,
    overrides: Any = None,
    expert_dtype: str | None = None,
) -> ModelResult:
    """Sizes, banks and FLOPs at a context length (128Ki, or the model's limit, if unset)."""
    spec = model_from(model, overrides, expert_dtype)
    limit = spec.max_position_embeddings
    tokens = min(DEFAULT_CONTEXT, limit) if context is None else parse_count(context)
    if not 1 <= tokens <= limit:
        raise InputError(f"context {tokens:,} is outside the range of {spec.name}. Use 1 to {limit}.")
    return describe(spec, tokens)


def model_from(name: PathLike, overrides: Any = None, expert_dtype: str | None = None) -> Model:
    given = merged(None, {"model": name, "overrides": overrides, "expert_dtype": expert_dtype})
    experts = {"expert_dtype": given.expert_dtype} if given.expert_dtype else {}
    return load_model(given.model, given.overrides | experts)


def describe(spec: Model, context: int) -> ModelResult:
    ops, layers, banks = operators(spec), schedule(spec), caches.banks(spec)
    decode = flops.work(ops, flops.decode_spans(spec, context))
    prefill = flops.work(ops, flops.prefill_spans(spec, context))
    sizes: Counter[str] = Counter()
    params: Counter[str] = Counter()
    for tensor in weights.tensors(spec):
        sizes[tensor.group] += tensor.bytes
        params[tensor.group] += tensor.params
    side = vision.largest_square_patches(spec)
    return ModelResult(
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
