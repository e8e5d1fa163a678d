"""The event loop: requests arrive, pass through the pools, and leave a record."""

from collections.abc import Callable, Collection
from dataclasses import fields, replace
from heapq import heappop, heappush, heapreplace
from math import inf
from statistics import fmean
from struct import Struct
from typing import Any

import numpy as np

from dsv41sim.readers.traces.trace import Ints, Trace, collector_paused
from dsv41sim.simulation.cache.tiers import OffloadTier
from dsv41sim.simulation.cluster import Cluster
from dsv41sim.simulation.outcome import RECORD_FIELDS, Outcome
from dsv41sim.simulation.pool import WorkerPool
from dsv41sim.simulation.routing import Router, RouterName, balancer, prefills_locally
from dsv41sim.simulation.scheduler.drafting import decode_steps
from dsv41sim.simulation.scheduler.replica import BlockingReplica, Replica
from dsv41sim.simulation.scheduler.request import Request
from dsv41sim.simulation.scheduler.scheduler import Scheduler
from dsv41sim.timing.kv_transfer import HANDOVER_S, send_s

FIRST_CHECK, CHECK_GROWTH = 512, 1.25  # requests ended, when an early stop is considered
PROGRESS_EVERY = 4096  # requests
RECORD = Struct(f"{len(RECORD_FIELDS)}d")
ROW = Struct("=5q3d?")
STOPPED_SHARE = 0.1  # of the clients
DELIVERY = -(10**9)  # plus a request's index. Sorts before replicas: a step sees all that comes as it starts


def replay(
    trace: Trace,
    cluster: Cluster,
    *,
    clients: int | None = None,
    pauses: bool = True,
    drain: bool = False,
    seed: int = 0,
    progress: Callable[[int], None] | None = None,
    stop: Callable[[Outcome], bool] | None = None,
    multi_step: bool = True,
) -> Outcome:
    """Play a trace at its own times or, with `clients`, as a closed loop.

    Each client plays one conversation after another, and waits for each answer and, with `pauses`, for the
    trace's pause after it. With `drain`, the figures run on while the clients stop one by one.

    `stop` is shown the requests that have ended, ever more rarely. Once it says yes, or the load ends,
    nothing more is sent, and the outcome is that of the requests played.
    """
    if not pauses:
        trace = replace(trace, pause_s=np.zeros(len(trace)))
    with collector_paused():
        loop = EventLoop(trace, cluster, clients, drain, seed, progress, stop, multi_step)
        outcome = loop.run()
        vars(loop).clear()  # its replicas call it back, and such a cycle is slow to collect
    return outcome


class Servers:
    """The running replicas of one pool, behind their router."""

    def __init__(
        self,
        pool: WorkerPool,
        router: RouterName,
        tiers: Callable[[], list[OffloadTier]],
        done: Callable[[Request, float], None],
        first_number: int,
        seed: int,
        multi_step: bool,
    ) -> None:
        self.replicas: list[Replica] = []
        kind = BlockingReplica if pool.policy.prefill_blocks_scheduler else Replica
        for number in range(pool.replicas):
            shared = tiers()
            ranks = [Scheduler(number * pool.dp + i, pool.config, shared) for i in range(pool.dp)]
            self.replicas.append(kind(ranks, pool.config, pool.times, done, multi_step))
        # Replica by replica, then rank by rank: taking turns spreads work over servers first.
        self.places = [
            (first_number + number, replica, replica.ranks[i])
            for i in range(pool.dp)
            for number, replica in enumerate(self.replicas)
        ]
        self._balancers = []
        if router == "engine" and pool.dp > 1:
            self._balancers = [
                balancer(pool.policy, each, seed + number) for number, each in enumerate(self.replicas)
            ]
        self._router = Router(router, len(self._balancers or self.places), pool.policy.router)

    def route(self, request: Request, now_s: float) -> tuple[int, Replica, Scheduler]:
        place = self._router.route(request)
        if self._balancers:
            place += len(self.replicas) * self._balancers[place].route(request, now_s)
        request.place = place
        return self.places[place]

    def leaves(self, request: Request) -> None:
        worker = request.place
        if self._balancers:
            rank, worker = divmod(worker, len(self.replicas))
            self._balancers[worker].leaves(request, rank)
        self._router.leaves(worker)

    def remove(self, replicas: Collection[int]) -> None:
        """Route nothing more to these, whose requests have all left."""
        for worker in range(len(self._balancers or self.places)):
            if worker % len(self.replicas) in replicas:
                self._router.remove(worker)


