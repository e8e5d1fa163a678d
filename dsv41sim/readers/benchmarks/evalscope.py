"""`evalscope perf`: `benchmark_summary.json`, its log's tables, and a sweep's `performance_summary.txt`.

Its TPOT is ours. Its ITL is the gap between chunks, which may hold several tokens, and is not read.
"""

import re
from pathlib import Path
from typing import Any

from dsv41sim.files import PathLike, read_json
from dsv41sim.readers.benchmarks.report import (
    MS_PER_UNIT,
    Report,
    console_rows,
    known,
    nested,
    optional,
)

Values = dict[str, Any]  # by label in lower case; a median's label starts with `p50`

# Each figure's labels: the current one, then those of older releases and of other tables.
_LABELS = {
    "duration": ("test duration (s)", "time taken for tests (s)"),
    "max_concurrency": ("concurrency", "number of concurrency"),
    "request_rate": ("request rate (req/s)",),
    "completed": ("success requests", "succeed requests"),
    "failed": ("failed requests",),
    "output_throughput": ("output throughput (tok/s)", "output token throughput (tok/s)"),
    "input_tokens": ("avg input tokens", "average input tokens per request"),
    "output_tokens": ("avg output tokens", "average output tokens per request"),
    "cached_percent": ("kv cache hit rate (%)", "avg cache hit (%)"),
}
# The same for times, whose labels end in a unit.
_TIMES = {
    "mean_ttft_ms": ("avg ttft", "ttft", "average time to first token"),
    "mean_tpot_ms": ("avg tpot", "tpot", "average time per output token"),
    "mean_e2e_latency_ms": ("avg latency", "average latency"),
    "median_ttft_ms": ("p50 ttft",),
    "median_tpot_ms": ("p50 tpot",),
}
_MARK = re.compile(r"test duration \(s\)|time taken for tests|per-request metrics", re.IGNORECASE)


def from_json(document: dict[str, Any], path: PathLike) -> list[Report]:
    """The medians are in a second file, which evalscope writes beside the summary."""
    values = {str(label).lower(): value for label, value in document.items()}
    if not values.keys() & _LABELS["duration"]:
        return []
    beside = Path(path).expanduser().with_name("benchmark_percentile.json")
    rows = read_json(beside) if Path(path).name == "benchmark_summary.json" and beside.is_file() else []
    for row in rows if isinstance(rows, list) else ():
        if nested(row, "Percentiles") == "50%":
            values |= {f"p50 {label.lower()}": value for label, value in row.items()}
    return [_report(values, path)]


def from_text(text: str, origin: object) -> list[Report]:
    if not _MARK.search(text):
        return []
    rows = list(console_rows(re.sub(r"(?<=\d),(?=\d{3})", "", text)))
    names = tuple(row[1] for row in rows if row[0] == "model")
    return [
        Report(_report(values, origin).figures, model_names=names)
        for values in _summaries(rows) or _sweep(rows)
    ]


def _summaries(rows: list[list[str]]) -> list[Values]:
    """Each run prints a table of means and then one of percentiles, which older releases turn on its side."""
    runs: list[Values] = []
    header: list[str] = []
    for row in rows:
        if row[0] in ("metric", "key", "percentiles", "conc."):
            header = row
        elif row[0] in _LABELS["duration"]:
            runs.append({row[0]: row[1]})
            header = []
        elif runs:
            cells = dict(zip(header, row, strict=False))
            if len(row) == 2:
                runs[-1].setdefault(row[0], row[1])
            elif "50%" in cells:
                runs[-1].setdefault(f"p50 {row[0]}", cells["50%"])
            elif cells.get("percentiles") == "50%":
                runs[-1] |= {f"p50 {label}": cell for label, cell in cells.items()}
    return runs


def _sweep(rows: list[list[str]]) -> list[Values]:
    """An overview with a row a run, then each run's metrics in the same order."""
    runs: list[Values] = []
    header: list[str] = []
    place = 0
    for row in rows:
        cells = dict(zip(header, row, strict=False))
        if row[0] == "conc.":
            header = row
        elif {"conc.", "rate", "num", "gen/s", "success"} <= cells.keys():
            runs.append({label: cells[label] for label in ("num", "success")})
            runs[-1] |= {"concurrency": cells["conc."], "request rate (req/s)": cells["rate"]}
            runs[-1] |= {"output throughput (tok/s)": cells["gen/s"]}
        elif {"metric", "avg", "p50"} <= cells.keys():
            if row[0]:
                place += 1
            if 0 < place <= len(runs):
                runs[place - 1] |= {f"{name} {cells['metric']}": cells[name] for name in ("avg", "p50")}
    return runs


def _report(values: Values, origin: object) -> Report:
    def value(*labels: str, scale: float = 1) -> float | None:
        for label in labels:
            text = str(values.get(label)).removesuffix("%")
            if label in values and not text.startswith("-"):  # -1 stands for none
                return optional(text, f"{origin}, {label}", scale)
        return None

    counts = str(values.get("total / success / failed")).split("/")
    values = values | dict(zip(("success requests", "failed requests"), counts[1:], strict=False))
    figures = known({name: value(*labels) for name, labels in _LABELS.items()})
    for unit in ("s", "ms"):
        labelled = {name: [f"{label} ({unit})" for label in labels] for name, labels in _TIMES.items()}
        figures |= known({name: value(*labels, scale=MS_PER_UNIT[unit]) for name, labels in labelled.items()})
    if sent := value("num"):
        figures["completed"] = round(sent * (value("success") or 0) / 100, 0)
        figures["failed"] = sent - figures["completed"]
    done = figures.get("completed", 0)
    figures["total_input_tokens"] = done * figures.pop("input_tokens", 0)
    figures["total_output_tokens"] = done * figures.pop("output_tokens", 0)
    figures["total_cached_tokens"] = figures["total_input_tokens"] * figures.pop("cached_percent", 0) / 100
    if figures.get("output_throughput"):
        figures.setdefault("duration", figures["total_output_tokens"] / figures["output_throughput"])
    return Report(figures)
