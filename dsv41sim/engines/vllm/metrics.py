"""vLLM's metrics, as v1/metrics/loggers.py and v1/spec_decode/metrics.py define them."""

from typing import Any

from dsv41sim.engines.metrics import Activity, Exporter, Window, ratio


def _activity(window: Window) -> Activity:
    # One latency is observed for each request in each step, however many tokens the step yields.
    request_steps = window.total("vllm:inter_token_latency_seconds_count")
    decode_s = window.total("vllm:inter_token_latency_seconds_sum")
    first_tokens = window.total("vllm:time_to_first_token_seconds_count") or 0
    later_tokens = (window.total("vllm:generation_tokens_total") or 0) - first_tokens
    drafts = window.total("vllm:spec_decode_num_drafts_total")
    accepted = ratio(window.total("vllm:spec_decode_num_accepted_tokens_total"), drafts)
    drafted = ratio(window.total("vllm:spec_decode_num_draft_tokens_total"), drafts)
    input_tokens = window.mean("vllm:request_prompt_tokens")
    hit_rate = ratio(
        window.total("vllm:prompt_tokens_cached_total"), window.total("vllm:prompt_tokens_total")
    ) or ratio(window.total("vllm:prefix_cache_hits_total"), window.total("vllm:prefix_cache_queries_total"))
    cache = window.info("vllm:cache_config_info")
    size = cache.get("kv_cache_size_tokens", "")
    settings: dict[str, Any] = {"draft_tokens": round(drafted)} if drafted else {}
    if "gpu_memory_utilization" in cache:
        settings["mem_fraction"] = cache["gpu_memory_utilization"]
    if cache.get("enable_prefix_caching") == "False":
        settings["prefix_caching"] = False
    return Activity(
        requests=window.total("vllm:request_prompt_tokens_count") or 0,
        input_tokens=input_tokens,
        cached_tokens=input_tokens and input_tokens * (hit_rate or 0),
        output_tokens=window.mean("vllm:request_generation_tokens"),
        ttft_ms=window.mean("vllm:time_to_first_token_seconds", 1e3),
        queue_ms=window.mean("vllm:request_queue_time_seconds", 1e3),
        prefill_ms=window.mean("vllm:request_prefill_time_seconds", 1e3),
        tpot_ms=ratio(decode_s and 1e3 * decode_s, later_tokens),
        accept_length=None if accepted is None else 1 + accepted,
        decode_batch=ratio(request_steps, window.total("vllm:iteration_tokens_total_count")),
        preemptions=window.total("vllm:num_preemptions_total") or 0,
        running=window.readings("vllm:num_requests_running"),
        waiting=window.readings("vllm:num_requests_waiting"),
        kv_usage=window.readings("vllm:kv_cache_usage_perc"),
        logged_kv_tokens=float(size) if size.isdecimal() else None,
        settings=settings,
    )


EXPORTER = Exporter(
    prefix="vllm:",
    rank_label="engine",
    copy_labels=(),
    start_gauges=("vllm:prompt_tokens_created",),
    activity=_activity,
    tokenisers_flag="--api-server-count",
)
