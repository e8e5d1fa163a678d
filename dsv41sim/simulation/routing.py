"""Which replica and attention rank gets a request: a router's choice, then the engine's own."""

from collections import defaultdict
from math import inf
from random import Random
from typing import Literal

from dsv41sim.engines.scheduling import CacheAwareRouter, SchedulingPolicy
from dsv41sim.simulation.scheduler.replica import Replica
from dsv41sim.simulation.scheduler.request import Request
from dsv41sim.simulation.scheduler.scheduler import Scheduler

# `engine` leaves ranks to the engine. The others are routers that name the rank.
RouterName = Literal["engine", "prefix_aware", "least_loaded", "round_robin"]

LOAD_REPORT_S = 0.1  # how often vLLM's API servers hear of each rank's load
FULL_POOL_PENALTY = 6  # for each waiting request, times the share of the pool in use past a half
MAX_LOCAL_SHARE = 0.7  # of a prompt that may be new, where Dynamo skips the prefill pool


def prefills_locally(request: Request, rank: Scheduler, limit_tokens: int, now_s: float) -> bool:
    """Dynamo's conditional disaggregation (`isl_bounding`): whether the rank lacks little of a prompt."""
    cached = rank.cache.match(request.path, now_s)[0]
    hit = max(cached - cached % rank.config.page_tokens, request.known_hit)
    return request.prompt - hit < min(limit_tokens, MAX_LOCAL_SHARE * request.prompt)


class Router:
    """Picks a worker. Like a real one, it knows the requests outstanding at each, and what it sent where."""

    def __init__(self, name: RouterName, workers: int, policy: CacheAwareRouter) -> None:
        self._in_turn = name == "round_robin" or workers == 1
        self._by_prefix = name in ("prefix_aware", "engine") and workers > 1
        self._policy = policy
        self._last = -1
        self._down: set[int] = set()
        self._loads = [0] * workers
        self._least = 0  # of the loads
        # Workers by load, in the order that they reached it: ties go round. The last entry is never empty.
        self._by_load: list[dict[int, None]] = [dict.fromkeys(range(workers))]
        self._sent: dict[int, dict[int, int]] = defaultdict(dict)  # branch of prefixes -> worker -> tokens

    def route(self, request: Request) -> int:
        """Choose a worker, and count the request there until it `leaves`."""
        loads, by_load = self._loads, self._by_load
        if self._in_turn:
            worker = self._last = (self._last + 1) % len(loads)
            while worker in self._down:
                worker = self._last = (worker + 1) % len(loads)
        else:
            worker = next(iter(by_load[self._least]))
        if self._by_prefix and request.path:
            worker = self._by_match(request, worker)
            for branch, tokens in request.path:
                sent = self._sent[branch]
                if tokens > sent.get(worker, 0):
                    sent[worker] = tokens
        load = loads[worker] = loads[worker] + 1
        if load == len(by_load):
            by_load.append({})
        del by_load[load - 1][worker]
        by_load[load][worker] = None
        if not by_load[self._least]:
            self._least = load
        return worker

    def _by_match(self, request: Request, least_loaded: int) -> int:
        policy, most = self._policy, len(self._by_load) - 1
        if most - self._least > policy.max_gap_requests and most > policy.max_ratio * self._least:
            return least_loaded
        before = wanted = 0
        deepest = None
        for branch, tokens in request.path:
            if branch not in self._sent:
                break
            before, wanted, deepest = before + wanted, tokens, self._sent[branch]
        threshold = policy.min_match_share * request.prompt
        if deepest is None or before + wanted <= threshold:
            return least_loaded
        if policy.spreads_ties and deepest.get(least_loaded, 0) >= wanted:
            return least_loaded
        loads, best, longest = self._loads, least_loaded, 0
        for worker, tokens in deepest.items():
            matched = tokens if tokens < wanted else wanted
            if matched > longest or (
                matched == longest and policy.spreads_ties and loads[worker] < loads[best]
            ):
                best, longest = worker, matched
        return best if before + longest > threshold else least_loaded

    def leaves(self, worker: int) -> None:
        by_load = self._by_load
        load = self._loads[worker] = self._loads[worker] - 1
        del by_load[load + 1][worker]
        by_load[load][worker] = None
        if not by_load[-1]:
            by_load.pop()
        if load < self._least:
            self._least = load

    def remove(self, worker: int) -> None:
        """Forget a worker that has failed, once its requests have left. Another must remain."""
        self._down.add(worker)
        del self._by_load[0][worker]
        while not self._by_load[self._least]:
            self._least += 1
        for branch, sent in list(self._sent.items()):
            sent.pop(worker, None)
            if not sent:
                del self._sent[branch]


class RoundRobinBalancer:
    """SGLang's choice of a rank (srt/managers/data_parallel_controller.py)."""

    def __init__(self, replica: Replica) -> None:
        self._ranks, self._last = len(replica.ranks), -1

    def route(self, request: Request, now_s: float) -> int:
        self._last = (self._last + 1) % self._ranks
        return self._last

    def leaves(self, request: Request, rank: int) -> None:
        """It keeps no count."""


class LoadBalancer:
    """vLLM's choice of a rank (v1/engine/core_client.py).

    A request reaches any of the replica's API servers. Each knows its own requests exactly, and the others'
    from reports that come now and then.
    """

    def __init__(self, replica: Replica, seed: int, servers: int) -> None:
        self._replica, self._random = replica, Random(seed)
        self._ranks, self._servers = len(replica.ranks), servers
        self._first_tried = list(range(self._servers))  # by API server, as is the next
        self._own = [[0] * self._ranks for _ in range(self._servers)]
        self._reported_s = -inf
        self._reported: list[int] = []  # each rank's requests
        self._crowded: list[tuple[int, int, float]] = []  # a rank past half its pool, its queue, the penalty
        self._views: dict[int, list[int]] = {}  # the report, with what each API server has sent since

    def route(self, request: Request, now_s: float) -> int:
        ranks, servers = self._ranks, self._servers
        if now_s >= self._reported_s + LOAD_REPORT_S:
            self._report(now_s)
        server = request.api_server = self._random.randrange(servers)
        if (view := self._views.get(server)) is None:
            view = self._views[server] = self._reported.copy()
        # Each API server takes all the others to be doing the same as it does.
        own = self._own[server]
        scores: list[float] = [seen if seen > mine else mine for seen, mine in zip(view, own, strict=True)]
        for rank, waiting, penalty in self._crowded:
            scores[rank] += penalty * (waiting + view[rank] - self._reported[rank])
        first = self._first_tried[server]
        self._first_tried[server] = (first + 1) % ranks
        rank = (scores + scores).index(min(scores), first) % ranks
        own[rank] += servers
        view[rank] += servers
        return rank

    def _report(self, now_s: float) -> None:
        self._reported_s, self._views, self._crowded = now_s, {}, []
        self._reported = [len(each.waiting) + each.running for each in self._replica.ranks]
        for rank, each in enumerate(self._replica.ranks):
            if 2 * each.spare_tokens < each.config.kv_tokens:
                past_half = 0.5 - each.free_tokens(self._replica.step) / each.config.kv_tokens
                self._crowded.append((rank, len(each.waiting), FULL_POOL_PENALTY * max(past_half, 0)))

    def leaves(self, request: Request, rank: int) -> None:
        self._own[request.api_server][rank] -= self._servers


def balancer(policy: SchedulingPolicy, replica: Replica, seed: int) -> LoadBalancer | RoundRobinBalancer:
    if policy.rank_balancing == "load":
        return LoadBalancer(replica, seed, policy.balancers)
    return RoundRobinBalancer(replica)
