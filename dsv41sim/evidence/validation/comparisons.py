"""The ledger's predictions beside what the tiny torch model really holds and does.

The observed side uses only tensors and torch's own FLOP counter.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from dsv41sim.ledger import caches, flops, vision, weights
from dsv41sim.ledger.operators import Operator, operators
from dsv41sim.ledger.schedule import schedule
from dsv41sim.moe.load import SAMPLED_LAYERS, expert_load
from dsv41sim.progress import tracked
from dsv41sim.spec.model import Model
from dsv41sim.tiny import shapes
from dsv41sim.tiny.backends import TORCH, UNMASKED
from dsv41sim.tiny.generate import prefill, random_prompt, step
from dsv41sim.tiny.moe import MoE
from dsv41sim.tiny.network import Network
from dsv41sim.tiny.probe import Call, recording
from dsv41sim.tiny.state import State, written_bytes
from dsv41sim.tiny.weights import Checkpoint, parameters_in

# A checkpoint name's group, by the first of these that it contains.
_GROUPS = {
    "mtp.": "drafter",
    "engram.embed": "engram_table",
    "engram.": "engram_proj",
    "vision.": "vision",
    "aligner.": "vision",
    "image_": "vision",
    "": "backbone",
}
# The ledger itemises some work that the model does in one operator.
_FUSED = {
    "window attention": "attention",
    "bank attention": "attention",
    "block attention": "attention",
    "markov head": "draft heads",
    "confidence head": "draft heads",
}
ROUTED_BATCHES = 200
STANDARD_ERRORS = 4


@dataclass(frozen=True)
class Comparison:
    name: str  # shape / case / quantity
    predicted: float
    observed: float
    tolerance: float  # 0 where the two must be equal
    ok: bool


def compare(name: str, predicted: float, observed: float, tolerance: float = 0) -> Comparison:
    return Comparison(name, predicted, observed, tolerance, abs(predicted - observed) <= tolerance)


def _compare_all(name: str, predicted: Mapping[str, int], observed: Mapping[str, int]) -> list[Comparison]:
    keys = [key for key in {**predicted, **observed} if predicted.get(key) or observed.get(key)]
    return [compare(f"{name}: {key}", predicted.get(key, 0), observed.get(key, 0)) for key in keys]


def fused(name: str) -> str:
    """The operator that a line of the ledger, or a part of the model's mHC step, belongs to."""
    first_word = name.split()[0]
    return first_word if first_word in ("mhc", "engram") else _FUSED.get(name, name)


def fused_name(op: Operator) -> str:
    """The tiny model's name for the operator that does this one's work."""
    return "draft heads" if (op.name, op.stage) == ("head", "draft") else fused(op.name)


def compare_weights(label: str, model: Model) -> list[Comparison]:
    """Built on the meta device, so that the full-size model takes no memory."""
    params: list[Counter[str]] = [Counter(), Counter()]
    sizes: list[Counter[str]] = [Counter(), Counter()]
    for entry in weights.tensors(model):
        params[0][entry.group] += entry.params
        sizes[0][entry.group] += entry.bytes
    for name, tensor in Network(model, device="meta").tensors.items():
        group = next(group for part, group in _GROUPS.items() if part in name)
        params[1][group] += parameters_in(tensor)
        sizes[1][group] += tensor.nbytes
    return [
        *_compare_all(f"{label} / weights / parameters", *params),
        *_compare_all(f"{label} / weights / bytes", *sizes),
    ]


def _compare_caches(label: str, model: Model, state: State) -> list[Comparison]:
    length, banks = state.length, state.banks.values()
    predicted = {
        "banks": caches.bank_bytes(model, length),
        "windows": caches.window_bytes(model, length),
        "open groups": caches.pending_bytes(model),
    }
    observed = {
        "banks": sum(written_bytes(bank.entries) + written_bytes(bank.keys) for bank in banks),
        "windows": sum(written_bytes(ring.data) for ring in state.windows),
        "open groups": sum(bank.open_group.data.nbytes for bank in banks if bank.open_group),
    }
    name = f"{label} / cache at {length} / bytes"
    found = _compare_all(name, predicted, observed)
    if all(length % bank.ratio == 0 for bank in banks):
        # A ratio of 3 gives thirds, whose last bit depends on the order of the sum.
        per_position = (caches.kv_bytes_per_position(model), observed["banks"] / length)
        found.append(compare(f"{name} per position", *(round(size, 6) for size in per_position)))
    return found


