"""guidellm: JSON, YAML, CSV and console tables, with one run for each step of a sweep.

Its time per output token includes the first token, so its inter-token latency is what we call TPOT.
Rates count every request's tokens, since a run that is cut off by the clock leaves many unfinished.
"""

import re
from collections.abc import Iterator
from itertools import accumulate
from math import inf
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.readers.benchmarks.report import (
    EVEN_ARRIVALS,
    Report,
    console_rows,
    csv_rows,
    known,
    nested,
    optional,
)
from dsv41sim.readers.table import SEPARATORS

Cells = dict[str, str]  # by the three rows of the header, joined with slashes

_CSV_HEADER = re.compile(rf'^"?run info"? *([{SEPARATORS}])', re.IGNORECASE | re.MULTILINE)
_CONSOLE_HEADER = re.compile(r"\| Benchmark +\|")
_STATUSES = ("successful", "incomplete", "errored")


def from_json(document: dict[str, Any], origin: object) -> list[Report]:
    benchmarks = document.get("benchmarks")
    return [_json_run(benchmark, origin) for benchmark in benchmarks] if isinstance(benchmarks, list) else []


def from_text(text: str, origin: object) -> list[Report]:
    if header := _CSV_HEADER.search(text):
        rows = csv_rows(text[header.start() :], header[1], origin)
        names = ["/".join(parts).rstrip("/") for parts in zip(*rows[:3], strict=False)]
        runs = [row for row in rows[3:] if row not in rows[:3]]
        return [_csv_run(dict(zip(names, row, strict=False)), origin) for row in runs]
    return (
        [_console_run(cells, origin) for cells in _console_cells(text)]
        if _CONSOLE_HEADER.search(text)
        else []
    )


def _json_run(benchmark: Any, origin: object) -> Report:
    def statistic(
        metric: str, name: str = "mean", status: str = "successful", scale: float = 1
    ) -> float | None:
        return optional(nested(benchmark, "metrics", metric, status, name), f"{origin}, {metric}", scale)

    def of_all(metric: str) -> float | None:
        return statistic(metric, status="total") or statistic(metric)

    totals = nested(benchmark, "metrics", "request_totals") or nested(benchmark, "request_totals")
    done, unfinished, failed = (
        optional(nested(totals, name), f"{origin}, {name}") or 0 for name in _STATUSES
    )
    figures = {
        "completed": done,
        "unfinished": unfinished,
        "failed": failed,
        "duration": optional(nested(benchmark, "duration"), f"{origin}, duration"),
        "total_input_tokens": statistic("prompt_token_count", scale=done),
        "total_output_tokens": statistic("output_token_count", scale=done),
        "input_throughput": of_all("prompt_tokens_per_second"),
        "output_throughput": of_all("output_tokens_per_second"),
        "mean_e2e_latency_ms": statistic("request_latency", scale=1e3),
    }
    for name in ("mean", "median"):
        figures[f"{name}_ttft_ms"] = statistic("time_to_first_token_ms", name)
        figures[f"{name}_tpot_ms"] = statistic("inter_token_latency_ms", name)
    strategy = nested(benchmark, "config", "strategy") or nested(benchmark, "args", "strategy")
    kind = str(nested(strategy, "type_")).strip().lower()
    size = nested(strategy, {"concurrent": "streams", "throughput": "max_concurrency"}.get(kind, "rate"))
    figures["max_concurrency"] = optional(nested(strategy, "max_concurrency"), f"{origin}, max_concurrency")
    model = nested(benchmark, "config", "backend", "model") or nested(benchmark, "worker", "backend_model")
    return _report(figures, f"{kind}@{size or ''}", of_all("request_concurrency"), model, origin)


