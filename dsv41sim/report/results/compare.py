"""The result of `compare`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dsv41sim.ledger import caches, flops
from dsv41sim.report.charts import Chart, Lines, Series
from dsv41sim.report.result import Result
from dsv41sim.report.results.model import ModelResult
from dsv41sim.report.view import Block, Table
from dsv41sim.spec.model import Model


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
