"""SGLang's scheduler (srt/managers/scheduler.py)."""

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.scheduling import SchedulingPolicy, WindowTails
from dsv41sim.engines.sglang.kv_pool import V4_WINDOW_RATIO


def scheduling(deployment: Deployment) -> SchedulingPolicy:
    return SchedulingPolicy(
        # A prompt gets steps of its own, but under attention DP the other ranks go on decoding.
        mixes_prefill=deployment.layout.dp > 1,
        prefill_wait_steps=max(deployment.scenario.prefill_wait_steps, 1),
        steps_in_flight=2,
        rank_balancing="round_robin",
        window_recovery="tails" if deployment.model.sliding_window else "none",
        hit_replay_tokens=0,
        ships_prefix_cache=True,
        window_tails=_window_tails(deployment) if deployment.model.sliding_window else None,
    )


def _window_tails(deployment: Deployment) -> WindowTails:
    scenario, tail_tokens = (
        deployment.scenario,
        deployment.model.sliding_window + deployment.kv_record.page_tokens,
    )
    if deployment.model.architecture == "v4":
        return WindowTails(per_kv_token=V4_WINDOW_RATIO / tail_tokens)
    tails = deployment.kv_pool.window_slots / tail_tokens
    return WindowTails(tails, per_running_request=(tails - scenario.swa_prefix_tails) / scenario.max_requests)
