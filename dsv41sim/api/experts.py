"""`experts`: how evenly tokens fall on experts and GPUs, and a placement that evens them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsv41sim.api.inputs import merged
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, write_text
from dsv41sim.moe.bias import BiasRun, simulate_bias
from dsv41sim.moe.load import sample_load
from dsv41sim.moe.placement import (
    EMPTY,
    Floats,
    Ints,
    imbalance,
    in_order,
    least_imbalance,
    place,
    slot_loads,
)
from dsv41sim.moe.popularity import choice_rates, drifted, is_law, popularity
from dsv41sim.readers.config import load_model
from dsv41sim.readers.counts import read_counts
from dsv41sim.report.charts import Chart, Lines, Series
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table, percent

DEFAULT_EP = 8
BATCH_ROWS = (1, 4, 16, 64, 256, 1024, 4096, 16384)
# A law does not say which expert has which load, so its figures are means over this many layers.
SHUFFLES = 512
BIAS_STEPS = 2000
MAX_EXPERTS = 4096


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
class ExpertsResult(Result):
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
    _model_layers: int
    _unseen_label: str
    _bias_runs: dict[str, BiasRun]
    _image_share: float

    @property
    def placement(self) -> Ints:
        """The expert in each slot, (layers, GPUs, slots); -1 is an empty slot."""
        return self._placement

    def save_placement(self, path: PathLike) -> None:
        """Write the JSON file that SGLang's `--init-expert-location` reads."""
        if is_law(self.routing):
            raise InputError(f"Routing {self.routing} does not say which expert is busy. Give a counts file.")
        if len(self._placement) != self._model_layers:
            raise InputError(
                f"SGLang needs a placement for all {self._model_layers} layers. Count each of them."
            )
        if (self._placement == EMPTY).any():
            even = self._placement[0].size - self.experts
            raise InputError(f"Engines need as many experts on each GPU. Use {even} redundant experts.")
        layers = self._placement.reshape(len(self._placement), -1).tolist()
        write_text(path, json.dumps({"physical_to_logical_map": layers}) + "\n")

    def records(self) -> Sequence[Any]:
        return self.batches

    def view(self) -> Sequence[Block]:
        placed = {
            "In order of id, no copies": self.imbalance_before,
            "Placed": self.imbalance,
            "  worst layer": self.imbalance_worst_layer,
            "  best possible with these copies": self.imbalance_bound,
            f"  {self._unseen_label}": self.imbalance_unseen,
            "  after loads drift, as in production": self.imbalance_drifted,
        }
        layout = "placed" if self.redundant_experts else "in order of id"
        blocks: list[Block] = [
            f"The busiest of {self.ep} GPUs carries {self.imbalance_before:.2f}x the mean load with "
            f"experts in order, and {self.imbalance:.3f}x once placed.\n"
            f"Routing {self.routing}: {self.experts} experts, {self.top_k} a token, "
            f"{self.redundant_experts} redundant copies, {self._placement.shape[2]} slots a GPU."
            + "\nOne expert outweighs a GPU's fair share: add redundant experts."
            * (self.imbalance_bound > 1.05),
            Table(["Layout", "Busiest / mean"], [[name, f"{v:.4f}"] for name, v in placed.items() if v]),
            Table(
                ["Rows in the step", "Distinct experts", "If uniform", "On busiest GPU", "Busiest / mean"],
                [list(vars(row).values()) for row in self.batches],
                f"One layer in one step, rows from different requests, experts {layout}",
            ),
        ]
        if self.bias:
            title = f"Bias balancer, {percent(self._image_share)} image tokens: busiest / mean expert load"
            rows = [list(vars(row).values()) for row in self.bias]
            blocks.append(Table(["Biases", "Text", "Image", "All tokens"], rows, title))
        return blocks

    def charts(self) -> Sequence[Chart]:
        rows, gpus = [row.rows for row in self.batches], range(1, self.ep + 1)
        distinct = [
            Series(self.routing, rows, [row.distinct for row in self.batches]),
            Series("uniform formula", rows, [row.distinct_uniform for row in self.batches], guide=True),
        ]
        loads = [
            Series("experts in order", gpus, self.gpu_loads_before),
            Series("experts placed", gpus, self.gpu_loads),
        ]
        charts = [
            Lines("Experts that a step touches", "Rows", "Distinct experts a layer", distinct, log_x=True),
            Lines("Load on each GPU", "GPU, busiest first", "Load over the mean", loads),
        ]
        balancing = [
            Series(f"{kind}, {name}", range(BIAS_STEPS), getattr(run, kind))
            for name, run in self._bias_runs.items()
            for kind in ("text", "image")
        ]
        if balancing:
            charts.append(Lines("Bias balancer", "Training step", "Busiest / mean expert load", balancing))
        return charts


