"""A prefix cache of finite size and lifetime, for a GPU's pool or a tier behind it."""

from bisect import insort
from collections import deque
from dataclasses import dataclass
from math import ceil, inf

from dsv41sim.readers.traces.prefixes import Path

NO_BRANCH = -1


@dataclass(slots=True, eq=False)
class Piece:
    """Tokens of one branch that were let go at one time, and that nobody has used since."""

    branch: int
    tokens: int
    released_s: float
    window_number: int  # how many windows had been saved by then
    older: "Piece | None"  # the piece that follows it on the branch


class PrefixCache:
    """Least recently used, a prompt's tail before its head. Running requests pin their prompts.

    Of each branch it holds the front: first what is pinned, then ever older pieces. A tier saves
    sliding windows apart from the banks, one per request, with their own capacity and lifetime.
    """

    def __init__(self, lifetime_s: float = inf, windows: float = inf, window_lifetime_s: float = inf) -> None:
        self.lifetime_s = lifetime_s
        self.windows = windows
        self.window_lifetime_s = window_lifetime_s
        self.cached_tokens = 0  # pinned ones included
        self.pinned_tokens = 0
        self._holders: dict[int, list[int]] = {}  # branch -> tokens that each running request holds, sorted
        self._newest: dict[int, Piece] = {}  # by branch
        self._pieces: deque[Piece] = deque()  # the oldest first
        self._window_count = 0

    def match(self, path: Path, now_s: float) -> tuple[int, int, int]:
        """Leading tokens of the prompt that are: cached, cached with a window, pinned."""
        cached = with_window = pinned = 0
        for branch, tokens in path:
            holders = self._holders.get(branch)
            found = holders[-1] if holders else 0
            if found >= tokens:
                pinned += tokens
            else:
                pinned += found
                piece = self._newest.get(branch)
                while piece and found < tokens:
                    found += piece.tokens
                    piece = piece.older
            cached += tokens if tokens < found else found
            if self.windows and found and (holders or self._has_window(self._newest[branch], now_s)):
                with_window = cached
            if found < tokens:
                break
        return cached, with_window, pinned

    def occupy(self, tokens: int, now_s: float, replaced: Piece | None) -> Piece:
        """Add tokens that no path leads to as the most recently used, in place of an earlier piece."""
        if replaced:
            self.cached_tokens -= replaced.tokens
            replaced.tokens = 0
        self.cached_tokens += tokens
        self._pieces.append(Piece(NO_BRANCH, tokens, now_s, 0, None))
        return self._pieces[-1]

    def abandon(self, path: Path, kept_tokens: int) -> None:
        """Leave a prompt's branches past `kept_tokens` to take room until evicted, and never hit again."""
        start = 0
        for branch, tokens in path:
            if start >= kept_tokens and branch not in self._holders:
                self._newest.pop(branch, None)
            start += tokens

    def pin(self, path: Path) -> tuple[int, int]:
        """Cache a prompt, and keep it until it is released. Gives its tokens, and those that missed."""
        total = missed = 0
        for branch, tokens in path:
            total += tokens
            if holders := self._holders.get(branch):
                more = tokens - holders[-1]
                insort(holders, tokens)
                if more <= 0:
                    continue
            else:
                self._holders[branch], more = [tokens], tokens
            self.pinned_tokens += more
            piece = self._newest.pop(branch, None)
            while piece and piece.tokens <= more:
                more -= piece.tokens
                piece.tokens, piece = 0, piece.older
            if piece:
                piece.tokens -= more
                self._newest[branch] = piece
            else:
                missed += more
        self.cached_tokens += missed
        return total, missed

    def release(self, path: Path, now_s: float, tail_tokens: int = 0) -> None:
        """Leave a pinned prompt as the most recently used, with a tail that takes room and is never hit."""
        self._window_count += 1
        if tail_tokens:
            self.cached_tokens += tail_tokens
            self._pieces.append(Piece(NO_BRANCH, tail_tokens, now_s, 0, None))
        for branch, tokens in path[::-1]:
            holders = self._holders[branch]
            if len(holders) == 1:
                del self._holders[branch]
            elif holders[-1] == tokens:
                del holders[-1]
                tokens -= holders[-1]
            else:
                holders.remove(tokens)
                continue
            if tokens:
                self.pinned_tokens -= tokens
                piece = Piece(branch, tokens, now_s, self._window_count, self._newest.get(branch))
                self._newest[branch] = piece
                self._pieces.append(piece)

    def touch(self, path: Path, cached_tokens: int, now_s: float) -> None:
        """Make a prompt's first tokens, which are cached, the most recently used."""
        front: Path = ()
        for branch, tokens in path:
            if cached_tokens > 0:
                front += ((branch, min(tokens, cached_tokens)),)
            cached_tokens -= tokens
        self.pin(front)
        self.release(front, now_s)

    def trim(self, capacity_tokens: float, now_s: float) -> None:
        """Evict what has expired, then the least recently used until the rest fits."""
        pieces = self._pieces
        while pieces:
            piece = pieces[0]
            if piece.tokens:
                if now_s - piece.released_s <= self.lifetime_s:
                    excess = self.cached_tokens - capacity_tokens
                    if excess <= 0.0:
                        return
                    if (freed := ceil(excess)) < piece.tokens:
                        piece.tokens -= freed
                        self.cached_tokens -= freed
                        return
                self.cached_tokens -= piece.tokens
                piece.tokens, piece.older = 0, None
                if self._newest.get(piece.branch) is piece:
                    del self._newest[piece.branch]
            pieces.popleft()

    def _has_window(self, piece: Piece, now_s: float) -> bool:
        return (
            self._window_count - piece.window_number < self.windows
            and now_s - piece.released_s <= self.window_lifetime_s
        )
