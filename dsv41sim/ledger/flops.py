"""FLOPs and bytes moved when operators run over positions of a sequence."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dsv41sim.ledger.numeric import Number, exact_div, maximum, minimum
from dsv41sim.ledger.operators import Operator, Stage, operators
from dsv41sim.spec.model import Model

# The V4.1 report counts a FLOP as 1 / this at each precision.
WEIGHTED_DIVISOR = {"fp32": 1, "bf16": 1, "fp8": 2, "fp4": 4}


@dataclass(frozen=True)
class Span:
    """`new` consecutive rows after `past` positions. Windows reach back no further than `window_from`."""

    past: Number
    new: Number
    window_from: Number = 0
    prompt: bool = False
    reopens: bool = False  # the group that was unfinished at `past` is lost, and is projected again


Spans = Mapping[Stage, Span]


@dataclass(frozen=True)
class Work:
    """What all calls of one operator do."""

    operator: Operator
    flops: Number
    weight_bytes: Number
    cache_bytes: Number
    activation_bytes: Number

    @property
    def weighted_flops(self) -> Number:
        return exact_div(self.flops, WEIGHTED_DIVISOR[self.operator.precision])

    @property
    def bytes(self) -> Number:
        return self.weight_bytes + self.cache_bytes + self.activation_bytes


def decode_spans(model: Model, context: Number, drafts: Number = None) -> Spans:
    """One step for one request, whose first row has `context` positions in view, its own included."""
    rows = Span(context - 1, 1 if drafts is None else 1 + drafts)
    spans: dict[Stage, Span] = {"bank": rows, "encoder": rows, "decoder": rows, "head": rows}
    if drafts is not None and model.drafter:
        spans |= {"draft": Span(context, drafts), "draft_context": rows}
    return spans


def prefill_spans(
    model: Model,
    tokens: Number,
    cached: Number = 0,
    *,
    skip: bool = True,
    tail_rows: Number = None,
    encoder_replay: bool = False,
) -> Spans:
    """A prompt of `tokens`, of which the first `cached` have their banks already.

    With `skip`, the decoder runs on the last `tail_rows` only (one window if unset). With
    `encoder_replay`, the cached prefix has lost its windows, so its last rows pass the encoder again.
    """
    new = Span(cached, tokens - cached, prompt=True, reopens=encoder_replay)
    start = maximum(cached - model.sliding_window, 0) if encoder_replay else cached
    encoder = Span(start, tokens - start, start if encoder_replay else 0, prompt=True)
    decoder = encoder
    if skip:
        rows = minimum(encoder.new, model.sliding_window if tail_rows is None else tail_rows)
        decoder = Span(tokens - rows, rows, tokens - rows, prompt=True)
    return {"bank": new, "encoder": encoder, "decoder": decoder, "head": Span(tokens - 1, 1)}


def pairs(positions: Number, ratio: int, limit: Number) -> Number:
    """The sum over N = 1..positions of min(N // ratio, limit), in closed form."""
    growing = positions if limit is None else minimum(positions, ratio * limit)
    entries = growing // ratio if ratio > 1 else growing
    total = ratio * exact_div(entries * (entries - 1), 2) + entries * (growing - entries * ratio + 1)
    return total if limit is None else total + (positions - growing) * limit


def visible(op: Operator, positions: Number) -> Number:
    """The slots or keys that the row at the end of `positions` sees."""
    entries = positions // op.ratio if op.ratio > 1 else positions
    return entries if op.limit is None else minimum(entries, op.limit)


def units(op: Operator, span: Span) -> Number:
    """The units of work (see `operators.Per`) in one call."""
    if op.per == "row":
        return span.new + span.past % op.ratio if span.reopens and op.ratio > 1 else span.new
    start = span.past - span.window_from if op.per == "window" else span.past
    end = start + span.new
    if op.per == "entry":
        return visible(op, end) - visible(op, start)
    if isinstance(span.new, int) and span.new == 1:
        return visible(op, end)
    return pairs(end, op.ratio, op.limit) - pairs(start, op.ratio, op.limit)


def uniform_distinct_experts(experts: Number, top_k: Number, rows: Number) -> Number:
    if isinstance(rows, int) and rows == 1:
        return top_k
    return experts * (1 - (1 - top_k / experts) ** rows)


def operator_work(op: Operator, span: Span) -> Work:
    count = units(op, span)
    macs = op.prompt_macs if span.prompt and op.prompt_macs is not None else op.macs
    # Rows that see a whole bank share one pass over it; a row with a limit gathers its own.
    reads = visible(op, span.past + span.new) if op.per == "key" and op.limit is None else count
    matrices = uniform_distinct_experts(op.experts, op.top_k, span.new) if op.family == "moe" else 1
    return Work(
        op,
        flops=2 * op.calls * macs * count,
        weight_bytes=op.calls * op.weight_bytes * matrices,
        cache_bytes=op.calls * op.cache_bytes * reads,
        activation_bytes=op.calls * op.activation_bytes * span.new,
    )


def work(ops: Iterable[Operator], spans: Spans) -> list[Work]:
    return [operator_work(op, spans[op.stage]) for op in ops if op.stage in spans]


def total_flops(items: Iterable[Work], weighted: bool = False) -> Number:
    return sum(item.weighted_flops if weighted else item.flops for item in items)


def decode_flops(model: Model, context: Number, weighted: bool = False) -> Number:
    """One row at a context length."""
    return total_flops(work(operators(model), decode_spans(model, context)), weighted)


def prefill_flops(model: Model, tokens: Number, skip: bool = True, weighted: bool = False) -> Number:
    """A whole uncached prompt."""
    return total_flops(work(operators(model), prefill_spans(model, tokens, skip=skip)), weighted)
