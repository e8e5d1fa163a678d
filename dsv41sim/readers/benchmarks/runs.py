"""Measured runs, from a benchmark tool's output or from our own CSV."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, read_text
from dsv41sim.readers.benchmarks.formats import TOOL_NAMES, tool_reports
from dsv41sim.readers.benchmarks.report import Report, number
from dsv41sim.readers.launch.interpret import reported
from dsv41sim.readers.model_names import model_in_name
from dsv41sim.readers.table import has_header, table_rows
from dsv41sim.spec.scenario import Scenario

METRICS = ("step_ms", "tpot_ms", "ttft_ms", "output_tok_s", "input_tok_s")
# Beyond this share of failed requests, the rest no longer show what the server does at that load.
MAX_FAILED_SHARE = 0.05
# Requests that were all due within this share of the run are a backlog, not a steady rate.
BURST_SHARE = 0.25
# A first token this late in a request came with the whole answer.
UNSTREAMED_SHARE = 0.999
MAX_RESULT_BYTES = 500 * 10**6  # guidellm saves every request's text


@dataclass(frozen=True)
class Run:
    """The scenario `fields` that a file states, what it `measured`, and `notes` on what was inferred."""

    label: str
    fields: dict[str, Any]
    measured: dict[str, float]
    notes: tuple[str, ...] = ()


def read_runs(path: PathLike, model: str | None = None) -> list[Run]:
    """Every run in a file, whose format is told from its content. `model` replaces the one it names."""
    text, name = read_text(path, MAX_RESULT_BYTES).replace("\xa0", " "), Path(path).name
    reports = tool_reports(text, path)
    if not reports:
        return _table_runs(text, path)
    labels = [name] if len(reports) == 1 else [f"{name}, run {i + 1}" for i in range(len(reports))]
    return [_tool_run(report, label, model) for report, label in zip(reports, labels, strict=True)]


def _table_runs(text: str, path: PathLike) -> list[Run]:
    if not has_header(text, METRICS):
        raise InputError(
            f"{path} holds no benchmark result. Give the output of {TOOL_NAMES}, "
            f"or a CSV with a column of {', '.join(METRICS)}."
        )
    runs, replays = [], 0
    for i, row in enumerate(table_rows(text, (*METRICS, *Scenario.model_fields, "id"), path), 1):
        label = row.get("id") or f"{Path(path).name}, row {i}"
        measured = {
            name: number(
                row[name].removesuffix("ms" if name.endswith("_ms") else "tok/s"), f"{label}, {name}"
            )
            for name in METRICS
            if row.get(name)
        }
        for name in (name for name, value in measured.items() if not 0 < value < inf):
            raise InputError(f"{label}: {name} is {row[name]}. Give a figure above 0, or leave it empty.")
        if row.get("arrivals", "").lower() == "trace":
            replays += 1
        elif measured:
            runs.append(Run(label, _checked(row, label), measured))
    if not runs:
        raise InputError(f"{path} has no measurement at a fixed load. Fill in any of {', '.join(METRICS)}.")
    if replays:
        runs[0] = replace(runs[0], notes=(f"{replays} trace replays are left out: they have no one load.",))
    return runs


def _checked(values: Mapping[str, Any], label: str) -> dict[str, Any]:
    """The scenario fields among `values`, typed."""
    given = {k: v for k, v in values.items() if k in Scenario.model_fields and v not in (None, "")}
    return Scenario.parse(given, label).model_dump(exclude_unset=True)


def _tool_run(report: Report, label: str, model: str | None) -> Run:
    figures, notes = report.figures, list(report.notes)
    done, failed = figures.get("completed", 0), figures.get("failed", 0)
    if not 0 < done < inf:
        raise InputError(f"{label} shows no successful request. Give a whole result of a finished run.")
    if failed > MAX_FAILED_SHARE * (done + failed):
        raise InputError(f"{label}: {failed:,.0f} of {done + failed:,.0f} requests failed. Run it again.")
    if failed:
        notes.append(f"{failed:,.0f} of {done + failed:,.0f} requests failed.")
    fields = _lengths(figures, done) | _load(figures, done) | _speculation(figures)
    measured = _measured(figures, done, notes)
    if not measured:
        raise InputError(f"{label} states no latency or throughput. Give the whole result.")
    return Run(
        label, _checked(fields | _served(report, model) | report.fields, label), measured, tuple(notes)
    )


def _served(report: Report, model: str | None) -> dict[str, Any]:
    """The deployment that a result records, or the model that another names."""
    given = {"model": model} if model else {}
    if report.server:
        return reported(report.server.engine, report.server.settings, given=given).fields
    named = (model_in_name(name) for name in report.model_names if isinstance(name, str))
    return given or next(filter(None, named), {})


def _lengths(figures: Mapping[str, float], done: float) -> dict[str, Any]:
    """Mean lengths from the totals: the lengths that a benchmark is asked for are often only bounds."""
    totals = {
        "input_tokens": "total_input_tokens",
        "output_tokens": "total_output_tokens",
        "cached_tokens": "total_cached_tokens",
    }
    return {
        field: max(round(figures[key] / done), 1)
        for field, key in totals.items()
        if 0 < figures.get(key, 0) < inf
    }


def _load(figures: Mapping[str, float], done: float) -> dict[str, Any]:
    rate, limit = figures.get("request_rate", inf), figures.get("max_concurrency", 0)
    sent = done + figures.get("unfinished", 0)
    if 0 < rate < inf:
        # A client that is held at its limit sends slower than it was asked to: that is a closed loop.
        in_flight = rate * figures.get("mean_e2e_latency_ms", 0) / 1e3
        sent_early = sent / rate < BURST_SHARE * figures.get("duration", 0)
        if not sent_early and (not limit or in_flight < limit):
            return {"arrivals": "poisson", "request_rate": rate}
    if 0 < limit < sent:
        return {"arrivals": "closed", "concurrency": limit}
    return {"arrivals": "closed" if sent == 1 else "burst", "concurrency": sent}


def _speculation(figures: Mapping[str, float]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if figures.get("accept_length", 0) > 1:
        fields["accept_length"] = figures["accept_length"]
    if figures.get("drafts", 0) > 0 and 0 < figures.get("drafted_tokens", 0) < inf:
        fields["draft_tokens"] = round(figures["drafted_tokens"] / figures["drafts"])
    return fields


def _measured(figures: Mapping[str, float], done: float, notes: list[str]) -> dict[str, float]:
    measured = {"output_tok_s": figures.get("output_throughput", 0)}
    if figures.get("duration", 0) > 0:
        measured["input_tok_s"] = figures.get("total_input_tokens", 0) / figures["duration"]
    if "input_throughput" in figures:
        measured["input_tok_s"] = figures["input_throughput"]
    later_tokens = figures.get("total_output_tokens", 0) / done - 1
    streamed = figures.get("mean_ttft_ms", 0) < UNSTREAMED_SHARE * figures.get("mean_e2e_latency_ms", inf)
    if later_tokens > 0 and not streamed and not figures.get("mean_tpot_ms"):
        notes.append("The answers were not streamed, so only throughput is used.")
        figures = {}
    for metric in ("ttft_ms", "tpot_ms"):
        measured[metric] = figures.get(f"median_{metric}") or figures.get(f"mean_{metric}", 0)
        if measured[metric] and f"median_{metric}" not in figures:
            notes.append(f"{metric} is a mean: the file has no median.")
    if (
        not measured["tpot_ms"]
        and later_tokens > 0
        and {"median_e2e_latency_ms", "median_ttft_ms"} <= figures.keys()
    ):
        measured["tpot_ms"] = (figures["median_e2e_latency_ms"] - figures["median_ttft_ms"]) / later_tokens
        notes.append("tpot_ms is derived from the median latency and TTFT: the file has none.")
    return {name: measured[name] for name in METRICS if 0 < measured.get(name, 0) < inf}
