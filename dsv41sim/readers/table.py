"""CSV files as people save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import zip_longest

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, read_text
from dsv41sim.spec.record import plain_key

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50
MAX_COLUMNS = 1000
_MAX_HEADER_CHARS = 2**16
_TOTALS = ("total", "totals", "grand total", "sum")
_DECIMAL_COMMA = re.compile(r"-?(\d+,(\d{1,2}|\d{4,})|0,\d+|\d{4,},\d+)([eE][-+]?\d+)?")


def read_table(path: PathLike, known_columns: Collection[str]) -> list[dict[str, str]]:
    """Rows by column name, without empty rows. Known columns get their plain names; others stay as typed."""
    return list(table_rows(read_text(path), known_columns, path))


def table_rows(text: str, known_columns: Collection[str], origin: object) -> Iterator[dict[str, str]]:
    if not text.strip():
        raise InputError(f"{origin} is empty: it has no header row. Save it again.")
    stream = io.StringIO(text)
    try:
        found = _find_header(stream, known_columns)
        if found is None:
            examples = ", ".join(list(known_columns)[:6])
            raise InputError(f"{origin} has no header row with known columns. Name them like: {examples}.")
        first_line, separator = found
        stream.seek(0)
        for _ in range(first_line):
            stream.readline()
        reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True)
        header = next(reader)
        names = _names(header, known_columns, origin)
        for row in reader:
            if row == header or (0 < len(row) < len(names) and row[0].startswith(("#", "```"))):
                continue  # the header again where files were joined, a comment, or the end of a code fence
            if any(cell.strip() for cell in row[len(names) :]):
                raise InputError(
                    f"{origin}, line {first_line + reader.line_num}: more cells than the header has. "
                    f"Quote any value that holds {separator!r}."
                )
            cells = {
                name: clean_cell(cell, separator) if name in known_columns else cell.strip()
                for name, cell in zip_longest(names, row, fillvalue="")
                if name
            }
            if any(cells.values()) and not is_total(row):
                yield cells
    except csv.Error as error:
        raise InputError(f"{origin} is not valid CSV: {error}. Check its quotes.") from None


def is_total(row: list[str]) -> bool:
    """Whether this is a spreadsheet's row of sums: such a label, then only numbers."""
    return row[0].strip().lower().rstrip(":") in _TOTALS and not any(map(str.isalpha, "".join(row[1:])))


def has_header(text: str, known_columns: Collection[str]) -> bool:
    return _find_header(io.StringIO(text[: MAX_TITLE_LINES * _MAX_HEADER_CHARS]), known_columns) is not None


def _names(header: list[str], known_columns: Collection[str], origin: object) -> list[str]:
    names = [
        plain_key(cell) if plain_key(cell) in known_columns else cell.strip()
        for cell in header[: MAX_COLUMNS + 1]
    ]
    if any(cell.strip() for cell in header[MAX_COLUMNS:]):
        raise InputError(f"{origin} has over {MAX_COLUMNS:,} columns. Remove those that are not needed.")
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InputError(f"{origin} has two columns named {name!r}. Rename or remove one.")
    return names


def _find_header(stream: io.StringIO, known_columns: Collection[str]) -> tuple[int, str] | None:
    """The first line, and the separator, that name the most known columns.

    A title may be a column's name too, so of two such lines the one with several cells wins.
    """
    best_score, best = (0, True), (0, ",")
    for number, line in zip(range(MAX_TITLE_LINES), stream, strict=False):
        for separator in SEPARATORS:
            cells = next(
                csv.reader([line[:_MAX_HEADER_CHARS]], delimiter=separator, skipinitialspace=True), []
            )
            keys = {plain_key(cell) for cell in cells[:MAX_COLUMNS]} - {""}
            score = (len(keys.intersection(known_columns)), len(keys) > 1)
            if score > best_score:
                best_score, best = score, (number, separator)
    return best if best_score[0] else None


def clean_cell(text: str, separator: str) -> str:
    """Where commas do not separate cells, `0,92` is a decimal. `1,024` is left to the field's own type."""
    text = text.strip()
    return text.replace(",", ".") if separator != "," and _DECIMAL_COMMA.fullmatch(text) else text
