"""The result of `experts`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, write_text
from dsv41sim.moe.balance import BIAS_STEPS, Balance
from dsv41sim.moe.placement import (
    EMPTY,
    Ints,
)
from dsv41sim.moe.popularity import is_law
from dsv41sim.report.charts import Chart, Lines, Series
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table, percent


@dataclass(frozen=True)
class ExpertsResult(Balance, Result):
    _model_layers: int
    _has_later: bool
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
        unseen = "on the later counts" if self._has_later else "planned on half the tokens, on the other half"
        placed = {
            "In order of id, no copies": self.imbalance_before,
            "Placed": self.imbalance,
            "  worst layer": self.imbalance_worst_layer,
            "  best possible with these copies": self.imbalance_bound,
            f"  {unseen}": self.imbalance_unseen,
            "  after loads drift, as in production": self.imbalance_drifted,
        }
        layout = "placed" if self.redundant_experts else "in order of id"
        advice = ""
        if self.imbalance_bound > 1.05:
            advice = "\nOne expert outweighs a GPU's fair share: add redundant experts."
        blocks: list[Block] = [
            f"The busiest of {self.ep} GPUs carries {self.imbalance_before:.2f}x the mean load with "
            f"experts in order, and {self.imbalance:.3f}x once placed.\n"
            f"Routing {self.routing}: {self.experts} experts, {self.top_k} a token, "
            f"{self.redundant_experts} redundant copies, {self._placement.shape[2]} slots a GPU.{advice}",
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
