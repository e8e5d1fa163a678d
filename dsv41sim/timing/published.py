"""The table of published runs that the time constants are fitted to and judged on."""

import csv
from dataclasses import dataclass
from functools import cache

from dsv41sim.files import DATA, read_text
from dsv41sim.spec.scenario import Scenario

RUNS_FILE = DATA / "hardware/published_runs.csv"
MEASURED = ("step_ms", "ttft_ms", "tpot_ms", "output_tok_s")
MEANS = {"ttft_ms": "ttft_mean_ms", "tpot_ms": "tpot_mean_ms"}


@dataclass(frozen=True)
class PublishedRun:
    series: str  # runs of one set-up that differ in load or length
    author: str
    scored: bool  # measured under stated conditions; other runs only inform the fit
    build: str  # stock, launch-week or tuned fork
    fields: dict[str, str]
    measured: dict[str, float]  # latencies are medians, or means under the names in MEANS
    source: str


def base_metric(metric: str) -> str:
    """The one of MEASURED whose errors stand for this figure's."""
    return "output_tok_s" if metric.endswith("_s") else metric.replace("_mean", "")


def _run(row: dict[str, str]) -> PublishedRun:
    means = {metric: name for metric, name in MEANS.items() if row[metric.replace("_ms", "_stat")] == "mean"}
    return PublishedRun(
        row["series"],
        row["author"],
        row["use"] == "scored",
        row["build"],
        {name: cell for name, cell in row.items() if cell and name in _FIELDS},
        {means.get(metric, metric): float(row[metric]) for metric in MEASURED if row[metric]},
        row["source"],
    )


_FIELDS = frozenset(Scenario.model_fields)


@cache
def published_runs() -> tuple[PublishedRun, ...]:
    rows = csv.DictReader(read_text(RUNS_FILE).splitlines())
    return tuple(_run(row) for row in rows)
