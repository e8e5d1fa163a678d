"""Routers: which attention rank, over all replicas of a pool, gets a request."""

from collections.abc import Callable
from itertools import cycle
from operator import attrgetter
from typing import Literal

from dsv41sim.simulation.rank import Rank, Request

RouterName = Literal["round_robin", "least_loaded", "prefix_aware"]
Router = Callable[[Request, bool], int]  # (request, opens a conversation) -> place in the ranks

MIN_MATCH_SHARE = 0.5  # a shorter match is likely a system prompt, which every rank soon has
OVERLOAD_RATIO = 2.0
OVERLOAD_REQUESTS = 8


def make_router(name: RouterName, ranks: list[Rank]) -> Router:
    """A router over `ranks`, which it asks for their load only, as a real one would."""
    turns = cycle(range(len(ranks)))
    if name == "round_robin" or len(ranks) == 1:
        return lambda _request, _opens: next(turns)
    last, load_of = -1, attrgetter("load")
    homes: dict[int, tuple[int, int]] = {}  # strand -> (rank last sent to, tokens sent there)

    def least_loaded(_request: Request, _opens: bool) -> int:
        """Ties go round in turn, so that light traffic still spreads over the caches."""
        nonlocal last
        loads = [rank.load for rank in ranks]
        last = (loads + loads).index(min(loads), last + 1) % len(ranks)
        return last

    def prefix_aware(request: Request, opens: bool) -> int:
        """Go where most of the prompt was last sent, unless that rank is far the busier."""
        if not request.path:
            return least_loaded(request, opens)
        matched, choice = 0, -1
        for strand, tokens in request.path:
            if strand not in homes:
                break
            choice, sent = homes[strand]
            matched += tokens if tokens < sent else sent
        if opens or choice < 0 or matched < MIN_MATCH_SHARE * request.prompt or overloaded(choice):
            choice = least_loaded(request, opens)
        for strand, tokens in request.path:
            if strand not in homes or tokens >= homes[strand][1]:
                homes[strand] = (choice, tokens)
        return choice

    def overloaded(place: int) -> bool:
        excess = ranks[place].load - OVERLOAD_REQUESTS
        return excess > 0 and excess > OVERLOAD_RATIO * min(map(load_of, ranks))

    return least_loaded if name == "least_loaded" else prefix_aware
