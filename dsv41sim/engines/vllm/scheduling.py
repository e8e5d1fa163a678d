"""vLLM's scheduler (v1/core/sched/scheduler.py)."""

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.scheduling import CacheAwareRouter, SchedulingPolicy, WindowRecovery
from dsv41sim.engines.vllm.kv_pool import WINDOW_PAGE_TOKENS


def scheduling(deployment: Deployment) -> SchedulingPolicy:
    recovery, dp = _window_recovery(deployment), deployment.layout.dp
    return SchedulingPolicy(
        mixes_prefill=True,
        prefill_wait_steps=max(deployment.scenario.prefill_wait_steps, 1),
        steps_in_flight=deployment.layout.pp + 1,
        chunk_multiple_tokens=1,
        reserves_output=False,
        resumes_first=True,
        tokenisers=dp,  # each rank has an API server, or hashes its own prompts behind the Rust one
        router=CacheAwareRouter("vllm-router", f"--intra-node-data-parallel-size {dp}", spreads_ties=True),
        rank_balancing="load",
        balancers=1 if deployment.scenario.rust_frontend else dp,
        decode_pool_prefills=True,
        window_recovery=recovery,
        hit_replay_tokens=deployment.model.sliding_window if recovery == "replay" else 0,
        ships_prefix_cache=True,
        window_page_tokens=WINDOW_PAGE_TOKENS,
    )


def _window_recovery(deployment: Deployment) -> WindowRecovery:
    if not deployment.model.sliding_window:
        return "none"
    if deployment.scenario.bounded_replay:
        return "replay"
    return "in_pool" if deployment.scenario.prefix_caching else "none"
