"""Settings and memory figures from the start-up log of a server."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from dsv41sim.engines.base import Engine
from dsv41sim.engines.launch import LogFormat, logged_numbers
from dsv41sim.engines.registry import all_engines
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, read_text
from dsv41sim.readers.launch.flags import call_values
from dsv41sim.readers.launch.interpret import complete, reported
from dsv41sim.spec.gpu import GIB, gpu_names, load_gpu
from dsv41sim.spec.scenario import DEFAULT_MODEL

MAX_LINE_CHARACTERS = 200_000
MAX_SERVERS = 256
CAPACITY_MARGIN = 0.02  # the driver keeps up to this share of a GPU's memory from programs
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")
# What `docker compose logs` and `kubectl logs --prefix` put before each container's lines.
_SOURCE = re.compile(r"([a-z][\w.-]{0,80}) {1,80}\| |\[pod/([\w./-]{1,200})\] ")
_ENUM = re.compile(r"<\w+\.(\w+): [^<>]{0,300}>")
_OBJECT = re.compile(r"<[^<>]{0,300}>")
_GPU_NAME = re.compile(r"(?:NVIDIA|Instinct)[ _]([A-Z]{1,2}\d{2,3}X?(?:-3e)?)(?![\dA-Za-z]|[ _](?:NVL|PCIe))")
_AMD = re.compile(r"\[rocm\.py|\[aiter\]|HIP out of memory")
_OUT_OF_MEMORY = re.compile(r"OutOfMemoryError|out of memory")
_SERVING = re.compile(r"startup complete|ready to roll|throughput|HTTP/1")
_CAPACITY = r"(?:total capacity of |Free memory on device [\w: ]{0,10}\([\d.]{1,9}/)# GiB"
# A logged count of tokens already has their effect in it.
_MEASURED = ("unexplained_bytes", "swa_prefix_tails", "max_kv_tokens")


@dataclass(frozen=True)
class StartupLog:
    fields: dict[str, Any]  # of the scenario
    figures: dict[str, float]  # those that the log has, in bytes or tokens
    notes: list[str]
    has_arguments: bool  # then a field that it does not set was at its default
    unlogged: Mapping[str, tuple[str, ...]]  # fields that it may not show, and their values
    gpus: tuple[str, ...] = ()  # the presets that its words allow; empty if it has no such words
    died_starting: bool = False  # for want of memory


def read_log(path: PathLike, given: Mapping[str, Any] = {}, server: object = None) -> StartupLog:
    """The last start in a log. Sizes are per GPU, bar `host_bytes`. `given` has the fields set beside it."""
    starts = _starts(path)
    if server is not None and len(starts) > 1:
        wanted = str(server).strip().lower()
        named = [name for name in starts if name == wanted] or [name for name in starts if wanted in name]
        if not named:
            raise InputError(
                f"The log has no server {wanted[:40]!r}. Give --server one of: {_listed(starts)}."
            )
        starts = {name: starts[name] for name in named}
    if len(starts) > MAX_SERVERS:
        raise InputError(f"The log holds over {MAX_SERVERS} servers. Give one server's output.")
    logs = []
    for engine, log, text in starts.values():
        try:
            logs.append(_read(text, engine, log, given))
        except InputError:
            if len(starts) == 1:
                raise
    if len(logs) < len(starts) or any(_typed(each) != _typed(logs[0]) for each in logs):
        raise InputError(f"The log holds different servers ({_listed(starts)}). Choose one with --server.")
    return max(logs, key=lambda each: len(each.figures))


def _typed(log: StartupLog) -> dict[str, Any]:
    """What replicas agree in, even if one's output stops before the limits that the engine settles on."""
    return {
        name: value for name, value in log.fields.items() if name not in ("max_context", "max_batched_tokens")
    }


def _listed(names: Mapping[str, object]) -> str:
    return ", ".join(name or "unnamed" for name in list(names)[:12])


def _starts(path: PathLike) -> dict[str, tuple[Engine, LogFormat, str]]:
    """The output of each container that logs a server's arguments, or else of each that logs its memory."""
    formats = [(engine, log) for engine in all_engines() if (log := engine.launch.log)]
    texts = _by_container(read_text(path))
    for with_arguments in (True, False):
        starts = {
            name: (engine, log, text)
            for engine, log in reversed(formats)
            for name, text in texts.items()
            if any(mark in text for mark in ([log.arguments_mark] if with_arguments else log.other_marks))
        }
        if starts:
            return starts
    titles = " or ".join(engine.title for engine, _ in formats)
    marks = " or ".join(f"`{log.arguments_mark}`" for _, log in formats)
    raise InputError(
        f"{path} is not a start-up log of {titles}: it has no {marks} line and no memory figures. "
        "Give the server's output from its first line."
    )


