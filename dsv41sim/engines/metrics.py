"""What a server's Prometheus metrics say, in terms that do not depend on the engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

PROCESS_START = "process_start_time_seconds"

Labels = frozenset[tuple[str, str]]
Samples = dict[str, dict[Labels, float]]  # by a sample's name, then by its labels
LabelTest = str | Callable[[str], bool]


@dataclass(frozen=True)
class Window:
    """The time up to a scrape: how far each counter grew in it, and the gauges at its ends."""

    growth: Samples
    scrapes: tuple[Samples, ...]

    def total(self, name: str, **labels: LabelTest) -> float | None:
        """A counter's growth over all series with these labels; None if it is not exported."""
        values = _matching(self.growth, name, labels)
        return sum(values) if values else None

    def mean(self, histogram: str, scale: float = 1, **labels: LabelTest) -> float | None:
        total = self.total(f"{histogram}_sum", **labels)
        return ratio(total and scale * total, self.total(f"{histogram}_count", **labels))

    def readings(self, gauge: str, **labels: LabelTest) -> list[float]:
        """A gauge's value on each rank, in each scrape."""
        return [value for scrape in self.scrapes for value in _matching(scrape, gauge, labels)]

    def busy_share(self, gauge: str, **labels: LabelTest) -> float:
        """Of the ranks, those with a reading above 0, in the scrapes that have any; else 1."""
        ranks = [_matching(scrape, gauge, labels) for scrape in self.scrapes]
        return fmean([value > 0 for values in ranks if any(values) for value in values] or [1])

    def info(self, name: str) -> dict[str, str]:
        """The labels of a metric that only carries settings."""
        return dict(next(iter(self.scrapes[-1].get(name, {})), ()))


@dataclass(frozen=True)
class Activity:
    """A server's work in a window. Lengths and times are means over requests; None is not exported."""

    requests: float  # that finished
    input_tokens: float | None
    cached_tokens: float | None
    output_tokens: float | None
    ttft_ms: float | None
    queue_ms: float | None  # from reaching the scheduler to the first chunk
    prefill_ms: float | None  # from there to the first token
    tpot_ms: float | None  # over all tokens after the first
    accept_length: float | None
    decode_batch: float | None  # requests that a rank decodes in one step, when it has any
    busy_ranks: float  # the share that have any
    preemptions: float
    running: list[float]  # these three are readings of a gauge, on each rank
    waiting: list[float]
    kv_usage: list[float]  # the share of the pool that running requests hold
    logged_kv_tokens: float | None
    settings: dict[str, Any] = field(default_factory=dict)  # scenario fields that the metrics state

    @property
    def hit_rate(self) -> float | None:
        return ratio(self.cached_tokens, self.input_tokens)


@dataclass(frozen=True)
class Exporter:
    """How one engine's metrics are read."""

    prefix: str  # of their names
    rank_label: str  # tells attention ranks apart
    copy_labels: tuple[str, ...]  # series that differ only in these count the same requests
    start_gauges: tuple[str, ...]  # set once at start-up, to values that no other start repeats
    activity: Callable[[Window], Activity]
    tokenisers_flag: str  # adds front-end processes


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole and whole > 0 else None


def _matching(samples: Samples, name: str, tests: Mapping[str, LabelTest]) -> list[float]:
    """As in Prometheus, a label that is missing is empty."""

    def passes(labels: dict[str, str]) -> bool:
        pairs = ((labels.get(key, ""), test) for key, test in tests.items())
        return all(test(value) if callable(test) else value == test for value, test in pairs)

    return [value for labels, value in samples.get(name, {}).items() if passes(dict(labels))]
