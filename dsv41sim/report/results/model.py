"""The result of `model`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dsv41sim.ledger import caches
from dsv41sim.ledger.summary import ModelSummary
from dsv41sim.report.charts import Bars, Chart
from dsv41sim.report.layer_map import LayerMap
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table, gb, gib


@dataclass(frozen=True)
class ModelResult(ModelSummary, Result):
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
