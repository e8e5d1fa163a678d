"""Reading and writing files, with limits and clear errors."""

import json
import os
from pathlib import Path
from typing import Any

import yaml

from dsv41sim.errors import InputError
from dsv41sim.outputs import PathLike as PathLike
from dsv41sim.outputs import all_or_nothing as all_or_nothing
from dsv41sim.outputs import note_input as note_input
from dsv41sim.outputs import piped_texts
from dsv41sim.outputs import write_bytes as write_bytes

MAX_FILE_BYTES = 64 * 10**6
MAX_DOCUMENT_BYTES = 4 * 10**6
MAX_YAML_NODES = 200_000
MAX_DEPTH = 32

_PACKAGE = Path(__file__).parent
# Presets lie inside an installed package, and beside it in a checkout.
DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent
_editable: set[str] = set()  # real paths


def read_text(path: PathLike, max_bytes: int = MAX_FILE_BYTES) -> str:
    """A UTF-8 file's text, without a byte-order mark and with plain newlines."""
    note_input(path)
    if os.path.isfile(os.path.expanduser(path)):
        return _read(path, max_bytes)
    piped = piped_texts()
    if str(path) not in piped:
        piped[str(path)] = _read(path, max_bytes)
    return piped[str(path)]


def _read(path: PathLike, max_bytes: int) -> str:
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig") as file:
            text = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError:
        raise InputError(f"{path!r} is not a file name. Check the path.") from None
    if len(text) > max_bytes:
        raise InputError(f"{path} is over the limit of {max_bytes / 1e6:g} MB. Split or trim it.")
    return text


def read_json(path: PathLike) -> Any:
    text = read_text(path, MAX_DOCUMENT_BYTES)
    if not text.strip():
        raise InputError(f"{path} is empty. Save or download it again.")
    try:
        return json.loads(text)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply. Check that it is the right file.") from None
    except json.JSONDecodeError as error:
        raise _malformed(path, "JSON", error.msg, text, error.lineno - 1) from None
    except ValueError:
        raise InputError(f"{path} holds a number too long to read. Check the file.") from None


def _malformed(origin: object, language: str, problem: object, text: str, line: int) -> InputError:
    """Quotes the line, with tabs and no-break spaces made visible: they are the usual cause."""
    lines = text.split("\n")
    line = min(line, len(lines) - 1)
    if line and ":\xa0" in lines[line - 1]:  # YAML notices that only on the next line
        line -= 1
    quoted = repr(lines[line][:60])
    return InputError(f"{origin} is not valid {language}: {problem}. Check line {line + 1}: {quoted}")


class _Loader(yaml.CSafeLoader):
    """Refuses a key given twice, of which PyYAML would silently keep the last."""

    def __init__(self, text: Any) -> None:
        super().__init__(text)
        self._checked: set[yaml.Node] = set()  # merging (`<<`) adds repeats, so only a first look counts

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        seen = set()
        for key, _ in () if node in self._checked else node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem="a key is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        self._checked.add(node)
        super().flatten_mapping(node)


def read_yaml(path: PathLike) -> Any:
    return parse_yaml(read_text(path, MAX_DOCUMENT_BYTES), str(path))


def read_editable(path: PathLike) -> Any:
    """A YAML document that a program may change and give to `write_editable` under the same name."""
    document = read_yaml(path)
    _editable.add(_real(path))
    return document


def parse_yaml(text: str, origin: str) -> Any:
    try:
        check_expansion(text, origin)
        return yaml.load(text, Loader=_Loader)
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark if "simple key" in str(error.context) else error.problem_mark
        raise _malformed(origin, "YAML", error.problem, text, mark.line if mark else 0) from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # a value unlike its tag, too
        raise InputError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def check_expansion(text: str, origin: str) -> None:
    """Count nodes as they would stand with every alias expanded, without building them."""
    nodes = 0
    opened: list[tuple[str | None, int]] = []
    anchored: dict[str | None, int] = {}
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, nodes))
            anchored[event.anchor] = MAX_YAML_NODES  # an alias of an open collection never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            anchored[anchor] = nodes - start
        nodes += anchored.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if nodes > MAX_YAML_NODES or len(opened) > MAX_DEPTH:
            raise InputError(
                f"{origin} expands past {MAX_YAML_NODES:,} values or {MAX_DEPTH} levels. "
                "Trim it, or write it out flat, without aliases."
            )


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def write_yaml(path: PathLike, document: Any, edited: bool = False) -> None:
    text = yaml.safe_dump(document, sort_keys=False, default_flow_style=False)
    write_bytes(path, text.encode(), edited)


def write_editable(path: PathLike, document: Any) -> None:
    write_yaml(path, document, edited=_real(path) in _editable)
    _editable.add(_real(path))


def _real(path: PathLike) -> str:
    return os.path.realpath(os.path.expanduser(path))
