"""`$(( ))`. Numbers are text, as in the shell, so that a mark can pass through."""

import operator
import re
from collections.abc import Callable
from typing import Any, Protocol

from tree_sitter import Node

from dsv41sim.readers.launch.shell.syntax import parts, source
from dsv41sim.readers.launch.unknown import is_unknown, unknowable

INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_OPERATIONS: dict[str, Callable[[int, int], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: abs(a) // abs(b) * (1 if a * b > 0 else -1),
    "%": lambda a, b: abs(a) % abs(b) * (1 if a > 0 else -1),
    "**": lambda a, b: a ** min(b, 64),
    "<<": lambda a, b: a << min(b, 64),
    ">>": operator.rshift,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "&&": lambda a, b: bool(a and b),
    "||": lambda a, b: bool(a or b),
}


class HasVariables(Protocol):
    variables: dict[str, Any]

    def text(self, node: Node | None) -> str: ...
    def scalar(self, name: str) -> str: ...


def operate(left: str, sign: str, right: str) -> str:
    if not (INTEGER.fullmatch(left) and INTEGER.fullmatch(right) and sign in _OPERATIONS):
        return unknowable(left + right if is_unknown(left + right) else "arithmetic")
    try:
        result = str(int(_OPERATIONS[sign](int(left), int(right))))
    except (ArithmeticError, ValueError):
        result = ""
    return result if INTEGER.fullmatch(result) else unknowable("arithmetic")


def calculate(node: Node, scope: HasVariables) -> str:
    operands = parts(node)
    sign = "".join(source(child) for child in node.children if not child.is_named)
    if not (node.type.endswith("_expression") or node.type == "variable_assignment"):
        text = scope.text(node).strip()
        return operate((scope.scalar(text) if text.isidentifier() else text).strip() or "0", "+", "0")
    values = [calculate(operand, scope) for operand in operands]
    match values:
        case [condition, yes, no]:
            return condition if is_unknown(condition) else no if condition == "0" else yes
        case [left, right] if sign in _OPERATIONS:
            return operate(left, sign, right)
        case [left, right] if sign.endswith("="):
            result = operate(left, sign[:-1], right) if sign[:-1] else right
            scope.variables[source(operands[0])] = result
            return result
        case [value] if sign in ("++", "--"):
            result = scope.variables[source(operands[0])] = operate(value, sign[0], "1")
            return value if node.type == "postfix_expression" else result
        case [value]:
            return operate("0", {"!": "==", "()": "+"}.get(sign, sign), value)
    return unknowable("arithmetic")
