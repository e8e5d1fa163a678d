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
class WindowTails:
    """A pool of windows, counted in prompts' tails. Running requests and cached prefixes share it."""

    fixed: float = 0
    per_kv_token: float = 0
    per_running_request: float = 0  # what each of them takes


@dataclass(frozen=True)
class SchedulingPolicy:
    mixes_prefill: bool  # requests go on decoding in a step that prefills
    prefill_wait_steps: int  # prefill starts only on every so many steps; at least 1
    steps_in_flight: int  # scheduled and not yet finished
    rank_balancing: RankBalancing
    window_recovery: WindowRecovery
    hit_replay_tokens: int  # of a cache hit, computed again to rebuild its windows
    ships_prefix_cache: bool  # if not, a replay assumes one and says so
    window_tails: WindowTails | None = None  # where `window_recovery` is tails
