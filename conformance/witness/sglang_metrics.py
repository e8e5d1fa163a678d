"""The page that SGLang's own collectors make of requests with known times."""

from typing import Any

from conformance.witness.sglang_start import configured

# isort: split
from prometheus_client import generate_latest
from sglang.srt.observability import metrics_collector as metrics
from sglang.srt.observability.req_time_stats import SchedulerReqTimeStats


def page(command: str, work: dict[str, Any]) -> dict[str, Any]:
    labels = {"model_name": "model", "engine_type": "unified"}
    with configured(command) as args:
        scheduler = metrics.SchedulerMetricsCollector(
            labels | {"tp_rank": 0, "pp_rank": 0, "moe_ep_rank": 0}, args
        )
        tokeniser = metrics.TokenizerMetricsCollector(args, labels)
        for _ in range(work["batch"]):
            times = SchedulerReqTimeStats()
            times.set_metrics_collector(scheduler)
            times.set_wait_queue_entry_time(1)
            times.set_forward_entry_time(1 + work["queue_s"])
            times.set_prefill_finished_time(1 + work["queue_s"] + work["prefill_s"])
            tokeniser.observe_time_to_first_token(labels, work["ttft_s"], stream=True)
            for _ in range(work["steps"]):
                tokeniser.observe_inter_token_latency(labels, work["step_s"], work["accept_length"])
            lengths = work["input_tokens"], 1 + work["steps"] * work["accept_length"], work["cached_tokens"]
            tokeniser.observe_one_finished_request(
                labels, *lengths, 1, False, spec_verify_ct=work["steps"], is_streaming=True
            )
        scheduler.increment_prefill_cuda_graph_pass(False)
        for _ in range(work["steps"]):
            scheduler.increment_decode_cuda_graph_pass(True)
        scheduler.max_total_num_tokens.labels(**scheduler.labels).set(work["kv_tokens"])
        scheduler.log_stats(
            metrics.SchedulerStats(
                num_running_reqs=metrics.QueueCount(work["batch"]),
                num_queue_reqs=metrics.QueueCount(work["waiting"]),
                token_usage=work["kv_usage"],
                spec_num_draft_tokens=work["drafts"] + 1,
            )
        )
    return {"page": generate_latest().decode()}
