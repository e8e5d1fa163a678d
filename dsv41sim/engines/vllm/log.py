"""vLLM's start-up log."""

import re
from collections.abc import Mapping
from typing import Any

from dsv41sim.engines.launch import Fields, LogFormat, logged_figures, logged_numbers

_RESOLVED = {
    "max_context": "Using max model len #",
    "max_batched_tokens": "enabled with max_num_batched_tokens=#",
}


class VllmLog(LogFormat):
    arguments_mark = "non-default args:"
    other_marks = ("Available KV cache memory", "Model loading took", "KV cache size:")
    unlogged: Mapping[str, tuple[str, ...]] = {}

    def version(self, text: str) -> str | None:
        found = re.search(r"(?:version | engine \(v)(\d+\.\d+\.\d+)", text)
        return found[1] if found else None

    def as_typed(self, arguments: Mapping[str, Any], text: str) -> Fields:
        return dict(arguments)

    def resolved(self, arguments: Mapping[str, Any], text: str) -> Fields:
        found = {name: logged_numbers(pattern, text) for name, pattern in _RESOLVED.items()}
        return {name: int(values[-1]) for name, values in found.items() if values}

    def figures(self, text: str, dp: int) -> dict[str, float]:
        # The budget is estimated before warm-up, and settled after it.
        estimated = logged_numbers("Available KV cache memory: # GiB", text)
        settled = logged_numbers(r"Memory after warmup: .{0,300}?KV cache blocks \(# GiB\)", text)
        # Each rank logs each of its tables, and DP replicas that share one each log it again.
        tables = r"pinned host memory: \d+ rows x \d+, # GiB "
        private = logged_numbers(tables + "per rank", text)
        shared = logged_numbers(tables + "shared across DP replicas", text)
        graphs = logged_numbers(r"Graph capturing finished in \d+ secs, took # GiB", text)
        sizes_gib = {
            "weights_bytes": max(logged_numbers("Model loading took # GiB", text), default=None),
            "kv_bytes": min(settled or estimated, default=None),
            "graphs": max(graphs, default=None),
            "host_bytes": sum(private) + sum(shared) / dp or None,
        }
        return logged_figures(sizes_gib, logged_numbers("KV cache size: # tokens", text))
