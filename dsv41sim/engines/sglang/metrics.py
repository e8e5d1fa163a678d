"""SGLang's metrics, as srt/observability/metrics_collector.py defines them."""

from dsv41sim.engines.metrics import Activity, Exporter, Window, ratio


def _activity(window: Window) -> Activity:
    requests = window.total("sglang:num_requests_total") or 0
    output_tokens = window.total("sglang:generation_tokens_total")
    later_tokens = output_tokens and output_tokens - requests
    verified = window.total("sglang:spec_verify_calls_total")
    # This histogram counts tokens, as they are streamed. The counters above wait for a request's end.
    streamed = window.total("sglang:inter_token_latency_seconds_count")
    accept_length = ratio(later_tokens, verified)
    decode_steps = window.total("sglang:cuda_graph_passes_total", mode=lambda mode: mode.startswith("decode"))
    verified_tokens = max(window.readings("sglang:spec_num_draft_tokens"), default=0)
    return Activity(
        requests=requests,
        input_tokens=ratio(window.total("sglang:prompt_tokens_total"), requests),
        cached_tokens=ratio(window.total("sglang:cached_tokens_total") or 0, requests),
        output_tokens=ratio(output_tokens, requests),
        # An answer that is not streamed reports its first token only after 50 of them.
        ttft_ms=window.mean("sglang:time_to_first_token_seconds", 1e3, is_streaming="false".__ne__),
        queue_ms=window.mean("sglang:queue_time_seconds", 1e3),
        prefill_ms=window.mean("sglang:per_stage_req_latency_seconds", 1e3, stage="prefill_forward"),
        tpot_ms=window.mean("sglang:inter_token_latency_seconds", 1e3),
        accept_length=accept_length,
        decode_batch=ratio(ratio(streamed, accept_length or 1), decode_steps),
        busy_ranks=window.busy_share("sglang:num_running_reqs", priority=""),
        preemptions=window.total("sglang:num_retracted_requests_total") or 0,
        # Under priority scheduling, the series without a priority is the sum of the others.
        running=window.readings("sglang:num_running_reqs", priority=""),
        waiting=window.readings("sglang:num_queue_reqs", priority=""),
        kv_usage=window.readings("sglang:token_usage"),
        logged_kv_tokens=max(window.readings("sglang:max_total_num_tokens"), default=0) or None,
        settings={"draft_tokens": round(verified_tokens) - 1} if verified_tokens > 1 else {},
    )


EXPORTER = Exporter(
    prefix="sglang:",
    rank_label="dp_rank",
    copy_labels=("tp_rank", "pp_rank", "moe_ep_rank"),
    start_gauges=("sglang:startup_time_seconds",),
    activity=_activity,
    tokenisers_flag="--tokenizer-worker-num",
)
