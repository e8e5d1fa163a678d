"""What a result shows: paragraphs, tables and code, as terminal text or HTML."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from math import floor, isfinite, log10
from typing import Any

from dsv41sim.report.grid import grid
from dsv41sim.report.wrap import code, prose, terminal_columns

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NUMERIC = re.compile(r"[-+$<>~]*\d[\d,.]*( to \$?[\d,.]+)? ?[\w%/]{0,6}|-?")


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]  # numbers are formatted by `number`; None is a dash
    title: str = ""

    def cells(self) -> list[list[str]]:
        return [[cell if isinstance(cell, str) else number(cell) for cell in row] for row in self.rows]

    def right_aligned(self) -> list[bool]:
        cells = self.cells()
        return [all(_NUMERIC.fullmatch(row[i]) for row in cells) for i in range(len(self.columns))]


@dataclass(frozen=True)
class Code:
    """Text to copy, such as a launch command."""

    text: str


Block = str | Table | Code


def number(value: Any) -> str:
    """Whole numbers in full, others to three significant figures."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or not isfinite(value):
        return "-"
    if isinstance(value, int) or value == 0:
        return f"{int(value):,}"
    return f"{value:,.{max(2 - floor(log10(abs(value))), 0)}f}"


def gib(size_bytes: float) -> str:
    return f"{size_bytes / 2**30:,.2f} GiB"


def gb(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:,.2f} GB"


def percent(share: float) -> str:
    return f"{share:.1%}"


def usd(dollars: float | None) -> str:
    if dollars is None or not isfinite(dollars):
        return "-"
    return f"${dollars:,.2f}" if dollars >= 0.1 or dollars == 0 else f"${number(dollars)}"


def as_text(blocks: Sequence[Block], width: int | None = None) -> str:
    """Text that fits `width` columns, or the terminal."""
    parts = (_block_text(block, width or terminal_columns()) for block in blocks if block)
    return "\n\n".join(filter(None, parts))


def _block_text(block: Block, width: int) -> str:
    if isinstance(block, str):
        return prose(_harmless(block), width)
    if isinstance(block, Code):
        return code(_harmless(block.text), width)
    headers, *rows = [list(map(_harmless, row)) for row in (block.columns, *block.cells())]
    table = grid(headers, rows, block.right_aligned(), width)
    return f"{_block_text(block.title, width)}\n{table}" if block.title else table


def _harmless(text: str) -> str:
    """Without the control characters by which a user's file could drive the terminal."""
    return text if text.isprintable() else _CONTROL.sub("?", text)


def as_html(blocks: Sequence[Block]) -> str:
    return "\n".join(_block_html(block) for block in blocks if block)


def _block_html(block: Block) -> str:
    if isinstance(block, str):
        return "<p>" + escape(block).replace("\n", "<br>") + "</p>"
    if isinstance(block, Code):
        return f'<pre style="white-space:pre-wrap">{escape(block.text)}</pre>'
    sides = ["right" if right else "left" for right in block.right_aligned()]

    def row(tag: str, cells: Sequence[str]) -> str:
        pairs = zip(sides, cells, strict=True)
        return (
            "<tr>" + "".join(f'<{tag} style="text-align:{s}">{escape(c)}</{tag}>' for s, c in pairs) + "</tr>"
        )

    caption = f"<caption>{escape(block.title)}</caption>" if block.title else ""
    body = "".join(row("td", cells) for cells in block.cells())
    head = row("th", block.columns)
    table = f"<table>{caption}<thead>{head}</thead><tbody>{body}</tbody></table>"
    return f'<div style="overflow-x:auto">{table}</div>'
