"""From a word as it is typed to the words that a program receives."""

import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from tree_sitter import Node

from dsv41sim.errors import InputError
from dsv41sim.readers.launch.server import Budget
from dsv41sim.readers.launch.shell.arithmetic import calculate
from dsv41sim.readers.launch.shell.syntax import MAX_CHARACTERS, parse, parts, source
from dsv41sim.readers.launch.unknown import (
    MARK,
    UNSEEN,
    is_blank,
    is_unknown,
    is_unset_layout,
    one_of,
    unknowable,
    unset,
)

Value = str | list[str] | dict[str, str]
MAX_RANGE = 256
MAX_PATTERN_CHARACTERS = 1000  # of a text that a pattern is cut from


class WordPart(NamedTuple):
    text: str
    quoted: bool = False
    starts_word: bool = False  # as each later element of "${ARRAY[@]}" does


def items_of(value: Value) -> list[str]:
    if isinstance(value, str):
        return [value]
    return list(value.values()) if isinstance(value, dict) else value


def counted(first: int, last: int, step: int = 1) -> list[str]:
    numbers = range(first, last + 1, max(step, 1))
    return [str(number) for number in numbers] if len(numbers) <= MAX_RANGE else [unknowable("seq")]


class Expander:
    def __init__(self, variables: dict[str, Value], output_of: Callable[[Node], str], budget: Budget) -> None:
        self.variables = variables
        self.is_given_variables = False
        self._output_of = output_of
        self._budget = budget

    def words(self, nodes: Iterable[Node]) -> list[str]:
        """Arguments: what is not quoted is split at blanks."""
        words: list[str] = []
        is_open, end = False, -1
        for node in nodes:
            # A backslash and a newline with no blank beside them are inside a word.
            is_near = node.start_byte - end == 2 and node.parent is not None
            gap = source(node.parent or node, end, node.start_byte) if is_near else ""
            is_open, end = is_open and gap == "\\\n" and not source(node).startswith("--"), node.end_byte
            for piece in self._pieces(node):
                chunks = [piece.text] if piece.quoted else re.split(r"\s+", piece.text)
                for index, chunk in enumerate(chunks):
                    is_open = is_open and not (index or piece.starts_word)
                    if is_open:
                        words[-1] += chunk
                    elif chunk or piece.quoted:
                        words.append(chunk)
                        is_open = True
        return words

    def text(self, node: Node | None) -> str:
        return _joined(self._pieces(node)) if node else ""

    def tested_text(self, node: Node) -> str:
        """A word in a condition. Once a script is given variables, others are empty, bar the layout's."""
        text = self.text(node)
        return "" if self.is_given_variables and is_blank(text) and not is_unset_layout(text) else text

    def inside(self, text: str) -> str:
        """`text` with its variables filled in, as in a here-document."""
        if "$" not in text and "\\" not in text:
            return text
        escaped = re.sub(r'\\.|"', lambda found: {'"': r"\"", r"\"": r"\\\""}.get(found[0], found[0]), text)
        assignment = parse(f'x="{escaped}"').children[0]
        value = assignment.child_by_field_name("value")
        return self.text(value) if value else text

    def scalar(self, name: str) -> str:
        return "".join(self._lookup(name, None)[:1])

    def number(self, node: Node) -> str:
        return calculate(node, self)

    def _pieces(self, node: Node, quoted: bool = False) -> list[WordPart]:
        pieces = self._expand(node, quoted)
        size = sum(len(piece.text) for piece in pieces)
        if size > MAX_CHARACTERS:
            raise InputError(f"A value in the script grows past {MAX_CHARACTERS:,} characters. Shorten it.")
        self._budget.spend(1 + size // 200 + len(pieces) // 8)
        return pieces

    def _expand(self, node: Node, quoted: bool) -> list[WordPart]:
        match node.type:
            case "raw_string" if not quoted:
                return [WordPart(source(node)[1:-1], True)]
            case "ansi_c_string":
                return [WordPart(source(node)[2:-1].replace("\\n", "\n").replace("\\'", "'"), True)]
            case "string":
                inner = self._span(node, node.children[1:-1], node.start_byte + 1, node.end_byte - 1, True)
                return inner if inner or "@" in source(node) else [WordPart("", True)]
            case "concatenation" | "command_name" | "translated_string":
                return self._span(node, node.children, node.start_byte, node.end_byte, quoted)
            case "simple_expansion" | "expansion":
                # The grammar counts blanks before a `$` as part of it.
                return _literal(source(node).partition("$")[0], quoted) + self._parameter(node, quoted)
            case "command_substitution":
                blanks = source(node).removesuffix(source(node).lstrip())
                return [WordPart(blanks + self._output_of(node).rstrip("\n"), quoted)]
            case "arithmetic_expansion":
                blanks = source(node).partition("$")[0]
                return [
                    WordPart(blanks + [*map(self.number, parts(node)), "0"][len(parts(node)) - 1], quoted)
                ]
            case "brace_expression" if ends := re.fullmatch(r"\{(\d{1,9})\.\.(\d{1,9})\}", source(node)):
                return [WordPart(" ".join(counted(int(ends[1]), int(ends[2]))))]
            case "process_substitution":
                return [WordPart(unknowable("command"))]
        return _literal(source(node), quoted)

    def _span(
        self, node: Node, children: Sequence[Node], start: int, end: int, quoted: bool
    ) -> list[WordPart]:
        """The expansions and quotations among `children`, and the plain text around them."""
        pieces = []
        for child in children:
            if child.child_count or child.type in ("raw_string", "ansi_c_string"):
                pieces += self._plain(source(node, start, child.start_byte), quoted)
                pieces += self._pieces(child, quoted)
                start = child.end_byte
        return pieces + self._plain(source(node, start, end), quoted)

    def _plain(self, text: str, quoted: bool) -> list[WordPart]:
        """The grammar leaves some variables as text, such as the second of `$A/$B-x`."""
        pieces = []
        for index, chunk in enumerate(re.split(r"(?<!\\)\$([A-Za-z_]\w*)", text)):
            pieces += [WordPart(self.scalar(chunk), quoted)] if index % 2 else _literal(chunk, quoted)
        return pieces

    def _parameter(self, node: Node, quoted: bool) -> list[WordPart]:
        target = next(iter(node.named_children), None)
        if target is None:
            return [WordPart(unknowable("shell"), quoted)]
        name, index = source(target), None
        if target.type == "subscript":
            name, key = source(target.children[0]), target.child_by_field_name("index")
            index = self.index(name, key)
        items = self._lookup(name, index)
        before = source(node, None, target.start_byte).strip().lstrip("${")
        after = [child for child in node.children[:-1] if child.start_byte >= target.end_byte]
        whole = (index or name) in ("@", "*")
        if before == "#":
            size = len(items) if whole else len("".join(items))
            items = [unknowable(name) if any(map(is_unknown, items[:1])) else str(size)]
        elif before == "!":
            items = [unknowable(name)] if whole else self._lookup("".join(items), None)
        if after:
            operator = source(after[0])
            operand = self._span(node, after[1:], after[0].end_byte, node.end_byte - 1, quoted)
            if operator.lstrip(":") not in ("-", "=", "+", "?"):
                items = self._edited(items, operator, _joined(operand), whole or name == "@")
            elif (chosen := self._default(name, items, operator, operand)) is not None:
                return chosen
        if (index or name) == "*":
            items = [" ".join(items)]
        return [WordPart(item, quoted, starts_word=place > 0) for place, item in enumerate(items)]

    def index(self, name: str, key: Node | None) -> str:
        text = self.text(key)
        is_counted = text not in ("@", "*") and not isinstance(self.variables.get(name), dict)
        return self.number(key) if key and is_counted else text

    def _lookup(self, name: str, index: str | None) -> list[str]:
        if name == "#":
            return [str(len(self.variables.get("@", [])))]
        if name.isdecimal() and name != "0":
            given = items_of(self.variables.get("@", []))[int(name[:9]) - 1 :]
            return given[:1] or [unset(name)]
        if name in ("@", "*"):
            name, index = "@", "@"
        if name not in self.variables:
            return [unset(name) if re.fullmatch(r"\w+|@", name) else unknowable(name)]
        value = self.variables[name]
        if index in ("@", "*"):
            return items_of(value)
        if index and is_unknown(index):
            return [unknowable(index)]
        if isinstance(value, dict):
            return [value.get(index or "0", "")]
        return items_of(value)[int(index or 0) :][:1] or [""]

    def _default(
        self, name: str, items: list[str], operator: str, other: list[WordPart]
    ) -> list[WordPart] | None:
        """What `${NAME:-other}` and its kin give; None where that is the variable's own value."""
        value = "".join(items)
        missing = is_blank(value) and (operator[0] == ":" or value != "" or not items)
        if operator[-1] == "+":
            is_doubtful = is_unset_layout(value) and _joined(other).startswith("-")
            if is_doubtful or (not missing and MARK.fullmatch(value) and _joined(other).startswith("-")):
                return [WordPart(" ".join(one_of([_joined(other).split(), []], value)))]
            return [] if missing else other
        if not missing:
            return None
        is_set_elsewhere = UNSEEN.keys() <= self.variables.keys() and is_unset_layout(value)
        if operator[-1] == "?" or is_set_elsewhere:
            other = [WordPart(unknowable(value or name))]
        if operator[-1] != "-":
            self.variables[name] = _joined(other)
        return other

    def _edited(self, items: list[str], operator: str, operand: str, whole: bool) -> list[str]:
        if operator == ":" and (span := re.fullmatch(r" ?(-?\d{1,9})(?::(\d{1,9}))?", operand)):
            start, length = int(span[1]), int(span[2] or MAX_CHARACTERS)
            if whole:
                return items[start - (items is self.variables.get("@") and start > 0) :][:length]
            return [unknowable(item) if is_unknown(item) else item[start:][:length] for item in items]
        self._budget.spend(sum(map(len, items)) // 10)
        return [_edit(item, operator, operand) for item in items]


def _edit(text: str, operator: str, operand: str) -> str:
    if is_unknown(text + operand) or len(text + operand) > MAX_PATTERN_CHARACTERS:
        return unknowable(text + operand if is_unknown(text + operand) else "pattern")
    if operator in (",,", "^^"):
        return text.lower() if operator == ",," else text.upper()
    cuts = range(len(text) + 1)
    if operator in ("#", "##"):
        ends = [cut for cut in cuts if fnmatchcase(text[:cut], operand)] or [0]
        return text[ends[0 if operator == "#" else -1] :]
    if operator in ("%", "%%"):
        starts = [cut for cut in cuts if fnmatchcase(text[cut:], operand)] or [len(text)]
        return text[: starts[-1 if operator == "%" else 0]]
    old, _, new = operand.partition("/")
    if operator in ("/", "//") and old and not set(old) & set("*?["):
        return text.replace(old, new, 1 if operator == "/" else -1)
    return unknowable("pattern")


def _literal(text: str, quoted: bool) -> list[WordPart]:
    chunks = re.split(r'\\([$`"\\\n}])' if quoted else r"(?s)\\(.)", text)
    return [
        WordPart(chunk, quoted or index % 2 == 1)
        for index, chunk in enumerate(chunks)
        if chunk and not (index % 2 and chunk == "\n")
    ]


def _joined(pieces: list[WordPart]) -> str:
    return "".join(f" {piece.text}" if piece.starts_word else piece.text for piece in pieces)
