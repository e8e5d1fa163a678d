"""`explain`: the formula behind a figure, from the ledger itself."""

import ast
from collections.abc import Iterable
from typing import Any

from dsv41sim.api.inputs import SOURCES, ScenarioLike, announce, merged
from dsv41sim.errors import InputError, unknown
from dsv41sim.evidence.claims.derivation import derive
from dsv41sim.evidence.claims.expression import argument, evaluate, parse
from dsv41sim.evidence.claims.quantity import PARAMETERS, QUANTITIES
from dsv41sim.evidence.claims.scope import Scope
from dsv41sim.evidence.claims.units import Amount
from dsv41sim.files import PathLike
from dsv41sim.report.results.explain import Explanation, Listed, QuantityList
from dsv41sim.spec.scenario import Scenario

_TIMES = {name for name, each in QUANTITIES.items() if each.timed}


def explain(
    quantity: str | None = None,
    model: PathLike | None = None,
    overrides: Any = None,
    symbolic: str | Iterable[str] = (),
    solve: str | None = None,
    scenario: ScenarioLike = None,
    **arguments: Any,
) -> Explanation | QuantityList:
    """The formula of a quantity, or of an expression over quantities; without one, the list of them.

    `symbolic` names the config keys and arguments to leave as symbols. `solve` finds the value of one
    at which the expression first changes sign. `arguments`, such as `context="1Mi"`, go to every quantity.
    Those of time and cost take a scenario and its fields.
    """
    if quantity is None:
        return QuantityList([Listed(q.name, [*q.parameters], q.unit, q.meaning) for q in QUANTITIES.values()])
    tree, passed = parse(quantity), {name: value for name, value in arguments.items() if value is not None}
    mentioned = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    fields = {}
    if mentioned & _TIMES:
        fields = {name: passed.pop(name) for name in passed.keys() & {*Scenario.model_fields, *SOURCES}}
        passed |= {name: value for name, value in fields.items() if name in PARAMETERS}
        if "context" in passed and "input_tokens" in fields:
            raise InputError("context and input_tokens both set the prompt. Give one.")
    elif scenario is not None or passed.keys() & {*Scenario.model_fields, *SOURCES} - PARAMETERS.keys():
        raise InputError(f"Only {', '.join(sorted(_TIMES))} take a scenario's fields. Leave them out.")
    chosen = merged(scenario, fields | {"model": model, "overrides": overrides})
    given = {name: _given(name, value) for name, value in passed.items()}
    keys = chosen.config_changes if mentioned & _TIMES else chosen.overrides
    own = chosen.set_fields() | {"overrides": chosen.gpu_changes}
    numbers = Scope(chosen.model, keys, given=given, fields=own)
    amount = evaluate(tree, numbers.lookup)  # refuses bad input before SymPy is loaded
    if chosen.calibration:
        from dsv41sim.memory.resolve import resolve
        from dsv41sim.timing.trust import calibration_note

        announce(filter(None, [calibration_note(resolve(chosen))]))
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
