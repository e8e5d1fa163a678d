"""YAML as launch files use it: several documents, tags of other tools, and values that are all text."""

import json
import re
from typing import Any

import yaml

from dsv41sim.errors import InputError
from dsv41sim.files import check_expansion


class _Loader(yaml.CSafeLoader):
    """Numbers stay as typed, since 0.30 is a release and 8000:8000 is no sexagesimal."""


for _tag in ("int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: str(node.value))


def _untagged(loader: Any, _: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node)
    return loader.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else node.value


_Loader.add_multi_constructor("!", _untagged)


def load_documents(text: str, origin: str = "The launch file") -> list[Any]:
    """A faulty line is named but not quoted, since it may hold a secret."""
    if re.search(r"\{\{-? ?(\.[A-Z]|if |range |include |toYaml |with )", text):
        raise InputError(
            f"{origin} is a Helm template. Give what `helm template` prints, or its values file."
        )
    try:
        check_expansion(text, origin)
        return [document for document in yaml.load_all(text, Loader=_Loader) if document]
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{origin} is not valid YAML: {error.problem}. Check line {line}.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError):
        raise InputError(f"{origin} is not valid YAML. Check it for stray characters and tags.") from None


def mapping(value: Any, *keys: str) -> dict[Any, Any]:
    """The mapping under `keys`; empty where there is anything else."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def sequence(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def word(value: Any) -> str:
    """A value as a program would receive it."""
    if isinstance(value, dict | list | bool):
        return json.dumps(_with_numbers(value))
    return "" if value is None else str(value)


def _with_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _with_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_numbers(item) for item in value]
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]{1,18})?", value):
        return float(value) if "." in value else int(value)
    return value if value is None or isinstance(value, bool) else str(value)


def variables(value: Any) -> dict[str, str]:
    """An environment given as a mapping, as `NAME=value` texts, or as `name` and `value` entries."""
    if isinstance(value, dict):
        return {str(name): word(item) for name, item in value.items() if item is not None}
    found = {}
    for entry in sequence(value):
        if isinstance(entry, dict) and "value" in entry:
            found[word(entry.get("name"))] = word(entry["value"])
        elif isinstance(entry, str) and "=" in entry:
            found[entry.partition("=")[0]] = entry.partition("=")[2]
    return found


def copies(value: Any) -> int:
    """A count of replicas; -1 where the file leaves it to a variable."""
    if value is None:
        return 1
    return int(value) if re.fullmatch(r"[0-9]{1,6}", word(value)) else -1
