"""Routers: which attention rank, over all replicas of a pool, gets a request."""

from typing import Literal

from dsv41sim.simulation.scheduler.request import Request

RouterName = Literal["round_robin", "least_loaded", "prefix_aware"]

MIN_MATCH_SHARE = 0.5  # a shorter match is likely a system prompt, which every rank soon has
OVERLOAD_RATIO = 2
OVERLOAD_REQUESTS = 32  # moving a long conversation costs its whole prefill, so it takes a wide gap


class Router:
    """Knows what a real one would: the requests outstanding at each place, and what it sent where."""

    def __init__(self, name: RouterName, places: int, branches: int) -> None:
        self._in_turn = name == "round_robin" or places == 1
        self._by_prefix = name == "prefix_aware" and places > 1
        self._last = -1
        self._loads = [0] * places
        self._least = 0  # of the loads
        # Places by load, in the order that they reached it: ties go round, and so spread over the caches.
        self._by_load: list[dict[int, None]] = [dict.fromkeys(range(places))]
        self._homes = [0] * branches  # where each branch was sent
        self._sent_tokens = [0] * branches

    def route(self, request: Request) -> int:
        """Choose a place, and count the request there until it `leaves`."""
        loads, by_load, sent_tokens = self._loads, self._by_load, self._sent_tokens
        path = request.path if self._by_prefix else ()
        matched = place = 0
        for branch, tokens in path:
            if not (sent := sent_tokens[branch]):
                break
            matched += tokens if tokens < sent else sent
            place = self._homes[branch]
        if self._in_turn:
            place = self._last = (self._last + 1) % len(loads)
        elif (
            matched < MIN_MATCH_SHARE * request.prompt
            or request.opens_conversation
            or loads[place] > OVERLOAD_REQUESTS + OVERLOAD_RATIO * self._least
        ):
            place = next(iter(by_load[self._least]))
        for branch, tokens in path:
            if tokens >= sent_tokens[branch]:
                self._homes[branch], sent_tokens[branch] = place, tokens
        load = loads[place] = loads[place] + 1
        if load == len(by_load):
            by_load.append({})
        del by_load[load - 1][place]
        by_load[load][place] = None
        if not by_load[self._least]:
            self._least = load
        return place

    def leaves(self, place: int) -> None:
        load = self._loads[place] = self._loads[place] - 1
        del self._by_load[load + 1][place]
        self._by_load[load][place] = None
        if load < self._least:
            self._least = load
