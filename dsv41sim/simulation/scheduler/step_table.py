"""Step times for a replay: the step model, evaluated on small grids as they are first needed."""

from bisect import bisect_left
from collections.abc import Sequence
from math import floor, log2
from typing import Any, Protocol, TypeVar

import numpy as np

from dsv41sim.readers.traces.trace import Floats
from dsv41sim.timing.batch import Batch
from dsv41sim.timing.step import StepModel

T = TypeVar("T")

# One rank's part of a step: decoding requests, their mean context, prompt tokens, the mean
# positions before those, and the prompts that they belong to.
RankBatch = tuple[int, float, int, int, int]
Shape = tuple[int, int, int]  # decoding requests, prompts, and quarter octaves of prefilling ranks
Line = tuple[float, float]  # seconds at 0, and per unit
Patch = tuple[float, float, float, float]  # seconds at 0; per token, per past position, and per both
# Nodes of prompt tokens, the most of those that fit a graph, and patches by (digits of the past, node).
Grid = tuple[list[int], int, list[list[Patch]]]

# Nodes are powers of two, so that a length's number of binary digits tells its interval.
MAX_DIGITS = 40
CONTEXTS = np.array([0.0, *(2.0**power for power in range(6, 22)), 2.0**MAX_DIGITS])
PASTS = np.array([0.0, *(2.0**power for power in (9, 11, 14, 16, 18, 20, MAX_DIGITS))])
MIXED_CONTEXT = 4096.0  # of the decoding requests in a prefill grid; the decode grid corrects it
DECODE_BLOCK, PREFILL_BLOCK = 16, 4  # batch sizes evaluated in one call


class StepTimes(Protocol):
    def decode_s(self, requests: int, context: float, total: int = 0) -> float:
        """A step whose busiest rank decodes `requests`, of `total` on all ranks."""

    def step_s(self, batches: Sequence[RankBatch]) -> float:
        """A step in which at least one rank prefills."""