class EventLoop:
    def __init__(
        self,
        trace: Trace,
        cluster: Cluster,
        clients: int | None,
        drain: bool,
        seed: int,
        progress: Callable[[int], None] | None,
        stop: Callable[[Outcome], bool] | None,
        multi_step: bool,
    ) -> None:
        self.trace, self.cluster, self.progress = trace, cluster, progress
        store = cluster.store()
        self.front = Servers(
            cluster.front,
            cluster.router,
            lambda: cluster.host() + store,
            self._hand_over if cluster.decode else self._complete,
            0,
            seed,
            multi_step,
        )
        self.back = cluster.decode and Servers(
            cluster.decode,
            cluster.decode_router,
            list,
            self._complete,
            cluster.front.replicas,
            seed,
            multi_step,
        )
        self.pools = [self.front, self.back] if self.back else [self.front]
        self.last = self.pools[-1]
        # A heap of (time, a replica's number or DELIVERY, the replica or request), which ends at inf.
        self.events: list[tuple[float, int, Any]] = [(inf, DELIVERY - 1, None)]
        self.records = np.full((len(trace), len(RECORD_FIELDS)), np.nan).data
        self.ended = 0
        self.stop, self.next_check, self.stopped = stop, FIRST_CHECK, False
        # The load ends when so many clients have run out of requests; a burst is all load.
        self.stops_to_end = (
            1 + int(STOPPED_SHARE * clients) if clients and clients < len(trace) and not drain else 0
        )
        self.loaded_until_s = inf
        self.busy_share: list[float] = []
        self.link_free_s = [0.0] * len(self.front.places)
        if cluster.decode:
            self.send_s = send_s(cluster.front.deployment, trace.input_tokens.astype(float)).data
        self.tokeniser_free_s = [0.0] * (cluster.front.replicas * cluster.front.policy.tokenisers)
        self.vision_free_s = [0.0] * cluster.vision_workers

        self.refusals = cluster.refusals(trace)
        outputs = np.maximum(trace.output_tokens, 1)  # an empty answer still ends with a token
        steps = decode_steps(cluster.decode or cluster.front, outputs, clients, seed)
        self.paths, tails = trace.paths.split_tails()
        firsts, following = _turns(trace)
        vision_s = trace.images * (cluster.image_s if trace.images.any() else 0.0)
        counts = [trace.input_tokens, outputs, steps, trace.cached_tokens, tails]
        columns = [*counts, vision_s, *cluster.front.host_s(trace), self.refusals != ""]
        self.rows = np.rec.fromarrays(columns).tobytes()  # one read gives all of a request, as ROW

        self.chained = clients is not None
        self.steps, self.following = steps.data, following.data
        self.pause_s = trace.pause_s.data
        self.unplayed = iter(firsts[clients or len(firsts) :].tolist())
        self.arrival_s = np.append(trace.arrival_s, inf).data
        starts = [(self.pause_s[index], index) for index in firsts[: clients or 0].tolist()]
        self.arrivals = [*sorted(starts or [(self.arrival_s[0], 0)]), (inf, -1)]  # another heap

    def run(self) -> Outcome:
        events, arrivals = self.events, self.arrivals
        while True:
            if events[0][0] < arrivals[0][0]:
                time_s, number, subject = events[0]
                if number < 0:
                    heappop(events)
                    self._deliver(subject, time_s)
                elif subject.end_s == time_s and subject.advance() < inf:
                    heapreplace(events, (subject.end_s, number, subject))  # all that it added comes later
                else:  # it is idle now, or that run was cut short
                    heappop(events)
            else:
                time_s, index = heappop(arrivals)
                if time_s == inf:
                    break
                if not self.chained:
                    heappush(arrivals, (self.arrival_s[index + 1], index + 1))
                self._arrive(index, time_s)
        unfinished = np.isnan(np.asarray(self.records)[:, 0]).sum()
        if unfinished and not self.stopped:
            raise RuntimeError(f"the replay lost {unfinished} of {len(self.trace)} requests")
        return self._outcome()

    def _outcome(self) -> Outcome:
        """Of the requests that have ended."""
        trace, records, refusals = self.trace, np.asarray(self.records), self.refusals
        if self.ended < len(trace):
            rows = np.flatnonzero(~np.isnan(records[:, 0]))
            trace, records, refusals = _subset(trace, rows), records[rows], refusals[rows]
        columns = dict(zip(RECORD_FIELDS, records.T, strict=True))
        ranks = [rank for pool in self.pools for _, _, rank in pool.places]
        return Outcome(
            trace,
            columns,
            refusals,
            max(rank.peak_tokens / rank.config.kv_tokens for rank in ranks),
            self.busy_share or self._busy_share(float(columns["finish_s"].max())),
            self.loaded_until_s,
        )

    def _busy_share(self, now_s: float) -> list[float]:
        return [
            fmean(replica.busy_s(now_s) for replica in pool.replicas) / (now_s or 1) for pool in self.pools
        ]

    def _arrive(self, index: int, now_s: float) -> None:
        prompt, output, steps, known_hit, tail, vision_s, tokenise_s, host_s, refused = ROW.unpack_from(
            self.rows, index * ROW.size
        )
        request = Request(index, now_s, prompt, output, steps, self.paths[index], known_hit, tail, vision_s)
        if refused:
            self._complete(request, now_s)
            return
        free_s = self.tokeniser_free_s[0]
        ready_s = (now_s if now_s > free_s else free_s) + tokenise_s
        heapreplace(self.tokeniser_free_s, ready_s)
        ready_s += host_s
        if vision_s and self.vision_free_s:
            ready_s = max(ready_s, heappop(self.vision_free_s)) + vision_s
            heappush(self.vision_free_s, ready_s)
            request.vision_s = 0.0
        if self.back:
            request.steps = 0
        heappush(self.events, (ready_s, DELIVERY + index, request))

    def _deliver(self, request: Request, now_s: float) -> None:
        if self.cluster.local_prefill_tokens and self._decode_pool_takes(request, now_s):
            return
        servers = self.last if request.received else self.front
        number, replica, rank = servers.route(request, now_s)
        if not request.received:
            request.rank = rank.number
        if replica.submit(rank, request, now_s):
            heappush(self.events, (replica.end_s, number, replica))

    def _decode_pool_takes(self, request: Request, now_s: float) -> bool:
        """Submit a request to the decode rank with its prefix, unless it needs the prefill pool first."""
        number, replica, rank = self.last.route(request, now_s)
        if request.received:
            if rank.tails:  # its windows came with it
                rank.tails.save(request.path, request.prompt, now_s)
        elif prefills_locally(request, rank, self.cluster.local_prefill_tokens, now_s):
            request.rank, request.steps = len(self.front.places) + rank.number, self.steps[request.index]
        else:
            self.last.leaves(request)
            return False
        if replica.submit(rank, request, now_s):
            heappush(self.events, (replica.end_s, number, replica))
        return True

    def _hand_over(self, request: Request, now_s: float) -> None:
        """Send a prompt's KV to the decode pool, over its prefill rank's link."""
        self.front.leaves(request)
        request.steps, request.place = self.steps[request.index], -1
        if not request.steps:
            self._complete(request, now_s)
            return
        sent_s = max(now_s, self.link_free_s[request.rank]) + self.send_s[request.index]
        self.link_free_s[request.rank] = sent_s
        request.first_token_s = sent_s + HANDOVER_S
        request.received = True
        if not self.cluster.local_prefill_tokens:  # no later turn would look for its prefix there
            request.path, request.tail = (), 0
        heappush(self.events, (request.first_token_s, DELIVERY + request.index, request))

    def _complete(self, request: Request, now_s: float) -> None:
        index = request.index
        if request.place >= 0:
            self.last.leaves(request)
        RECORD.pack_into(
            self.records,
            index * RECORD.size,
            request.arrival_s,
            request.admitted_s,
            request.first_token_s,
            now_s,
            request.rank,
            request.hit,
            request.gpu_hit,
            request.hit_tier,
            request.replayed,
            request.preemptions,
            request.memory_share,
        )
        if self.chained and not self.stopped:
            follower = self.following[index]
            if follower < 0:
                follower = next(self.unplayed, -1)
            if follower >= 0:
                heappush(self.arrivals, (now_s + self.pause_s[follower], follower))
            else:
                self.stops_to_end -= 1
                if not self.stops_to_end:
                    self.loaded_until_s, self.busy_share = now_s, self._busy_share(now_s)
        self.ended += 1
        if self.progress and not self.ended % PROGRESS_EVERY:
            self.progress(self.ended)
        if self.stop and not self.stopped:
            self._consider_stopping(self.stop, now_s)

    def _consider_stopping(self, stop: Callable[[Outcome], bool], now_s: float) -> None:
        if self.loaded_until_s == inf:
            if self.ended < self.next_check:
                return
            self.next_check = int(CHECK_GROWTH * self.ended)
            if not stop(self._outcome()):
                return
            self.loaded_until_s, self.busy_share = now_s, self._busy_share(now_s)
        self.stopped = True
        self.arrivals[:] = [(inf, -1)]


def _subset(trace: Trace, rows: Ints) -> Trace:
    columns = {each.name: getattr(trace, each.name) for each in fields(trace)}
    taken: dict[str, Any] = {
        name: column[rows] for name, column in columns.items() if isinstance(column, np.ndarray)
    }
    return replace(trace, paths=trace.paths.take(rows), **taken)


def _turns(trace: Trace) -> tuple[Ints, Ints]:
    """The first request of each conversation, and for each request the next turn or -1."""
    conversation = trace.conversations()
    order = np.argsort(conversation, kind="stable")
    continues = np.diff(conversation[order]) == 0
    following = np.full(len(trace), -1)
    following[order[:-1][continues]] = order[1:][continues]
    return order[np.concatenate([[True], ~continues])], following
