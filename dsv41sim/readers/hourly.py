"""A load by the hour, over a day or a week: a named shape, numbers, or a CSV file."""

import os
import re
from collections.abc import Sequence
from math import isfinite
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.readers.table import read_table

HourlyLike = PathLike | Sequence[float] | None

DAY_HOURS, WEEK_HOURS = 24, 168
# Round figures chosen by this project, from midnight. They are no measurement.
_WORKING_DAY = [20] * 6 + [30, 45, 70, 90, 100, 100, 90, 95, 100, 100, 90, 75, 55, 45, 40, 35, 30, 25]
SHAPES = {"flat": [1] * DAY_HOURS, "daily": _WORKING_DAY, "weekdays": _WORKING_DAY * 5 + [20] * 48}
_FORMS = f"Give {', '.join(SHAPES)}, 24 or 168 numbers, or a CSV file with a load column."


def read_hourly(given: PathLike | Sequence[float]) -> tuple[str, list[float]]:
    """Where it came from, and each hour's share of the busiest."""
    cells: Sequence[Any]
    if not isinstance(given, str | os.PathLike):
        source, cells = "the given curve", list(given)
    elif (text := str(given).strip()).lower() in SHAPES:
        source, cells = f"the example curve {text.lower()}", SHAPES[text.lower()]
    elif re.fullmatch(r"[-+\d.,;%eE\s]*", text):
        source, cells = "the given curve", re.split(r"\s*[,;]\s*|\s+", text.strip(",;"))
    elif os.path.exists(os.path.expanduser(text)):
        source, cells = os.path.basename(text), _column(text)
    else:
        raise InputError(f"hourly: there is no curve or file {text[:200]!r}. {_FORMS}")
    if len(cells) not in (DAY_HOURS, WEEK_HOURS):
        raise InputError(f"hourly: {source} has {len(cells)} hours. {_FORMS}")
    loads = [_load(cell, source) for cell in cells]
    pointed = [cell for cell in cells if isinstance(cell, str) and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell)]
    if pointed and any(re.fullmatch(r"\d{3}", str(cell)) for cell in cells):  # such as 950, then 1.200
        raise InputError(f"hourly: {pointed[0]} may have a thousands point. Write {source} without those.")
    if not (peak := max(loads)):
        raise InputError(f"hourly: {source} is 0 in every hour. Give the busy hours a load.")
    return source, [load / peak for load in loads]


def _column(path: str) -> list[str]:
    rows = read_table(path, ("load", "hour"))
    if not rows or "load" not in rows[0]:
        raise InputError(f"{path} has no figures in a column named load. Name the column so.")
    for index, row in enumerate(rows if "hour" in rows[0] else []):
        hour = re.fullmatch(r"(\d{1,3})(?:[:.]00?)*", row["hour"])
        if not hour or int(hour[1]) not in (index, index % DAY_HOURS):
            raise InputError(
                f"{path} has hour {row['hour'][:20]!r} where {index % DAY_HOURS} is due. "
                "Give one row an hour, in order from 0 to 23; a week starts on Monday."
            )
    return [row["load"] for row in rows]


def _load(cell: Any, source: str) -> float:
    try:
        load = float(str(cell).removesuffix("%"))
    except ValueError:
        load = -1
    if not isfinite(load) or load < 0:
        raise InputError(
            f"hourly: {source} has {str(cell)[:20]!r}. Use plain numbers of 0 or more, like 1200.5."
        )
    return load
