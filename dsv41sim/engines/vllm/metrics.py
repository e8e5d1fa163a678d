"""vLLM's metrics, as v1/metrics/loggers.py and v1/spec_decode/metrics.py define them."""

from statistics import fmean
from typing import Any

from dsv41sim.engines.metrics import PROCESS_START, Activity, Exporter, Window, ratio

CREATED = "vllm:prompt_tokens_created"
TELLING_COUNT = 2  # below this, one reading of a gauge is too rough to choose by
ROUNDS = 100  # towards the batch that gives the counted one


def _activity(window: Window) -> Activity:
    decode_s = window.total("vllm:inter_token_latency_seconds_sum")
    first_tokens = window.total("vllm:time_to_first_token_seconds_count") or 0
    generated = window.total("vllm:generation_tokens_total")
    drafts = window.total("vllm:spec_decode_num_drafts_total")
    accepted = ratio(window.total("vllm:spec_decode_num_accepted_tokens_total"), drafts)
    drafted = ratio(window.total("vllm:spec_decode_num_draft_tokens_total"), drafts)
    requests = window.total("vllm:request_prompt_tokens_count") or window.total("vllm:request_success_total")
    input_tokens = window.mean("vllm:request_prompt_tokens") or ratio(
        window.total("vllm:prompt_tokens_total"), first_tokens or requests
    )
    hit_rate = ratio(
        window.total("vllm:prompt_tokens_cached_total"), window.total("vllm:prompt_tokens_total")
    ) or ratio(window.total("vllm:prefix_cache_hits_total"), window.total("vllm:prefix_cache_queries_total"))
    cache = window.info("vllm:cache_config_info")
    size = cache.get("kv_cache_size_tokens", "")
    settings: dict[str, Any] = {"draft_tokens": round(drafted)} if drafted else {}
    if cache.get("enable_prefix_caching") == "False":
        settings["prefix_caching"] = False
    return Activity(
        requests=requests or 0,
        input_tokens=input_tokens,
        cached_tokens=input_tokens and input_tokens * (hit_rate or 0),
        output_tokens=window.mean("vllm:request_generation_tokens") or ratio(generated, requests),
        ttft_ms=window.mean("vllm:time_to_first_token_seconds", 1e3),
        queue_ms=window.mean("vllm:request_queue_time_seconds", 1e3),
        prefill_ms=window.mean("vllm:request_prefill_time_seconds", 1e3),
        tpot_ms=ratio(decode_s and 1e3 * decode_s, (generated or 0) - first_tokens)
        or window.mean("vllm:request_time_per_output_token_seconds", 1e3),
        accept_length=None if accepted is None else 1 + accepted,
        decode_batch=_decode_batch(window),
        busy_ranks=window.busy_share("vllm:num_requests_running"),
        preemptions=window.total("vllm:num_preemptions_total") or 0,
        running=window.readings("vllm:num_requests_running"),
        waiting=window.readings("vllm:num_requests_waiting"),
        kv_usage=window.readings("vllm:kv_cache_usage_perc"),
        logged_kv_tokens=float(size) if size.isdecimal() else None,
        settings=settings,
    )


def _decode_batch(window: Window) -> float | None:
    """One latency is observed for each request in each step, however many tokens the step yields.

    But each API server counts the step, if it has a request in it. By default there is one for each rank.
    """
    counted = ratio(
        window.total("vllm:inter_token_latency_seconds_count"),
        window.total("vllm:iteration_tokens_total_count"),
    )
    last = window.scrapes[-1]
    if counted is None or PROCESS_START in last or CREATED in last:  # only a lone process exports these
        return counted
    servers = len(last["vllm:iteration_tokens_total_count"])
    if servers == 1:  # the launch asked for more, and the page does not say how many
        return None
    batch = counted * servers
    for _ in range(ROUNDS):
        batch = max(counted, 1) * servers * (1 - (1 - 1 / servers) ** batch)
    # A launch may ask for one server, whose count is then the batch. Busy gauges tell which it is.
    busy = [running for running in window.readings("vllm:num_requests_running") if running]
    return counted if busy and counted > TELLING_COUNT and fmean(busy) ** 2 < counted * batch else batch


EXPORTER = Exporter(
    prefix="vllm:",
    rank_label="engine",
    copy_labels=(),
    start_gauges=(CREATED,),
    activity=_activity,
    tokenisers_flag="--api-server-count",
)
