"""What a result shows: paragraphs, tables and code, as terminal text or HTML."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import zip_longest
from math import floor, isfinite, log10
from typing import Any

MAX_CELL_WIDTH = 80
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
    """Laid out here because rich's tables take 30 ms to import and a millisecond a row."""
    grid = [[_wrapped(cell) for cell in row] for row in (table.columns, *table.cells())]
    widths = [
        max(_width(line) for cell in column for line in cell) for column in zip_longest(*grid, fillvalue=[""])
    ]
    sides = table.right_aligned()

    def drawn(row: list[list[str]]) -> list[str]:
        return [
            "  ".join(map(_padded, cells, widths, sides)).rstrip()
            for cells in zip_longest(*row, fillvalue="")
        ]

    rule = "─" * (sum(widths) + 2 * (len(widths) - 1))
    body = [line for row in grid[1:] for line in drawn(row)]
    return "\n".join([*[table.title] * bool(table.title), *drawn(grid[0]), rule, *body])


def _wrapped(cell: str) -> list[str]:
    if len(cell) <= MAX_CELL_WIDTH and cell.isprintable():
        return [cell]
    lines = cell.split("\n")
    return [
        part for line in lines for part in textwrap.wrap(line, MAX_CELL_WIDTH, break_on_hyphens=False) or [""]
    ]


def _width(text: str) -> int:
    """Terminal columns: a Chinese character takes two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _padded(text: str, width: int, right: bool) -> str:
    space = " " * (width - _width(text))
    return space + text if right else text + space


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
