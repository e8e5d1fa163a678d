"""What the names in an expression stand for: quantities and config keys of a model under test."""

import ast
import os
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dsv41sim.errors import InputError, unknown
from dsv41sim.evidence.claims import (
    quantities_model,  # noqa: F401 (they fill QUANTITIES)
    quantities_serving,  # noqa: F401 (they fill QUANTITIES)
    quantities_time,
)
from dsv41sim.evidence.claims.expression import Argument, call_arguments, evaluate
from dsv41sim.evidence.claims.quantity import PARAMETERS, QUANTITIES, Absent, Parts, Quantity
from dsv41sim.evidence.claims.units import COUNT, Amount, parse_unit
from dsv41sim.readers.config import CONFIG_KEYS, load_model
from dsv41sim.spec.gpu import GPU_KEYS
from dsv41sim.spec.model import Model
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.task import Task
from dsv41sim.spec.training import Run

_COMMAND_FIELDS = {*Scenario.model_fields, *Task.model_fields, *Run.model_fields} - {"overrides"}
# A result's key ends in its unit.
_KEY_UNITS = {
    "bytes": "B",
    "bytes_per_position": "B",
    "flops": "FLOP",
    "ms": "ms",
    "tok_s": "tokens/s",
    "requests_s": "requests/s",
    "_s": "s",
    "gpu_hours": "h",
    "days": "days",
    "usd_per_hour": "USD/h",
    "usd": "USD",
}


