"""Traces as tables: Azure, BurstGPT, and any CSV of time, input and output."""

import csv
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import islice
from operator import itemgetter

import numpy as np

from dsv41sim.errors import InputError
from dsv41sim.readers.table import SEPARATORS
from dsv41sim.readers.traces.trace import MAX_TIME, MAX_TOKENS, NO_SESSION, Floats, Trace, build_trace
from dsv41sim.spec.record import parse_count

# Headers in lower case, without spaces or punctuation.
HEADERS = {
    "time_s": "timestamp time t times timestamps arrival arrivals arrivaltime arrivaltimes arrivedat",
    "time_ms": "timems timestampms arrivalms arrivaltimems",
    "input_tokens": "input inputtokens inputlength inputlen in isl prompttokens promptlen "
    "contexttokens requesttokens numprefilltokens",
    "output_tokens": "output outputtokens outputlength outputlen out osl completiontokens "
    "generatedtokens responsetokens numdecodetokens",
    "cached_tokens": "cached cachedtokens",
    "images": "images",
    "session": "session sessionid conversation conversationid",
}
COLUMNS = {header: column for column, names in HEADERS.items() for header in names.split()}
MAX_TITLE_LINES = 20
# Seconds since 1970 stay below this until the year 5138; milliseconds passed it in 1973.
EPOCH_MS_FROM = 1e11


def read_csv_trace(name: str, lines: Iterator[str]) -> Trace:
    """Read a table whose header is among its first lines."""
    header_line, separator, places, width = _find_header(name, lines)
    pick = itemgetter(*places.values())
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line_numbers = [], []
    try:
        for row in reader:
            if len(row) > width and "".join(row[width:]).strip():
                raise csv.Error("the row has more cells than the header")
            if "".join(row).strip():
                rows.append(pick(row))
                line_numbers.append(header_line + reader.line_num)
    except (IndexError, csv.Error) as error:
        cause = "the row has too few cells" if isinstance(error, IndexError) else error
        raise InputError(f"{name}, line {header_line + reader.line_num}: {cause}") from None
    if not rows:
        raise InputError(f"{name} has a header but no requests")
    cells = {column: [row[i] for row in rows] for i, column in enumerate(places)}

    def numbers(column: str, *parsers: Callable[[str], float], limit: float, rule: str) -> Floats:
        """Try the quick parser on the whole column, then the forgiving one cell by cell."""
        try:
            values = np.fromiter(map(parsers[0], cells[column]), np.float64)
        except (ValueError, OverflowError):
            values = np.array([_or_nan(parsers[-1], cell) for cell in cells[column]])
        for bad in np.flatnonzero(~((values >= 0) & (values <= limit)))[:1]:
            cell = cells[column][bad]
            raise InputError(f"{name}, line {line_numbers[bad]}: {rule}, not {cell!r:.40}")
        return values

    def counts(column: str) -> Floats | int:
        if column not in cells:
            return 0
        rule = f"{column} must be a whole number from 0 to {MAX_TOKENS}, such as 12000"
        forgiving = _count if column in ("input_tokens", "output_tokens") else _count_or_blank
        return numbers(column, int, forgiving, limit=MAX_TOKENS, rule=rule)

    time = "time_s" if "time_s" in cells else "time_ms"
    rule = "a time must be a number of seconds or a date such as 2026-11-16 18:17:03.98"
    if re.search(r"\d[-/:]\d", cells[time][0]):
        arrival_s = numbers(time, _date_s, limit=MAX_TIME, rule=rule)
    else:
        forgiving = float if separator == "," else _decimal_comma
        arrival_s = numbers(time, float, forgiving, limit=MAX_TIME, rule=rule)
        if time == "time_ms" or arrival_s.min() > EPOCH_MS_FROM:
            arrival_s = arrival_s / 1e3
    sessions = {"": NO_SESSION}
    session = [sessions.setdefault(cell.strip(), len(sessions)) for cell in cells.get("session", [])]
    input_tokens = counts("input_tokens")
    return build_trace(
        name,
        arrival_s,
        input_tokens,
        counts("output_tokens"),
        cached_tokens=np.minimum(counts("cached_tokens"), input_tokens),
        images=counts("images"),
        session=session or NO_SESSION,
    )


def _find_header(name: str, lines: Iterator[str]) -> tuple[int, str, dict[str, int], int]:
    """The header's line number, its separator, the place of each known column, and its width."""
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES), 1):
        if line.startswith("{"):
            raise InputError(f"{name} has text above its JSON records. Remove all before line {number}.")
        for separator in SEPARATORS:
            places: dict[str, int] = {}
            header = next(csv.reader([line[:10_000]], delimiter=separator))
            for place, cell in enumerate(header):
                if column := COLUMNS.get(re.sub("[^a-z]", "", cell.lower())):
                    places.setdefault(column, place)
            timed = "time_s" in places or "time_ms" in places
            if timed and "input_tokens" in places and "output_tokens" in places:
                return number, separator, places, len(header)
    raise InputError(
        f"{name} is not a trace that can be read: expected Mooncake, Bailian or Weka JSON, or a "
        "CSV with the columns time, input and output (Azure's and BurstGPT's names work too)"
    )


def _or_nan(parse: Callable[[str], float], cell: str) -> float:
    try:
        return float(parse(cell))
    except (ValueError, OverflowError):
        return np.nan


def _count(cell: str) -> int:
    text = " ".join(cell.split())
    if re.fullmatch(r"\d{1,3}\.\d{3}", text):
        raise ValueError("12.000 may be twelve or twelve thousand")
    return parse_count(re.sub(r",00?$", "", text))


def _count_or_blank(cell: str) -> int:
    return _count(cell) if cell.strip() else 0


def _decimal_comma(cell: str) -> float:
    return float(cell.replace(",", "."))


def _date_s(cell: str) -> float:
    moment = datetime.fromisoformat(cell.strip().replace("/", "-"))
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