def _csv_run(cells: Cells, origin: object) -> Report:
    def cell(name: str, scale: float = 1) -> float | None:
        return optional(cells.get(name), f"{origin}, {name}", scale)

    def of_all(group: str, name: str) -> float | None:
        return sum(cell(f"{group}/{status} {name}/mean") or 0 for status in _STATUSES) or None

    done, unfinished, failed = (cell(f"request counts/{status}") or 0 for status in _STATUSES)
    figures = {
        "completed": done,
        "unfinished": unfinished,
        "failed": failed,
        "duration": cell("timings/duration/sec"),
        "total_input_tokens": cell("token metrics/successful input tokens/mean", done),
        "total_output_tokens": cell("token metrics/successful output tokens/mean", done),
        "input_throughput": of_all("token throughput", "input tokens/sec"),
        "output_throughput": of_all("token throughput", "output tokens/sec"),
        "mean_e2e_latency_ms": cell("request latency/successful sec/mean", 1e3),
    }
    for name in ("mean", "median"):
        figures[f"{name}_ttft_ms"] = cell(f"time to first token/successful ms/{name}")
        figures[f"{name}_tpot_ms"] = cell(f"inter token latency/successful ms/{name}")
    model = re.search(r'"model": "([^"]*)"', cells.get("run info/backend", ""))
    in_flight = of_all("server throughput", "concurrency")
    return _report(figures, cells.get("benchmark/strategy", ""), in_flight, model and model[1], origin)


def _console_cells(text: str) -> list[Cells]:
    """Each table has three rows of header and then a row a run. The run summary comes first."""
    runs: list[Cells] = []
    header: list[list[str]] = []
    first = place = 0
    for row in console_rows(text):
        if row[0] == "benchmark":
            first = len(runs) if "timings" in row else first
            header, place = [], first
        elif not header or len(row) != len(header[0]):
            continue
        if len(header) < 3:
            spanned: Iterator[str] = accumulate(row, lambda left, cell: cell or left)
            header.append(list(spanned))
            continue
        if place == len(runs):
            runs.append({})
        names = map("/".join, zip(*header, strict=True))
        runs[place] = dict(zip(names, row, strict=True)) | {"strategy": row[0]} | runs[place]
        place += 1
    return runs


def _console_run(cells: Cells, origin: object) -> Report:
    def cell(name: str, scale: float = 1) -> float | None:
        return optional(cells.get(name, "").partition("±")[0], f"{origin}, {name}", scale)

    output_tokens, per_request = cell("output tokens/comp/tot"), cell("output tok/per req/mdn")
    figures = {
        "completed": cell("requests/comp/tot") or (output_tokens or 0) // (per_request or inf),
        "unfinished": cell("requests/inc/tot"),
        "failed": cell("requests/err/tot"),
        "duration": cell("timings/dur/sec"),
        "total_input_tokens": cell("input tokens/comp/tot"),
        "total_output_tokens": output_tokens,
        "input_throughput": cell("input tokens/per sec/mean"),
        "output_throughput": cell("output tokens/per sec/mean"),
        "mean_e2e_latency_ms": cell("request latency/sec/mean", 1e3),
    }
    for name, label in (("mean", "mean"), ("median", "mdn")):
        figures[f"{name}_ttft_ms"] = cell(f"ttft/ms/{label}")
        figures[f"{name}_tpot_ms"] = cell(f"itl/ms/{label}")
    return _report(figures, cells["strategy"], cell("requests/concurrency/mean"), None, origin)


def _report(
    figures: dict[str, float | None], strategy: str, in_flight: float | None, model: object, origin: object
) -> Report:
    """`strategy` is as guidellm prints it, such as `concurrent@8` or `poisson@2.50`."""
    kind, _, stated = strategy.replace("unlimited", "").partition("@")
    size = 1 if kind == "synchronous" else optional(stated, f"{origin}, strategy")
    notes = [EVEN_ARRIVALS] if kind == "constant" else []
    if kind not in ("synchronous", "concurrent", "throughput", "constant", "poisson"):
        raise InputError(f"{origin}: the strategy {kind[:40]!r} has no one load. Give a run at a fixed load.")
    if kind in ("constant", "poisson") and size:
        figures["request_rate"] = size
    elif size:
        figures["max_concurrency"] = size
    elif in_flight and in_flight < inf:
        figures["max_concurrency"] = max(round(in_flight), 1)
        notes = ["The run does not state its load: concurrency is the mean number of requests in flight."]
    else:
        raise InputError(f"{origin} does not show the load of its {kind} run. Give the whole result.")
    return Report(known(figures), notes=tuple(notes), model_names=(model,))
