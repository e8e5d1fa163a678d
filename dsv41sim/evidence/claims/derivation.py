"""The formula behind an expression, term by term, with the values put in."""

import ast
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from dsv41sim.evidence.claims.quantity import QUANTITIES
from dsv41sim.evidence.claims.scope import Scope
from dsv41sim.evidence.claims.units import COUNT, Amount


@dataclass(frozen=True)
class Term:
    name: str
    formula: str
    value: float
    _expression: Any


@dataclass(frozen=True)
class Derivation:
    quantity: str
    meaning: str
    model: str
    value: float
    unit: str
    formula: str  # if symbols were left free, in those alone
    terms: list[Term]  # they add up to the formula and the value
    values: dict[str, float]  # put in for each symbol
    letters: dict[str, str]
    leaves_out: str
    crossing: dict[str, int | None]  # for the symbol solved for: where the sign first changes
    _expression: Any
    _symbols: dict[str, Any]

    @property
    def expression(self) -> Any:
        """The SymPy expression in the symbols left free; in all of them, if none was chosen."""
        return _formula().continuous(self._expression)

    @property
    def parts(self) -> dict[str, Any]:
        """The SymPy expression of each term, such as an operator."""
        return {term.name: _formula().continuous(term._expression) for term in self.terms}

    @property
    def smooth(self) -> Any:
        """Its piece that holds at the values put in, without rounding: for `diff`, `limit` and `solve`."""
        point = {symbol: self.values[name] for name, symbol in self.symbols.items()}
        return _formula().smooth(self.expression, point)

    @property
    def symbols(self) -> dict[str, Any]:
        """The SymPy symbols, by config key or argument."""
        return {name: _formula().continuous(symbol) for name, symbol in self._symbols.items()}


def derive(
    text: str, tree: ast.expr, numbers: Scope, amount: Amount, names: list[str], solve: str | None
) -> Derivation:
    """The formula of `tree`, whose value is `amount`, with the symbols in `names` left free."""
    import sympy

    formula = _formula()
    mentioned = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    used = [each for each in QUANTITIES.values() if each.name in mentioned]
    head = tree.func if isinstance(tree, ast.Call) else tree
    sole = QUANTITIES.get(head.id) if isinstance(head, ast.Name) else None
    wanted, timed = [*names, *filter(None, [solve])], any(each.timed for each in used)
    scope = formula.SymbolicScope(numbers.model, numbers.overrides, given=numbers.given)
    if timed:
        scope = import_module("dsv41sim.evidence.claims.time_formula").timed_scope(
            numbers, wanted, bool(sole)
        )
    found = scope.terms(tree)
    parts = {name: scope.formula(part) for name, part in found.items() if part or len(found) == 1}
    total = sympy.Add(*parts.values())
    free = [key for name in wanted for key in scope.find(total, name)]
    if free:
        parts = {name: scope.with_values(part, free) for name, part in parts.items()}
    symbols = {name: scope.symbols[name] for name in free} or scope.symbols_in(total)
    total = sympy.Add(*parts.values())
    return Derivation(
        quantity=text,
        meaning=sole.meaning if sole else "",
        model=numbers.under_test.name,
        value=amount.value,
        unit=sole.unit if sole else "" if amount.dimension == COUNT else str(amount.dimension),
        formula=formula.text(total),
        terms=[
            Term(name, formula.text(part), _number(scope.with_values(part)), part)
            for name, part in parts.items()
        ],
        values={name: scope.values[name] for name in symbols},
        letters={name: symbol.name for name, symbol in symbols.items()},
        leaves_out="; ".join(dict.fromkeys(each.leaves_out for each in used if each.leaves_out)),
        crossing={free[-1]: scope.crossing(total, free[-1])} if solve else {},
        _expression=total,
        _symbols=symbols,
    )


def _number(value: Any) -> float:
    return int(value) if value.is_Integer else float(value)


def _formula() -> ModuleType:
    """The module that loads SymPy, which a list of quantities or a refusal does not wait for."""
    return import_module("dsv41sim.evidence.claims.formula")
