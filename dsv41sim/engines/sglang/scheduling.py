"""SGLang's scheduler (srt/managers/scheduler.py)."""

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.scheduling import SchedulingPolicy


def scheduling(deployment: Deployment) -> SchedulingPolicy:
    return SchedulingPolicy(
        # A prompt gets steps of its own, but under attention DP the other ranks go on decoding.
        mixes_prefill=deployment.layout.dp > 1,
        prefill_wait_steps=max(deployment.scenario.prefill_wait_steps, 1),
        steps_in_flight=2,
        rank_balancing="round_robin",
        window_recovery="tails" if deployment.model.sliding_window else "none",
        hit_replay_tokens=0,
    )
