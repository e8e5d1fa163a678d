"""The sliding windows that cached prefixes keep. Without replay, a hit must end at one of these tails."""

from collections import OrderedDict

from dsv41sim.readers.traces.prefixes import Path
from dsv41sim.simulation.cache.prefix_cache import NO_BRANCH


class WindowTailCache:
    """Least recently used. A pool of their own evicts tails when it is full; a shared one, by their age."""

    def __init__(self, page_tokens: int, window_tokens: int) -> None:
        self._page, self._window = page_tokens, window_tokens
        self._slots: OrderedDict[tuple[int, int], int] = OrderedDict()  # by branch and position in the prompt
        self._total_slots = 0
        self._used_s: dict[int, dict[int, float]] = {}  # by branch, then position
        self._unshared = 0

    def match(self, path: Path, cached_tokens: int) -> int:
        """The last of a prompt's first `cached_tokens` positions that has a tail."""
        end = 0
        for branch, tokens in path:
            end += tokens
            if end >= cached_tokens and cached_tokens in self._used_s.get(branch, ()):
                return cached_tokens  # as most turns find
        found = end = 0
        for branch, tokens in path:
            end = min(end + tokens, cached_tokens)
            for position in self._used_s.get(branch, ()):
                if found < position <= end:
                    found = position
        return found

    def save(self, path: Path, prompt_tokens: int, now_s: float) -> None:
        """Keep, as most recently used, the window before the last whole page of a prompt's first tokens."""
        partial = prompt_tokens % self._page
        if not (position := prompt_tokens - partial):
            return
        end, branch = 0, NO_BRANCH
        for each, tokens in path:
            end += tokens
            if position <= end:
                branch = each
                break
        else:  # no other prompt has these tokens, so it only takes room
            position = self._unshared = self._unshared + 1
        if (tails := self._used_s.get(branch)) is None:
            tails = self._used_s[branch] = {}
        if position in tails:
            self._slots.move_to_end((branch, position))
        else:
            spare = self._window + self._page - partial  # SGLang frees slots a page behind the window
            slots = self._slots[branch, position] = spare + -spare % self._page
            self._total_slots += slots
        tails[position] = now_s

    def trim(self, capacity_slots: float) -> None:
        while self._total_slots > capacity_slots and self._slots:
            self._evict()

    def expire(self, until_s: float) -> None:
        """Evict the tails that were last used by then."""
        while self._slots:
            branch, position = next(iter(self._slots))
            if self._used_s[branch][position] > until_s:
                return
            self._evict()

    def _evict(self) -> None:
        (branch, position), slots = self._slots.popitem(last=False)
        self._total_slots -= slots
        tails = self._used_s[branch]
        del tails[position]
        if not tails:
            del self._used_s[branch]
