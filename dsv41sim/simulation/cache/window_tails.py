"""The sliding windows that cached prefixes keep. Without replay, a hit must end at one of these tails."""

from collections import OrderedDict
from heapq import heappop, heappush
from itertools import count

from dsv41sim.readers.traces.prefixes import Path
from dsv41sim.simulation.cache.prefix_cache import NO_BRANCH, Piece, PrefixCache


class _Tails:
    """Tails by their place in the prefix tree. Each ends at a whole page of a prompt."""

    def __init__(self, page_tokens: int) -> None:
        self._page = page_tokens
        self._positions: dict[int, set[int]] = {}  # by branch
        self._unshared = count()

    def match(self, path: Path, cached_tokens: int) -> int:
        """The last of a prompt's first `cached_tokens` positions that has a tail."""
        if path and cached_tokens in self._positions.get(path[-1][0], ()):
            return cached_tokens  # as most turns find
        found = end = 0
        for branch, tokens in path:
            end = min(end + tokens, cached_tokens)
            for position in self._positions.get(branch, ()):
                if found < position <= end:
                    found = position
        return found

    def _place(self, path: Path, prompt_tokens: int) -> tuple[int, int]:
        position = rest = prompt_tokens - prompt_tokens % self._page
        for branch, tokens in path:
            if rest <= tokens:
                return branch, position
            rest -= tokens
        return NO_BRANCH, next(self._unshared)  # no other prompt has these tokens, so it only takes room

    def _add(self, branch: int, position: int) -> None:
        if branch != NO_BRANCH:
            self._positions.setdefault(branch, set()).add(position)

    def _remove(self, branch: int, position: int) -> None:
        if branch != NO_BRANCH:
            self._positions[branch].remove(position)
            if not self._positions[branch]:
                del self._positions[branch]


class TailPool(_Tails):
    """SGLang's: a pool of their own, least recently used."""

    def __init__(self, page_tokens: int, window_tokens: int) -> None:
        super().__init__(page_tokens)
        self._kept_tokens = window_tokens + page_tokens  # slots are freed a page behind the window
        self._slots: OrderedDict[tuple[int, int], int] = OrderedDict()
        self.used_slots = 0

    def save(self, path: Path, prompt_tokens: int, now_s: float, locked: bool = False) -> None:
        """Keep the tail of a prompt's first tokens, as the most recently used.

        A request that goes on to decode has `locked` the last page, which is then not counted here.
        """
        if not (path or self._positions):  # it can neither be hit nor push out one that can
            return
        if (tail := self._place(path, prompt_tokens)) in self._slots:
            self._slots.move_to_end(tail)
        elif prompt_tokens >= self._page:
            self._keep(tail, self._tail_slots(prompt_tokens) - locked * self._page)

    def finish(self, path: Path, prompt_tokens: int, answer_tokens: int) -> None:
        """Unlock a prompt's last page, and add the pages that its answer's tail has beyond it."""
        if not (path or self._positions):
            return
        if prompt_tokens >= self._page:
            tail = self._place(path, prompt_tokens)
            left = self._slots.pop(tail, 0)
            self.used_slots -= left
            self._keep(tail, min(left + self._page, self._tail_slots(prompt_tokens)))
        if beyond := (prompt_tokens % self._page + answer_tokens) // self._page * self._page:
            slots = min(beyond, self._tail_slots(prompt_tokens + answer_tokens))
            self._keep((NO_BRANCH, next(self._unshared)), slots)

    def _tail_slots(self, tokens: int) -> int:
        kept = self._kept_tokens - tokens % self._page
        return kept + -kept % self._page

    def _keep(self, tail: tuple[int, int], slots: int) -> None:
        self._add(*tail)
        self._slots[tail] = slots
        self.used_slots += slots

    def trim(self, capacity_slots: float) -> None:
        while self.used_slots > capacity_slots and self._slots:
            (branch, position), slots = self._slots.popitem(last=False)
            self.used_slots -= slots
            self._remove(branch, position)


class TailsInKvPool(_Tails):
    """vLLM's: blocks of the KV pool, which are evicted in one order with the prefixes' pages."""

    def __init__(self, page_tokens: int, tail_tokens: int, cache: PrefixCache) -> None:
        super().__init__(page_tokens)
        self._tail_tokens, self._cache = tail_tokens, cache
        self._pieces: OrderedDict[tuple[int, int], Piece] = OrderedDict()
        self._held: list[tuple[float, int, Path]] = []  # a heap, by the last step

    def hold(self, path: Path, prompt_tokens: int, last_step: float) -> None:
        """A tail starts to age only once its request no longer reads all of it."""
        if path:
            heappush(self._held, (last_step, prompt_tokens, path))

    def let_go(self, step: int, now_s: float) -> None:
        while self._held and self._held[0][0] <= step:
            _, prompt_tokens, path = heappop(self._held)
            self.save(path, prompt_tokens, now_s)

    def match(self, path: Path, cached_tokens: int) -> int:
        while self._pieces and next(iter(self._pieces.values())).tokens < self._tail_tokens:
            self._remove(*self._pieces.popitem(last=False)[0])
        return super().match(path, cached_tokens)

    def save(self, path: Path, prompt_tokens: int, now_s: float) -> None:
        if path and prompt_tokens >= self._page:
            tail = self._place(path, prompt_tokens)
            self._add(*tail)
            self._pieces[tail] = self._cache.occupy(self._tail_tokens, now_s, self._pieces.pop(tail, None))


Tails = TailPool | TailsInKvPool
