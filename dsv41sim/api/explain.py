"""`explain`: the formula behind a figure, from the ledger itself."""

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from dsv41sim.api.inputs import merged
from dsv41sim.errors import InputError, unknown
from dsv41sim.evidence.claims.expression import argument, evaluate, parse
from dsv41sim.evidence.claims.quantity import PARAMETERS, QUANTITIES
from dsv41sim.evidence.claims.scope import Scope
from dsv41sim.evidence.claims.units import COUNT, Amount, readable
from dsv41sim.files import PathLike
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Code, Table, as_html
from dsv41sim.spec.scenario import DEFAULT_MODEL


@dataclass(frozen=True)
class Listed:
    name: str
    arguments: list[str]
    unit: str
    meaning: str


@dataclass(frozen=True)
class QuantityList(Result):
    quantities: list[Listed]

    def records(self) -> Sequence[Any]:
        return self.quantities

    def view(self) -> Sequence[Block]:
        rows = [[each.name, each.unit, each.meaning, ", ".join(each.arguments)] for each in self.quantities]
        arguments = [
            [
                name,
                f"{each.default!r}{' s' if each.dimension.s else ''}",
                each.meaning,
                ", ".join(each.choices),
            ]
            for name, each in PARAMETERS.items()
        ]
        return [
            Table(["Quantity", "Unit", "Meaning", "Arguments"], rows),
            Table(["Argument", "Default", "Meaning", "Choices"], arguments),
            'Every quantity also takes model="NAME" and config keys. Try: dsv41sim explain bank_bytes',
        ]


@dataclass(frozen=True)
class Term:
    name: str
    formula: str
    value: float
    _expression: Any


@dataclass(frozen=True)
class Explanation(Result):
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
    def smooth(self) -> Any:
        """Its piece that holds at the values put in, without rounding: for `diff`, `limit` and `solve`."""
        point = {symbol: self.values[name] for name, symbol in self.symbols.items()}
        return _formula().smooth(self.expression, point)

    @property
    def symbols(self) -> dict[str, Any]:
        """The SymPy symbols, by config key or argument."""
        return {name: _formula().continuous(symbol) for name, symbol in self._symbols.items()}

    def records(self) -> Sequence[Any]:
        return self.terms

    def _headline(self) -> str:
        lines = [f"{self.quantity} = {readable(self.value, self.unit)} for {self.model}. {self.meaning}"]
        for name, value in self.crossing.items():
            lines.append(
                f"Its sign first changes at {name} = {value:,}." if value else f"No {name} changes its sign."
            )
        return "\n".join(line.strip() for line in lines)

    def _limits(self) -> str:
        return f"Leaves out: {self.leaves_out}." if self.leaves_out else ""

    def view(self) -> Sequence[Block]:
        terms = Table(["Term", "Value", "Formula"], [[t.name, t.value, t.formula] for t in self.terms])
        values = [[self.letters[name], name, f"{value:,.15g}"] for name, value in self.values.items()]
        return [
            self._headline(),
            terms if len(self.terms) > 1 else Code(f"= {self.formula}"),
            Table(["Where", "Is", "Value"], values) if values else "",
            self._limits(),
        ]

    def to_latex(self) -> str:
        from sympy import latex

        several, name = len(self.terms) > 1, _words(self.quantity)
        lines = [
            f"{_words(term.name) if several else name} &= {latex(term._expression)}"
            + f" = {term.value:.15g}" * several
            for term in self.terms
        ]
        where = [f"{latex(self._symbols[key])} = {value:.15g}" for key, value in self.values.items()]
        lines += ["&" + r",\; ".join(where[i : i + 8]) for i in range(0, len(where), 8)]
        lines.append(rf"{name} &= {self.value:.15g}\;{_words(self.unit)}")
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def _repr_html_(self) -> str:
        """Jupyter typesets the mathematics in HTML output."""
        return as_html([self._headline(), f"$${' '.join(self.to_latex().split())}$$", self._limits()])


