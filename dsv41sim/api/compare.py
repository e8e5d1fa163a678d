"""`compare`: models side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dsv41sim.api.model import DEFAULT_CONTEXT, ModelResult, describe, model_from
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.ledger import caches, flops
from dsv41sim.readers.config import model_names
from dsv41sim.report.charts import Chart, Lines, Series
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table
from dsv41sim.spec.model import Model
from dsv41sim.spec.record import parse_count
from dsv41sim.spec.scenario import DEFAULT_MODEL


@dataclass(frozen=True)
class Comparison(Result):
    context: int
    models: list[ModelResult]
    _specs: list[Model]

    def records(self) -> Sequence[Any]:
        whole = (row.to_dict() for row in self.models)
        return [
            {key: value for key, value in row.items() if not isinstance(value, list | dict)} for row in whole
        ]

    def view(self) -> Sequence[Block]:
        rows = [
            [
                row.model,
                row.checkpoint_bytes / 1e9,
                row.total_params / 1e9,
                row.active_params_decode / 1e9,
                f"{row.kv_bytes_per_position:,.10g}",
                row.decode_flops / 1e9,
                row.decode_flops_weighted / 1e9,
                row.prefill_flops_per_token / 1e9,
            ]
            for row in self.models
        ]
        columns = ["Model", "GB", "Params B", "Active B", "KV B/position", "Decode", "Weighted", "Prefill"]
        beyond = [spec.name for spec in self._specs if spec.max_position_embeddings < self.context]
        return [
            Table(columns, rows, f"At {self.context:,} tokens; the last three columns are GFLOP per token"),
            f"Extrapolated past the model's own limit: {', '.join(beyond)}." if beyond else "",
        ]

    def charts(self) -> Sequence[Chart]:
        import numpy as np

        contexts = np.round(np.geomspace(2**10, 2**20, 41))
        state = [Series(s.name, contexts, caches.sequence_bytes(s, contexts) / 1e9) for s in self._specs]
        work = [Series(s.name, contexts, flops.decode_flops(s, contexts, True) / 1e9) for s in self._specs]
        return [
            Lines("KV of one sequence", "Context (tokens)", "GB", state, True, True),
            Lines(
                "Decode work, weighted by precision", "Context (tokens)", "GFLOP per token", work, True, True
            ),
        ]


def compare(*models: PathLike, context: int | str = DEFAULT_CONTEXT, overrides: Any = None) -> Comparison:
    """Models side by side; all presets if none is named. `overrides` adds a changed copy of the first."""
    tokens = parse_count(context)
    if tokens < 1:
        raise InputError(f"context is {tokens}. Use at least 1.")
    names = models or ([DEFAULT_MODEL] if overrides else model_names())
    specs = [model_from(name) for name in names]
    if overrides:
        specs.append(model_from(names[0], overrides).model_copy(update={"name": f"{specs[0].name}, changed"}))
    return Comparison(tokens, [describe(spec, tokens) for spec in specs], specs)
