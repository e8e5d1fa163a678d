"""SGLang's pool of sliding windows, in which cached prefixes keep the tails that let them be resumed."""

from collections import OrderedDict

from dsv41sim.readers.traces.prefixes import Path
from dsv41sim.simulation.cache.prefix_cache import NO_BRANCH


class WindowTailCache:
    """Least recently used. A tail is left wherever a chunk of a prompt ends, and a hit must end at one."""

    def __init__(self) -> None:
        self._tails: OrderedDict[tuple[int, int], None] = (
            OrderedDict()
        )  # a branch, and a position in the prompt
        self._positions: dict[int, set[int]] = {}  # by branch
        self._unshared = 0

    def match(self, path: Path, cached_tokens: int) -> int:
        """The last of a prompt's first `cached_tokens` positions that has a tail."""
        found = end = 0
        for branch, tokens in path:
            end = min(end + tokens, cached_tokens)
            for position in self._positions.get(branch, ()):
                if found < position <= end:
                    found = position
        return found

    def save(self, path: Path, position: int) -> None:
        """Make the tail that ends at this position of a prompt the most recently used."""
        end = 0
        for branch, tokens in path:
            end += tokens
            if position <= end:
                self._positions.setdefault(branch, set()).add(position)
                self._tails[branch, position] = None
                self._tails.move_to_end((branch, position))
                return
        self._unshared += 1  # no other prompt has these tokens, so it only takes room
        self._tails[NO_BRANCH, self._unshared] = None

    def trim(self, capacity: float) -> None:
        while self._tails and len(self._tails) > capacity:
            (branch, position), _ = self._tails.popitem(last=False)
            if branch != NO_BRANCH:
                self._positions[branch].remove(position)
                if not self._positions[branch]:
                    del self._positions[branch]
