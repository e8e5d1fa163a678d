"""Settings and memory figures from the start-up log of a server."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dsv41sim.engines.launch import LogFormat
from dsv41sim.engines.registry import all_engines
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, read_text
from dsv41sim.readers.launch.flags import call_values
from dsv41sim.readers.launch.interpret import reported
from dsv41sim.spec.scenario import DEFAULT_MODEL

MAX_LINE_CHARACTERS = 200_000
_NOISE = re.compile(r"\x1b\[[0-9;]{0,20}m")
_ENUM = re.compile(r"<\w+\.(\w+): [^<>]{0,300}>")
_OBJECT = re.compile(r"<[^<>]{0,300}>")
_FAILURES = ("OutOfMemoryError", "out of memory", "ValueError:", "RuntimeError:")


@dataclass(frozen=True)
class StartupLog:
    fields: dict[str, Any]  # of the scenario
    figures: dict[str, float]  # those that the log has, in bytes or tokens
    notes: list[str]
    has_arguments: bool  # then a field that it does not set was at its default


def read_log(path: PathLike, given: Mapping[str, Any] = {}) -> StartupLog:
    """The last start in a log. Sizes are per GPU, bar `host_bytes`. `given` has the fields set beside it."""
    text = _NOISE.sub("", read_text(path)).replace("\xa0", " ")
    formats = [(engine, log) for engine in all_engines() if (log := engine.launch.log)]
    for engine, log in formats:
        if any(mark in text for mark in (log.arguments_mark, *log.other_marks)):
            return _read(text, engine.name, log, given)
    titles = " or ".join(engine.title for engine, _ in formats)
    marks = " or ".join(f"`{log.arguments_mark}`" for _, log in formats)
    raise InputError(
        f"{path} is not a start-up log of {titles}: it has no {marks} line and no memory figures. "
        "Give the server's output from its first line."
    )


def _read(text: str, engine: str, log: LogFormat, given: Mapping[str, Any]) -> StartupLog:
    before, mark, after = text.rpartition(log.arguments_mark)
    values = _arguments(after) if mark else {}
    version = log.version(before[-5000:] + after[:MAX_LINE_CHARACTERS])
    fields, notes = _fields(engine, version, values, after, given)
    fields |= log.resolved(values, after)
    failures = [line for line in after.splitlines() if any(word in line for word in _FAILURES)]
    notes += [f"The log reports: {line.strip()[:240]}" for line in failures[:1]]
    figures = log.figures(after, fields.get("dp", 1))
    return StartupLog(fields, figures, notes, has_arguments=bool(mark))


def _arguments(after_mark: str) -> dict[str, Any]:
    line = after_mark[:MAX_LINE_CHARACTERS].partition("\n")[0].strip()
    return call_values(_OBJECT.sub("None", _ENUM.sub(r"'\1'", line)))


def _fields(
    engine: str, version: str | None, values: dict[str, Any], text: str, given: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    # SGLang names V4.1's architecture as V4's, so the parsers and Engram are what tell it.
    is_v41 = re.search(r"(?i)deepseek[-_]?v41|engram table", text)
    named = {"served_model_name": DEFAULT_MODEL} if is_v41 and not values.get("served_model_name") else {}
    reading = reported(engine, values | named, version, {"model": given["model"]} if "model" in given else {})
    for name, cause in reading.unread.items():
        raise InputError(f"The log does not say all that decides the answer: {cause}. Give --{name}.")
    fields: dict[str, Any] = reading.fields if values else {"engine": engine}
    if version:
        fields["engine_version"] = version
    # A log lists every setting, so those that are not modelled are not named.
    return fields, [note for note in reading.notes if not (note.startswith("Not modelled") or is_v41)]
