"""How an engine is started: its command line in both directions, and its start-up log.

An engine's table of flags (`engines.flags`) covers the settings that are one scenario field each. Its
`Dialect` covers the rest.
"""

import json
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dsv41sim.engines.flags import Settings
from dsv41sim.spec.gpu import GIB

Fields = dict[str, Any]
NUMBER = r"(-?\d[\d,]{0,18}(?:\.\d{1,9})?)"
_PLACEHOLDERS = ("$NODE_RANK", "$HEAD_HOST", "$HEAD_ADDRESS", "$MODEL")


class Template(str):
    """Our own text, in which `${NAME}` stands for a variable. In any other text a `$` is only a `$`."""


@dataclass(frozen=True)
class UnknownValue:
    """A setting's value that the launch file does not give. Equal ones have the same value."""

    text: str = field(repr=False)  # never shown, since it may hold a secret
    cause: str


@dataclass
class Stated:
    """What a launch file says of one server, while it is being read."""

    settings: Settings = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)  # scenario field -> why the file does not give it
    hidden: list[str] = field(default_factory=list)  # where any flag at all may be
    optional: list[str] = field(default_factory=list)  # variables for extra flags, which are often left empty
    notes: list[str] = field(default_factory=list)
    role: str | None = None  # that the rest of the file gives it
    replicas: int = 1  # that this one command starts
    speculates: bool = False  # even if it names no drafter
    shortens_context: bool = False  # until one request fits
    page_tokens: Any = None  # if it sets the size of the cache's pages

    def take(self, name: str) -> Any:
        """Remove a setting and return it. One whose value is unknown stays."""
        return None if isinstance(self.settings.get(name), UnknownValue) else self.settings.pop(name, None)


class Unmodelled(NamedTuple):
    """A setting that no field holds, and that changes memory or the layout too much to be ignored."""

    effect: str
    field: str | None = None  # by which a user can state its effect
    default: Any = False


class Lifetime(NamedTuple):
    """The releases that accept a setting."""

    instead: str
    since: str = "0"
    before: str = "999"


@dataclass(frozen=True)
class Syntax:
    program: str  # of an engine with no server: a Python class, whose keywords are its flags
    launchers: str  # a pattern of the word, or two, that its arguments follow
    images: str  # a pattern of its makers' images, whose tags name releases
    image_variables: tuple[str, ...] = ()  # which those images set where they are needed
    binary_capitals: bool = False  # `128K` is 131,072
    short_flags: Mapping[str, str] = field(default_factory=dict)
    other_flags: tuple[str, ...] = ()  # outside the table, but would pass for typos of those in it
    list_flags: tuple[str, ...] = ()  # these take several numbers
    unmodelled: Mapping[str, Unmodelled] = field(default_factory=dict)
    lifetimes: Mapping[str, Lifetime] = field(default_factory=dict)

    def knows(self, flag: str) -> bool:
        return any(
            flag in each for each in (self.other_flags, self.list_flags, self.unmodelled, self.lifetimes)
        )


class LogFormat(ABC):
    arguments_mark: str  # what precedes the server's arguments
    other_marks: tuple[str, ...]  # by which a log without that line is known
    unlogged: Mapping[str, tuple[str, ...]]  # fields that the arguments may not show, and their values

    @abstractmethod
    def version(self, text: str) -> str | None:
        """The release that the lines around the arguments name."""

    @abstractmethod
    def as_typed(self, arguments: Mapping[str, Any], text: str) -> Fields:
        """The logged arguments, without defaults that would mean something else as flags."""

    @abstractmethod
    def resolved(self, arguments: Mapping[str, Any], text: str) -> Fields:
        """Limits that the engine settled on, which overrule those read from its arguments."""

    @abstractmethod
    def figures(self, text: str, dp: int) -> dict[str, float]:
        """Bytes per GPU, `host_bytes` in all, and `logged_kv_tokens`: those that the log has."""


class Dialect(ABC):
    syntax: Syntax
    log: LogFormat | None  # None: its logs are not read

    @abstractmethod
    def prepare(self, stated: Stated) -> None:
        """Rewrite the settings into those that the table of flags reads."""

    @abstractmethod
    def to_scenario(self, fields: Fields, stated: Stated, asked: Mapping[str, int]) -> None:
        """Turn what the table has read into the scenario's terms. The layout in `asked` wins."""

    @abstractmethod
    def to_engine(self, fields: Fields) -> Fields:
        """The reverse: what the table is to write for these scenario fields."""

    @abstractmethod
    def command(self, settings: Settings, fields: Fields) -> str:
        """The text that starts a server with these settings. `fields` are those of `to_engine`."""


def sizes(fields: Fields) -> list[int]:
    return [fields.get(name, 1) for name in ("tp", "dp", "ep", "cp")]


def largest(sizes: Any) -> Any:
    """The largest of a list of graph sizes. Anything else is left for the table to refuse."""
    is_list = isinstance(sizes, list) and sizes and all(isinstance(size, int) for size in sizes)
    return max(sizes) if is_list else sizes


def above_one(**counts: int) -> Fields:
    """Sizes of 1 are the engines' defaults, and are not printed."""
    return {name: count if count > 1 else None for name, count in counts.items()}


def shell_word(value: Any) -> str:
    if isinstance(text := as_text(value), Template) or value in _PLACEHOLDERS:
        return '"' + text.replace('"', r"\"") + '"'
    return shlex.quote(text)


def as_text(value: Any) -> str:
    if not isinstance(value, dict):
        return value if isinstance(value, str) else str(value)
    text = json.dumps(value, separators=(",", ":"))
    return Template(text) if any(isinstance(each, Template) for each in value.values()) else text


def assignments(settings: Settings) -> list[str]:
    return [f"{name}={shell_word(value)}" for name, value in settings.items() if not name.startswith("-")]


def arguments(settings: Settings) -> list[str]:
    """The flags as words, unquoted. Dotted settings become the keys of a JSON argument."""
    nested: Settings = {}
    for name, value in settings.items():
        if name.startswith("-"):
            flag, _, key = name.partition(".")
            nested[flag] = nested.get(flag, {}) | {key: value} if key else value
    words = []
    for flag, value in nested.items():
        if flag == "--model":
            words.append(as_text(value))
        elif isinstance(value, bool):
            words.append(flag if value else f"--no-{flag[2:]}")
        else:
            words += [flag, as_text(value)]
    return words


def shell_line(program: str, settings: Settings, nodes: int | None) -> str:
    """The variables, the program and its flags."""
    words = [*assignments(settings), program, *map(shell_word, arguments(settings))]
    return " ".join(words) + (f"  # on each of {nodes} nodes" if nodes else "")


def logged_numbers(pattern: str, text: str) -> list[float]:
    """The numbers that stand where `pattern` has a `#`."""
    return [float(found.replace(",", "")) for found in re.findall(pattern.replace("#", NUMBER), text)]


def logged_figures(sizes_gib: Mapping[str, float | None], tokens: list[float]) -> dict[str, float]:
    figures = {name: size * GIB for name, size in sizes_gib.items() if size is not None}
    return figures | ({"logged_kv_tokens": min(tokens)} if tokens else {})