def _by_container(text: str) -> dict[str, str]:
    lines = defaultdict(list)
    for line in _COLOUR.sub("", text).replace("\xa0", " ").splitlines():
        source = _SOURCE.match(line)
        message = line[source.end() :] if source else line
        lines[(source[1] or source[2]).lower() if source else ""].append(_unwrapped(message))
    return {name: "\n".join(each) for name, each in lines.items()}


def _unwrapped(line: str) -> str:
    """The message of a JSON record, as Docker's driver and the engines' JSON loggers write it."""
    if line.startswith('{"'):
        with contextlib.suppress(ValueError, RecursionError):
            record = json.loads(line)
            return _COLOUR.sub(
                "", str(record.get("log") or record.get("message") or record.get("MESSAGE"))
            ).rstrip()
    return line


def _read(text: str, engine: Engine, log: LogFormat, given: Mapping[str, Any]) -> StartupLog:
    before, mark, after = text.rpartition(log.arguments_mark)
    values = log.as_typed(_arguments(after), after) if mark else {}
    version = log.version(before[-5000:] + after[:MAX_LINE_CHARACTERS])
    # SGLang names V4.1's architecture as V4's, so the parsers and Engram are what tell it.
    is_v41 = re.search(r"(?i)deepseek[-_]?v41|engram table", after)
    named = {"served_model_name": DEFAULT_MODEL} if is_v41 and not values.get("served_model_name") else {}
    reading = reported(
        engine.name, values | named, version, {"model": given["model"]} if "model" in given else {}
    )
    fields: dict[str, Any] = reading.fields if values else {"engine": engine.name}
    fields |= log.resolved(values, after) | ({"engine_version": version} if version else {})
    figures = log.figures(after, fields.get("dp", 1))
    settled = {
        *given,
        *fields.keys() & {"max_batched_tokens"},
        *(_MEASURED if "logged_kv_tokens" in figures else ()),
    }
    complete(
        replace(reading, unread={name: why for name, why in reading.unread.items() if name not in settled}),
        "log",
    )
    # A log lists every setting, so those that are not modelled are not named.
    notes = [note for note in reading.notes if not (note.startswith("Not modelled") or is_v41)]
    died = _OUT_OF_MEMORY.search(after) is not None and not _SERVING.search(after)
    return StartupLog(fields, figures, notes + _failure(after), bool(mark), log.unlogged, _gpus(text), died)


def _arguments(after_mark: str) -> dict[str, Any]:
    line = after_mark[:MAX_LINE_CHARACTERS].partition("\n")[0].strip()
    line = line[: max(line.rfind("}"), line.rfind(")")) + 1]  # Ray adds a count of repeats
    return call_values(_OBJECT.sub("None", _ENUM.sub(r"'\1'", line)))


def _failure(text: str) -> list[str]:
    """An error's own words are not repeated, since they may hold a secret."""
    if _OUT_OF_MEMORY.search(text):
        return ["The log reports that the server ran out of memory."]
    return [f"The log reports a {error}." for error in ("ValueError", "RuntimeError") if f"{error}:" in text]


def _gpus(text: str) -> tuple[str, ...]:
    """Errors state the GPU's memory, some lines its name, and AMD's libraries their own."""
    named = {name.lower() for name in _GPU_NAME.findall(text)} & set(gpu_names())
    capacities_gib, is_amd = logged_numbers(_CAPACITY, text), _AMD.search(text)
    if len(named) == 1 or not (capacities_gib or is_amd):
        return tuple(named) if len(named) == 1 else ()
    gpus = [gpu for gpu in map(load_gpu, gpu_names()) if gpu.is_amd or not is_amd]
    for capacity_gib in capacities_gib[:1]:
        gpus = [gpu for gpu in gpus if abs(capacity_gib * GIB / gpu.memory_bytes - 1) < CAPACITY_MARGIN]
    return tuple(gpu.name for gpu in gpus)
