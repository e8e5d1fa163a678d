"""A request trace, in the one form that every reader and generator produces."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dsv41sim.readers.traces.prefixes import Paths

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

NO_SESSION = -1
MAX_TOKENS = 10**9  # in one prompt or answer
MAX_TIME = 1e19  # in the unit of the file


@dataclass(frozen=True, eq=False)
class Trace:
    """Requests in order of arrival. Every column has one entry per request."""

    name: str
    arrival_s: Floats
    input_tokens: Ints
    output_tokens: Ints
    cached_tokens: Ints  # stated to be cached already, whatever the replayed caches hold
    images: Ints
    session: Ints  # the conversation, or NO_SESSION
    pause_s: Floats  # from the previous answer of the conversation to this request
    paths: Paths  # the cacheable part of the prompt; empty where the trace does not say
    timed: bool = True  # if not, the arrivals give only the order
    notes: tuple[str, ...] = ()  # on how it was read
    workloads: tuple[str, ...] = ()  # the parts of a generated mix
    workload: Ints | None = None  # an index into those

    def __len__(self) -> int:
        return len(self.arrival_s)

    @property
    def duration_s(self) -> float:
        return float(self.arrival_s[-1] - self.arrival_s[0])

    @property
    def has_prefixes(self) -> bool:
        return self.paths.branches > 0

    @property
    def has_sessions(self) -> bool:
        return bool((self.session != NO_SESSION).any())

    def conversations(self) -> Ints:
        """Each request's conversation, numbered by first arrival. A request without one is its own."""
        labels = np.where(self.session == NO_SESSION, -1 - np.arange(len(self)), self.session)
        _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(first))[inverse]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Millions of small objects with no cycles would only be scanned again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def build_trace(
    name: str,
    arrival_s: ArrayLike | None,
    input_tokens: ArrayLike,
    output_tokens: ArrayLike,
    *,
    cached_tokens: ArrayLike = 0,
    images: ArrayLike = 0,
    session: ArrayLike = NO_SESSION,
    pause_s: ArrayLike = 0.0,
    paths: Paths | None = None,
    notes: Sequence[str] = (),
) -> Trace:
    """Sort columns by arrival, ties in the given order, and start the clock at the first."""
    times = np.asarray(np.arange(np.size(input_tokens)) if arrival_s is None else arrival_s, np.float64)
    order = np.argsort(times, kind="stable")

    def counts(column: ArrayLike) -> Ints:
        return np.broadcast_to(np.asarray(column, dtype=np.int64), times.shape)[order]

    return Trace(
        name=name,
        arrival_s=times[order] - times.min(),
        input_tokens=counts(input_tokens),
        output_tokens=counts(output_tokens),
        cached_tokens=counts(cached_tokens),
        images=counts(images),
        session=counts(session),
        pause_s=np.broadcast_to(np.asarray(pause_s, dtype=np.float64), times.shape)[order],
        paths=paths.take(order) if paths else Paths([], np.zeros(len(times), np.int64)),
        timed=arrival_s is not None,
        notes=tuple(notes),
    )
