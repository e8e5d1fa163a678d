"""Traces as tables: Azure, BurstGPT, and any CSV with input and output lengths."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from statistics import mean
from unicodedata import normalize

import numpy as np

from dsv41sim.errors import InputError
from dsv41sim.readers.table import MAX_COLUMNS, MAX_TITLE_LINES, SEPARATORS, is_total
from dsv41sim.readers.traces.columns import (
    IDS_DECIDE,
    Columns,
    cached_above_input,
    find_columns,
    ignored_note,
    listing,
    plain_name,
    several_requests,
)
from dsv41sim.readers.traces.dates import dates_s, has_date, is_date
from dsv41sim.readers.traces.prefixes import Paths, prompt_paths
from dsv41sim.readers.traces.times import EPOCH_S, Clock, TimeOptions, numbers_s
from dsv41sim.readers.traces.trace import MAX_TIME, MAX_TOKENS, NO_SESSION, Floats, Trace, build_trace
from dsv41sim.readers.traces.values import MOONCAKE_BLOCK_TOKENS, read_block_ids
from dsv41sim.spec.record import parse_count

MAX_HEADER_CHARS = 20_000
_NEEDED = ("time", "gap", "input_tokens", "output_tokens")
_BLANK = ("", "-", "na", "n/a", "nan", "none", "null")


@dataclass(frozen=True)
class _Table:
    name: str
    columns: Columns
    cells: dict[str, list[str]]  # by fact
    line_numbers: list[int]

    def where(self, row: int) -> str:
        return f"{self.name}, line {self.line_numbers[row]}"

    def numbers(self, fact: str, *parsers: Callable[[str], float], limit: float, rule: str) -> Floats:
        """Try the quick parser on the whole column, then the forgiving one cell by cell."""
        cells = self.cells[fact]
        try:
            values = np.fromiter(map(parsers[0], cells), np.float64)
        except (ValueError, OverflowError):
            distinct = {cell: _or_nan(parsers[-1], cell) for cell in set(cells)}
            values = np.fromiter(map(distinct.__getitem__, cells), np.float64)
        for bad in np.flatnonzero(~((values >= 0) & (values <= limit)))[:1]:
            raise InputError(f"{self.where(bad)}: {rule}, not {cells[bad]!r:.40}")
        return values

    def counts(self, fact: str) -> Floats:
        if fact not in self.cells:
            return np.zeros(len(self.line_numbers))
        rule = f"{fact} must be a whole number from 0 to {MAX_TOKENS}, such as 12000"
        forgiving = _count if fact in ("input_tokens", "output_tokens") else _count_or_blank
        return self.numbers(fact, int, forgiving, limit=MAX_TOKENS, rule=rule)

    def total(self, facts: list[str]) -> Floats:
        return np.add.reduce([self.counts(fact) for fact in facts])


def read_csv_trace(name: str, lines: Iterator[str], block_size: int | None, options: TimeOptions) -> Trace:
    """Read a table whose header is among its first lines."""
    table = _read_table(name, lines)
    columns, requests = table.columns, table.counts("request_count")
    for row in np.flatnonzero(requests > 1)[:1]:
        raise InputError(
            f"{table.where(row)}: {several_requests(columns.name('request_count'), requests[row])}"
        )
    arrival_s, notes = _arrival_s(table, options)
    input_tokens, cached_tokens = table.total(columns.input_parts), table.counts("cached_tokens")
    for row in np.flatnonzero(cached_tokens > input_tokens)[:1]:
        raise InputError(f"{table.where(row)}: {cached_above_input(cached_tokens[row], input_tokens[row])}")
    paths = _paths(table, input_tokens, block_size or MOONCAKE_BLOCK_TOKENS)
    if paths and cached_tokens.any():
        cached_tokens[:] = 0
        notes.append(IDS_DECIDE)
    sessions = {"": NO_SESSION}
    session = [sessions.setdefault(cell.strip(), len(sessions)) for cell in table.cells.get("session", [])]
    return build_trace(
        name,
        arrival_s,
        input_tokens,
        table.total(columns.output_parts),
        cached_tokens=cached_tokens,
        images=table.counts("images"),
        session=session or NO_SESSION,
        paths=paths,
        notes=notes + columns.sums + ignored_note(columns.ignored),
    )


def _paths(table: _Table, input_tokens: Floats, block_tokens: int) -> Paths | None:
    """From cells such as `[1, 2]` or `1 2`."""
    if "block_ids" not in table.cells:
        return None
    lengths, packed = input_tokens.astype(int).tolist(), []
    for row, cell in enumerate(table.cells["block_ids"]):
        ids = [int(word) if word.isdecimal() else word for word in re.findall(r"[^][\s,;|]{1,99}", cell)]
        try:
            packed.append(read_block_ids(ids, block_tokens, lengths[row]))
        except ValueError as error:
            raise InputError(f"{table.where(row)}: {error}") from None
    rows = len(lengths)
    return prompt_paths(packed, lengths, [block_tokens] * rows, [0] * rows) if any(packed) else None


def _read_table(name: str, lines: Iterator[str]) -> _Table:
    header_line, separator, columns = _find_header(name, lines)
    pick, width = itemgetter(*columns.places.values()), len(columns.names)
    length_place = columns.places["input_tokens"]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line_numbers = [], []
    try:
        for row in reader:
            plain = len(row) == width and row[length_place].isdigit() and not row[0][:1].isalpha()
            if not plain:
                if _is_no_request(row, columns):
                    continue
                if "".join(row[width:]).strip():
                    raise csv.Error(
                        f"the row has more cells than the header; quote any that holds {separator!r}"
                    )
                if len(row) <= max(place for fact, place in columns.places.items() if fact in _NEEDED):
                    raise csv.Error("the row has too few cells")
                row += [""] * (width - len(row))
            rows.append(pick(row))
            line_numbers.append(header_line + reader.line_num)
    except csv.Error as error:
        raise InputError(f"{name}, line {header_line + reader.line_num}: {error}") from None
    if not rows:
        raise InputError(f"{name} has a header but no requests")
    cells = {fact: [row[i] for row in rows] for i, fact in enumerate(columns.places)}
    return _Table(name, columns, cells, line_numbers)


def _is_no_request(row: list[str], columns: Columns) -> bool:
    """An empty row, a rule, a comment, a row of totals, or the header again where files were joined."""
    if not "".join(row).strip(" \t\xa0-:`"):
        return True
    if row[0].startswith("#") and len(row) < len(columns.names):
        return True
    return is_total(row) or row[1:] == columns.names[1:]


def _find_header(name: str, lines: Iterator[str]) -> tuple[int, str, Columns]:
    """The header's line number, its separator and its columns."""
    nearest = Columns([], {}, None)
    filled = ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())
    for number, line in islice(filled, MAX_TITLE_LINES):
        if line.startswith("{"):
            raise InputError(f"{name} has text above its JSON records. Remove all before line {number}.")
        for separator in SEPARATORS:
            header = next(csv.reader([line[:MAX_HEADER_CHARS]], delimiter=separator, skipinitialspace=True))
            columns = find_columns(header[:MAX_COLUMNS], name)
            if columns.has_lengths:
                return number, separator, columns
            nearest = max(nearest, columns, key=lambda each: len(each.places))
    found = f" Its columns are {listing(nearest.names)}." if nearest.places else ""
    raise InputError(
        f"{name} is not a trace that can be read: it needs a header with input_tokens and output_tokens, "
        f"and time if the requests have one, or JSON records with those keys.{found}"
    )