@dataclass
class Scope:
    """`overrides` change the model under test. A model that an expression names stays as published."""

    model: str
    overrides: Mapping[str, Any]
    folder: Path = Path()  # where a model given as a relative path is looked for
    given: Mapping[str, Any] = field(default_factory=dict)  # arguments, where a call leaves them out
    commands: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # see `_answer`
    fields: Mapping[str, Any] = field(default_factory=dict)  # of a scenario, for the quantities of time

    def __post_init__(self) -> None:
        self.under_test = self.load(None, {})

    def load(self, name: str | None, changes: Mapping[str, Any]) -> Model:
        """The named model, or the one under test, with config keys changed."""
        if name is None:
            name, changes = self.model, {**self.overrides, **changes}
        return load_model(self._located(name), changes)

    def _located(self, name: str) -> str:
        beside = self.folder / name
        return str(beside) if os.path.exists(beside) else name

    def argument(self, name: str) -> Any:
        return self.given.get(name, PARAMETERS[name].default)

    def lookup(self, name: str, arguments: list[Argument], keywords: dict[str, Argument]) -> Amount:
        if name in QUANTITIES:
            quantity = QUANTITIES[name]
            return Amount(sum(self.parts(quantity, arguments, keywords).values()), quantity.dimension)
        if name in self.commands:
            return self._answer(name, arguments, keywords)
        if name in PARAMETERS and not arguments and not keywords:
            return Amount(_require_number(name, self.argument(name)), PARAMETERS[name].dimension)
        if name not in CONFIG_KEYS:
            error = unknown("quantity", name, [*QUANTITIES, *self.commands, *CONFIG_KEYS])
            raise InputError(f"{error} `dsv41sim explain` lists the quantities.")
        model, _ = self._bind(name, (), arguments, keywords)
        return Amount(_require_number(name, getattr(model, name)))

    def reads_model(self, tree: ast.expr) -> bool:
        """False for a plain sum, which no change to any model can alter."""
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        return any(
            QUANTITIES[name].reads_model
            if name in QUANTITIES
            else name in self.commands or name in CONFIG_KEYS
            for name in names
        )

    def terms(self, node: ast.expr) -> Parts:
        """The parts of a single quantity, or a longer expression as one part."""
        match node:
            case ast.Name(id=name) if name in QUANTITIES:
                return self.parts(QUANTITIES[name], [], {})
            case ast.Call(func=ast.Name(id=name)) if name in QUANTITIES:
                return self.parts(QUANTITIES[name], *call_arguments(node, self.lookup))
        return {"formula": evaluate(node, self.lookup).value}

    def parts(self, quantity: Quantity, arguments: list[Argument], keywords: dict[str, Argument]) -> Parts:
        if quantity.timed:
            return self.timed_parts(quantity, self.scenario(quantity.name, arguments, keywords), keywords)
        model, values = self._bind(quantity.name, quantity.parameters, arguments, keywords)
        found = quantity.function(model, **values) if quantity.reads_model else quantity.function(**values)
        return (found or {quantity.name: 0}) if isinstance(found, Mapping) else {quantity.name: found}

    def timed_parts(self, quantity: Quantity, given: Scenario, passed: Collection[str]) -> Parts:
        return quantity.function(quantities_time.wave(quantities_time.start(given)))

    def scenario(self, name: str, arguments: list[Argument], keywords: dict[str, Argument]) -> Scenario:
        """The scope's scenario under a call's fields and keys. Its `context` is the prompt."""
        if arguments:
            raise InputError(f'{name} takes named fields: {name}(gpu="h200", concurrency=64).')
        own = self._fields(name, keywords, {*Scenario.model_fields, "context"} - {"overrides"})
        prompt = {"input_tokens": self.given["context"]} if "context" in self.given else {}
        if "context" in own:
            own["input_tokens"] = own.pop("context")
        return Scenario.parse(prompt | {**self.fields, **own})

    def _fields(self, name: str, keywords: dict[str, Argument], known: Set[str]) -> dict[str, Any]:
        """A call's keywords as fields, with its model, and its keys of the model and the GPU as overrides."""
        fields = {key: _plain(key, value) for key, value in keywords.items()}
        changes = {key: fields.pop(key) for key in fields.keys() - known}
        for key in changes.keys() - {*CONFIG_KEYS, *GPU_KEYS}:
            raise unknown(f"field of {name}", key, [*Scenario.model_fields, *CONFIG_KEYS, *GPU_KEYS])
        if "model" not in fields:
            fields["model"], changes = self.model, {**self.overrides, **changes}
        changes = self.fields.get("overrides", {}) | changes
        return fields | {"overrides": changes, "model": self._located(str(fields["model"]))}

    def _answer(self, name: str, arguments: list[Argument], keywords: dict[str, Argument]) -> Amount:
        """One figure of a whole command, as in `fit("kv_tokens", gpu="h200", tp=4)`."""
        if len(arguments) != 1 or not isinstance(arguments[0], str):
            raise InputError(
                f'{name} takes a key of its result in quotes, then fields: {name}("KEY", gpu="h200").'
            )
        result = self.commands[name](**self._fields(name, keywords, _COMMAND_FIELDS)).to_dict()
        key, figures = arguments[0], [key for key, value in result.items() if isinstance(value, int | float)]
        if key not in figures:
            if key in result and result[key] is None:
                raise Absent(f"{name} gives no {key} here. {result.get('reason', '')}".strip())
            raise unknown(f"figure of {name}", key, figures)
        unit = parse_unit(next((unit for end, unit in _KEY_UNITS.items() if key.endswith(end)), ""))
        return Amount(result[key] * unit.value, unit.dimension)

    def _bind(
        self, name: str, parameters: tuple[str, ...], arguments: list[Argument], keywords: dict[str, Argument]
    ) -> tuple[Model, dict[str, Any]]:
        """A call's model and arguments. Any call may also name a `model` and change config keys."""
        positional = dict(zip(parameters, arguments, strict=False))
        if len(positional) < len(arguments) or positional.keys() & keywords.keys():
            raise InputError(f"{name} takes ({', '.join(parameters)}), each at most once.")
        passed = positional | keywords
        values = {
            key: PARAMETERS[key].accept(key, passed.pop(key)) if key in passed else self.argument(key)
            for key in parameters
        }
        other = passed.pop("model", None)
        if other == "" or not isinstance(other, str | None):
            raise InputError('model takes a name in quotes, such as model="deepseek-v4-flash".')
        for key in passed.keys() - CONFIG_KEYS:
            error = unknown(f"argument of {name}", key, [*parameters, "model", *CONFIG_KEYS])
            raise InputError(f"{error} It takes {', '.join([*parameters, 'model'])} and config keys.")
        changes = {key: _plain(key, value) for key, value in passed.items()}
        return self.load(other, changes) if other or changes else self.under_test, values


def _require_number(name: str, value: Any) -> Any:
    if isinstance(value, bool | str | tuple | None):
        raise InputError(f"{name} is not a single number, so it cannot stand in an expression.")
    return value


def _plain(key: str, value: Argument) -> Any:
    if isinstance(value, list):
        return [_plain(key, item) for item in value]
    if isinstance(value, Amount) and value.dimension != COUNT:
        raise InputError(f"Units do not match: {key} takes {COUNT}, not {value.dimension}.")
    return value.value if isinstance(value, Amount) else value
