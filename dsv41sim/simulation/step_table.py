"""Step times for a replay: the step model, evaluated on small grids as they are first needed."""

from bisect import bisect_left
from collections.abc import Sequence
from math import log2
from typing import Protocol

import numpy as np

from dsv41sim.cost.step import Batch, StepModel

# One rank's part of a step: decoding requests, their mean context, prompt tokens, the mean
# positions before those, and the prompts that they belong to.
RankBatch = tuple[int, float, int, float, int]
Rows = list[list[float]]

CONTEXTS = [0.0, *(2.0**power for power in range(6, 22)), 2.0**40]
PASTS = [0.0, 2.0**9, 2.0**11, 2.0**14, 2.0**16, 2.0**18, 2.0**20, 2.0**40]
RIDER_CONTEXT = 4096.0  # of the decoding requests in a prefill grid; the decode grid corrects it
DECODE_BLOCK = 16  # batch sizes evaluated in one call


class StepTimes(Protocol):
    def decode_s(self, requests: int, context: float, total: int = 0) -> float:
        """A step whose busiest rank decodes `requests`, of `total` on all ranks."""

    def step_s(self, batches: Sequence[RankBatch]) -> float:
        """A step in which at least one rank prefills."""


class StepTable:
    """Ranks step together, so a step lasts as long as the busiest rank's, with the experts loaded by all."""

    def __init__(self, steps: StepModel, dp: int, chunk_tokens: int) -> None:
        self.steps, self.dp = steps, dp
        self._ranks = _grid(dp, 1)
        self._tokens = _grid(max(chunk_tokens, 2), 2)
        self._decode: dict[int, Rows] = {}  # requests -> seconds by (ranks, context)
        self._prefill: dict[tuple[int, int, int], tuple[list[float], Rows, float]] = {}

    def decode_s(self, requests: int, context: float, total: int = 0) -> float:
        rows = self._decode.get(requests) or self._fill_decode(requests)
        if total > requests:
            return _between_rows(self._ranks, total / requests, rows, CONTEXTS, context)
        return _between(CONTEXTS, context, rows[0])

    def step_s(self, batches: Sequence[RankBatch]) -> float:
        if self.dp == 1:
            most, context, tokens, past, prompts = batches[0]
            riders = total = most
            ranks = 0
        else:
            most, _, tokens, _, prompts = map(max, zip(*batches, strict=True))  # type: ignore[assignment]
            total = sum(batch[0] for batch in batches)
            riders = -(-total // self.dp)
            context = max(batch[0] * batch[1] for batch in batches) / (most or 1)
            past = max(batch[2] * batch[3] for batch in batches) / tokens
            ranks = round(4 * log2(sum(batch[2] for batch in batches) / tokens))
        key = (
            riders if riders < 16 else _rounded(riders),
            prompts if prompts < 5 else _rounded(prompts, 2),
            ranks,
        )
        nodes, rows, riders_s = self._prefill.get(key) or self._fill_prefill(key)
        step_s = _between_rows(PASTS, past, rows, nodes, tokens) if past else _between(nodes, tokens, rows[0])
        return step_s + self.decode_s(most, context, total) - riders_s if most else step_s

    def _fill_decode(self, requests: int) -> Rows:
        sizes = (requests - 1) // DECODE_BLOCK * DECODE_BLOCK + 1 + np.arange(DECODE_BLOCK)
        counts, ranks, contexts = np.meshgrid(sizes, self._ranks, CONTEXTS, indexing="ij")
        seconds = self.steps.step_ms(Batch(counts, contexts, decode_ranks=ranks)) / 1e3
        self._decode.update(zip(sizes.tolist(), seconds.tolist(), strict=True))
        return self._decode[requests]

    def _fill_prefill(self, key: tuple[int, int, int]) -> tuple[list[float], Rows, float]:
        riders, prompts, quarter_octaves = key
        # The time jumps where a step outgrows the captured graphs, so both sides are nodes.
        edge = float(self.steps.rig.prefill_graph_tokens[0])
        nodes = sorted({*self._tokens, *((edge, edge + 1) if 0 < edge < self._tokens[-1] else ())})
        pasts, tokens = np.meshgrid(PASTS, nodes, indexing="ij")
        ranks = min(2 ** (quarter_octaves / 4), self.dp)
        seconds = (
            self.steps.step_ms(Batch(riders, RIDER_CONTEXT, tokens, pasts, prompts, prefill_ranks=ranks))
            / 1e3
        )
        riders_s = self.decode_s(riders, RIDER_CONTEXT, riders * self.dp) if riders else 0.0
        self._prefill[key] = (nodes, seconds.tolist(), riders_s)
        return self._prefill[key]


def _grid(last: int, per_doubling: int) -> list[float]:
    powers = np.arange(0, log2(last), 1 / per_doubling)
    return sorted({*np.round(2**powers).tolist(), float(last)})


def _rounded(count: int, digits: int = 4) -> int:
    """To so many binary digits."""
    spare = count.bit_length() - digits
    return (count + (1 << spare >> 1)) >> spare << spare


def _between(nodes: list[float], x: float, values: list[float]) -> float:
    """Linear interpolation; on one number this is several times as fast as NumPy's."""
    i = bisect_left(nodes, x) or 1
    low, value = nodes[i - 1], values[i - 1]
    return value if x <= low else value + (values[i] - value) * (x - low) / (nodes[i] - low)


def _between_rows(row_nodes: list[float], y: float, rows: Rows, nodes: list[float], x: float) -> float:
    i, j = bisect_left(row_nodes, y) or 1, bisect_left(nodes, x) or 1
    share, lower, upper = (x - nodes[j - 1]) / (nodes[j] - nodes[j - 1]), rows[i - 1], rows[i]
    below = lower[j - 1] + (lower[j] - lower[j - 1]) * share
    above = upper[j - 1] + (upper[j] - upper[j - 1]) * share
    return below + (above - below) * (y - row_nodes[i - 1]) / (row_nodes[i] - row_nodes[i - 1])
