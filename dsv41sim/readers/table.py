"""CSV files as people save them."""

import csv
import io
import re
from collections.abc import Collection, Iterator

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, read_text
from dsv41sim.spec.record import plain_key

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50
_DECIMAL_COMMA = re.compile(r"-?(\d+,(\d{1,2}|\d{4,})|0,\d+|\d{4,},\d+)([eE][-+]?\d+)?")


def read_table(path: PathLike, known_columns: Collection[str]) -> list[dict[str, str]]:
    """Rows by column name, without empty rows. Known columns get their plain names; others stay as typed."""
    return list(table_rows(read_text(path), known_columns, path))


def table_rows(text: str, known_columns: Collection[str], origin: object) -> Iterator[dict[str, str]]:
    stream = io.StringIO(text)
    try:
        first_line, separator = _find_header(stream, known_columns, origin)
        stream.seek(0)
        for _ in range(first_line):
            stream.readline()
        reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True)
        names = [
            plain_key(cell) if plain_key(cell) in known_columns else cell.strip() for cell in next(reader)
        ]
        for name in names:
            if name and names.count(name) > 1:
                raise InputError(f"{origin} has two columns named {name!r}. Rename or remove one.")
        for row in reader:
            cells = [clean_cell(cell, separator) for cell in row]
            if any(cells[len(names) :]):
                raise InputError(
                    f"{origin}, line {first_line + reader.line_num}: more cells than the header has. "
                    f"Quote any value that holds {separator!r}."
                )
            if any(cells):
                cells += [""] * (len(names) - len(cells))
                yield {name: cell for name, cell in zip(names, cells, strict=False) if name}
    except csv.Error as error:
        raise InputError(f"{origin} is not valid CSV: {error}. Check its quotes.") from None


def _find_header(stream: io.StringIO, known_columns: Collection[str], origin: object) -> tuple[int, str]:
    """The first line, and the separator, that name the most known columns."""
    best_count, best = 0, (0, ",")
    for number, line in zip(range(MAX_TITLE_LINES), stream, strict=False):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            count = len({plain_key(cell) for cell in cells}.intersection(known_columns))
            if count > best_count:
                best_count, best = count, (number, separator)
    if not best_count:
        examples = ", ".join(list(known_columns)[:6])
        raise InputError(f"{origin} has no header row with known columns. Name them like: {examples}.")
    return best


def clean_cell(text: str, separator: str) -> str:
    """Where commas do not separate cells, `0,92` is a decimal. `1,024` is left to the field's own type."""
    text = text.strip()
    return text.replace(",", ".") if separator != "," and _DECIMAL_COMMA.fullmatch(text) else text
