"""Tells from a file's content which benchmark tool wrote it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, parse_yaml
from dsv41sim.readers.benchmarks import bench_serve, evalscope, genai_perf, guidellm
from dsv41sim.readers.benchmarks.report import Report

TOOL_NAMES = "vllm bench serve, SGLang, guidellm, evalscope, genai-perf or aiperf"
# Each has `from_text` and `from_json`, which give no reports for another tool's output.
_TOOLS = (bench_serve, guidellm, evalscope, genai_perf)
_JSON_START = re.compile(r"\s*(\{|\[\s*[\[\]{])")


def tool_reports(text: str, path: PathLike) -> list[Report]:
    """The runs in a tool's output; none where `text` is no tool's."""
    if _JSON_START.match(text) and not bench_serve.from_text(text, path):
        return [report for document in _documents(text, path) for report in _json_reports(document, path)]
    if re.search(r"^benchmarks:$", text, re.MULTILINE):
        return _json_reports(parse_yaml(text, str(path)), path)
    return next(filter(None, (tool.from_text(text, path) for tool in _TOOLS)), [])


def _json_reports(document: Any, path: PathLike) -> list[Report]:
    for tool in _TOOLS if isinstance(document, dict) else ():
        reports: list[Report] = tool.from_json(document, path)
        if reports:
            return reports
    raise InputError(
        f"{path} holds no result of {TOOL_NAMES}. Give the tool's summary, such as benchmarks.json, "
        "benchmark_summary.json or profile_export_genai_perf.json."
    )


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
