from dsv41sim.engines.scheduling import CacheAwareRouter, SchedulingPolicy


def scheduling(deployment):
    return SchedulingPolicy(
        mixes_prefill=True,
        prefill_wait_steps=1,
        steps_in_flight=1,
        chunk_multiple_tokens=1,
        reserves_output=False,
        resumes_first=True,
        tokenisers=1,
        rank_balancing="round_robin",
        window_recovery="none",
        hit_replay_tokens=0,
        router=CacheAwareRouter("", "", spreads_ties=True),
        ships_prefix_cache=True,
    )
