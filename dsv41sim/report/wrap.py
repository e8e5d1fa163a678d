"""Prose and commands, broken into lines that fit a terminal."""

import re
import shlex
import shutil
import textwrap

LEAST_COLUMNS = 80
_INDENT = "  "
_CONTINUED = " \\"
# A shell word with its quotes and escapes, or a comment.
_WORD = re.compile(r"""#.*|(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|\S)+""")
_ASSIGNED = re.compile(r"\w+=|")
_NOT_SHELL = re.compile(r"\s*\w* ?= ")  # a formula, or a line of Python


def terminal_columns() -> int:
    """The terminal's width, or COLUMNS if that is set; never under 80."""
    return max(shutil.get_terminal_size().columns, LEAST_COLUMNS)


def text_width(text: str) -> int:
    """Terminal columns: a Chinese character takes two."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def wrapped(line: str, width: int, indent: str = "") -> list[str]:
    """One line as several. Those after the first start with `indent`."""
    if text_width(line) <= width and line.isprintable():
        return [line]
    for characters in (width, max(width // 2, len(indent) + 1)):  # the second fits wide characters too
        lines = textwrap.wrap(line, characters, subsequent_indent=indent, break_on_hyphens=False) or [""]
        if max(map(text_width, lines)) <= width:
            break
    return lines


def prose(text: str, width: int) -> str:
    """Where a paragraph has several lines, what runs over is indented, so that each stays distinct."""
    lines = text.split("\n")
    indent = _INDENT if len(lines) > 1 else ""
    return "\n".join(part for line in lines for part in wrapped(line, width, indent))


def code(text: str, width: int) -> str:
    """Text that means the same as before to a shell, or to Python."""
    return "\n".join(part for line in text.split("\n") for part in _code_lines(line, width))


def _code_lines(line: str, width: int) -> list[str]:
    if text_width(line) <= width:
        return [line]
    words = _WORD.findall(line)
    if _NOT_SHELL.match(line):  # in Python, every space after the first two is inside the call's brackets
        return _filled(words, width)
    comment = wrapped(words.pop(), width, "# ") if words[-1].startswith("#") else []
    if words and words[-1] == "\\":
        return [*comment, *_command_lines(words[:-1], width, _CONTINUED)]
    return [*comment, *_command_lines(words, width, "")] if words else comment


def _command_lines(words: list[str], width: int, end: str) -> list[str]:
    room = width - len(_CONTINUED)
    phrases: list[str] = []
    for previous, word in zip(["", *words], words, strict=False):
        is_value = previous.startswith("--") and not word.startswith("--")
        if is_value and text_width(f"{_INDENT}{previous} {word}") <= room:
            phrases[-1] += f" {word}"
        else:
            phrases.append(word)
    lines = [line if text_width(line) <= room else _cut(line, room) for line in _filled(phrases, room)]
    return [f"{_CONTINUED}\n".join(lines) + end]


def _filled(words: list[str], width: int) -> list[str]:
    lines = words[:1]
    for word in words[1:]:
        if text_width(lines[-1]) + 1 + text_width(word) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(_INDENT + word)
    return lines


def _cut(line: str, width: int) -> str:
    """A word that is longer than a line, as quoted parts that a shell joins again."""
    word = line.lstrip()
    head = line.removesuffix(word) + _ASSIGNED.match(word)[0]  # type: ignore[index]
    quoted = line.removeprefix(head)
    try:
        (value,) = shlex.split(quoted)
    except ValueError:
        return line
    if shlex.quote(value) != quoted:  # quotes would stop a variable from being expanded
        return line
    lines = []
    while value:
        size = min(len(value), width)
        while size > 1 and text_width(head + shlex.quote(value[:size])) > width:
            size -= 1
        if size < len(value):
            size = max(value.rfind(",", 0, size), value.rfind("/", 0, size)) + 1 or size
        lines.append(head + shlex.quote(value[:size]))
        head, value = "", value[size:]
    return "\\\n".join(lines)
