"""Times written as dates, in ISO 8601 or as spreadsheets, logs and people write them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import numpy as np

from dsv41sim.errors import InputError
from dsv41sim.readers.traces.trace import Floats

DAY_S = 86_400
MAX_DATE_CHARS = 100
# What stands before the minutes, the minutes, the seconds, their fraction, and what follows.
_CLOCK = re.compile(r"(.*?(?<!\d)\d{1,2}):([0-5]\d)(?::([0-5]\d|60)(?:[.,:](\d+))?)?(?![.,:]?\d)(.*)")
_NUMERIC_DATE = re.compile(r"(?<![\d:])(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d{4}|\d\d)(?!\d)")
_DATE_LIKE = re.compile(r"\d[-/:T年]\d|\d\. ?\d+\. ?\d|[A-Za-z]{3}.*\d|\d.*[A-Za-z]{3}")
_EXAMPLE = "a time must be a number or a date such as 2026-11-16 18:17:03.98"

Where = Callable[[int], str]  # names the file and line of a cell


def is_date(cell: str) -> bool:
    return bool(_DATE_LIKE.search(cell[:MAX_DATE_CHARS]))


def has_date(cell: str) -> bool:
    return not re.match(r"\s*\d{1,2}:\d\d[\d:.,]*\s*([ap]\.?m\.?)?\s*$", cell, re.IGNORECASE)


def dates_s(cells: Sequence[str], order: str | None, where: Where) -> tuple[Floats, list[str]]:
    """Seconds since 1970, and notes. A date without a zone is in UTC."""
    try:
        seconds = np.fromiter(map(_seconds, map(datetime.fromisoformat, cells)), np.float64)
    except ValueError:
        seconds = _spelled_s(cells, order, where)
    if not has_date(cells[0]):
        for row in np.flatnonzero(np.diff(seconds) < -DAY_S / 2)[:1]:
            raise InputError(f"{where(row + 1)}: {cells[row + 1]!r} may be on the next day. Add the dates.")
    if (seconds % 60).any() or any(re.search(r":\d\d:\d\d", cell) for cell in cells[:100]):
        return seconds, []
    return _spread(seconds, cells, where)


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _spread(seconds: Floats, cells: Sequence[str], where: Where) -> tuple[Floats, list[str]]:
    """Spreadsheets drop the seconds, which would make each minute's requests one burst."""
    _, minute, counts = np.unique(seconds, return_inverse=True, return_counts=True)
    if counts.max() == 1:
        return seconds, []
    if ":" not in cells[0]:
        raise InputError(
            f"{where(0)}: {cells[0]!r} has no time of day. Add it, or remove the column to play the "
            "requests in order."
        )
    turn = np.argsort(np.argsort(minute, kind="stable")) - (counts.cumsum() - counts)[minute]
    note = "The trace's times have no seconds, so each minute's requests are spread evenly over it."
    return seconds + 60 * turn / counts[minute], [note]


def _spelled_s(cells: Sequence[str], order: str | None, where: Where) -> Floats:
    """Only each distinct hour goes through the slow parser; minutes and seconds are added to it."""
    hours: dict[str, int] = {}  # the first row of each
    hour_row, past_hour_s = [], []
    for row, cell in enumerate(cells):
        hour, past_s = cell, 0.0
        if len(cell) > MAX_DATE_CHARS:
            raise InputError(f"{where(row)}: {_EXAMPLE}, not {cell!r:.40}")
        if clock := _CLOCK.match(re.sub(r"(?<=/\d{4}):", " ", cell) if "/" in cell else cell):
            before, minutes, seconds, fraction, after = clock.groups("0")
            hour, past_s = f"{before}:00{after}", 60 * int(minutes) + float(f"{seconds}.{fraction}")
        hour_row.append(hours.setdefault(hour, row))
        past_hour_s.append(past_s)
    for hour, row in hours.items():
        if not is_date(hour) or re.fullmatch(r"\s*\d+:\d\d([.,]\d+)?\s*", cells[row]):
            raise InputError(f"{where(row)}: {_EXAMPLE}, not {cells[row]!r:.40}")
    hour_s = np.zeros(len(cells))
    hour_s[list(hours.values())] = _hours_s(hours, cells, order, where)
    return hour_s[hour_row] + np.array(past_hour_s)


def _hours_s(hours: dict[str, int], cells: Sequence[str], order: str | None, where: Where) -> Floats:
    """Read in every order that the dates allow. The order matters only where the gaps differ."""
    dates = {row: match for hour, row in hours.items() if (match := _NUMERIC_DATE.search(hour))}
    orders = ["dmy", "mdy", "ymd"]
    if order:
        orders = [order]
    elif all(match[2] == "." for match in dates.values()):  # no country puts the month first with points
        orders = ["dmy"]
    readings, failed_rows, zones = {}, [], set[str]()
    for each in orders:
        moments = []
        with suppress(ValueError, ArithmeticError):
            for hour in hours:
                moments.append(_parse(hour, each, zones))
            readings[each] = np.array(moments) - moments[0]
        failed_rows += list(hours.values())[len(moments) :][:1]
    if not readings:
        row = max(failed_rows)
        raise InputError(f"{where(row)}: {_EXAMPLE}, all in one order, not {cells[row]!r:.40}")
    if len(zones) > 1:
        raise InputError(
            f"{where(0)}: the times are in {' and '.join(sorted(zones))}. Write them as offsets: +01:00."
        )
    # With a year of two digits, one order takes each new day for a new year.
    likely = {each: s for each, s in readings.items() if np.ptp(s) < 360 * DAY_S} or readings
    first, *others = likely.values()
    if any((other != first).any() for other in others):
        row = next(iter(dates))
        raise InputError(
            f"{where(row)}: the order of day and month in {cells[row]!r} cannot be told. "
            f"Give it with --date-order: {' or '.join(likely)}."
        )
    return first


def _parse(text: str, order: str, zones: set[str]) -> float:
    """`zones` gains the zone's name where it comes without an offset."""
    from dateutil import parser

    def iso(match: re.Match[str]) -> str:
        parts = dict(zip(order, map(int, match.group(1, 3, 4)), strict=True))
        return f"{datetime(2000 + parts['y'] % 100, parts['m'], parts['d']):%Y-%m-%d}"

    def zone(name: str | None, offset_s: int | None) -> timezone:
        if name and not offset_s:
            zones.add(name)
        return timezone(timedelta(seconds=offset_s or 0))

    text = re.sub("[年月]", "-", text).replace("日", " ")
    # dateutil reads GMT+2 as POSIX does, two hours behind; those who write it mean two ahead.
    text = re.sub(r"(GMT|UTC)(?=[-+]\d)|\(.*\)|[][@']", " ", _NUMERIC_DATE.sub(iso, " ".join(text.split())))
    return _seconds(parser.parse(text, default=datetime(2000, 1, 1), tzinfos=zone))
