"""A table as text of a given width. Laid out here because rich's tables take a millisecond a row.

A table that is too wide wraps its headers and its text. If that is not enough, it continues below, with the
columns that name a row repeated. A figure is never broken, and nothing is left out.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from dsv41sim.report.wrap import text_width, wrapped

MAX_CELL_WIDTH = 80
LEAST_TEXT_WIDTH = 10  # text wrapped narrower than this is hard to read
MAX_CELL_LINES = 3  # longer text asks for a wider column, up to half of the table
MAX_KEY_COLUMNS = 3
RULE = "─"
_GAP = "  "
_FIGURES = re.compile(r"(?:[^A-Za-z]| to )*")  # such as a value and its interval


@dataclass(frozen=True)
class _Column:
    header: str
    cells: Sequence[str]
    right: bool
    least: int  # the narrowest that still reads well
    body: int  # wraps no cell
    full: int  # nor the header


def grid(headers: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[bool], width: int) -> str:
    columns = [_column(header, [row[i] for row in rows], right[i], width) for i, header in enumerate(headers)]
    return "\n\n".join(_drawn(part, width) for part in _parts(columns, width))


def _column(header: str, cells: Sequence[str], right: bool, width: int) -> _Column:
    distinct = set(cells)
    body = least = min(_longest([line for cell in distinct for line in cell.split("\n")]), MAX_CELL_WIDTH)
    if not (right or all(map(_FIGURES.fullmatch, distinct))):
        word = _longest([word for cell in distinct for word in cell.split()])
        least = min(body, max(LEAST_TEXT_WIDTH, word, body // MAX_CELL_LINES))
    least = min(max(least, _longest(header.split())), width // 2 - 1)
    body = max(body, least)
    return _Column(header, cells, right, least, body, max(body, min(text_width(header), MAX_CELL_WIDTH)))


def _longest(texts: Sequence[str]) -> int:
    return max([1, *map(text_width, texts)])


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _least_span(columns: Sequence[_Column]) -> int:
    return _span([column.least for column in columns])


def _parts(columns: list[_Column], width: int) -> list[list[_Column]]:
    """The fewest groups of columns that each fit, as even as they can be."""
    if _least_span(columns) <= width:
        return [columns]
    if not _tell_rows_apart(_keys(columns, width)):
        numbers = [str(row) for row, _ in enumerate(columns[0].cells, 1)]
        columns = [_column("#", numbers, True, width), *columns]
    keys = _keys(columns, width)

    def packed(room: int) -> list[list[_Column]]:
        parts = [columns[: len(keys) + 1]]
        for column in columns[len(keys) + 1 :]:
            if _least_span([*parts[-1], column]) > room:
                parts.append([*keys])
            parts[-1].append(column)
        return parts

    fewest = len(packed(width))
    return next(parts for room in range(width + 1) if len(parts := packed(room)) == fewest)


def _keys(columns: list[_Column], width: int) -> list[_Column]:
    """The leading columns that tell the rows apart and name them, within half of the width."""
    count = 1
    while count < MAX_KEY_COLUMNS and _least_span(columns[: count + 1]) < width // 2:
        name_follows = columns[count - 1].right and not columns[count].right
        if _tell_rows_apart(columns[:count]) and not name_follows:
            break
        count += 1
    return columns[:count]


def _tell_rows_apart(columns: Sequence[_Column]) -> bool:
    return len(set(zip(*(column.cells for column in columns), strict=True))) == len(columns[0].cells)


def _widths(columns: Sequence[_Column], width: int) -> list[int]:
    """Spare room goes to the cells that wrap most, and what is then left to the headers."""
    widths = [column.least for column in columns]
    for wanted in ([column.body for column in columns], [column.full for column in columns]):
        while _span(widths) < width and (short := [i for i, w in enumerate(widths) if w < wanted[i]]):
            widths[min(short, key=lambda i: widths[i] / wanted[i])] += 1
    return widths


def _drawn(columns: Sequence[_Column], width: int) -> str:
    room = _widths(columns, width)
    texts = [
        [wrapped(column.header, size), *(_cell_lines(cell, size) for cell in column.cells)]
        for column, size in zip(columns, room, strict=True)
    ]
    widths = [_longest([line for cell in cells for line in cell]) for cells in texts]
    sides = [column.right for column in columns]
    head, *rows = zip(*texts, strict=True)
    height = max(map(len, head))

    def lines(row: Sequence[list[str]]) -> list[str]:
        return [
            _GAP.join(map(_padded, line, widths, sides)).rstrip() for line in zip_longest(*row, fillvalue="")
        ]

    header = lines([[""] * (height - len(cell)) + cell for cell in head])
    return "\n".join([*header, RULE * _span(widths), *(line for row in rows for line in lines(row))])


def _cell_lines(cell: str, width: int) -> list[str]:
    """What runs over is indented, or it would pass for a row, unless that would break a word."""
    if text_width(cell) <= width and cell.isprintable():
        return [cell]
    indent = _GAP if _longest(cell.split()[1:]) + len(_GAP) <= width else ""
    return [part for line in cell.split("\n") for part in wrapped(line, width, indent)]


def _padded(text: str, width: int, right: bool) -> str:
    space = " " * (width - text_width(text))
    return space + text if right else text + space