def _arrival_s(table: _Table, options: TimeOptions) -> tuple[Floats | None, list[str]]:
    fact = "time" if "time" in table.cells else "gap"
    if fact not in table.cells:
        return None, []
    cells, columns = table.cells[fact], table.columns
    if fact == "time" and mean(map(is_date, cells[:3])) >= 0.5:
        if "date" in table.cells and not has_date(cells[0]):
            cells = [f"{date} {time}" for date, time in zip(table.cells["date"], cells, strict=True)]
        return dates_s(cells, options.date_order, table.where)
    rule = "a time must be a number like 1234.5, or a date such as 2026-11-16 18:17:03.98"
    times = table.numbers(fact, float, _time_parser(cells), limit=MAX_TIME, rule=rule)
    if times[0] > EPOCH_S[0] and re.fullmatch(r"\d([.,]\d{1,7})?E\+\d+", cells[0].strip()):
        raise InputError(
            f"{table.where(0)}: a spreadsheet has rounded {cells[0]}. Export it with all digits."
        )
    if len(set(table.cells.get("date", ()))) > 1 and times.max() < EPOCH_S[0] and (np.diff(times) < 0).any():
        raise InputError(
            f"{table.name}: {columns.name(fact)!r} may start again with each {columns.name('date')!r}. "
            "Write one column of dates with times, or remove the dates."
        )
    # Our own `time`, Vidur's `arrived_at` and BurstGPT's `Timestamp` are in seconds.
    time, length = plain_name(columns.name(fact)), plain_name(columns.name("input_tokens"))
    is_published = time == "arrivedat" or (time, length) == ("timestamp", "requesttokens")
    clock = Clock(
        columns.name(fact),
        named_unit=columns.time_unit,
        format_unit="s" if is_published or time == "time" else None,
        is_gap=fact == "gap",
        may_be_latency=columns.time_may_be_latency,
        is_published=is_published,
    )
    return numbers_s(times, clock, options, table.name)


def _time_parser(cells: list[str]) -> Callable[[str], float]:
    """`1,500` has two readings, so the column's other cells must show which mark is the decimal one."""
    column = "\n".join(cells)
    has_commas = "," in column
    groups = has_commas and re.search(r",\d{3}[,.]", column)
    decimal = has_commas and re.search(r",(?!\d{3}(?!\d))|(?<![\d,])(0|\d{4,}),|\.\d{3},", column)

    def parse(cell: str) -> float:
        text = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3})", "", normalize("NFKC", cell))
        if groups and not decimal:
            return float(text.replace(",", ""))
        if decimal and "," in text:
            return float(text.replace(".", "").replace(",", "."))
        return float(text)

    return parse


def _or_nan(parse: Callable[[str], float], cell: str) -> float:
    try:
        return float(parse(cell))
    except (ValueError, OverflowError):
        return np.nan


def _count(cell: str) -> int:
    return parse_count(re.sub(r"[,.]00?$", "", " ".join(cell.split())))


def _count_or_blank(cell: str) -> int:
    return 0 if cell.strip().lower() in _BLANK else _count(cell)
