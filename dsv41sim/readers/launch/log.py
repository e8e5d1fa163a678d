"""Settings and memory figures from the start-up log of vLLM or SGLang."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, read_text
from dsv41sim.readers.launch.flags import call_values
from dsv41sim.readers.launch.interpret import reported
from dsv41sim.spec.scenario import DEFAULT_MODEL

MAX_LINE_CHARACTERS = 200_000
GIB = 2**30  # SGLang prints GiB as GB
_NUMBER = r"(-?\d[\d,]{0,18}(?:\.\d{1,9})?)"
_MARKS = {
    "vllm": ("non-default args:", "Available KV cache memory", "Model loading took", "KV cache size:"),
    "sglang": ("server_args=", "Load weight end", "DSV4 memory calculation", "max_total_num_tokens="),
}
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
    engine = next((name for name, marks in _MARKS.items() if any(mark in text for mark in marks)), None)
    if engine is None:
        raise InputError(
            f"{path} is not a start-up log of vLLM or SGLang: it has no `non-default args` or `server_args` "
            "line and no memory figures. Give the server's output from its first line."
        )
    before, mark, after = text.rpartition(_MARKS[engine][0])
    values = _arguments(after) if mark else {}
    versions = re.findall(
        r"(?:version | engine \(v)(\d+\.\d+\.\d+)", before[-5000:] + after[:MAX_LINE_CHARACTERS]
    )
    version = versions[0] if versions and engine == "vllm" else None
    fields, notes = _fields(engine, version, values, after if mark else text, given)
    failures = [line for line in after.splitlines() if any(word in line for word in _FAILURES)]
    notes += [f"The log reports: {line.strip()[:240]}" for line in failures[:1]]
    figures = _vllm_figures(after, fields.get("dp", 1)) if engine == "vllm" else _sglang_figures(after)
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
    if engine == "sglang" and "max_batched_tokens" in fields:  # logged after its division among the ranks
        fields["max_batched_tokens"] = values.get("chunked_prefill_size")
    for field, pattern in (
        ("max_context", r"Using max model len (\d{1,9})"),
        ("max_batched_tokens", r"enabled with max_num_batched_tokens=(\d{1,9})"),
    ):
        if found := re.findall(pattern, text):
            fields[field] = int(found[-1])
    # A log lists every setting, so those that are not modelled are not named.
    return fields, [note for note in reading.notes if not (note.startswith("Not modelled") or is_v41)]


def _numbers(pattern: str, text: str) -> list[float]:
    return [float(found.replace(",", "")) for found in re.findall(pattern.replace("#", _NUMBER), text)]


def _present(sizes_gib: dict[str, float | None], tokens: list[float]) -> dict[str, float]:
    figures = {name: size * GIB for name, size in sizes_gib.items() if size is not None}
    return figures | ({"logged_kv_tokens": min(tokens)} if tokens else {})


def _vllm_figures(text: str, dp: int) -> dict[str, float]:
    # The budget is estimated before warm-up, and settled after it.
    settled = _numbers(r"Memory after warmup: .{0,300}?KV cache blocks \(# GiB\)", text)
    # Each rank logs each of its tables, and DP replicas that share one each log it again.
    private = _numbers(r"pinned host memory: \d+ rows x \d+, # GiB per rank", text)
    shared = _numbers(r"pinned host memory: \d+ rows x \d+, # GiB shared across DP replicas", text)
    sizes = {
        "weights_bytes": max(_numbers("Model loading took # GiB", text), default=None),
        "kv_bytes": min(settled or _numbers("Available KV cache memory: # GiB", text), default=None),
        "graphs": max(_numbers(r"Graph capturing finished in \d+ secs, took # GiB", text), default=None),
        "host_bytes": sum(private) + sum(shared) / dp or None,
    }
    return _present(sizes, _numbers("KV cache size: # tokens", text))


def _sglang_figures(text: str) -> dict[str, float]:
    loaded: dict[str, float] = {}  # the model and its drafter each log a line on each rank
    for kind, size in re.findall(
        rf"Load weight end\..{{0,40}}?type=(\w+),.{{0,200}}?mem usage={_NUMBER}", text
    ):
        loaded[kind] = max(loaded.get(kind, 0), float(size.replace(",", "")))
    sizes = {
        "free_before_load": max(_numbers(r"Load weight begin\. avail mem=#", text), default=None),
        "weights_bytes": sum(loaded.values()) or None,
        "kv_bytes": min(_numbers("available_bytes=# GB", text), default=None),
        "window pool": max(_numbers("swa_fixed=# GB", text), default=None),
    }
    return _present(sizes, _numbers(r"(?:\bfull_token|max_total_num_tokens)=#", text))
