"""The layer and bank map: a column for each layer, in the row of the bank that it reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dsv41sim.ledger.caches import Bank
from dsv41sim.ledger.schedule import Layer, Mode
from dsv41sim.report.charts import GUIDE_COLOUR

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_BANK_ROWS = 10  # past this, banks of one size share a row
# Legend text, colour and bar height. The height repeats what the colour says.
_MODES: dict[Mode, tuple[str, str, float]] = {
    "full": ("full: writes the bank, selects in it", "C0", 0.8),
    "dense": ("dense: writes the bank, reads all of it", "C2", 0.65),
    "reindex": ("reindex: selects again", "C1", 0.52),
    "reuse": ("reuse: takes the last selection", "C4", 0.26),
    "window": ("window: no bank", "C7", 0.12),
}


@dataclass(frozen=True)
class LayerMap:
    title: str
    layers: Sequence[Layer]
    banks: Sequence[Bank]
    decoder_start: int  # prefill may skip the layers from here on

    @property
    def height_in(self) -> float:
        return 1.9 + 0.5 * len(self.rows())

    def rows(self) -> list[tuple[str, list[int]]]:
        """Each row's label and layers."""
        groups: dict[object, list[Bank]] = {}
        for bank in self.banks:
            key = bank.writer if len(self.banks) <= MAX_BANK_ROWS else (bank.ratio, bank.entry_bytes)
            groups.setdefault(key, []).append(bank)
        windowed = [layer.index for layer in self.layers if layer.bank is None]
        rows = [(_label(own), [i for bank in own for i in bank.readers]) for own in groups.values()]
        return [("No bank", windowed), *rows] if windowed else rows

    def draw(self, axes: "Axes") -> None:
        from matplotlib.ticker import MaxNLocator

        rows = self.rows()
        row_of = {index: row for row, (_, indices) in enumerate(rows) for index in indices}
        for mode, (label, colour, height) in _MODES.items():
            if own := [layer.index for layer in self.layers if layer.mode == mode]:
                bottoms = [row_of[index] - height / 2 for index in own]
                axes.bar(own, height, 0.84, bottoms, color=colour, label=label)
        axes.set_yticks(range(len(rows)), [label for label, _ in rows])
        axes.set(xlabel="Layer", xlim=(-0.8, len(self.layers) - 0.2), ylim=(len(rows) - 0.4, -0.6))
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 4, 10]))
        axes.xaxis.grid(False)
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0)
        if self.banks:
            axes.text(-0.8, -0.6, "entry / its positions  ", ha="right", va="bottom", color=GUIDE_COLOUR)
        if self.decoder_start < len(self.layers):
            edge = self.decoder_start - 0.5
            axes.axvline(edge, color=GUIDE_COLOUR, linestyle=":", linewidth=1)
            axes.text(edge, -0.6, "encoder  ", ha="right", va="top", color=GUIDE_COLOUR)
            axes.text(edge, -0.6, "  decoder:\n  prefill may skip it", va="top", color=GUIDE_COLOUR)


def _label(banks: Sequence[Bank]) -> str:
    first, total = banks[0], sum(bank.bytes_per_position for bank in banks)
    name = f"Bank of layer {first.writer}" if len(banks) == 1 else f"{len(banks)} banks"
    count = f"{len(banks)} x " if len(banks) > 1 else ""
    return f"{name}\n{count}{first.entry_bytes:,} B / {first.ratio} = {total:,.6g} B"
