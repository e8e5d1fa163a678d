"""The sliding windows that cached prefixes keep. Without replay, a hit must end at one of these tails."""

from collections import OrderedDict
from math import inf

from dsv41sim.readers.traces.prefixes import Path
from dsv41sim.simulation.cache.prefix_cache import NO_BRANCH


class WindowTailCache:
    """Least recently used. A pool of their own evicts tails when it is full; a shared one, by their age."""

    def __init__(self) -> None:
        self._slots: OrderedDict[tuple[int, int], int] = OrderedDict()  # by branch and position in the prompt
        self._total_slots = 0
        self._used_s: dict[int, dict[int, float]] = {}  # by branch, then position
        self._unshared = 0

    def match(self, path: Path, cached_tokens: int) -> int:
        """The last of a prompt's first `cached_tokens` positions that has a tail."""
        found = end = 0
        for branch, tokens in path:
            end = min(end + tokens, cached_tokens)
            for position in self._used_s.get(branch, ()):
                if found < position <= end:
                    found = position
        return found

    def save(self, path: Path, position: int, slots: int, now_s: float) -> None:
        """Make the tail that ends at this position of a prompt the most recently used."""
        end, branch = 0, NO_BRANCH
        for each, tokens in path:
            end += tokens
            if position <= end:
                branch = each
                break
        else:  # no other prompt has these tokens, so it only takes room
            position = self._unshared = self._unshared + 1
        self._used_s.setdefault(branch, {})[position] = now_s
        if (branch, position) in self._slots:
            self._slots.move_to_end((branch, position))
        else:
            self._slots[branch, position] = slots
            self._total_slots += slots

    def trim(self, capacity_slots: float = inf, used_after_s: float = -inf) -> None:
        while self._slots:
            branch, position = next(iter(self._slots))
            tails = self._used_s[branch]
            if self._total_slots <= capacity_slots and tails[position] > used_after_s:
                return
            self._total_slots -= self._slots.pop((branch, position))
            del tails[position]
            if not tails:
                del self._used_s[branch]
