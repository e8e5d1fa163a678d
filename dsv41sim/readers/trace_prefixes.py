"""Turns lists of block ids into short paths through the tree of all prompts.

The prefix tree is cut into *strands*: unbranched runs of tokens, each as long as possible. A
prompt is then a few spans, each the first so many tokens of a strand. All turns of a growing
conversation lie on one strand, so a cache works per span and never per block.
"""

from array import array
from collections.abc import Sequence

Span = tuple[int, int]  # a strand, and the tokens used from its start
Path = tuple[Span, ...]  # from the start of the prompt on

ID_BYTES = 8
HEAD_BYTES = 4 * ID_BYTES


def pack_ids(block_ids: Sequence[int]) -> bytes:
    """Block ids as bytes, which take little room and compare at the speed of memory."""
    return array("Q", block_ids).tobytes()


def prompt_paths(
    packed_ids: Sequence[bytes],
    input_tokens: Sequence[int],
    block_tokens: Sequence[int],
    scopes: Sequence[int],
) -> list[Path]:
    """Each prompt's path. Two prompts of one scope share the blocks before their first
    differing id, so it does not matter whether an id hashes its block or its whole prefix.
    """
    paths: list[Path] = [()] * len(packed_ids)
    forks: dict[tuple[int, int, int, bytes], int] = {}
    # Longest first: the part of a prompt that nothing longer covers is a strand, named after it.
    sizes = list(zip(map(len, packed_ids), input_tokens, strict=True))
    for request in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        ids, block = packed_ids[request], block_tokens[request]
        strand, start, spans = -1 - scopes[request], 0, []
        while start < len(ids):
            strand = forks.setdefault((strand, start, block, ids[start : start + ID_BYTES]), request)
            end = _common_bytes(ids, packed_ids[strand])
            end_tokens = min(end // ID_BYTES * block, input_tokens[strand])
            spans.append((strand, end_tokens - start // ID_BYTES * block))
            start = end
        paths[request] = tuple(spans)
    return paths


def _common_bytes(ids: bytes, longer: bytes) -> int:
    """The length of the whole ids that both start with."""
    if longer.startswith(ids):
        return len(ids)
    if not longer.startswith(ids[:HEAD_BYTES]):  # most prompts part early, after a system prompt
        ids = ids[:HEAD_BYTES]
    difference = int.from_bytes(ids, "big") ^ int.from_bytes(longer[: len(ids)], "big")
    return (len(ids) * 8 - difference.bit_length()) // (8 * ID_BYTES) * ID_BYTES
