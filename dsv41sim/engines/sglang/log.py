"""SGLang's start-up log. It prints GiB as GB."""

import re
from collections.abc import Mapping
from typing import Any

from dsv41sim.engines.launch import NUMBER, Fields, LogFormat, logged_figures, logged_numbers

# What SGLang chooses for itself, and would choose again for another layout.
_CHOSEN = (("moe_runner_backend", "flashinfer_mxfp4"), ("dsv4_attn_backend", "flashmla"))


class SglangLog(LogFormat):
    arguments_mark = "server_args="
    other_marks = ("Load weight end", "DSV4 memory calculation", "max_total_num_tokens=")
    # Before 1.0 an environment variable placed the tables.
    unlogged: Mapping[str, tuple[str, ...]] = {"engram": ("gpu", "host")}

    def version(self, text: str) -> str | None:
        return None

    def as_typed(self, arguments: Mapping[str, Any], text: str) -> Fields:
        typed = {name: value for name, value in arguments.items() if (name, value) not in _CHOSEN}
        if "SWA sizing: mode=ratio" not in text and not arguments.get(
            "_swa_full_tokens_ratio_explicitly_set"
        ):
            typed.pop("swa_full_tokens_ratio", None)
        return typed

    def resolved(self, arguments: Mapping[str, Any], text: str) -> Fields:
        chunk = arguments.get("chunked_prefill_size")  # logged after its division among the ranks
        return {"max_batched_tokens": chunk} if isinstance(chunk, int) and chunk > 0 else {}

    def figures(self, text: str, dp: int) -> dict[str, float]:
        loaded: dict[str, float] = {}  # the model and its drafter each log a line on each rank
        pattern = rf"Load weight end\..{{0,40}}?type=(\w+),.{{0,200}}?mem usage={NUMBER}"
        for kind, size in re.findall(pattern, text):
            loaded[kind] = max(loaded.get(kind, 0), float(size.replace(",", "")))
        sizes_gib = {
            "free_before_load": max(logged_numbers(r"Load weight begin\. avail mem=#", text), default=None),
            "weights_bytes": sum(loaded.values()) or None,
            "kv_bytes": min(logged_numbers("available_bytes=# GB", text), default=None),
            "window pool": max(logged_numbers("swa_fixed=# GB", text), default=None),
        }
        return logged_figures(sizes_gib, logged_numbers(r"(?:\bfull_token|max_total_num_tokens)=#", text))
