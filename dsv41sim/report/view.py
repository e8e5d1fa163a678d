"""What a result shows: paragraphs, tables and code, as terminal text or HTML."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from math import floor, isfinite, log10
from typing import Any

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


def as_text(blocks: Sequence[Block]) -> str:
    parts = [
        _table_text(block) if isinstance(block, Table) else block.text if isinstance(block, Code) else block
        for block in blocks
    ]
    return _CONTROL.sub("?", "\n\n".join(part for part in parts if part))


def _table_text(table: Table) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable

    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name, right in zip(table.columns, table.right_aligned(), strict=True):
        drawn.add_column(name, justify="right" if right else "left", max_width=80, overflow="fold")
    for row in table.cells():
        drawn.add_row(*row)
    text = io.StringIO()
    Console(file=text, width=400, markup=False, emoji=False, color_system=None, force_jupyter=False).print(
        drawn
    )
    lines = [table.title] * bool(table.title) + text.getvalue().splitlines()
    return "\n".join(line.rstrip() for line in lines)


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
