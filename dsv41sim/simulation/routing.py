"""Routers: which attention rank, over all replicas of a pool, gets a request."""

from typing import Literal

from dsv41sim.simulation.rank import Request

RouterName = Literal["round_robin", "least_loaded", "prefix_aware"]

MIN_MATCH_SHARE = 0.5  # a shorter match is likely a system prompt, which every rank soon has
OVERLOAD_RATIO = 2.0
OVERLOAD_REQUESTS = 32  # moving a long conversation costs its whole prefill, so it takes a wide gap


class Router:
    """Knows what a real one would: the requests outstanding at each place, and what it sent where."""

    def __init__(self, name: RouterName, places: int) -> None:
        self.loads = [0] * places
        self._in_turn = name == "round_robin" or places == 1
        self._by_prefix = name == "prefix_aware" and places > 1
        self._last = -1
        self._homes: dict[int, tuple[int, int]] = {}  # strand -> (place, tokens sent there)

    def route(self, request: Request, opens_conversation: bool) -> int:
        """Choose a place. The caller takes one off its load when the request leaves."""
        loads, by_prefix = self.loads, self._by_prefix and request.path
        place = self._home(request) if by_prefix and not opens_conversation else -1
        if place < 0:
            if self._in_turn:
                place = (self._last + 1) % len(loads)
            else:  # ties go round in turn, so that light traffic still spreads over the caches
                place = (loads + loads).index(min(loads), self._last + 1) % len(loads)
            self._last = place
        if by_prefix:
            homes = self._homes
            for strand, tokens in request.path:
                if strand not in homes or tokens >= homes[strand][1]:
                    homes[strand] = (place, tokens)
        loads[place] += 1
        return place

    def _home(self, request: Request) -> int:
        """Where most of the prompt was last sent; -1 if nowhere, or if that place is far the busier."""
        matched, place = 0, -1
        for strand, tokens in request.path:
            if strand not in self._homes:
                break
            place, sent = self._homes[strand]
            matched += tokens if tokens < sent else sent
        if matched < MIN_MATCH_SHARE * request.prompt:
            return -1
        excess = self.loads[place] - OVERLOAD_REQUESTS
        return -1 if excess > 0 and excess > OVERLOAD_RATIO * min(self.loads) else place
