"""One pass over a trace that gives its hits for every cache capacity and lifetime.

The cache holds prompt prefixes and evicts the least recently used token, a prompt's tail before
its head. Such a cache of any size holds the top of one stack, so it is enough to note how deep in
the stack, and how old, each reused piece of a prompt was.
"""

from array import array
from dataclasses import dataclass

import numpy as np

from dsv41sim.readers.traces.trace import Floats, Ints, Trace, collector_paused


@dataclass(frozen=True, eq=False)
class Reuse:
    """The pieces of prompts that an unlimited cache would have held, one entry each."""

    tokens: Ints
    depth_tokens: Ints  # tokens used more recently than the piece's first
    age_s: Floats  # since the piece was last used
    time_s: Floats  # when it was reused
    distinct_tokens: int  # what an unlimited cache holds at the end

    @property
    def hit_tokens(self) -> int:
        return int(self.tokens.sum())

    def held_within(self, capacity_tokens: float) -> Floats:
        """How much of each piece a cache of this capacity still holds."""
        return np.clip(float(capacity_tokens) - self.depth_tokens, 0, self.tokens)

    def hits_within(self, capacity_tokens: float) -> int:
        """Tokens hit by a cache of this capacity."""
        return int(self.held_within(capacity_tokens).sum())

    def hits_younger(self, lifetime_s: float) -> int:
        """Tokens hit by a cache that keeps a prefix this long after its last use."""
        return int(self.tokens[self.age_s <= lifetime_s].sum())

    def capacity_for(self, hit_tokens: float) -> int:
        """The least capacity that hits this many tokens, at most those of an unlimited cache."""
        low, high = 0, self.distinct_tokens
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if self.hits_within(middle) >= hit_tokens else (middle + 1, high)
        return low

    def lifetime_for(self, hit_tokens: float) -> float:
        """The least lifetime that hits this many tokens, at most those of an unlimited cache."""
        order = np.argsort(self.age_s)
        enough = np.searchsorted(np.cumsum(self.tokens[order]), hit_tokens)
        return float(self.age_s[order[min(int(enough), len(order) - 1)]]) if len(order) else 0.0

    def peak_tokens(self, lifetime_s: float) -> int:
        """The capacity at which nothing that is reused within this lifetime has been evicted."""
        kept = self.age_s <= lifetime_s
        return int((self.depth_tokens + self.tokens)[kept].max(initial=0))


@collector_paused()
def measure_reuse(trace: Trace) -> Reuse:
    """Pass each request through the stack at its arrival."""
    # Each use of a span is pushed on the stack. A later use takes over the front of earlier ones.
    uses: dict[int, list[tuple[int, int]]] = {}  # branch -> (end, use number), the newest last
    used_at: list[int] = []  # use number -> request
    pushed_through: list[int] = []  # use number -> tokens pushed up to and including it
    pushed, pieces = 0, array("q")
    for request, path in enumerate(trace.paths):
        offset = 0
        for branch, tokens in path:
            earlier, start = uses.get(branch), 0
            while earlier and start < tokens:
                end, use = earlier[-1]
                if end <= tokens:
                    earlier.pop()
                else:
                    end = tokens
                pieces.extend((request, use, offset + start, end - start, pushed))
                start = end
            offset += tokens
        for branch, tokens in reversed(path):
            uses.setdefault(branch, []).append((tokens, len(used_at)))
            pushed += tokens
            used_at.append(request)
            pushed_through.append(pushed)

    requests, source, position, size, pushed_by_then = np.array(pieces, np.int64).reshape(-1, 5).T
    # Above a piece lies all that was pushed since, less what has been taken over from those
    # pushes. This request's own earlier pieces are counted as taken but are still there.
    pushed_since = pushed_by_then - np.array(pushed_through, np.int64)[source]
    depth = pushed_since - _earlier_weight_above(source, size) + position
    return Reuse(
        # A request may end inside a block that another fills.
        tokens=np.clip(trace.input_tokens[requests] - position, 0, size),
        depth_tokens=depth,
        age_s=trace.arrival_s[requests] - trace.arrival_s[np.array(used_at, np.int64)[source]],
        time_s=trace.arrival_s[requests],
        distinct_tokens=pushed - int(size.sum()),
    )


def possible_hit_tokens(trace: Trace) -> Floats:
    """Each request's hit in an unlimited cache: as far as its branches were used before, or as stated."""
    branch, tokens = trace.paths.spans.T
    order = np.argsort(branch, kind="stable")
    floor = branch[order] * (tokens.max(initial=0) + 1)  # keeps each branch's running maximum to itself
    reached = np.maximum.accumulate(np.append(0, floor + tokens[order]))[:-1]
    requests = np.repeat(np.arange(len(trace)), trace.paths.counts)
    hits = np.bincount(requests[order], np.clip(reached - floor, 0, tokens[order]), len(trace))
    return np.minimum(np.maximum(hits, trace.cached_tokens), trace.input_tokens)


def possible_hit_rate(trace: Trace) -> float:
    return float(possible_hit_tokens(trace).sum() / max(trace.input_tokens.sum(), 1))


def _earlier_weight_above(keys: Ints, weights: Ints) -> Ints:
    """For each i, the sum of weights[j] over j < i with keys[j] > keys[i], in O(n log n).

    A larger key first differs at a bit where it has 1. Going from the top bit down, stable
    partitions keep the keys that agree so far together and in their first order.
    """
    total, order = np.zeros_like(weights), np.arange(len(keys))
    for bit in reversed(range(int(keys.max(initial=0)).bit_length())):
        leading = keys[order] >> bit
        is_one = (leading & 1).astype(bool)
        ones = np.where(is_one, weights[order], 0)
        before = np.cumsum(ones) - ones
        opens_group = np.diff(leading >> 1, prepend=-1) != 0
        before -= np.maximum.accumulate(np.where(opens_group, before, 0))
        total[order] += np.where(is_one, 0, before)
        order = np.concatenate([order[~is_one], order[is_one]])
    return total
