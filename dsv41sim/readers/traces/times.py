"""Times written as numbers, in a unit that is stated, told from their size, or asked for."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dsv41sim.errors import InputError, unknown
from dsv41sim.readers.traces.trace import Floats

PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9, "min": 1 / 60, "h": 1 / 3600, "days": 1 / 86_400}
_SPELLINGS = {
    "s": "sec secs second seconds",
    "ms": "msec millis millisecond milliseconds",
    "us": "usec micros microsecond microseconds",
    "ns": "nsec nano nanos nanosecond nanoseconds",
    "min": "mins minute minutes",
    "h": "hour hours",
    "days": "day",
}
UNIT_NAMES = {name: unit for unit, others in _SPELLINGS.items() for name in (unit, *others.split())}
DATE_ORDERS = ("dmy", "mdy", "ymd")

EPOCH_S = (1.4e9, 2.2e9)  # 2014 to 2039, in seconds since 1970
SPREADSHEET_DAYS = (41_600, 51_200)  # the same years, in days since 1900
MAX_CLOCK_S = 1e11  # over 3,000 years
# Mean gaps. The first is over 200 requests a second in milliseconds, the second under 36 an hour in seconds.
MAX_SECONDS_GAP, MIN_MILLISECONDS_GAP = 5, 100
MIN_REQUESTS_FOR_RATE = 20
MAX_BACKWARD_SHARE = 0.25  # of the steps in a column that may hold latencies


@dataclass(frozen=True)
class TimeOptions:
    """What the user says of a trace's times."""

    unit: str | None = None
    date_order: str | None = None

    @classmethod
    def parse(cls, unit: str | None, date_order: str | None) -> Self:
        if unit is not None:
            unit = str(unit).strip().lower().replace("µ", "u").replace("μ", "u")
            if unit not in UNIT_NAMES:
                raise unknown("time_unit", unit, PER_SECOND)
        if date_order is not None and (date_order := str(date_order).strip().lower()) not in DATE_ORDERS:
            raise unknown("date_order", date_order, DATE_ORDERS)
        return cls(unit and UNIT_NAMES[unit], date_order)


@dataclass(frozen=True)
class Clock:
    """A trace's time column."""

    name: str
    named_unit: str | None = None
    format_unit: str | None = None  # that of the format whose names the trace has
    is_gap: bool = False  # the time since the request before
    may_be_latency: bool = False
    is_published: bool = False  # it has all of a published format's marks, and not just common names


def numbers_s(times: Floats, clock: Clock, options: TimeOptions, origin: str) -> tuple[Floats, list[str]]:
    """The times in seconds, and a note where nothing stated their unit."""
    if clock.is_gap:
        times = times.cumsum()
    backward_steps = np.count_nonzero(np.diff(times) < 0)
    if clock.may_be_latency and times.min() < EPOCH_S[0] and backward_steps > MAX_BACKWARD_SHARE * len(times):
        raise InputError(
            f"{origin}: {clock.name[:40]!r} is out of order, and may be how long each request took. "
            "Remove the column if it is; if it is when they came, name it arrival_s or arrival_ms."
        )
    unit, notes = options.unit, []
    if not unit:
        unit = _unit(times, clock)
        if unit is None:
            raise InputError(
                f"{origin}: the unit of {clock.name[:40]!r}, which runs from {times.min():.15g} to "
                f"{times.max():.15g}, cannot be told. Give it with --time-unit: s, ms, us, ns, min, h, "
                "or days for a spreadsheet's dates."
            )
        if unit not in (clock.named_unit, clock.format_unit):
            notes = [f"The trace's {clock.name[:40]} is read in {unit}; --time-unit changes that."]
    seconds = (times - times.min()) / PER_SECOND[unit]
    if seconds.max() > EPOCH_S[0]:
        raise InputError(
            f"{origin}: {clock.name[:40]!r} runs from {times.min():.15g} to {times.max():.15g}, which in "
            f"{unit} is over 40 years. Remove the requests that have no real time, or give --time-unit."
        )
    return seconds, notes


def _unit(times: Floats, clock: Clock) -> str | None:
    first, span = float(times.min()), float(np.ptp(times))
    if not span:
        return clock.named_unit or clock.format_unit or "s"
    if clock.named_unit:
        return clock.named_unit if first / PER_SECOND[clock.named_unit] < MAX_CLOCK_S else None
    for unit in ("s", "ms", "us", "ns"):
        if EPOCH_S[0] <= first / PER_SECOND[unit] <= EPOCH_S[1]:
            return unit
    gap, fractional = span / (len(times) - 1), bool((times % 1).any())
    like_days = fractional and SPREADSHEET_DAYS[0] <= first <= SPREADSHEET_DAYS[1] and span < 366
    if like_days and clock.format_unit:  # a day's fractions need more decimals than a clock's
        like_days = not np.allclose(times, times.round(3), rtol=0, atol=1e-9)
    if like_days or first > MAX_CLOCK_S:
        return None
    rate_tells = len(times) >= MIN_REQUESTS_FOR_RATE and not clock.is_published
    if clock.format_unit == "ms":
        return None if gap <= MAX_SECONDS_GAP and (fractional or rate_tells) else "ms"
    if clock.format_unit == "s":
        return None if gap >= MIN_MILLISECONDS_GAP and rate_tells else "s"
    # Seconds only where milliseconds would make the whole trace one short burst.
    burst_ms = 10_000 if fractional else 1000
    return "s" if gap <= MAX_SECONDS_GAP and span < burst_ms else None
