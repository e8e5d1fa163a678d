"""DeepInfer's scheduler."""

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.scheduling import SchedulingPolicy


def scheduling(deployment: Deployment) -> SchedulingPolicy:
    return SchedulingPolicy(
        mixes_prefill=False,
        prefill_wait_steps=max(deployment.scenario.prefill_wait_steps, 1),
        steps_in_flight=2,
        rank_balancing="load",
        window_recovery="replay" if deployment.model.sliding_window else "none",
        hit_replay_tokens=0,
        ships_prefix_cache=False,
    )
