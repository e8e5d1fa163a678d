"""Reading and writing files, with limits and clear errors."""

import json
import os
from pathlib import Path
from typing import Any

import yaml

from dsv41sim.errors import InputError

MAX_FILE_BYTES = 64 * 10**6
MAX_DOCUMENT_BYTES = 4 * 10**6
MAX_YAML_NODES = 10**6
MAX_DEPTH = 32

_PACKAGE = Path(__file__).parent
# Presets lie inside an installed package, and beside it in a checkout.
DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent

PathLike = str | os.PathLike[str]


def read_text(path: PathLike, max_bytes: int = MAX_FILE_BYTES) -> str:
    """A UTF-8 file's text, without a byte-order mark and with plain newlines."""
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig") as file:
            text = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > max_bytes:
        raise InputError(f"{path} is over the limit of {max_bytes / 1e6:g} MB. Split or trim it.")
    return text


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(read_text(path, MAX_DOCUMENT_BYTES))
    except RecursionError:
        raise InputError(f"{path} is nested too deeply. Check that it is the right file.") from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def read_yaml(path: PathLike) -> Any:
    return parse_yaml(read_text(path, MAX_DOCUMENT_BYTES), str(path))


def parse_yaml(text: str, origin: str) -> Any:
    try:
        _check_expansion(text, origin)
        return yaml.load(text, Loader=yaml.CSafeLoader)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def _check_expansion(text: str, origin: str) -> None:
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
                "Write it out flat, without aliases."
            )


def write_bytes(path: PathLike, content: bytes) -> None:
    """Write a file whole or not at all."""
    target = Path(path).expanduser().resolve()
    draft = target.parent / f".{target.name}.{os.getpid()}.tmp"
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not a plain file. Give a file name.")
    try:
        try:
            draft.write_bytes(content)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def write_text(path: PathLike, text: str) -> None:
    write_bytes(path, text.encode())


def write_yaml(path: PathLike, document: Any) -> None:
    write_text(path, yaml.safe_dump(document, sort_keys=False, default_flow_style=False))
