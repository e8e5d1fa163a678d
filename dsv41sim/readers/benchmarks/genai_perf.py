"""genai-perf and its successor aiperf: JSON, CSV and console tables."""

import re
from collections.abc import Iterable, Iterator
from math import inf
from pathlib import Path
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, read_json
from dsv41sim.readers.benchmarks.report import (
    EVEN_ARRIVALS,
    MS_PER_UNIT,
    UNSET,
    Report,
    console_rows,
    csv_rows,
    known,
    nested,
    optional,
)
from dsv41sim.readers.table import SEPARATORS

Metrics = dict[str, dict[str, Any]]  # by name in lower case: the unit, and each statistic

_HEADER = re.compile(rf'\b(?:metric|statistic)"? *([{SEPARATORS}│┃]) *"?avg\b', re.IGNORECASE)
_FOLDER_LOAD = re.compile(r"-(concurrency|request_rate)(\d+(?:\.\d+)?)(?=-|$)")
_INFERRED_LOAD = (
    "The file does not state its load: concurrency is request throughput times mean latency. "
    "--concurrency or --request-rate gives the real one."
)


def from_text(text: str, origin: PathLike) -> list[Report]:
    header = _HEADER.search(text)
    if not header:
        return []
    rows = console_rows(text) if header[1] in "|│┃" else csv_rows(text, header[1], origin)
    if header[1] == "|" and not re.search(r"^ *\|", text, re.MULTILINE):
        rows = csv_rows(text, "|", origin)
    runs: list[Metrics] = [{}]
    for table in _tables(rows):
        if "request latency" in table and "request latency" in runs[-1]:
            runs.append({})
        runs[-1] = table | runs[-1]
    config = _config_beside(Path(origin).expanduser().absolute()) if len(runs) == 1 else None
    return [_report(metrics, config, origin) for metrics in runs]


def _config_beside(path: Path) -> Any:
    """A CSV has no settings. Both tools write a JSON beside it, in a folder named after the load."""
    if not path.name.endswith(("_genai_perf.csv", "_aiperf.csv")):
        return None
    if (beside := path.with_suffix(".json")).is_file():
        return nested(read_json(beside), "input_config")
    return dict(_FOLDER_LOAD.findall(path.parent.name))


def from_json(document: dict[str, Any], origin: object) -> list[Report]:
    if not isinstance(document.get("request_throughput"), dict):
        return []
    metrics = {str(name).replace("_", " "): each for name, each in document.items() if isinstance(each, dict)}
    return [_report(metrics, document.get("input_config"), origin)]


def _tables(rows: Iterable[list[str]]) -> Iterator[Metrics]:
    """The CSV has several tables a run. On a console, a long name goes on in the next rows."""
    tables: list[tuple[list[str], list[list[str]]]] = []
    for row in rows:
        if row[0] in ("metric", "statistic"):
            tables.append((row[1:], []))
        elif tables and tables[-1][1] and not any(row[1:]):
            tables[-1][1][-1][0] += " " + row[0]
        elif tables:
            tables[-1][1].append(row)
    for columns, body in tables:
        metrics: Metrics = {}
        for label, *cells in body:
            name, _, unit = label.partition("(")
            statistics = {
                column: cell for column, cell in zip(columns, cells, strict=False) if cell not in UNSET
            }
            metrics.setdefault(name.strip(), {"unit": unit.strip(") ")} | statistics)
        yield metrics


def _report(metrics: Metrics, config: Any, origin: object) -> Report:
    def mean(metric: str) -> float:
        value = nested(metrics, metric, "value") or nested(metrics, metric, "avg")
        return optional(value, f"{origin}, {metric}") or 0

    def ms(metric: str, statistic: str) -> float | None:
        value, unit = nested(metrics, metric, statistic), str(nested(metrics, metric, "unit"))
        if value is not None and unit not in MS_PER_UNIT:
            raise InputError(f"{origin}: {metric} has no known unit. Give the tool's JSON or CSV file.")
        return optional(value, f"{origin}, {metric}", MS_PER_UNIT.get(unit, 1))

    done, per_second = mean("request count"), mean("request throughput")
    in_flight = per_second * (ms("request latency", "avg") or 0) / 1e3
    if not 0 < in_flight <= 1.1 * done < inf:
        raise InputError(f"{origin} lacks the request count, latency or throughput. Give the whole file.")
    figures = {
        "completed": done,
        "failed": mean("error request count"),
        "duration": done / per_second,
        "total_input_tokens": done * mean("input sequence length"),
        "total_output_tokens": done * mean("output sequence length"),
        "output_throughput": mean("output token throughput"),
        "mean_e2e_latency_ms": ms("request latency", "avg"),
        "median_ttft_ms": ms("time to first token", "p50"),
        "mean_ttft_ms": ms("time to first token", "avg"),
        # Their inter-token latency is a request's mean after its first token.
        "median_tpot_ms": ms("inter token latency", "p50"),
        "mean_tpot_ms": ms("inter token latency", "avg"),
    }
    load, notes = _stated_load(config, origin)
    if not load:
        load = {"max_concurrency": max(round(in_flight), 1)}
        notes = (_INFERRED_LOAD,)
    listed = nested(config, "model_names") or nested(config, "endpoint", "model_names")
    names = tuple(listed) if isinstance(listed, list) else (listed,)
    return Report(known(figures) | load, notes=notes, model_names=names)


def _stated_load(config: Any, origin: object) -> tuple[dict[str, float], tuple[str, ...]]:
    phases = nested(config, "phases")
    load = (
        nested(config, "perf_analyzer", "stimulus")
        or nested(config, "loadgen")
        or (phases[-1] if isinstance(phases, list) and phases else config)
    )
    if isinstance(load, dict) and ("fixed_schedule" in load or load.get("type") == "fixed_schedule"):
        raise InputError(f"{origin} replays a trace, which has no one load. Give a run at a fixed load.")
    rate = optional(nested(load, "request_rate") or nested(load, "rate"), f"{origin}, request_rate")
    clients = optional(nested(load, "concurrency"), f"{origin}, concurrency")
    even = rate and (nested(config, "perf_analyzer") or nested(load, "type") == "constant")
    return known({"request_rate": rate, "max_concurrency": clients}), (EVEN_ARRIVALS,) if even else ()
