"""What happened to each request of a replay, and the figures that sum it up."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dsv41sim.readers.traces.trace import Floats, Ints, Trace
from dsv41sim.simulation.cache.reuse import possible_hit_rate
from dsv41sim.simulation.cache.tiers import TIER_NAMES
from dsv41sim.spec.slo import Requirement, Slo

RECORD_FIELDS = (
    "arrival_s",
    "admitted_s",
    "first_token_s",
    "finish_s",
    "rank",
    "hit_tokens",
    "gpu_hit_tokens",
    "hit_tier",
    "replayed_tokens",
    "preemptions",
    "memory_share",
)
TIMELINE_POINTS = 60
MIN_MEASURED_SHARE = 1 / 3  # a run that is nearly all warm-up has no steady state, and is measured whole
# A cache has collapsed where the hits that it loses are this much of the possible hits, or of the tokens
# that must be computed anyway; and at least this much of the input.
COLLAPSE_OF_HITS, COLLAPSE_OF_MISSES, COLLAPSE_OF_INPUT = 0.2, 0.5, 0.01


@dataclass(frozen=True)
class Percentiles:
    mean: float
    p50: float
    p90: float
    p99: float

    @classmethod
    def of(cls, values: Floats) -> Self:
        """NaN marks a request without the figure, and is the answer where none has it."""
        known = values[~np.isnan(values)]
        if not len(known):
            return cls(np.nan, np.nan, np.nan, np.nan)
        return cls(float(known.mean()), *np.percentile(known, [50, 90, 99]).tolist())


@dataclass(frozen=True)
class Check:
    """One requirement of the limits, against a replay."""

    requirement: str
    min_share: float
    share: float  # of the measured requests that met it
    holds: bool


@dataclass(frozen=True)
class WorkloadFigures:
    """One part of a mix."""

    measured_requests: int
    ttft_ms: Percentiles
    tpot_ms: Percentiles
    within_limits: float


def _share(flags: NDArray[np.bool_]) -> float:
    return float(flags.mean()) if len(flags) else 1.0


@dataclass(frozen=True, eq=False)
class Outcome:
    """Columns in the trace's order. A rejected request has NaN for its latencies."""

    trace: Trace
    columns: dict[str, Floats]
    refusals: NDArray[np.object_]  # why each request was rejected, or ""
    peak_memory_share: float  # of the fullest rank's pool, held by running requests
    busy_share: list[float]  # per pool, of the time under load
    loaded_until_s: float  # past this, the clients of a closed loop run out of requests
    warm_until_s: float = -inf  # requests that came before this are the warm-up

    @cached_property
    def served(self) -> NDArray[np.bool_]:
        return self.columns["admitted_s"] >= 0

    @cached_property
    def under_load(self) -> NDArray[np.bool_]:
        """The requests that came while the load lasted. Later ones have an easy time."""
        return self.columns["arrival_s"] <= self.loaded_until_s

    @cached_property
    def measured(self) -> NDArray[np.bool_]:
        """The requests that latencies and limits are taken over."""
        return self.under_load & (self.columns["arrival_s"] >= self.warm_until_s)

    @property
    def warm_up_s(self) -> float:
        return max(self.warm_until_s - float(self.columns["arrival_s"].min()), 0.0)

    def after_warm_up(self, clients: int | None) -> Self:
        """The same outcome measured in its steady state, unless that leaves too few of its requests.

        A closed loop is warm once every client has had a first token and half of them a whole answer. Random
        arrivals have filled a server once most of the early requests would have ended.
        """
        arrival_s, first_token_s, finish_s = (
            self.columns[f"{n}_s"] for n in ("arrival", "first_token", "finish")
        )
        if clients:
            opening = np.unique(self.trace.conversations(), return_index=True)[1][:clients]
            until_s = max(first_token_s[opening].max(), np.median(finish_s[opening]))
        else:
            early = slice(1 + len(arrival_s) // 10)
            until_s = arrival_s.min() + np.percentile((finish_s - arrival_s)[early], 90)
        warm = replace(self, warm_until_s=float(until_s))
        return warm if warm.measured.sum() >= MIN_MEASURED_SHARE * self.under_load.sum() else self

    def percentiles(self, per_request: Floats) -> Percentiles:
        return Percentiles.of(per_request[self.measured])

    @cached_property
    def duration_s(self) -> float:
        return max(float(self.columns["finish_s"].max() - self.columns["arrival_s"].min()), 1e-9)

    @cached_property
    def ttft_ms(self) -> Floats:
        return self._span_ms("arrival_s", "first_token_s")

    @cached_property
    def queue_ms(self) -> Floats:
        return self._span_ms("arrival_s", "admitted_s")

    @property
    def latency_ms(self) -> Floats:
        return self._span_ms("arrival_s", "finish_s")

    @cached_property
    def tpot_ms(self) -> Floats:
        """Time per token after the first; NaN for answers of one token or none."""
        later_tokens = np.where(self.trace.output_tokens > 1, self.trace.output_tokens - 1, np.nan)
        return self._span_ms("first_token_s", "finish_s") / later_tokens

    @property
    def input_tokens(self) -> int:
        return int(self.trace.input_tokens[self.served].sum())

    @property
    def output_tokens(self) -> int:
        return int(self.trace.output_tokens[self.served].sum())

    @property
    def in_flight(self) -> float:
        """Requests waiting or running, on average: by Little's law, request-seconds per second."""
        return self._per_s(self.columns["finish_s"] - self.columns["arrival_s"])

    def tokens_per_s(self) -> tuple[float, float]:
        """Input and output rates."""
        return self._per_s(self.trace.input_tokens), self._per_s(self.trace.output_tokens)

    @property
    def hit_rate(self) -> float:
        return float(self.columns["hit_tokens"].sum()) / max(self.input_tokens, 1)

    @property
    def cache_collapsed(self) -> bool:
        possible = possible_hit_rate(self.trace)
        bearable = min(COLLAPSE_OF_HITS * possible, COLLAPSE_OF_MISSES * (1 - possible))
        return possible - self.hit_rate > max(bearable, COLLAPSE_OF_INPUT)

    def hit_tokens_by_tier(self) -> dict[str, int]:
        """What the GPU lacked is credited to the tier with the longest match."""
        on_gpu, source = self.columns["gpu_hit_tokens"], self.columns["hit_tier"].astype(int)
        totals = np.bincount(source, self.columns["hit_tokens"] - on_gpu, len(TIER_NAMES))
        totals[0] = on_gpu.sum()
        return dict(zip(TIER_NAMES, totals.astype(int).tolist(), strict=True))

    def rejections(self) -> dict[str, int]:
        return dict(Counter(self.refusals[~self.served].tolist()))

    def among(self, workload: str | None) -> NDArray[np.bool_]:
        """The measured requests of one part of a mix, or of all."""
        if workload is None:
            return self.measured
        return self.measured & (self.trace.workload == self.trace.workloads.index(workload))

    def meets(self, requirement: Requirement) -> NDArray[np.bool_]:
        """Whether each request was served within the requirement's limits."""
        late = self.ttft_ms > (requirement.max_ttft_ms or inf)
        return self.served & ~late & ~(self.tpot_ms > (requirement.max_tpot_ms or inf))

    def share_within(self, limits: Slo, workload: str | None = None) -> float:
        """Of the measured requests, the share that were served within every limit that is for them."""
        within = [self.meets(each) | ~self.among(each.workload) for each in limits.requirements()]
        return _share(np.all(within, axis=0)[self.among(workload)])

    def checks(self, limits: Slo) -> list[Check]:
        found = []
        for each in limits.requirements():
            share = _share(self.meets(each)[self.among(each.workload)])
            found.append(Check(str(each), each.min_share, share, share >= each.min_share - 1e-12))
        return found

    def by_workload(self, limits: Slo) -> dict[str, WorkloadFigures]:
        """Empty unless the traffic is a mix."""
        return {
            name: WorkloadFigures(
                int(self.among(name).sum()),
                Percentiles.of(self.ttft_ms[self.among(name)]),
                Percentiles.of(self.tpot_ms[self.among(name)]),
                self.share_within(limits, name),
            )
            for name in self.trace.workloads
        }

    def timeline(self) -> dict[str, Floats]:
        """Equal slices of the replay: counts at each one's end, and what was admitted during it."""
        names = ("arrival_s", "admitted_s", "finish_s", "memory_share", "hit_tokens")
        column = {name: self.columns[name][self.served] for name in names}
        start_s = self.columns["arrival_s"].min()
        ends_s = np.linspace(start_s, start_s + self.duration_s, TIMELINE_POINTS + 1)[1:]

        def passed(name: str) -> Any:
            return np.searchsorted(np.sort(column[name]), ends_s, side="right")

        slices = np.searchsorted(ends_s[:-1], column["admitted_s"])
        memory = np.full(TIMELINE_POINTS, np.nan)
        np.fmax.at(memory, slices, column["memory_share"])
        inputs = np.bincount(slices, self.trace.input_tokens[self.served], TIMELINE_POINTS)
        return {
            "time_s": ends_s,
            "waiting": passed("arrival_s") - passed("admitted_s"),
            "running": passed("admitted_s") - passed("finish_s"),
            "memory_share": memory,
            "hit_rate": np.bincount(slices, column["hit_tokens"], TIMELINE_POINTS)
            / np.where(inputs, inputs, np.nan),
        }

    def table(self) -> dict[str, Any]:
        """One row per request, as columns."""
        counts = ("rank", "hit_tokens", "replayed_tokens", "preemptions")
        return {
            "request": np.arange(len(self.trace)),
            "session": self.trace.session,
            "arrival_s": self.columns["arrival_s"],
            "input_tokens": self.trace.input_tokens,
            "output_tokens": self.trace.output_tokens,
            "queue_ms": self.queue_ms,
            "ttft_ms": self.ttft_ms,
            "tpot_ms": self.tpot_ms,
            "latency_ms": self.latency_ms,
            **{name: self.columns[name].astype(int) for name in counts},
            "hit_tier": np.where(
                self.columns["hit_tokens"], np.array(TIER_NAMES)[self.columns["hit_tier"].astype(int)], ""
            ),
            "rejected": self.refusals,
        }

    def _per_s(self, amounts: Ints | Floats) -> float:
        """A rate over the measured time. Requests under way at either end count in part."""
        arrival_s, finish_s = self.columns["arrival_s"], self.columns["finish_s"]
        start_s, end_s = max(self.warm_until_s, arrival_s.min()), min(self.loaded_until_s, finish_s.max())
        inside_s = finish_s.clip(start_s, end_s) - arrival_s.clip(start_s, end_s)
        share = inside_s / np.maximum(finish_s - arrival_s, 1e-12)
        return float((amounts * self.served * share).sum() / max(end_s - start_s, 1e-9))

    def _span_ms(self, start: str, end: str) -> Floats:
        return np.where(self.served, (self.columns[end] - self.columns[start]) * 1e3, np.nan)
