"""The expression language of claims: arithmetic with units over named quantities.

The text is a user's. `ast` reads it and only the forms handled here mean anything: no part of it
is ever compiled or run.
"""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.evidence.claims.units import COUNT, UNITS, Amount
from dsv41sim.ledger.numeric import ceil_div, maximum, minimum

MAX_CHARACTERS = 1000
MAX_DEPTH = 32
MAX_EXPONENT = 100
MAX_MAGNITUDE = 1e60

Argument = Amount | str | bool | list[Amount]
Lookup = Callable[[str, list[Argument], dict[str, Argument]], Amount]
"""Gives the value of `name(*arguments, **keywords)`; a bare name is a call with neither."""

# Units that may stand alone, as in `bank_bytes / GiB`. Words like `layers` are left to quantities.
MEASURES = {name: unit for name, unit in UNITS.items() if unit.dimension != COUNT}
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "min": (2, minimum),
    "max": (2, maximum),
    "floor": (1, lambda value: value // 1),
    "ceil": (1, lambda value: ceil_div(value, 1)),
    "abs": (1, abs),
}
_NUMBER_AND_UNIT = re.compile(
    r"""("[^"]*"|'[^']*')|(?<![\w.])(\d[\d_]*(?:\.\d+)?(?:[eE][-+]?\d+)?+)(\s*)(%|[^\W\d]+\b)"""
)


def parse(text: str) -> ast.expr:
    """The syntax tree of `text`, once it is known to be small."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"The expression is longer than {MAX_CHARACTERS} characters.")
    too_deep = InputError(
        f"The expression is nested more than {MAX_DEPTH} deep, counting each + or * in a row."
    )
    open_brackets = 0
    for character in text:
        open_brackets += (character in "([{") - (character in ")]}")
        if open_brackets > MAX_DEPTH:
            raise too_deep
    source = _NUMBER_AND_UNIT.sub(_as_product, " ".join(text.split())).replace("^", "**")
    try:
        tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError) as error:
        cause = "write numbers with no commas or leading zeros" if "zeros" in error.args[0] else error.args[0]
        raise InputError(f"Cannot read the expression {text[:80]!r}: {cause}.") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH + 1):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep
    return tree


def _as_product(match: re.Match[str]) -> str:
    """Turn `128k` or `3.8 ms` into a product that Python's grammar accepts."""
    string, number, gap, unit = match.groups()
    if string or unit not in UNITS:
        return match[0]
    if unit == "B" and not gap:
        raise InputError(f"{number}B is ambiguous: write '{number} B' or '{number} billion'.")
    return f"({number} * {unit if unit in MEASURES else UNITS[unit].value})"


def evaluate(node: ast.expr, lookup: Lookup) -> Amount:
    """The value of a parsed expression, with its dimension."""
    try:
        amount = _value(node, lookup)
        if isinstance(amount.value, complex):
            raise InputError(f"{_quote(node)} is not a real number.")
        if isinstance(amount.value, int | float) and not abs(amount.value) <= MAX_MAGNITUDE:
            raise OverflowError
    except ZeroDivisionError:
        raise InputError(f"{_quote(node)} divides by zero.") from None
    except OverflowError:
        raise InputError(f"{_quote(node)} is larger than {MAX_MAGNITUDE:g}.") from None
    return amount


def _value(node: ast.expr, lookup: Lookup) -> Amount:
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            return Amount(number)
        case ast.Name(id=name):
            return MEASURES[name] if name in MEASURES else lookup(name, [], {})
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            value, dimension = evaluate(operand, lookup)
            return Amount(-value, dimension)
        case ast.BinOp(op=ast.Pow()):
            return _power(node, lookup)
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.Div()):
            return _arithmetic(node, evaluate(node.left, lookup), evaluate(node.right, lookup))
        case ast.Call(func=ast.Name(id=name), keywords=[]) if name in FUNCTIONS:
            count, function = FUNCTIONS[name]
            if len(node.args) != count:
                raise InputError(f"{name} takes {count} value(s), not {len(node.args)}.")
            values = [evaluate(each, lookup) for each in node.args]
            _require_alike(node, values[0], values[-1])
            return Amount(function(*(amount.value for amount in values)), values[0].dimension)
        case ast.Call(func=ast.Name(id=name)) if all(keyword.arg for keyword in node.keywords):
            return lookup(name, *call_arguments(node, lookup))
    raise InputError(
        f"{_quote(node)} is not allowed: an expression holds numbers, units, quantities, "
        f"+ - * / ** and {', '.join(FUNCTIONS)}."
    )


def call_arguments(node: ast.Call, lookup: Lookup) -> tuple[list[Argument], dict[str, Argument]]:
    keywords = {str(word.arg): argument(word.value, lookup) for word in node.keywords}
    if len(keywords) < len(node.keywords):
        raise InputError(f"{_quote(node)} names an argument twice.")
    return [argument(each, lookup) for each in node.args], keywords


def argument(node: ast.expr, lookup: Lookup) -> Argument:
    match node:
        case ast.Constant(value=str() | bool() as word):
            return word
        case ast.Name(id="true" | "false" as word):
            return word == "true"
        case ast.List(elts=items):
            return [evaluate(item, lookup) for item in items]
    return evaluate(node, lookup)


def _arithmetic(node: ast.BinOp, left: Amount, right: Amount) -> Amount:
    if isinstance(node.op, ast.Div):
        return Amount(left.value / right.value, left.dimension.times(right.dimension, -1))
    value = _ARITHMETIC[type(node.op)](left.value, right.value)
    if isinstance(node.op, ast.Mult):
        return Amount(value, left.dimension.times(right.dimension))
    _require_alike(node, left, right)
    return Amount(value, left.dimension)


def _power(node: ast.BinOp, lookup: Lookup) -> Amount:
    if sum(isinstance(part, ast.Pow) for part in ast.walk(node)) > 1:
        raise InputError(f"{_quote(node)} has a power inside a power: multiply the exponents.")
    base, exponent = evaluate(node.left, lookup), evaluate(node.right, lookup)
    if exponent.dimension != COUNT or not isinstance(exponent.value, int | float):
        raise InputError(f"The exponent in {_quote(node)} must be a plain number.")
    if abs(exponent.value) > MAX_EXPONENT:
        raise InputError(f"The exponent in {_quote(node)} is larger than {MAX_EXPONENT}.")
    return Amount(base.value**exponent.value, COUNT.times(base.dimension, exponent.value))


def _require_alike(node: ast.expr, left: Amount, right: Amount) -> None:
    if left.dimension != right.dimension:
        raise InputError(f"Units do not match in {_quote(node)}: {left.dimension} against {right.dimension}.")


def _quote(node: ast.expr) -> str:
    text = ast.unparse(node)
    return repr(text if len(text) <= 80 else text[:77] + "...")
