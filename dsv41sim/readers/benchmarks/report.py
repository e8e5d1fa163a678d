"""A run as a benchmark tool reports it, and what reading any tool's output takes."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import isnan
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.readers.table import clean_cell

UNSET = ("", "none", "not set", "n/a", "-", "--", "—", "nan")
MS_PER_UNIT = {"ns": 1e-6, "us": 1e-3, "ms": 1, "s": 1e3, "sec": 1e3}
EVEN_ARRIVALS = "The requests were sent at even gaps, and are fitted as random arrivals, which queue more."
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_BARS = re.compile("[|│┃]")
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


@dataclass(frozen=True)
class ServerInfo:
    """The settings that a tool copied from the server, under its engine's names."""

    engine: str
    settings: dict[str, Any]


@dataclass(frozen=True)
class Report:
    """One run: its `figures`, and any scenario `fields` that it states outright.

    The figures are `completed`, `failed`, `unfinished`, `duration` (s), `request_rate`, `max_concurrency`,
    `total_{input,cached,output}_tokens`, `{input,output}_throughput`,
    `{mean,median}_{ttft,tpot,e2e_latency}_ms`, `accept_length`, `drafts` and `drafted_tokens`.
    TPOT is a request's mean gap after its first token.
    """

    figures: dict[str, float]
    fields: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    model_names: tuple[object, ...] = ()  # where the tool records the model's id or path
    server: ServerInfo | None = None


def number(value: Any, origin: object) -> float:
    text = str(value).strip()
    if _GROUPED.fullmatch(text) and text.count(",") == 1 and "." not in text:
        readings = f"{text.replace(',', '')} or {text.replace(',', '.')}"
        raise InputError(f"{origin}: {text} could be {readings}. Write whichever is meant.")
    try:
        parsed = float(text.replace(",", "") if _GROUPED.fullmatch(text) else text)
    except ValueError:
        parsed = float("nan")
    if text.endswith("…"):
        raise InputError(f"{origin}: the terminal cut {text[:40]!r} short. Give the tool's JSON or CSV file.")
    if isnan(parsed) or parsed < 0:
        raise InputError(f"{origin}: {text[:40]!r} is not a number of 0 or more. Write it like 1234.5.")
    return parsed


def optional(value: Any, origin: object, scale: float = 1) -> float | None:
    return None if str(value).strip().lower() in UNSET else scale * number(value, origin)


def known(figures: Mapping[str, float | None]) -> dict[str, float]:
    return {name: value for name, value in figures.items() if value is not None}


def nested(document: Any, *keys: str) -> Any:
    """The value under these keys, or None."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def console_rows(text: str) -> Iterator[list[str]]:
    """The cells of every row drawn with bars, in lower case. A cell that spans columns leaves empty ones."""
    for line in _COLOURS.sub("", text).lower().splitlines():
        cells = [cell.strip() for cell in _BARS.split(line)[1:-1]]
        if len(cells) > 1 and "".join(cells).strip("=-+:"):
            yield cells


def csv_rows(text: str, separator: str, origin: object) -> list[list[str]]:
    """The rows that are not empty, in lower case."""
    try:
        rows = list(csv.reader(io.StringIO(text.lower()), delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{origin} is not valid CSV: {error}. Check its quotes.") from None
    return [[clean_cell(cell, separator) for cell in row] for row in rows if "".join(row).strip()]