def experts(
    counts: PathLike | None = None,
    ep: int | str | None = None,
    redundant_experts: int | str | None = None,
    *,
    routing: PathLike | None = None,
    later: PathLike | None = None,
    bias: bool = False,
    image_share: float = 0.1,
    model: PathLike | None = None,
    overrides: Any = None,
) -> ExpertsResult:
    """Expert load and placement for a counts file, or for `routing`: real, uniform or zipf:EXPONENT.

    `later` is a second counts file to score the placement on. `bias` also simulates the balancer
    that training uses, with `image_share` of the tokens from images.
    """
    if counts and routing:
        raise InputError("Both a counts file and routing are given. Give one.")
    fields = {"routing": counts or routing, "ep": ep, "redundant_experts": redundant_experts}
    given = merged(None, fields | {"model": model, "overrides": overrides})
    spec = load_model(given.model, given.overrides)
    if not spec.n_routed_experts:
        raise InputError(f"{spec.name} has no routed experts. Choose a mixture-of-experts model.")
    source, redundant = given.routing or "real", given.redundant_experts or 0
    loads = popularity(source, spec.n_routed_experts, any_model=model is None)
    count = loads.shape[1]
    if count > MAX_EXPERTS:
        raise InputError(f"{count:,} experts a layer is over the limit of {MAX_EXPERTS:,}. Use fewer.")
    gpus, top_k = given.ep or min(DEFAULT_EP, count), min(spec.num_experts_per_tok, count)
    batches = _batches(source, loads, top_k, gpus, redundant)

    rng = np.random.default_rng(0)
    runs = _bias_runs(loads, top_k, image_share, rng) if bias else {}
    if is_law(source):
        loads = choice_rates(loads, top_k)
    placement = place(loads, gpus, redundant)
    repeats = (-(-SHUFFLES // len(loads)), 1)
    many = np.tile(loads, repeats)
    unplaced = rng.permuted(many, axis=1) if is_law(source) else loads
    ordered = in_order(len(unplaced), count, gpus)
    by_layer = imbalance(loads, placement)
    return ExpertsResult(
        routing=source,
        experts=count,
        top_k=top_k,
        ep=gpus,
        redundant_experts=redundant,
        imbalance_before=float(imbalance(unplaced, ordered).mean()),
        imbalance=float(by_layer.mean()),
        imbalance_worst_layer=float(by_layer.max()),
        imbalance_bound=float(least_imbalance(loads, placement).mean()),
        imbalance_unseen=_unseen(source, loads, placement, redundant, later, rng),
        imbalance_drifted=float(imbalance(drifted(many, rng), np.tile(placement, (*repeats, 1))).mean()),
        gpu_loads_before=_gpu_loads(unplaced, ordered),
        gpu_loads=_gpu_loads(loads, placement),
        batches=batches,
        bias=_bias_rows(runs),
        _placement=placement,
        _model_layers=spec.num_hidden_layers,
        _unseen_label="on the later counts" if later else "planned on half the tokens, on the other half",
        _bias_runs=runs,
        _image_share=image_share,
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
    later: PathLike | None,
    rng: np.random.Generator,
) -> float | None:
    """The imbalance on counts that the placement was not planned on, where there are any."""
    if later:
        other = read_counts(later, loads.shape[1])
        if is_law(routing) or other.shape != loads.shape:
            raise InputError(f"{later} must follow a first counts file with the same {len(other)} layers.")
        return float(imbalance(other, placement).mean())
    if is_law(routing) or (loads % 1).any():
        return None
    half = rng.binomial(loads.astype(np.int64), 0.5).astype(float)
    if not (half.any(axis=1) & (loads - half).any(axis=1)).all():
        return None
    return float(imbalance(loads - half, place(half, placement.shape[1], redundant)).mean())


def _bias_runs(loads: Floats, top_k: int, image_share: float, rng: np.random.Generator) -> dict[str, BiasRun]:
    if not 0 < image_share < 1:
        raise InputError(f"image_share is {image_share:g}. Give a share between 0 and 1, such as 0.1.")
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
