"""Shell text as a tree."""

import re
from functools import cache
from itertools import count

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from dsv41sim.errors import InputError
from dsv41sim.readers.launch.unknown import unset

MAX_CHARACTERS = 100_000
# The grammar takes quadratic time on long runs of operators. The longest script needs a tenth of these.
MAX_PIPES, MAX_READS, READ_BYTES = 3000, 30_000, 64
_PLACEHOLDER = re.compile(r"(?<![<\w])<([A-Za-z][\w./:-]{0,60})>|\{\{ ?([A-Za-z][\w.]{0,60}) ?\}\}")


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def parse(text: str) -> Node:
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"The launch command is longer than {MAX_CHARACTERS:,} characters. Give the server's part alone."
        )
    # A manual's `<model>` would otherwise be two redirections, which swallow the flag after it.
    text = _PLACEHOLDER.sub(lambda found: unset(re.sub(r"\W", "_", found[1] or found[2])), text)
    data = text.encode(errors="replace") + b"\n"
    if len(data) > MAX_PIPES and (text.replace("||", "").count("|") > MAX_PIPES or _is_tangled(data)):
        raise InputError(
            "The launch command has too many shell operators to read. Give the server's part alone."
        )
    return Parser(_language()).parse(data).root_node


def _is_tangled(data: bytes) -> bool:
    """Parse with a count of the reads, and end the text early once there are too many."""
    reads = count()

    def read(start: int, _: object) -> bytes:
        return data[start : start + READ_BYTES] if next(reads) < MAX_READS else b""

    Parser(_language()).parse(read)
    return next(reads) > MAX_READS


def source(node: Node, start: int | None = None, end: int | None = None) -> str:
    """A node's text, or the part of it between two of the tree's byte offsets."""
    first = 0 if start is None else start - node.start_byte
    last = None if end is None else end - node.start_byte
    return (node.text or b"")[first:last].decode(errors="replace")


def parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def unreadable(node: Node) -> InputError:
    quotes = any(source(node).count(quote) % 2 for quote in "'\"")
    cause = "no closing quotation mark" if quotes else "it is not valid shell"
    return InputError(
        f"Cannot read the launch command from line {line_of(node)}: {cause}. "
        "Mend it, or give the server's own command."
    )
