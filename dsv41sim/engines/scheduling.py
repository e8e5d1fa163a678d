"""How an engine's scheduler forms steps. The closed form, the simulator and `session` all read this."""

from dataclasses import dataclass
from typing import Literal

# How the engine spreads requests over the attention ranks of one replica. Neither way looks at caches.
RankBalancing = Literal["load", "round_robin"]

# How a cached prefix gets its sliding windows back:
#   none      the model has no windows, or no prefixes are kept
#   replay    windows are never kept, and a hit computes its last tokens again
#   in_pool   each prompt's last window stays in the KV pool, beside its pages
#   tails     a pool of its own holds some prompts' last windows, and a prefix without one is no hit
WindowRecovery = Literal["none", "replay", "in_pool", "tails"]


@dataclass(frozen=True)
class CacheAwareRouter:
    """The `cache_aware` policy of vllm-router and sglang-router, with the thresholds that we assume.

    A request goes where most of its prompt went before, if that is over `min_match_share` of it and the
    loads are not further apart than both `max_gap_requests` and `max_ratio`.
    Otherwise the least loaded gets it.
    """

    program: str  # empty if the engine has no router
    rank_flags: str  # that make it name the rank, and not only the replica; empty if it cannot
    spreads_ties: bool  # of equal matches it takes the least loaded, and not the first
    min_match_share: float = 0.3
    max_gap_requests: int = 64
    max_ratio: float = 1.5

    @property
    def replica_command(self) -> str:
        """All but the workers' addresses."""
        return self.program and (
            f"{self.program} --policy cache_aware --cache-threshold {self.min_match_share} "
            f"--balance-abs-threshold {self.max_gap_requests} --balance-rel-threshold {self.max_ratio}"
        )

    @property
    def command(self) -> str:
        """That of a router that names ranks."""
        return self.program and f"{self.replica_command} {self.rank_flags}".strip()


@dataclass(frozen=True)
class WindowTails:
    """A pool of window slots, which running requests share with the tails of cached prefixes."""

    slots: float
    slots_per_kv_token: float  # more of them, where the pool is sized by a ratio
    request_slots: float  # that a decoding request holds besides its tail


@dataclass(frozen=True)
class PrefixRefresh:
    """Now and then, the cached prefixes of waiting requests are made the most recently used."""

    every_steps: int  # of those that take prompts while a request waits
    requests: int  # from the head of the queue


@dataclass(frozen=True)
class SchedulingPolicy:
    mixes_prefill: bool  # requests go on decoding in a step that prefills
    prefill_wait_steps: int  # prefill starts only on every so many steps; at least 1
    steps_in_flight: int  # scheduled and not yet finished
    chunk_multiple_tokens: int  # a prompt takes its share of a step's budget in multiples of this
    reserves_output: bool  # a request is admitted only if all answers can then grow to their ends
    # The newest request is preempted, goes to the head of the queue, and finds its answer cached.
    # If not, it is the one with the shortest answer so far, and goes to the end.
    resumes_first: bool
    tokenisers: int  # of a replica; each takes one prompt at a time
    rank_balancing: RankBalancing
    window_recovery: WindowRecovery
    hit_replay_tokens: int  # of a cache hit, computed again to rebuild its windows
    router: CacheAwareRouter
    ships_prefix_cache: bool  # if not, a replay assumes one and says so
    window_tails: WindowTails | None = None  # where `window_recovery` is tails
    prefix_refresh: PrefixRefresh | None = None
    window_page_tokens: int = 1  # where windows take pages of the KV pool
    decode_pool_prefills: bool = False  # a router may send a decode pool a prompt to prefill itself
    balancers: int = 1  # processes that pick ranks by load. Each hears late of the others' requests
    # Launching a step with prompts takes the scheduler as long as the step runs. The last step's tokens
    # are handed out only then, and nothing is scheduled ahead.
    prefill_blocks_scheduler: bool = False


def follows_prefix(router: str | None, dp: int, replicas: int) -> bool:
    """Whether a conversation's next turn is sent to the attention rank that holds its prefix."""
    if router in (None, "engine"):  # a cache-aware router picks the replica, and the engine the rank
        return dp == 1
    return router == "prefix_aware" or dp * replicas == 1
