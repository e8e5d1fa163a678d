"""The page that vLLM's own statistics and Prometheus logger make of requests with known times."""

from typing import Any

from conformance.witness.vllm_start import configured

# isort: split
from prometheus_client import generate_latest
from vllm.v1.engine import EngineCoreEvent, EngineCoreEventType, EngineCoreOutput, FinishReason
from vllm.v1.metrics import stats
from vllm.v1.metrics.loggers import PrometheusStatLogger
from vllm.v1.spec_decode.metrics import SpecDecodingStats


def page(command: str, work: dict[str, Any]) -> dict[str, Any]:
    with configured(command) as config:
        config.cache_config.kv_cache_size_tokens = work["kv_tokens"]
        logger, loras = PrometheusStatLogger(config), stats.LoRARequestStates()
        logger.log_engine_initialized()
    requests = [stats.RequestStateStats(arrival_time=0) for _ in range(work["batch"])]
    scheduled_s = work["ttft_s"] - work["prefill_s"]
    events = [
        EngineCoreEvent(EngineCoreEventType.QUEUED, scheduled_s - work["queue_s"]),
        EngineCoreEvent(EngineCoreEventType.SCHEDULED, scheduled_s),
    ]
    prefill = stats.PrefillStats()
    prefill.set(work["input_tokens"], work["cached_tokens"], 0)
    for step in range(work["steps"] + 1):
        iteration, drafts = stats.IterationStats(), SpecDecodingStats.new(work["drafts"])
        iteration.iteration_timestamp = now_s = work["ttft_s"] + step * work["step_s"]
        for request in requests:
            output = EngineCoreOutput("id", [0], events=events, prefill_stats=prefill)
            if step:
                output = EngineCoreOutput("id", [0] * work["accept_length"])
                drafts.observe_draft_stats_per_req(work["drafts"], work["accept_length"] - 1, work["drafts"])
            iteration.update_from_output(output, now_s, not step, request, loras, None)
            if step == work["steps"]:
                iteration.update_from_finished_request(
                    FinishReason.STOP, "id", work["input_tokens"], None, request, work["cached_tokens"]
                )
        gauges = {"num_running_reqs": work["batch"], "num_waiting_reqs": work["waiting"]}
        logger.record(
            stats.SchedulerStats(**gauges, kv_cache_usage=work["kv_usage"], spec_decoding_stats=drafts),
            iteration,
        )
    return {"page": generate_latest().decode()}
