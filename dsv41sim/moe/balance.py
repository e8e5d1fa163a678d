"""How evenly tokens fall on GPUs, before and after experts are placed."""

from dataclasses import dataclass

import numpy as np

from dsv41sim.moe.bias import BiasRun, simulate_bias
from dsv41sim.moe.load import sample_load
from dsv41sim.moe.placement import (
    Floats,
    Ints,
    imbalance,
    in_order,
    least_imbalance,
    place,
    slot_loads,
)
from dsv41sim.moe.popularity import choice_rates, drifted, is_law

BATCH_ROWS = (1, 4, 16, 64, 256, 1024, 4096, 16384)
# A law does not say which expert has which load, so its figures are means over this many layers.
SHUFFLES = 512
BIAS_STEPS = 2000


@dataclass(frozen=True)
class BatchRow:
    """One layer at one batch size. The last two are for the layout that `estimate` would use."""

    rows: int
    distinct: float
    distinct_uniform: float
    busiest_gpu_distinct: float
    busiest_gpu_imbalance: float


@dataclass(frozen=True)
class BiasRow:
    """Largest over mean expert load, over the last tenth of the steps."""

    biases: str
    text: float
    image: float
    total: float


@dataclass(frozen=True)
class Balance:
    """Each imbalance is the largest GPU load over the mean, averaged over layers."""

    routing: str
    experts: int
    top_k: int
    ep: int
    redundant_experts: int
    imbalance_before: float  # experts in order of id, no copies
    imbalance: float
    imbalance_worst_layer: float
    imbalance_bound: float  # no packing of these copies does better
    imbalance_unseen: float | None  # on `later`, or planned on half of the counts and scored on the rest
    imbalance_drifted: float  # after the drift that DeepSeek's production figure implies
    gpu_loads_before: list[float]  # over the mean, busiest first, averaged over layers
    gpu_loads: list[float]
    batches: list[BatchRow]
    bias: list[BiasRow]
    _placement: Ints
    _bias_runs: dict[str, BiasRun]


def balance(
    routing: str,
    loads: Floats,
    top_k: int,
    ep: int,
    redundant: int,
    later: Floats | None,
    image_share: float | None,
) -> Balance:
    """Place experts by `loads`, (layers, experts), and score the placement, on `later` too if given.

    With an `image_share`, the bias balancer of training is simulated as well.
    """
    count = loads.shape[1]
    batches = _batches(routing, loads, top_k, ep, redundant)

    rng = np.random.default_rng(0)
    runs = _bias_runs(loads, top_k, image_share, rng) if image_share else {}
    if is_law(routing):
        loads = choice_rates(loads, top_k)
    placement = place(loads, ep, redundant)
    repeats = (-(-SHUFFLES // len(loads)), 1)
    many = np.tile(loads, repeats)
    unplaced = rng.permuted(many, axis=1) if is_law(routing) else loads
    ordered = in_order(len(unplaced), count, ep)
    by_layer = imbalance(loads, placement)
    return Balance(
        routing=routing,
        experts=count,
        top_k=top_k,
        ep=ep,
        redundant_experts=redundant,
        imbalance_before=float(imbalance(unplaced, ordered).mean()),
        imbalance=float(by_layer.mean()),
        imbalance_worst_layer=float(by_layer.max()),
        imbalance_bound=float(least_imbalance(loads, placement).mean()),
        imbalance_unseen=_unseen(routing, loads, placement, redundant, later, rng),
        imbalance_drifted=float(imbalance(drifted(many, rng), np.tile(placement, (*repeats, 1))).mean()),
        gpu_loads_before=_gpu_loads(unplaced, ordered),
        gpu_loads=_gpu_loads(loads, placement),
        batches=batches,
        bias=_bias_rows(runs),
        _placement=placement,
        _bias_runs=runs,
    )


def _batches(routing: str, loads: Floats, top_k: int, ep: int, redundant: int) -> list[BatchRow]:
    spread = sample_load(routing, loads, top_k, ep, redundant)
    whole = sample_load(routing, loads, top_k, 1, 0)
    uniform = sample_load("uniform", np.ones_like(loads[:1]), top_k, 1, 0)
    rows = np.array(BATCH_ROWS)
    distinct = [load.distinct(rows) for load in (whole, uniform, spread)]
    columns = [rows, *distinct, ep * spread.busiest_share(rows)]
    return [BatchRow(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]


def _gpu_loads(loads: Floats, placement: Ints) -> list[float]:
    totals = np.sort(slot_loads(loads, placement).sum(axis=2))[:, ::-1]
    return (totals / totals.mean(axis=1, keepdims=True)).mean(axis=0).tolist()


def _unseen(
    routing: str,
    loads: Floats,
    placement: Ints,
    redundant: int,
    later: Floats | None,
    rng: np.random.Generator,
) -> float | None:
    """The imbalance on counts that the placement was not planned on, where there are any."""
    if later is not None:
        return float(imbalance(later, placement).mean())
    if is_law(routing) or (loads % 1).any():
        return None
    half = rng.binomial(loads.astype(np.int64), 0.5).astype(float)
    if not (half.any(axis=1) & (loads - half).any(axis=1)).all():
        return None
    return float(imbalance(loads - half, place(half, placement.shape[1], redundant)).mean())


def _bias_runs(loads: Floats, top_k: int, image_share: float, rng: np.random.Generator) -> dict[str, BiasRun]:
    # The layer of median skew. Images are assumed as skewed as text, towards unrelated experts.
    rates = choice_rates(loads, top_k)
    text = rates[rates.max(axis=1).argsort()[len(rates) // 2]]
    both = np.array([text, rng.permutation(text)])
    kinds = {"one bias": False, "separate biases": True}
    return {name: simulate_bias(both, image_share, separate, BIAS_STEPS) for name, separate in kinds.items()}


def _bias_rows(runs: dict[str, BiasRun]) -> list[BiasRow]:
    windows = [("none", run, slice(1)) for run in list(runs.values())[:1]]
    windows += [(name, run, slice(-BIAS_STEPS // 10, None)) for name, run in runs.items()]
    return [
        BiasRow(name, *(float(history[steps].mean()) for history in (run.text, run.image, run.total)))
        for name, run, steps in windows
    ]