def unfilled_keys(model: Model, op: Operator, span: flops.Span) -> int:
    """Slots of the newest candidate block that hold no key yet.

    The ledger charges a full pool, as kernels gather whole blocks. The counting path leaves those
    slots out, so they are taken off the prediction.
    """
    if op.name != "index scan" or op.limit is None:
        return 0
    visible = ((span.past + row + 1) // op.ratio for row in range(span.new))
    return sum(-keys % model.candidate_block_size for keys in visible if keys > op.limit)


def _compare_work(name: str, model: Model, spans: flops.Spans, calls: list[Call]) -> list[Comparison]:
    predicted: Counter[str] = Counter()
    observed: Counter[str] = Counter()
    keys = 0
    for work in flops.work(operators(model), spans):
        op, span = work.operator, spans[work.operator.stage]
        unfilled = op.calls * unfilled_keys(model, op, span)
        predicted[fused_name(op)] += work.flops - 2 * op.macs * unfilled
        if op.name == "index scan":
            keys += op.calls * flops.units(op, span) - unfilled
    for call in calls:
        observed[fused(call.name)] += call.flops
    scored = sum(int(call.result[0].isfinite().sum()) for call in calls if call.name == "index scan")
    return [
        *_compare_all(f"{name} / FLOPs", predicted, observed),
        compare(f"{name} / keys scored", keys, scored),
    ]


def _compare_sharing(name: str, model: Model, calls: list[Call]) -> list[Comparison]:
    """How many different tensors the layers of one pass were handed."""
    handed = [call.repeat.args[-2:] for call in calls if call.name == "attention"]
    banks, selections = ({t.data_ptr() for t in kind if t is not None} for kind in zip(*handed, strict=True))
    return [
        compare(f"{name} / distinct banks", len(caches.banks(model)), len(banks)),
        compare(
            f"{name} / distinct selections", sum(layer.selects for layer in schedule(model)), len(selections)
        ),
    ]


def compare_runs(label: str, model: Model, length: int, hit: int) -> Iterator[Comparison]:
    """Prefill with and without the skip, decode, and prefix hits, for a prompt of `length`."""
    network, window = Network(model, backend=UNMASKED), model.sliding_window
    prompt, cached = random_prompt(network, length), network.new_state(length + 2)
    with recording(count_flops=True) as calls:
        prefill(network, cached, prompt)
    spans = flops.prefill_spans(model, length, skip=False)
    yield from _compare_work(f"{label} / prefill {length}, no skip", model, spans, calls)
    yield from _compare_caches(label, model, cached)

    for context in (length + 1, length + 2):
        with recording(count_flops=True) as calls:
            step(network, cached, prompt[:, :1])
        name = f"{label} / decode at {context}"
        yield from _compare_work(name, model, flops.decode_spans(model, context), calls)
        yield from _compare_caches(label, model, cached)
    if all(context >= ratio for ratio in model.compress_ratios):
        yield from _compare_sharing(name, model, calls)

    with recording(count_flops=True) as calls:
        prefill(network, network.new_state(length), prompt, replay=window)
    yield from _compare_work(f"{label} / prefill {length}", model, flops.prefill_spans(model, length), calls)

    state = network.new_state(length)
    state.adopt_prefix(cached, hit, window)
    with recording(count_flops=True) as calls:
        prefill(network, state, prompt, replay=window)
    spans = flops.prefill_spans(model, length, hit, encoder_replay=True)
    yield from _compare_work(f"{label} / prefill {length}, {hit} cached", model, spans, calls)

    cached.length = hit  # a hit that still has its windows; what they hold changes no count
    with recording(count_flops=True) as calls:
        prefill(network, cached, prompt)
    spans = flops.prefill_spans(model, length, hit, skip=False)
    yield from _compare_work(f"{label} / prefill {length}, {hit} kept, no skip", model, spans, calls)


def compare_speculation(label: str, model: Model, length: int) -> list[Comparison]:
    """One whole step, from a full window: verify a block of drafts, then draft the next."""
    network, drafts = Network(model, backend=UNMASKED), model.dspark_block_size
    assert network.drafter is not None
    prompt = random_prompt(network, length + 1 + drafts)
    state = network.new_state(prompt.shape[1], drafting=True)
    prefill(network, state, prompt[:, :length])
    with recording(count_flops=True) as calls:
        network.drafter(step(network, state, prompt[:, length:])[:, -1].argmax(-1), state)
    spans = flops.decode_spans(model, length + 1, drafts)
    return _compare_work(f"{label} / {drafts} drafts at {length + 1}", model, spans, calls)


def compare_image(label: str, model: Model, rows: int, columns: int) -> list[Comparison]:
    tower, side = Network(model).vision, model.vision_patch_size
    assert tower is not None
    with recording(count_flops=True) as calls:
        span = tower(torch.ones(rows * side, columns * side, 3))
    name = f"{label} / image of {rows} x {columns} patches"
    return [
        compare(f"{name} / FLOPs", vision.image_flops(model, rows, columns), sum(c.flops for c in calls)),
        compare(f"{name} / positions", vision.image_positions(model, rows, columns), len(span)),
    ]


def compare_routing(label: str, model: Model, ranks: int) -> Iterator[Comparison]:
    """The model's router on independent rows. Orthogonal gates with no bias favour no expert."""
    experts, top_k = model.n_routed_experts, model.num_experts_per_tok
    narrow = shapes.small(model, hidden_size=32, moe_intermediate_size=32)
    moe = MoE(narrow, experts, top_k, "ffn", Checkpoint(0, torch.float32, torch.device("cpu")), TORCH)
    moe.gate, moe.bias = torch.eye(experts), torch.zeros(experts)
    load, random = expert_load("uniform", experts, top_k, ranks, 0), torch.Generator().manual_seed(0)
    for rows in (4, 32, 128):
        x = torch.randn(ROUTED_BATCHES, rows, experts, generator=random)
        chosen = moe.route(x, torch.zeros(x.shape[:2], dtype=torch.bool))[0].flatten(1)
        counts = torch.zeros(len(x), experts).scatter_add_(1, chosen, torch.ones(chosen.shape))
        by_rank = counts.view(len(x), ranks, -1)
        for quantity, predicted, samples, table_samples in (
            (
                "distinct experts",
                flops.uniform_distinct_experts(experts, top_k, rows),
                counts.sign().sum(1),
                torch.inf,
            ),
            ("busiest rank's experts", load.distinct(rows), by_rank.sign().sum(2).amax(1), SAMPLED_LAYERS),
            (
                "busiest rank's rows",
                load.busiest_share(rows) * rows * top_k,
                by_rank.sum(2).amax(1),
                SAMPLED_LAYERS,
            ),
        ):
            error = float(samples.std()) * (1 / len(samples) + 1 / table_samples) ** 0.5
            name = f"{label} / {rows} rows on {ranks} ranks / {quantity}"
            yield compare(name, float(predicted), float(samples.mean()), STANDARD_ERRORS * error)


def compare_shape(label: str, model: Model, length: int, hit: int) -> list[Comparison]:
    """Every exact comparison that a small architecture allows."""
    found = [*compare_weights(label, model), *compare_runs(label, model, length, hit)]
    if model.drafter and length >= model.sliding_window:
        found += compare_speculation(label, model, length)
    return found


def compare_everything(model: Model, seed: int, random_shapes: int) -> list[Comparison]:
    small = shapes.small(model)
    steps: list[partial[Any]] = [
        partial(compare_weights, "full size", model),
        partial(compare_routing, "full size", model, ranks=8),
        partial(compare_shape, "real schedule", shapes.thin(model), length=34, hit=21),
        partial(compare_shape, "small", small, length=61, hit=40),
        partial(compare_runs, "small", small, length=5, hit=2),
        partial(compare_image, "small", small, rows=7, columns=5),
    ]
    for number in range(seed, seed + random_shapes):
        shape, length, hit = shapes.random_shape(model, number), 27 + number % 8, 10 + number % 13
        steps.append(partial(compare_shape, f"random {number}", shape, length=length, hit=hit))
    return [comparison for step in tracked(steps, "Validating") for comparison in step()]
