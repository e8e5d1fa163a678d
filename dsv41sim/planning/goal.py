"""What a plan is asked for: traffic, a load and limits."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, inf
from typing import Any

import numpy as np

from dsv41sim.engines.defaults import request_tokens
from dsv41sim.memory.resolve import scenario_model
from dsv41sim.readers.traces.trace import Ints, Trace
from dsv41sim.simulation.cache.reuse import possible_hit_rate
from dsv41sim.simulation.experiment import Experiment
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.slo import Slo
from dsv41sim.timing.trust import Evidence

SAMPLED_CLIENTS, SAMPLED_REQUESTS = 100, 20_000
TAIL_ROOM = 1.25  # over the longest of the sampled conversations, which another run will outgrow
USUAL_PAUSES = 0.95
LUCKY_RATE = 1.05  # by chance, another run's random arrivals come so much faster for a while
# Without a limit on TTFT, a request may wait for so many prompts like its own, and this share of its life.
WAITED_PROMPTS, WAITED_SHARE = 3, 0.1


@dataclass(frozen=True)
class Margin:
    """How much slower than predicted a server may be, and still hold."""

    ttft: float = 1
    tpot: float = 1
    load: float = 1  # slower GPUs under one load are as busy as these under a higher one


@dataclass(frozen=True)
class Goal:
    given: Scenario  # with all its traffic set; for a trace, the trace's means
    limits: Slo
    recorded: Trace | None
    max_gpus: int
    with_margin: bool
    seeks_load: bool = False  # the GPUs are given, and the load is the answer
    host_cache_gb: float | None = None  # for each replica, where the user has fixed it
    seed: int = 0
    spare_nodes: int = 0  # that may be down; they are added after the search

    @property
    def load_field(self) -> str:
        return next(name for name in ("users", "concurrency", "request_rate") if getattr(self.given, name))

    @property
    def load(self) -> float:
        return getattr(self.given, self.load_field)

    @property
    def is_closed(self) -> bool:
        return self.load_field != "request_rate"

    def load_fields(self, load: float) -> dict[str, Any]:
        return {self.load_field: ceil(load - 1e-9) if self.is_closed else load}

    @cached_property
    def served(self) -> Scenario:
        """`given` as a server's scenario has it, where users are requests in flight."""
        users = self.given.users
        return self.given.model_copy(update={"users": None, "concurrency": users}) if users else self.given

    @cached_property
    def sample(self) -> Trace:
        """Requests like those that a replay will play."""
        if self.recorded is not None:
            return self.recorded
        clients = {"concurrency": SAMPLED_CLIENTS, "request_rate": None, "requests": None}
        return Experiment((), self.served.model_copy(update=clients), requests=SAMPLED_REQUESTS).trace

    @cached_property
    def lengths(self) -> Ints:
        return self.sample.input_tokens + self.sample.output_tokens - 1

    @cached_property
    def max_context(self) -> int:
        return self.given.max_context or scenario_model(self.given).max_position_embeddings

    @cached_property
    def longest_tokens(self) -> int:
        """The longest request that a server must take. A stated `max_context` is served in full."""
        room = TAIL_ROOM if self.recorded is None and self.sample.has_sessions else 1
        longest = self.given.max_context or int(room * self.lengths.max())
        return max(request_tokens(self.given), min(longest, self.max_context - 1))

    @cached_property
    def rejected_share(self) -> float:
        return float((self.lengths > self.max_context).mean())

    @cached_property
    def pause_s(self) -> float:
        """The mean time between a conversation's turns. Clients that keep a request in flight take none."""
        if self.load_field == "concurrency":
            return 0.0
        pause_s = self.sample.pause_s
        if self.recorded is not None:  # a few pauses of hours would hide how busy the rest of the time is
            pause_s = np.minimum(pause_s, np.quantile(pause_s, USUAL_PAUSES))
        return float(pause_s.mean())

    @cached_property
    def reuses(self) -> bool:
        return bool(self.given.cached_tokens) and self.given.prefix_caching is not False

    @cached_property
    def replays_cache(self) -> bool:
        """Whether hits come from the replayed cache. Otherwise they are stated, and taken on trust."""
        return self.reuses and self.sample.has_prefixes

    @property
    def bounds_queue(self) -> bool:
        """A standing queue buys a low TPOT with a long TTFT. Only a stated limit allows that."""
        in_waves = self.given.arrivals == "burst" or self.given.lengths == "fixed"
        return self.limit_ms("ttft") == inf and not in_waves and self.recorded is None

    def limit_ms(self, metric: str) -> float:
        """The loosest limit on `ttft` or `tpot` that any request has."""
        stated = [getattr(each, f"max_{metric}_ms") for each in self.limits.requirements()]
        return max(filter(None, stated), default=inf)

    def margin(self, evidence: Evidence) -> Margin:
        """The slow end of the 80% interval. Requests in flight, unlike arrivals, wait for slower GPUs."""
        if not self.with_margin:
            return Margin(load=1 if self.is_closed or self.recorded is not None else LUCKY_RATE)
        load = evidence.factor("output_tok_s") if self.pause_s or not self.is_closed else 1
        return Margin(evidence.factor("ttft_ms"), evidence.factor("tpot_ms"), load)


def trace_means(trace: Trace) -> dict[str, Any]:
    """A trace as uniform traffic, with an unlimited cache's hits."""
    input_tokens = max(1, round(trace.input_tokens.mean()))
    return {
        "input_tokens": input_tokens,
        "cached_tokens": round(possible_hit_rate(trace) * input_tokens),
        "output_tokens": max(1, round(trace.output_tokens.mean())),
        "images": ceil(trace.images.mean()),
    }
