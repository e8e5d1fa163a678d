"""`[ ]`, `[[ ]]` and `test`. An outcome is True, False, or the mark of what it depends on."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from tree_sitter import Node

from dsv41sim.readers.launch.shell.arithmetic import operate
from dsv41sim.readers.launch.shell.expansion import Expander
from dsv41sim.readers.launch.unknown import MARK, is_blank, is_unknown, is_unset_layout, unknowable

Outcome = bool | str
_COMPARISONS = {"-eq": "==", "-ne": "!=", "-lt": "<", "-le": "<=", "-gt": ">", "-ge": ">="}


def negated(outcome: Outcome) -> Outcome:
    return outcome if isinstance(outcome, str) else not outcome


def any_of(outcomes: list[Outcome]) -> Outcome:
    return True in outcomes or next((each for each in outcomes if isinstance(each, str)), False)


def all_of(outcomes: list[Outcome]) -> Outcome:
    return negated(any_of([negated(each) for each in outcomes]))


def is_nonzero(number: str) -> Outcome:
    return unknowable(number) if is_unknown(number) else number != "0"


def matches(text: str, pattern: str) -> Outcome:
    if pattern != "*" and is_unknown(text + pattern):
        return unknowable(text + pattern)
    return fnmatchcase(text, pattern)


def tested(node: Node, expander: Expander) -> Outcome:
    """The grammar does not give tests their precedence, so their words are taken in a row."""
    return outcome_of([word for child in node.children[1:-1] for word in _flat(child, expander)])


def _flat(node: Node, expander: Expander) -> Iterator[str]:
    if node.type == "parenthesized_expression":
        inner = tested(node, expander)
        yield inner if isinstance(inner, str) else "true" if inner else ""
    elif node.type in ("binary_expression", "unary_expression"):
        for child in node.children:
            yield from _flat(child, expander)
    else:
        yield expander.tested_text(node)


def outcome_of(words: list[str]) -> Outcome:
    for joiners, combine in ((("||", "-o"), any_of), (("&&", "-a"), all_of)):
        for index, word in enumerate(words[1:-1], 1):
            if word in joiners:
                return combine([outcome_of(words[:index]), outcome_of(words[index + 1 :])])
    match words:
        case ["!", *rest] if rest:
            return negated(outcome_of(rest))
        case ["-n", text] if is_unset_layout(text):
            return unknowable(text)
        case [text] | ["-n", text]:
            return not is_blank(text) and (MARK.sub("", text) != "" or unknowable(text))
        case ["-z", text]:
            return negated(outcome_of([text]))
        case [left, "=" | "==", right]:
            return matches(left, right)
        case [left, "!=", right]:
            return negated(matches(left, right))
        case [left, sign, right] if sign in _COMPARISONS:
            return is_nonzero(operate(left.strip(), _COMPARISONS[sign], right.strip()))
    return unknowable(next(filter(is_unknown, words), "condition"))