class StepTable:
    """Ranks step together, so a step lasts as long as the busiest rank's, with the experts loaded by all."""

    def __init__(self, steps: StepModel, dp: int, chunk_tokens: int, rows_per_decode: int) -> None:
        self.steps, self.dp, self._rows_per_decode = steps, dp, rows_per_decode
        self._ranks = _grid(dp, 1)
        self._tokens = _grid(max(chunk_tokens, 2), 2)
        self._graph_rows = int(
            steps.prompt_graph_tokens[0]
        )  # the time jumps where a step outgrows the graphs
        self._lines: dict[int, list[list[Line]]] = {}  # requests -> by (ranks, digits of the context)
        self._patches: dict[Shape, Grid] = {}
        self._timed: dict[Shape, tuple[Floats, Floats]] = {}  # nodes, and the seconds at each past and node

    def decode_s(self, requests: int, context: float, total: int = 0) -> float:
        lines = self._lines.get(requests) or self._fill_decode(requests)
        digits = floor(context).bit_length()
        if total <= requests:
            base, slope = lines[0][digits]
            return base + slope * context
        ranks = total / requests
        above = bisect_left(self._ranks, ranks)
        (base, slope), (high_base, high_slope) = lines[above - 1][digits], lines[above][digits]
        share = (ranks - self._ranks[above - 1]) / (self._ranks[above] - self._ranks[above - 1])
        return (1 - share) * (base + slope * context) + share * (high_base + high_slope * context)

    def step_s(self, batches: Sequence[RankBatch]) -> float:
        if self.dp == 1:
            most, context, tokens, past, prompts = batches[0]
            decodes = total = most
            rows, ranks = tokens + most * self._rows_per_decode, 0
        else:
            most = total = tokens = all_tokens = prompts = past = rows = 0
            context, per_decode = 0.0, self._rows_per_decode
            for requests, mean_context, chunk, mean_past, count in batches:  # the greatest of each
                total += requests
                if requests > most:
                    most = requests
                if requests * mean_context > context:
                    context = requests * mean_context
                if chunk:
                    all_tokens += chunk
                    if chunk > tokens:
                        tokens = chunk
                    if chunk + requests * per_decode > rows:
                        rows = chunk + requests * per_decode
                    if count > prompts:
                        prompts = count
                    if chunk * mean_past > past:
                        past = chunk * mean_past
            decodes, context, past = -(-total // self.dp), context / (most or 1), past // tokens
            ranks = round(4 * log2(all_tokens / tokens)) if all_tokens > tokens else 0
        shape = decodes, prompts, ranks
        nodes, edge, patches = self._patches.get(shape) or self._fill_prefill(shape)
        if edge and (tokens <= edge) != (rows <= self._graph_rows):  # the grid's batch is rounded
            tokens = edge if rows <= self._graph_rows else edge + 1
        base, per_token, per_past, per_both = patches[past.bit_length()][bisect_left(nodes, tokens)]
        step_s = base + per_past * past + (per_token + per_both * past) * tokens
        return step_s + self.decode_s(most, context, total) if most else step_s

    def _fill_decode(self, requests: int) -> list[list[Line]]:
        sizes = (requests - 1) // DECODE_BLOCK * DECODE_BLOCK + 1 + np.arange(DECODE_BLOCK)
        contexts, counts, ranks = np.meshgrid(CONTEXTS, sizes, self._ranks, indexing="ij")
        seconds = self.steps.step_ms(Batch(counts, contexts, decode_ranks=ranks)) / 1e3
        for size, by_ranks in zip(sizes.tolist(), np.moveaxis(_lines(CONTEXTS, seconds), 0, 2), strict=True):
            self._lines[size] = [_by_digits(CONTEXTS, lines) for lines in by_ranks.tolist()]
        return self._lines[requests]

    def _fill_prefill(self, shape: Shape) -> Grid:
        """What prompts add to a step. Like shapes share one grid."""
        like = _rounded(shape[0], 4), _rounded(shape[1], 2), shape[2]
        if like not in self._patches:
            all_nodes, seconds = self._timed.get(like) or self._time_prefill(like)
            nodes, columns = np.unique(all_nodes, return_index=True)
            decodes_s = self.decode_s(like[0], MIXED_CONTEXT, like[0] * self.dp) if like[0] else 0.0
            by_past = _lines(PASTS, seconds[:, columns] - decodes_s)
            patches: Any = _lines(nodes, by_past.swapaxes(0, 1)).swapaxes(0, 1).reshape(len(PASTS), -1, 4)
            self._patches[like] = nodes.tolist(), self._edge(like[0]), _by_digits(PASTS, patches.tolist())
        self._patches[shape] = self._patches[like]
        return self._patches[shape]

    def _time_prefill(self, shape: Shape) -> tuple[Floats, Floats]:
        """With the shapes that decode a few more or fewer, since a call costs more than its points do."""
        decodes, prompts, quarter_octaves = shape
        stride = 1 << max(decodes.bit_length() - 4, 0)
        sizes = decodes - decodes % (PREFILL_BLOCK * stride) + stride * np.arange(PREFILL_BLOCK)
        edges = [self._edge(size) for size in sizes.tolist()]
        nodes = np.array([[*self._tokens, edge or 1, edge + 1] for edge in edges])
        counts, tokens, pasts = np.broadcast_arrays(sizes[:, None, None], nodes[:, None], PASTS[:, None])
        ranks = min(2 ** (quarter_octaves / 4), self.dp)
        batch = Batch(counts, MIXED_CONTEXT, tokens, pasts, prompts, prefill_ranks=ranks)
        for size, own, time_ms in zip(sizes.tolist(), nodes, self.steps.step_ms(batch), strict=True):
            self._timed[size, prompts, quarter_octaves] = own, time_ms / 1e3
        return self._timed[shape]

    def _edge(self, decodes: int) -> int:
        """The most prompt tokens that fit a graph beside these; 0 where none do, or all."""
        edge = self._graph_rows - decodes * self._rows_per_decode
        return edge if 0 < edge <= self._tokens[-1] else 0


def _grid(last: int, per_doubling: int) -> list[int]:
    powers = np.arange(0, log2(last), 1 / per_doubling)
    return sorted({*map(round, (2**powers).tolist()), last})


def _rounded(count: int, digits: int) -> int:
    """To so many binary digits."""
    spare = max(count.bit_length() - digits, 0)
    return (count + (1 << spare >> 1)) >> spare << spare


def _lines(nodes: Floats, values: Floats) -> Floats:
    """The line that ends at each node of the first axis, as base and slope on a new last axis."""
    nodes = nodes.reshape(-1, *[1] * (values.ndim - 1))
    slopes = np.diff(values, axis=0) / np.diff(nodes, axis=0)
    slopes = np.concatenate([slopes[:1], slopes])
    return np.stack([values - slopes * nodes, slopes], axis=-1)


def _by_digits(nodes: Floats, per_node: list[T]) -> list[T]:
    """For a length of 0, 1, 2, ... binary digits, the entry of the next node."""
    return [per_node[node] for node in np.searchsorted(nodes, 2.0 ** np.arange(MAX_DIGITS + 1)).tolist()]
