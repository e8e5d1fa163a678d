"""Split a launch line into an engine and its settings. The text is parsed, never run."""

import ast
import contextlib
import json
import re
import shlex
from dataclasses import dataclass
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.spec.flags import Settings

MAX_CHARACTERS = 100_000

_LAUNCHERS = {
    "vllm": r"(.*/)?vllm|vllm\.entrypoints\.[\w.]+|dynamo\.vllm|.*vllm-openai[\w-]*([:@].*)?",
    "sglang": r"(.*/)?sglang|sglang(_router)?\.launch_server|dynamo\.sglang",
    "deepinfer": r"(.*/)?server\.sh",
}
_IMAGE_VERSION = re.compile(r"(?:vllm-openai[\w-]*|/sglang):v?(\d+\.\d+(?:\.\d+)?)")
_ASSIGNMENT = re.compile(r"(?:--env=|-e)?([A-Z_][A-Z0-9_]*)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$\{(\w+)(?::?-([^}]*))?\}|\$(\w+)")
_FLAG = re.compile(r"--?[A-Za-z]")
_PASTED = str.maketrans({"\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'", "\xa0": " "})
_SEPARATORS = ";&|<>"


@dataclass(frozen=True)
class LaunchLine:
    """What a launch line says, before any flag is given a meaning."""

    engine: str
    version: str | None
    flags: Settings  # the positional model is under `--model`
    environment: Settings


def split_launch_line(text: str) -> LaunchLine:
    """Parse `text` as typed: prefixes, continuations, `=`, underscores and JSON arguments."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"The launch command is longer than {MAX_CHARACTERS:,} characters.")
    text = re.sub(r"\\[ \t]*\r?\n", " ", text.translate(_PASTED))
    if call := re.search(r"\bLLM\(.*\)", text, re.DOTALL):
        if "deepinfer" not in text.lower():
            raise InputError("Only DeepInfer's LLM(...) call is read; give vLLM's `vllm serve` line.")
        environment = _assignments(_words(re.split(r"(?m)^from |\bLLM\(", text)[0]))
        return LaunchLine("deepinfer", None, call_settings(call[0]), _typed(environment))
    words = _words(text)
    engine, start = _launcher(words)
    variables = _assignments(words[:start])
    arguments = []
    for word in words[start + 1 :]:
        if word and not word.strip(_SEPARATORS):
            break
        arguments.append(_expand(word, variables))
    version = _IMAGE_VERSION.search(text)
    return LaunchLine(engine, version[1] if version else None, _flags(arguments), _typed(variables))


def call_settings(source: str) -> Settings:
    """Settings from the text of a Python call or dict, such as engines print in their logs."""
    try:
        tree = _literal(ast.parse(source, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        tree = None
    if not isinstance(tree, dict):
        raise InputError(f"Cannot read the arguments that begin {source[:60]!r}: are they cut off?")
    settings: Settings = {}
    for key, value in tree.items():
        _store(settings, f"--{key}", value)
    return settings


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Call):
        model = {"model": _literal(node.args[0])} if node.args else {}
        return model | {word.arg: _literal(word.value) for word in node.keywords}
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {str(_literal(key)): _literal(value) for key, value in pairs if key}
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return ast.unparse(node)


def _words(text: str) -> list[str]:
    # `2>&1` is a redirection, not the argument 2.
    lexer = shlex.shlex(re.sub(r"\s\d>", " >", text), posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError as error:
        raise InputError(f"Cannot read the launch command: {str(error).lower()}.") from None
    for index, word in enumerate(words[1:-1], 1):
        if word in ("-c", "-lc") and words[index - 1].endswith(("sh", "--")) | (" " in words[-1]):
            return words[:index] + _words(words[index + 1])
    return words


def _launcher(words: list[str]) -> tuple[str, int]:
    """The engine and the place of the word that starts it; its arguments follow."""
    found = None
    for index, word in enumerate(words):
        following = words[index + 1 : index + 2]
        for engine, pattern in _LAUNCHERS.items():
            # A bare `vllm` may be a container's name or a folder.
            bare = word.rpartition("/")[2] in ("vllm", "sglang")
            if len(word) < 300 and re.fullmatch(pattern, word) and (following == ["serve"] or not bare):
                found = engine, index
    if found is None:
        raise InputError(
            "The command starts no engine that is known here. Give the whole line, with "
            "`vllm serve`, `sglang serve`, `python -m sglang.launch_server` or a vllm-openai image."
        )
    return found


def _assignments(words: list[str]) -> dict[str, str]:
    variables: dict[str, str] = {}
    for word in words:
        if match := _ASSIGNMENT.fullmatch(word):
            variables[match[1]] = _expand(match[2], variables)
    return variables


def _expand(word: str, variables: dict[str, str]) -> str:
    """Fill in variables that the text itself sets; this process's environment is never read."""
    word = _VARIABLE.sub(lambda m: variables.get(m[1] or m[3], m[2] or m[0])[:2000], word)
    return word[:MAX_CHARACTERS]


def _typed(variables: dict[str, str]) -> Settings:
    return {name: _value(name, text) for name, text in variables.items()}


def _flags(arguments: list[str]) -> Settings:
    groups: list[list[str]] = [["--model"]]
    for word in arguments:
        if _FLAG.match(word):
            groups.append(word.split("=", 1))
        elif len(groups) > 1 or word not in ("serve", "start"):
            groups[-1].append(word)
    settings: Settings = {}
    for name, *values in groups if groups[0][1:] else groups[1:]:
        _store(settings, name, _value(name, values[0]) if values else True)
    return settings


def _value(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        if text.lstrip().startswith("{") and "$" not in text:
            raise InputError(f"{name} is not valid JSON: {text[:80]}. Put it in single quotes.") from None
    # vLLM's sizes: a small suffix is decimal and a capital one binary.
    if size := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([kKmM])", text):
        return int(float(size[1]) * {"k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}[size[2]])
    with contextlib.suppress(ValueError):
        return float(text)
    return {"True": True, "False": False}.get(text, text)


def _store(settings: Settings, name: str, value: Any) -> None:
    """Set `name`; a JSON object becomes one dotted setting for each of its keys."""
    flag, dot, key = name.partition(".")
    name = flag.replace("_", "-") + dot + key.replace("-", "_")
    if isinstance(value, dict) and not dot:
        for inner, item in value.items():
            _store(settings, f"{name}.{inner}", item)
    elif name.startswith("--no-") and value is True:
        settings["--" + name.removeprefix("--no-")] = False
    elif value is not None:
        settings[name] = value
