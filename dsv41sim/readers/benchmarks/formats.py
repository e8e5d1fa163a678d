"""The benchmark tools' JSON, console text and CSV, each as the same few named figures."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import isnan
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.readers.command import interpret, preset_in
from dsv41sim.readers.shell import LaunchLine
from dsv41sim.readers.table import SEPARATORS, clean_cell
from dsv41sim.spec.record import plain_key
from dsv41sim.spec.scenario import Scenario

# Each figure, then its other JSON keys and its console labels in lower case.
_SPELLINGS = {
    "completed": ("successful requests",),
    "failed": ("failed requests",),
    "duration": ("benchmark duration (s)",),
    "request_rate": ("request rate configured (rps)", "traffic request rate"),
    "max_concurrency": ("maximum request concurrency", "max request concurrency", "max reqeuest concurrency"),
    "total_input_tokens": ("total input tokens",),
    "total_output_tokens": ("total generated tokens",),
    "output_throughput": ("output token throughput (tok/s)",),
    "median_ttft_ms": ("median ttft (ms)",),
    "mean_ttft_ms": ("mean ttft (ms)",),
    "median_tpot_ms": ("median tpot (ms)",),
    "mean_tpot_ms": ("mean tpot (ms)",),
    "median_e2e_latency_ms": ("median_e2el_ms", "median e2el (ms)", "median e2e latency (ms)"),
    "mean_e2e_latency_ms": ("mean_e2el_ms", "mean e2el (ms)", "mean e2e latency (ms)"),
    "accept_length": ("spec_decode_acceptance_length", "accept length", "acceptance length"),
    "drafts": ("spec_decode_num_drafts",),
    "drafted_tokens": ("spec_decode_draft_tokens", "draft tokens"),
}
_FIGURE = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others)}
# SGLang's server settings that mean the same once resolved as on its command line.
_SERVER_KEYS = (
    "model_path", "tp_size", "pp_size", "dp_size", "attn_dp_size", "ep_size", "enable_dp_attention",
    "ep_num_redundant_experts", "context_length", "enable_decoder_swa_bounded_replay",
    "speculative_algorithm", "speculative_num_draft_tokens",
)  # fmt: skip
_UNSET = ("", "none", "not set", "n/a")
_CONSOLE_TITLE = re.compile(r"=\s*serving benchmark result\s*=", re.IGNORECASE)
_CONSOLE_LINE = re.compile(r"([a-z][a-z0-9 ()/]{0,60}):[ \t]+(not set|\S+)[ \t]*$", re.MULTILINE)
_AIPERF_HEADER = re.compile(rf'\bmetric"? *([{SEPARATORS}│┃]) *"?avg\b', re.IGNORECASE)
_JSON_START = re.compile(r"\s*(\{|\[\s*[\[\]{])")
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


@dataclass(frozen=True)
class Report:
    """One run: `figures` by the names above, and any scenario `fields` that it states outright."""

    figures: dict[str, float]
    fields: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def tool_reports(text: str, origin: object) -> list[Report] | None:
    """The runs in a tool's output, or None where `text` is no tool's."""
    blocks = _CONSOLE_TITLE.split(text)[1:]
    if blocks:
        return [_console(block.lower(), origin) for block in blocks]
    if _JSON_START.match(text):
        return [_json(document, origin) for document in _documents(text, origin)]
    header = _AIPERF_HEADER.search(text)
    return [_aiperf(text, header[1], origin)] if header else None


def number(value: Any, origin: object) -> float:
    text = str(value).strip()
    if _GROUPED.fullmatch(text) and text.count(",") == 1 and "." not in text:
        readings = f"{text.replace(',', '')} or {text.replace(',', '.')}"
        raise InputError(f"{origin}: {text} could be {readings}. Write whichever is meant.")
    try:
        parsed = float(text.replace(",", "") if _GROUPED.fullmatch(text) else text)
    except ValueError:
        parsed = float("nan")
    if isnan(parsed) or parsed < 0:
        raise InputError(f"{origin}: {text[:40]!r} is not a number of 0 or more. Write it like 1234.5.")
    return parsed


def _report(values: Mapping[str, Any], origin: object) -> Report:
    known = {_FIGURE[key]: value for key, value in values.items() if key in _FIGURE}
    if known.get("request_rate") == "trace":
        raise InputError(f"{origin} replays a trace, which has no one load. Give a run at a fixed load.")
    figures = {k: number(v, f"{origin}, {k}") for k, v in known.items() if str(v).lower() not in _UNSET}
    # vllm bench serve reaches any server through its openai backends, so those name no engine.
    engine = str(values.get("backend")).partition("-")[0]
    return Report(figures, {"engine": engine} if engine in ("vllm", "sglang") else {})


def _console(block: str, origin: object) -> Report:
    # The first of a repeated label counts: a steady-state summary may follow the whole run's.
    pairs = reversed(_CONSOLE_LINE.findall(block))
    return _report({label.strip(): value for label, value in pairs}, origin)


def _documents(text: str, origin: object) -> Iterator[Any]:
    """One JSON object, a list of them, or several in a row as JSONL and `--append-result` leave them."""
    decoder, gap, position = json.JSONDecoder(), re.compile(r"\s*"), 0
    while (position := gap.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            document, position = decoder.raw_decode(text, position)
        except RecursionError:
            raise InputError(f"{origin} is nested too deeply. Check that it is the right file.") from None
        except ValueError as error:
            raise InputError(f"{origin} is not valid JSON: {error}. Check that it is whole.") from None
        yield from document if isinstance(document, list) and document else [document]


def _json(document: Any, origin: object) -> Report:
    if not isinstance(document, dict) or "completed" not in document:
        raise InputError(
            f"{origin} is JSON, but no result of vllm bench serve or SGLang. For aiperf, give its CSV."
        )
    values = {plain_key(key): value for key, value in document.items()}
    report = _report(values, origin)
    # `vllm bench serve --metadata gpu=b200 tp=4` adds fields. These keys are the tools' own.
    own = ("concurrency", "request_rate", "accept_length", "model")
    stated = {key: value for key, value in values.items() if key in Scenario.model_fields and key not in own}
    return Report(report.figures, report.fields | _served(values) | stated)


def _served(values: Mapping[str, Any]) -> dict[str, Any]:
    """The model that vLLM's result names, or the deployment that SGLang's records."""
    info = values.get("server_info")
    if isinstance(info, dict) and "tp_size" in info:
        given = {key: info[key] for key in _SERVER_KEYS if info.get(key)}
        flags = {"--" + key.replace("_", "-"): value for key, value in given.items()}
        return interpret(LaunchLine("sglang", None, flags, {})).fields
    preset = preset_in(f"{values.get('model_id')} {values.get('tokenizer_id')}")
    return {"model": preset} if preset else {}


def _aiperf(text: str, separator: str, origin: object) -> Report:
    cells = _aiperf_cells(text, separator, origin)

    def figure(metric: str, *columns: str) -> float | None:
        found = [cells[metric, column] for column in columns if (metric, column) in cells]
        return number(found[0], f"{origin}, {metric}") if found else None

    def total(metric: str) -> float:
        return figure(metric, "value", "avg") or 0

    done, per_second = total("request count"), total("request throughput")
    # aiperf's inter-token latency is a request's mean after its first token, which is TPOT.
    figures = {
        "completed": done,
        "failed": total("error request count"),
        "duration": done / per_second if per_second else None,
        "total_input_tokens": done * total("input sequence length"),
        "total_output_tokens": done * total("output sequence length"),
        "output_throughput": total("output token throughput"),
        "median_ttft_ms": figure("time to first token", "p50"),
        "mean_ttft_ms": figure("time to first token", "avg"),
        "median_tpot_ms": figure("inter token latency", "p50"),
        "mean_tpot_ms": figure("inter token latency", "avg"),
    }
    in_flight = per_second * total("request latency") / 1e3
    if not 0 < in_flight <= 1.1 * done:
        raise InputError(
            f"{origin} lacks aiperf's request count, latency or throughput. Give the whole file."
        )
    figures["max_concurrency"] = max(round(in_flight), 1)
    note = "aiperf does not state its load: concurrency is request throughput times mean latency."
    return Report({name: value for name, value in figures.items() if value is not None}, notes=(note,))


def _aiperf_cells(text: str, separator: str, origin: object) -> dict[tuple[str, str], str]:
    """Cells by metric, without its unit, and column. The CSV has several tables; the console has one."""
    if separator in "│┃":
        text, separator = re.sub("[│┃]", "|", text), "|"
    try:
        rows = list(csv.reader(text.lower().splitlines(), delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{origin} is not valid CSV: {error}. Check its quotes.") from None
    cells: dict[tuple[str, str], str] = {}
    columns: list[str] = []
    for row in ([clean_cell(cell, separator) for cell in row] for row in rows):
        if "metric" in row:
            columns = row
            continue
        named = dict(zip(columns, row, strict=False))
        metric = named.get("metric", "").partition("(")[0].strip()
        cells = {(metric, column): cell for column, cell in named.items() if cell not in _UNSET} | cells
    return cells
