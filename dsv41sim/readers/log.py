"""Settings and memory figures from the start-up log of vLLM or SGLang."""

import re
from dataclasses import dataclass
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, read_text
from dsv41sim.readers.command import interpret, preset_in
from dsv41sim.readers.shell import MAX_CHARACTERS, LaunchLine, call_settings
from dsv41sim.spec.flags import Settings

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
# A log lists every setting, so only those that size the cache by other rules are named.
_PINS = ("--max-total-tokens", "--kv-cache-memory-bytes", "--num-gpu-blocks-override", "--cpu-offload-gb")


@dataclass(frozen=True)
class StartupLog:
    fields: dict[str, Any]  # of the scenario
    figures: dict[str, float]  # those that the log has, in bytes or tokens
    notes: list[str]
    has_arguments: bool  # then a field that it does not set was at its default


def read_log(path: PathLike) -> StartupLog:
    """The last start in a log. Sizes are per GPU, bar `host_bytes`."""
    text = _NOISE.sub("", read_text(path))
    engine = next((name for name, marks in _MARKS.items() if any(mark in text for mark in marks)), None)
    if engine is None:
        raise InputError(
            f"{path} is not a start-up log of vLLM or SGLang: it has no `non-default args` or `server_args` "
            "line and no memory figures. Give the server's output from its first line."
        )
    before, mark, after = text.rpartition(_MARKS[engine][0])
    settings = _settings(after) if mark else {}
    versions = re.findall(r"(?:version | engine \(v)(\d+\.\d+\.\d+)", before[-5000:] + after[:MAX_CHARACTERS])
    fields = _fields(engine, versions[0] if versions and engine == "vllm" else None, settings, text)
    notes = [f"Not modelled, and changes the cache's size: {name}." for name in _PINS if settings.get(name)]
    if not mark:
        notes.append("The log has no line of arguments; give the server's with --command.")
    failures = [line for line in after.splitlines() if any(word in line for word in _FAILURES)]
    notes += [f"The log reports: {line.strip()[:240]}" for line in failures[:1]]
    figures = _vllm_figures(after) if engine == "vllm" else _sglang_figures(after)
    return StartupLog(fields, figures, notes, has_arguments=bool(mark))


def _settings(after_mark: str) -> Settings:
    line = after_mark[:MAX_CHARACTERS].partition("\n")[0].strip()
    return call_settings(_OBJECT.sub("None", _ENUM.sub(r"'\1'", line)))


def _fields(engine: str, version: str | None, settings: Settings, text: str) -> dict[str, Any]:
    fields = interpret(LaunchLine(engine, version, settings, {})).fields
    if not settings:
        fields = {name: value for name, value in fields.items() if name.startswith("engine")}
    if engine == "sglang" and "max_batched_tokens" in fields:  # logged after its division among the ranks
        fields["max_batched_tokens"] = settings.get("--chunked-prefill-size")
    for field, pattern in (
        ("max_context", r"Using max model len (\d{1,9})"),
        ("max_batched_tokens", r"enabled with max_num_batched_tokens=(\d{1,9})"),
    ):
        if found := re.findall(pattern, text):
            fields[field] = int(found[-1])
    # SGLang names V4.1's architecture as V4's, so the served name and the parsers are looked at first.
    named = preset_in(str(settings.get("--served-model-name", "")))
    v41 = re.search(r"(?i)deepseek[-_]?v41|engram table", text)
    model = fields.get("model") or named or ("deepseek-v4.1-flash" if v41 else None)
    return fields | ({"model": model} if model else {})


def _numbers(pattern: str, text: str) -> list[float]:
    return [float(found.replace(",", "")) for found in re.findall(pattern.replace("#", _NUMBER), text)]


def _present(sizes_gib: dict[str, float | None], tokens: list[float]) -> dict[str, float]:
    figures = {name: size * GIB for name, size in sizes_gib.items() if size is not None}
    return figures | ({"logged_kv_tokens": min(tokens)} if tokens else {})


def _vllm_figures(text: str) -> dict[str, float]:
    sizes = {
        "weights_bytes": max(_numbers("Model loading took # GiB", text), default=None),
        "kv_bytes": min(_numbers("Available KV cache memory: # GiB", text), default=None),
        "graphs": max(_numbers(r"Graph capturing finished in \d+ secs, took # GiB", text), default=None),
        # One line for each table on each rank.
        "host_bytes": sum(_numbers(r"pinned host memory: \d+ rows x \d+, # GiB per rank", text)) or None,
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
