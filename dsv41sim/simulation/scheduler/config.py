"""The limits and rules of one attention rank's scheduler."""

from dataclasses import dataclass
from math import inf

from dsv41sim.engines.scheduling import PrefixRefresh, WindowTails


@dataclass(frozen=True)
class SchedulerConfig:
    """What an engine's scheduler may do on one rank."""

    kv_tokens: float
    max_requests: int
    max_batched_tokens: int
    request_tokens: float = 0  # pool room that a running request takes besides its positions
    snapshot_tokens: int = 0  # pool room that a cached prompt's window takes
    prefill_tokens_ratio: float = 0  # more room for each token of the chunks in flight, for its windows
    window_tokens: int = 0
    window_page_tokens: int = 1
    page_tokens: int = 1  # hits are whole pages
    chunk_multiple_tokens: int = 1
    reserves_output: bool = False
    resumes_first: bool = True  # as in SchedulingPolicy
    rows_per_decode: int = 1  # drafts verified, plus one
    mixes: bool = True  # prefill chunks and decodes share a step; else prefill goes first
    prefill_wait_steps: int = 1  # prefill starts only on every so many steps
    keeps_prefixes: bool = True
    prefix_lifetime_s: float = inf
    prefix_refresh: PrefixRefresh | None = None
    window_tails: WindowTails | None = None  # where a hit needs its window in a pool of their own
    replay_tokens: int | None = None  # rebuild a hit's window; None if windows are kept
