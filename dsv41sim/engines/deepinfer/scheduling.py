"""DeepInfer's scheduler."""

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.scheduling import CacheAwareRouter, SchedulingPolicy


def scheduling(deployment: Deployment) -> SchedulingPolicy:
    return SchedulingPolicy(
        mixes_prefill=False,
        prefill_wait_steps=max(deployment.scenario.prefill_wait_steps, 1),
        steps_in_flight=2,
        chunk_multiple_tokens=1,
        reserves_output=False,
        resumes_first=True,
        tokenisers=deployment.layout.dp,
        router=CacheAwareRouter("", "", spreads_ties=True),
        rank_balancing="load",
        window_recovery="replay" if deployment.model.sliding_window else "none",
        hit_replay_tokens=deployment.model.sliding_window,
        ships_prefix_cache=False,
    )
