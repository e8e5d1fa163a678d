"""A script's variables, and what becomes of them when it is not known which branch is taken."""

import re

from tree_sitter import Node

from dsv41sim.readers.launch.shell.expansion import Expander, Value, items_of
from dsv41sim.readers.launch.shell.syntax import parts, source
from dsv41sim.readers.launch.unknown import is_blank, is_unknown, one_of, unknowable


def assign(node: Node, expander: Expander) -> str:
    """Carry out `NAME=value`, `NAME+=value`, `NAME=(words)` or `NAME[key]=value`; return the name."""
    target, value = node.children[0], node.child_by_field_name("value")
    name = source(target).partition("[")[0]
    variables = expander.variables
    old = variables.get(name, "")
    appends = any(child.type == "+=" for child in node.children)
    if value and value.type == "array":
        words = expander.words(parts(value))
        if isinstance(old, dict):
            pairs = (re.fullmatch(r"(?s)\[(.*?)\]=(.*)", word) for word in words)
            variables[name] = (old if appends else {}) | {pair[1]: pair[2] for pair in pairs if pair}
        else:
            variables[name] = [*items_of(old), *words] if appends and old else words
    elif target.type == "subscript":
        key, text = expander.index(name, target.child_by_field_name("index")), expander.text(value)
        if isinstance(old, dict):
            variables[name] = old | {key: text}
        else:
            items = items_of(old or [])
            place = int(key) if key.isdecimal() else len(items)
            variables[name] = [*items[:place], text, *items[place + 1 :]]
    else:
        start = "".join(items_of(old)[:1]) if appends else ""
        variables[name] = start + expander.text(value)
    return name


def merged(branches: list[dict[str, Value]], cause: str) -> dict[str, Value]:
    """The variables after one of `branches`. Words that they do not share are marked."""
    variables: dict[str, Value] = {}
    for name in {name: None for branch in branches for name in branch}:
        values = [branch.get(name, "") for branch in branches]
        if all(value == values[0] for value in values):
            variables[name] = values[0]
        elif all(isinstance(value, str) for value in values):
            text = " ".join(one_of([str(value).split() for value in values], cause))
            variables[name] = unknowable(text) if is_unknown(text) and is_blank(text) else text
        else:
            variables[name] = one_of([items_of(value or []) for value in values], cause)
    return variables
