"""A prefix cache of finite size and lifetime, for a GPU's pool or a tier behind it."""

from collections import deque
from math import inf

from dsv41sim.readers.trace_prefixes import Path


class Strand:
    """What one cache holds of a strand: always its first `cached` tokens."""

    __slots__ = ("cached", "holders", "key", "pinned", "released_s", "uses", "window_number")

    def __init__(self, key: int) -> None:
        self.key = key
        self.cached = 0
        self.pinned = 0  # the longest of `holders`
        self.holders: list[int] = []  # tokens held by each running request
        self.uses: list[tuple[int, int]] = []  # (tokens, use number): ever newer and shorter
        self.released_s = inf
        self.window_number = inf  # how many windows had been saved when this strand's was


class PrefixCache:
    """Least recently used, a prompt's tail before its head. Running requests pin their prompts.

    Sliding windows are saved apart from the banks, one per request, with their own capacity and
    lifetime.
    """

    def __init__(self, lifetime_s: float = inf, windows: float = inf, window_lifetime_s: float = inf) -> None:
        self.lifetime_s = lifetime_s
        self.windows = windows
        self.window_lifetime_s = window_lifetime_s
        self.cached_tokens = 0  # pinned ones included
        self.pinned_tokens = 0
        self._strands: dict[int, Strand] = {}
        self._uses: deque[tuple[Strand, int, float]] = deque()  # (strand, use number, time)
        self._use_count = 0
        self._window_count = 0

    def match(self, path: Path, now_s: float) -> tuple[int, int, int]:
        """Leading tokens of the prompt that are: cached, cached with a window, pinned."""
        cached = with_window = pinned = 0
        for key, tokens in path:
            strand = self._strands.get(key)
            if strand is None:
                break
            cached += tokens if tokens < strand.cached else strand.cached
            pinned += tokens if tokens < strand.pinned else strand.pinned
            if self.windows and (
                strand.holders
                or (
                    self._window_count - strand.window_number < self.windows
                    and now_s - strand.released_s <= self.window_lifetime_s
                )
            ):
                with_window = cached
            if strand.cached < tokens:
                break
        return cached, with_window, pinned

    def pin(self, path: Path) -> None:
        """Cache a prompt, and keep it until it is released."""
        for key, tokens in path:
            strand = self._strands.get(key)
            if strand is None:
                strand = self._strands[key] = Strand(key)
            strand.holders.append(tokens)
            if tokens > strand.pinned:
                self.pinned_tokens += tokens - strand.pinned
                strand.pinned = tokens
                if tokens > strand.cached:
                    self.cached_tokens += tokens - strand.cached
                    strand.cached = tokens

    def release(self, path: Path, now_s: float) -> None:
        """Leave a pinned prompt in the cache as the most recently used."""
        self._window_count += 1
        for key, tokens in reversed(path):
            strand = self._strands[key]
            holders, uses = strand.holders, strand.uses
            holders.remove(tokens)
            if tokens == strand.pinned and tokens not in holders:
                strand.pinned = max(holders) if holders else 0
                self.pinned_tokens -= tokens - strand.pinned
            while uses and uses[-1][0] <= tokens:
                uses.pop()
            self._use_count += 1
            uses.append((tokens, self._use_count))
            self._uses.append((strand, self._use_count, now_s))
            strand.released_s, strand.window_number = now_s, self._window_count

    def trim(self, capacity_tokens: float, now_s: float) -> None:
        """Evict what has expired, then the least recently used until the rest fits."""
        queue, expired_before_s = self._uses, now_s - self.lifetime_s
        while queue:
            strand, number, used_s = queue[0]
            excess = self.cached_tokens - capacity_tokens
            if excess <= 0 and used_s >= expired_before_s:
                return
            uses = strand.uses
            if uses and uses[0][1] == number:  # else a newer use covers all of this one
                needed = uses[1][0] if len(uses) > 1 else 0
                freed = strand.cached - (needed if needed > strand.pinned else strand.pinned)
                if freed > excess and used_s >= expired_before_s:
                    freed = -int(-excess // 1)
                    strand.cached -= freed
                    self.cached_tokens -= freed
                    return
                strand.cached -= freed
                self.cached_tokens -= freed
                del uses[0]
                if not strand.cached:
                    del self._strands[strand.key]
            queue.popleft()
