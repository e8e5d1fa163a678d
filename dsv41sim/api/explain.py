"""`explain`: the formula behind a figure, from the ledger itself."""

from collections.abc import Iterable
from typing import Any

from dsv41sim.api.inputs import merged
from dsv41sim.errors import InputError, unknown
from dsv41sim.evidence.claims.derivation import derive
from dsv41sim.evidence.claims.expression import argument, evaluate, parse
from dsv41sim.evidence.claims.quantity import PARAMETERS, QUANTITIES
from dsv41sim.evidence.claims.scope import Scope
from dsv41sim.evidence.claims.units import Amount
from dsv41sim.files import PathLike
from dsv41sim.report.results.explain import Explanation, Listed, QuantityList
from dsv41sim.spec.scenario import DEFAULT_MODEL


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
    return Explanation(**vars(derive(" ".join(quantity.split()), tree, numbers, amount, names, solve)))


def _given(name: str, value: Any) -> Any:
    """An argument from Python or the command line, read as an expression's would be."""
    if name not in PARAMETERS:
        raise unknown("argument", name, PARAMETERS)

    def refuse(word: str, *_: Any) -> Amount:
        raise InputError(f"{name} cannot be {str(value)[:40]!r}. Write a number like 4096, 128k or 1Mi.")

    parameter = PARAMETERS[name]
    return parameter.accept(name, value if parameter.choices else argument(parse(str(value)), refuse))
