"""`vllm bench serve` and SGLang's `bench_serving`: JSON and console text."""

import re
from collections.abc import Mapping
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.readers.benchmarks.report import UNSET, Report, ServerInfo, nested, number
from dsv41sim.spec.presets import engine_names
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
_SERVER_INFO_ENGINE = "sglang"  # only its own tool writes `server_info`
# SGLang's server settings that mean the same once resolved as on its command line.
_SERVER_KEYS = (
    "model_path", "tp_size", "pp_size", "dp_size", "attn_dp_size", "ep_size", "enable_dp_attention",
    "ep_num_redundant_experts", "context_length", "enable_decoder_swa_bounded_replay",
    "speculative_algorithm", "speculative_num_draft_tokens", "speculative_dspark_block_size",
    "disable_radix_cache",
)  # fmt: skip
_CONSOLE_TITLE = re.compile(r"=\s*serving benchmark result\s*=", re.IGNORECASE)
_CONSOLE_LINE = re.compile(r"([a-z][a-z0-9 ()/]{0,60}):[ \t]+(not set|\S+)[ \t]*$", re.MULTILINE)


def from_text(text: str, origin: object) -> list[Report]:
    return [_console(block.lower(), origin) for block in _CONSOLE_TITLE.split(text)[1:]]


def from_json(document: dict[str, Any], origin: object) -> list[Report]:
    if "completed" not in document:
        return []
    values = {plain_key(key): value for key, value in document.items()}
    report = _report(values, origin)
    # `vllm bench serve --metadata gpu=b200 tp=4` adds fields. These keys are the tools' own.
    own = ("concurrency", "request_rate", "accept_length", "model")
    stated = {key: value for key, value in values.items() if key in Scenario.model_fields and key not in own}
    settings = {key: value for key in _SERVER_KEYS if (value := nested(values, "server_info", key))}
    names = values.get("model_id"), values.get("tokenizer_id")
    server = ServerInfo(_SERVER_INFO_ENGINE, settings) if "tp_size" in settings else None
    return [Report(report.figures, report.fields | stated, (), names, server)]


def _report(values: Mapping[str, Any], origin: object) -> Report:
    known = {_FIGURE[key]: value for key, value in values.items() if key in _FIGURE}
    if known.get("request_rate") == "trace":
        raise InputError(f"{origin} replays a trace, which has no one load. Give a run at a fixed load.")
    figures = {k: number(v, f"{origin}, {k}") for k, v in known.items() if str(v).lower() not in UNSET}
    # vllm bench serve reaches any server through its openai backends, so those name no engine.
    engine = str(values.get("backend")).partition("-")[0]
    return Report(figures, {"engine": engine} if engine in engine_names() else {})


def _console(block: str, origin: object) -> Report:
    # The first of a repeated label counts: a steady-state summary may follow the whole run's.
    pairs = reversed(_CONSOLE_LINE.findall(block))
    return _report({label.strip(): value for label, value in pairs}, origin)