def explain(
    quantity: str | None = None,
    model: PathLike = DEFAULT_MODEL,
    overrides: Any = None,
    symbolic: str | Iterable[str] = (),
    solve: str | None = None,
    **arguments: Any,
) -> Explanation | QuantityList:
    """The formula of a quantity, or of an expression over quantities; without one, the list of them.

    `symbolic` names the config keys and arguments to leave as symbols. `solve` finds the value of one
    at which the expression first changes sign. `arguments`, such as `context="1Mi"`, go to every quantity.
    """
    if quantity is None:
        return QuantityList([Listed(q.name, [*q.parameters], q.unit, q.meaning) for q in QUANTITIES.values()])
    chosen, tree = merged(None, {"model": model, "overrides": overrides}), parse(quantity)
    given = {name: _given(name, value) for name, value in arguments.items() if value is not None}
    numbers = Scope(chosen.model, chosen.overrides, given=given)
    amount = evaluate(tree, numbers.lookup)  # refuses bad input before SymPy is loaded
    names = symbolic.replace(",", " ").split() if isinstance(symbolic, str) else list(symbolic)
    return _explanation(" ".join(quantity.split()), tree, numbers, amount, names, solve)


def _given(name: str, value: Any) -> Any:
    """An argument from Python or the command line, read as an expression's would be."""
    if name not in PARAMETERS:
        raise unknown("argument", name, PARAMETERS)

    def refuse(word: str, *_: Any) -> Amount:
        raise InputError(f"{name} cannot be {str(value)[:40]!r}. Write a number like 4096, 128k or 1Mi.")

    parameter = PARAMETERS[name]
    return parameter.accept(name, value if parameter.choices else argument(parse(str(value)), refuse))


def _explanation(
    text: str, tree: ast.expr, numbers: Scope, amount: Amount, names: list[str], solve: str | None
) -> Explanation:
    import sympy

    formula = _formula()
    mentioned = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    used = [each for each in QUANTITIES.values() if each.name in mentioned]
    head = tree.func if isinstance(tree, ast.Call) else tree
    sole = QUANTITIES.get(head.id) if isinstance(head, ast.Name) else None
    scope = formula.SymbolicScope(numbers.model, numbers.overrides, given=numbers.given)
    found = scope.terms(tree)
    parts = {name: formula.exact(part) for name, part in found.items() if part != 0 or len(found) == 1}
    total = sympy.Add(*parts.values())
    free = [scope.find(total, name) for name in [*names, *filter(None, [solve])]]
    if free:
        parts = {name: scope.with_values(part, free) for name, part in parts.items()}
    symbols = {name: scope.symbols[name] for name in free} or scope.symbols_in(total)
    total = sympy.Add(*parts.values())
    return Explanation(
        quantity=text,
        meaning=sole.meaning if sole else "",
        model=numbers.under_test.name,
        value=amount.value,
        unit=sole.unit if sole else "" if amount.dimension == COUNT else str(amount.dimension),
        formula=str(total),
        terms=[Term(name, str(part), _number(scope.with_values(part)), part) for name, part in parts.items()],
        values={name: scope.values[name] for name in symbols},
        letters={name: symbol.name for name, symbol in symbols.items()},
        leaves_out="; ".join(dict.fromkeys(each.leaves_out for each in used if each.leaves_out)),
        crossing={free[-1]: scope.crossing(total, free[-1])} if solve else {},
        _expression=total,
        _symbols=symbols,
    )


def _formula() -> ModuleType:
    """The module that loads SymPy, which a list of quantities or a refusal does not wait for."""
    return import_module("dsv41sim.evidence.claims.formula")


def _number(value: Any) -> float:
    return int(value) if value.is_Integer else float(value)


def _words(text: str) -> str:
    """Text for LaTeX. Whatever could be markup there becomes a space."""
    return r"\text{" + re.sub(r"[^A-Za-z0-9()\[\]=.,+*/-]+", " ", text) + "}"
