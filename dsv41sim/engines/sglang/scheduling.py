"""SGLang's scheduler (srt/managers/scheduler.py)."""

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.scheduling import CacheAwareRouter, PrefixRefresh, SchedulingPolicy, WindowTails
from dsv41sim.engines.sglang.engine import Sglang
from dsv41sim.engines.sglang.kv_pool import RETIRE_STEPS

# At its default threshold of 0.3, every conversation with the same system prompt goes to one worker.
ROUTER = CacheAwareRouter(
    "python -m sglang_router.launch_router",
    "",
    spreads_ties=False,
    min_match_share=0.8,
    max_gap_requests=32,
)
PREFIX_REFRESH = PrefixRefresh(every_steps=32, requests=128)  # `_touch_waiting_prefixes`


def scheduling(deployment: Deployment) -> SchedulingPolicy:
    engine = deployment.engine
    assert isinstance(engine, Sglang)
    return SchedulingPolicy(
        # A prompt gets steps of its own, but under attention DP the other ranks go on decoding.
        # With drafts they do not, unless SGLANG_ENABLE_DP_SPEC_PREFILL_COORDINATION is set.
        mixes_prefill=deployment.layout.dp > 1 and not deployment.scenario.draft_tokens,
        prefill_wait_steps=max(deployment.scenario.prefill_wait_steps, 1),
        steps_in_flight=2,
        chunk_multiple_tokens=1 if deployment.gpu.generation == "cdna4" else deployment.kv_record.page_tokens,
        reserves_output=True,
        resumes_first=False,
        tokenisers=1,
        router=_router(deployment),
        rank_balancing="round_robin",
        window_recovery="tails" if deployment.model.sliding_window else "none",
        hit_replay_tokens=0,
        ships_prefix_cache=True,
        window_tails=_window_tails(deployment) if deployment.model.sliding_window else None,
        prefix_refresh=PREFIX_REFRESH if engine.refreshes_prefixes else None,
        prefill_blocks_scheduler=True,  # `event_loop_overlap` handles results after `run_batch` returns
    )


def _router(deployment: Deployment) -> CacheAwareRouter:
    """Only vllm-router names ranks in the header that SGLang reads; only sglang-router pairs its pools."""
    dp = deployment.layout.dp
    if dp > 1 and deployment.scenario.role == "both":
        return CacheAwareRouter("vllm-router", f"--intra-node-data-parallel-size {dp}", spreads_ties=True)
    return ROUTER


def _window_tails(deployment: Deployment) -> WindowTails:
    page = deployment.kv_record.page_tokens
    return WindowTails(
        slots=deployment.kv_pool.window_slots,
        slots_per_kv_token=deployment.kv_pool.window_ratio,
        request_slots=page + RETIRE_STEPS * deployment.scenario.draft_tokens / 2,
    )
