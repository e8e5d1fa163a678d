"""From a program's arguments, or a Python call, to named settings. No flag has a meaning yet."""

import ast
import contextlib
import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from dsv41sim.engines.flags import Settings
from dsv41sim.errors import InputError
from dsv41sim.readers.launch.documents import word
from dsv41sim.readers.launch.unknown import MARK, is_unknown, unknowable

_FLAG = re.compile(r"(?s)(-{1,3}[A-Za-z][\w.+-]*)(.*)")
_SECRET_FLAG = re.compile(r"(key|token|password|secret)$")
_SIZE = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?)([kmgtKMGT])(i?)")


def flag_name(key: object) -> str:
    """`tensorParallelSize` and `tensor_parallel_size` as `--tensor-parallel-size`."""
    name, dot, inner = str(key).lstrip("-").partition(".")
    return "--" + re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", name).lower() + dot + inner


def arguments_of(values: Mapping[Any, Any]) -> list[str]:
    """A mapping of flags as the arguments that it stands for."""
    return [f"{flag_name(key)}={word(value)}" for key, value in values.items() if value is not None]


def grouped(arguments: list[str]) -> list[list[str]]:
    """Each flag with the words after it. The first group, of `--model`, has the words before any flag."""
    groups = [["--model"]]
    for argument in (part for each in arguments if each != "--" for part in _parted(each)):
        found = _FLAG.fullmatch(argument.strip())
        is_secret = len(groups[-1]) == 1 and _SECRET_FLAG.search(groups[-1][0]) and argument[:2] != "--"
        if found is None or is_secret:  # a key may begin with a dash
            groups[-1].append(argument)
        elif found[2].startswith("="):
            groups.append([found[1], found[2][1:]])
        elif is_unknown(found[2]) and found[2][0] == "$":  # the flag is there only on some condition
            groups.append([found[1], unknowable(found[2])])
        else:
            groups.append([found[1], *found[2].split(maxsplit=1)])
    return groups


def _parted(argument: str) -> list[str]:
    """Several flags that were quoted as one word."""
    return re.split(r"\s(?=--[a-z])", argument) if argument.lstrip().startswith("-") else [argument]


def typed(name: str, text: str, binary_capitals: bool = False) -> Any:
    """A value as the engines read it. In vLLM's sizes a capital suffix is binary, and in SGLang's, `Ki`."""
    if text.lstrip().startswith("{") and text.count('"') and is_unknown(text):
        # A mark that stands for a number needs quotes to pass as JSON.
        chunks = text.split('"')
        chunks[::2] = [MARK.sub(lambda mark: f'"{mark[0]}"', chunk) for chunk in chunks[::2]]
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads('"'.join(chunks))
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        if text.lstrip().startswith("{") and not is_unknown(text):
            raise InputError(f"{name} is not valid JSON. Put it in single quotes, whole.") from None
    if size := _SIZE.fullmatch(text):
        base = 1024 if size[3] or (binary_capitals and size[2].isupper()) else 1000
        return int(Decimal(size[1]) * base ** ("kmgt".index(size[2].lower()) + 1))
    with contextlib.suppress(ValueError):
        return int(text) if text.isdecimal() else float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def store(settings: Settings, name: str, value: Any) -> None:
    """Set `name`; a JSON object becomes one dotted setting for each of its keys."""
    flag, dot, key = name.partition(".")
    name = flag.replace("_", "-") + dot + key.replace("-", "_")
    if isinstance(value, dict) and not dot:
        for inner, item in value.items():
            store(settings, f"{name}.{inner}", item)
    elif name.startswith("--no-"):
        settings["--" + name.removeprefix("--no-")] = not value if isinstance(value, bool) else value
    elif value is not None:
        settings[name] = value


def settings_of(values: Mapping[str, Any]) -> Settings:
    """Settings from the arguments that an engine reports, in which some JSON is still text."""
    settings: Settings = {}
    for key, value in values.items():
        if isinstance(value, str) and value.startswith("{"):
            with contextlib.suppress(ValueError, RecursionError):
                value = json.loads(value)
        store(settings, f"--{key}", value)
    return settings


def call_values(source: str) -> dict[str, Any]:
    """The keywords in the text of a Python call or dict, such as engines print in their logs."""
    try:
        tree = _literal(ast.parse(source, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        tree = None
    if not isinstance(tree, dict):
        raise InputError(
            "Cannot read the engine's arguments as Python. Check that their line is not cut off or wrapped."
        )
    return tree


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and node.args and ast.unparse(node.func).endswith("snapshot_download"):
        return _literal(node.args[0])
    if isinstance(node, ast.Call):
        model = {"model": _literal(node.args[0])} if node.args else {}
        return model | {str(keyword.arg): _literal(keyword.value) for keyword in node.keywords}
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {str(_literal(key)): _literal(value) for key, value in pairs if key}
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return ast.unparse(node)
