"""The table of published runs that the time constants are fitted to and judged on."""

import csv
from dataclasses import dataclass
from functools import cache

from dsv41sim.files import DATA, read_text
from dsv41sim.spec.scenario import Scenario

RUNS_FILE = DATA / "hardware/published_runs.csv"
MEASURED = ("step_ms", "ttft_ms", "tpot_ms", "output_tok_s")


@dataclass(frozen=True)
class PublishedRun:
    series: str  # runs of one set-up that differ in load or length
    author: str
    scored: bool  # measured under stated conditions; other runs only inform the fit
    fields: dict[str, str]
    measured: dict[str, float]
    source: str


def _run(row: dict[str, str]) -> PublishedRun:
    return PublishedRun(
        row["series"],
        row["author"],
        row["use"] == "scored",
        {name: cell for name, cell in row.items() if cell and name in Scenario.model_fields},
        {metric: float(row[metric]) for metric in MEASURED if row[metric]},
        row["source"],
    )


@cache
def published_runs() -> tuple[PublishedRun, ...]:
    rows = csv.DictReader(read_text(RUNS_FILE).splitlines())
    return tuple(_run(row) for row in rows)
