"""Values that a file does not give stay in its words, as marks.

`${NAME}` is a variable that nothing sets. `$(NAME)` is what cannot be known without running something.
"""

import re

MARK = re.compile(r"\$\{[^\s{}]{1,80}\}|\$\([^\s()]{1,80}\)|\$[A-Za-z_]\w{0,79}")
# Stands among the variables where more of them come from a file that is not here.
UNSEEN = {"<unseen>": ""}
_LAYOUT = re.compile(r"(?i)(^|_)([TDEP]P|N?GPUS)(_|$)|PARALLEL")


def unset(name: str) -> str:
    return f"${{{name}}}"


def unknowable(cause: str) -> str:
    """The mark for what depends on `cause`: a name, or a text with a mark in it."""
    name = name_in(cause) or cause
    return f"$({re.sub(r'[^A-Za-z0-9_@.-]', '', name)[:60] or 'command'})"


def is_unknown(value: object) -> bool:
    return isinstance(value, str) and MARK.search(value) is not None


def is_blank(text: str) -> bool:
    """Whether `text` is empty when the file is run with nothing in its environment."""
    return re.fullmatch(r"(\$\{[\w@]+\})*", text) is not None


def name_in(text: str) -> str:
    """The name in the first mark. Only this is ever shown, since the text around it may be secret."""
    mark = MARK.search(text)
    return mark[0].strip("${}()") if mark else ""


def described(text: str) -> str:
    """The first mark, for a message."""
    mark = MARK.search(text)
    if mark and mark[0].startswith("$("):
        return f"{name_in(text)}, which cannot be told from the file"
    return f"${name_in(text)}, which is not set"


def is_unset_layout(text: str) -> bool:
    """Whether `text` is an unset variable of the layout. Other unset ones test as empty."""
    return is_blank(text) and _LAYOUT.search(name_in(text)) is not None


def one_of(choices: list[list[str]], cause: str) -> list[str]:
    """The words that all `choices` share, and the others marked as depending on `cause`."""
    start = end = 0
    shortest = min(map(len, choices))
    while start < shortest and len({words[start] for words in choices}) == 1:
        start += 1
    while end < shortest - start and len({words[-1 - end] for words in choices}) == 1:
        end += 1
    differing = dict.fromkeys(tuple(words[start : len(words) - end]) for words in choices)
    marked = [word if is_unknown(word) else word + unknowable(cause) for each in differing for word in each]
    first = choices[0]
    return [*first[:start], *marked, *first[len(first) - end :]]
