"""Turns lists of block ids into short paths through the tree of all prompts.

The prefix tree is cut into *branches*: unbranched runs of tokens, each as long as possible. A
prompt is then a few spans, each the first so many tokens of a branch. All turns of a growing
conversation lie on one branch, so a cache works per span and never per block.
"""

from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from struct import Struct
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Span = tuple[int, int]  # a branch, and the tokens used from its start
Path = tuple[Span, ...]  # from the start of the prompt on

ID_BYTES = 8
HEAD_BYTES = 4 * ID_BYTES
SPAN, SPAN_BYTES = Struct("2q"), 16


class Paths:
    """Many prompts' paths, kept as one table of spans. Indexing makes a `Path`."""

    def __init__(self, spans: ArrayLike, counts: ArrayLike) -> None:
        """`spans` has a row of branch and tokens for each span; `counts` says how many each prompt has."""
        self._bytes = np.asarray(spans, np.int64).tobytes()
        self._offsets = array("q", (SPAN_BYTES * np.append(0, np.cumsum(counts, dtype=np.int64))).tobytes())

    @classmethod
    def of(cls, paths: Sequence[Path]) -> Self:
        numbers = chain.from_iterable(chain.from_iterable(paths))
        return cls(np.fromiter(numbers, np.int64), list(map(len, paths)))

    def __getitem__(self, prompt: int) -> Path:
        start, end = self._offsets[prompt], self._offsets[prompt + 1]
        path: Path = ()
        while start < end:
            path += (SPAN.unpack_from(self._bytes, start),)
            start += SPAN_BYTES
        return path

    def __iter__(self) -> Iterator[Path]:
        return map(self.__getitem__, range(len(self._offsets) - 1))

    @property
    def spans(self) -> NDArray[np.int64]:
        return np.frombuffer(self._bytes, np.int64).reshape(-1, 2)

    @property
    def counts(self) -> NDArray[np.int64]:
        """The spans of each prompt."""
        return np.diff(self._starts())

    @property
    def branches(self) -> int:
        """One more than the highest branch's number."""
        return int(self.spans[:, 0].max(initial=-1)) + 1

    def take(self, prompts: NDArray[np.int64], copy: ArrayLike = 0) -> "Paths":
        """These prompts' paths. Prompts of different copies share no branch."""
        starts = self._starts()
        counts = self.counts[prompts]
        rows = np.repeat(starts[prompts] + counts - counts.cumsum(), counts) + np.arange(counts.sum())
        spans = self.spans.take(rows, axis=0)
        spans[:, 0] += np.repeat(np.broadcast_to(copy, counts.shape), counts) * self.branches
        return Paths(spans, counts)

    def split_tails(self) -> tuple["Paths", NDArray[np.int64]]:
        """The paths without the branches that only one prompt uses, and each prompt's tokens in those."""
        branches, tokens = self.spans.T
        shared = np.bincount(branches)[branches] > 1

        def per_prompt(values: NDArray[np.generic]) -> NDArray[np.int64]:
            return np.diff(np.append(0, values.cumsum())[self._starts()])

        return Paths(self.spans.compress(shared, axis=0), per_prompt(shared)), per_prompt(tokens * ~shared)

    def _starts(self) -> NDArray[np.int64]:
        return np.asarray(self._offsets) // SPAN_BYTES


def pack_ids(block_ids: Sequence[int]) -> bytes:
    """Block ids as bytes, which take little room and compare at the speed of memory."""
    return array("Q", block_ids).tobytes()


def prompt_paths(
    packed_ids: Sequence[bytes],
    input_tokens: Sequence[int],
    block_tokens: Sequence[int],
    scopes: Sequence[int],
) -> Paths:
    """Each prompt's path. Two prompts of one scope share the blocks before their first
    differing id, so it does not matter whether an id hashes its block or its whole prefix.
    """
    paths: list[Path] = [()] * len(packed_ids)
    forks: dict[tuple[int, int, int, bytes], int] = {}
    # Longest first: the part of a prompt that nothing longer covers is a branch, named after it.
    sizes = list(zip(map(len, packed_ids), input_tokens, strict=True))
    for request in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        ids, block = packed_ids[request], block_tokens[request]
        branch, start, spans = -1 - scopes[request], 0, []
        while start < len(ids):
            branch = forks.setdefault((branch, start, block, ids[start : start + ID_BYTES]), request)
            end = _common_bytes(ids, packed_ids[branch])
            end_tokens = min(end // ID_BYTES * block, input_tokens[branch])
            spans.append((branch, end_tokens - start // ID_BYTES * block))
            start = end
        paths[request] = tuple(spans)
    return Paths.of(paths)


def _common_bytes(ids: bytes, longer: bytes) -> int:
    """The length of the whole ids that both start with."""
    if longer.startswith(ids):
        return len(ids)
    if not longer.startswith(ids[:HEAD_BYTES]):  # most prompts part early, after a system prompt
        ids = ids[:HEAD_BYTES]
    difference = int.from_bytes(ids, "big") ^ int.from_bytes(longer[: len(ids)], "big")
    return (len(ids) * 8 - difference.bit_length()) // (8 * ID_BYTES) * ID_BYTES
