"""The time model run on SymPy symbols. Only the names asked for are free, which keeps a formula readable."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import sympy

from dsv41sim.errors import InputError, unknown
from dsv41sim.evidence.claims import quantities_time
from dsv41sim.evidence.claims.formula import LETTERS, SCHEDULE_KEYS, Expr, SymbolicScope, require_symbolic
from dsv41sim.evidence.claims.quantity import Parts, Quantity
from dsv41sim.evidence.claims.scope import Scope
from dsv41sim.ledger.numeric import Number
from dsv41sim.spec.gpu import GPU_KEYS
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing.symbolic import EXPERT_LOADS, SymbolicStepModel, tidy

USUALLY_FREE = ("input_tokens", "concurrency", "hbm_gb_s")
_SYNONYMS = {letter: key for key, letter in LETTERS.items()} | {
    "context": "input_tokens",
    "N": "input_tokens",
    "batch": "concurrency",
    "usd_per_hour": "usd_per_gpu_hour",
}
_RATIOS = "compress_ratios"  # frees compress_ratio_1, compress_ratio_2 and so on, named by their values
_FIXED_SIZES = (*SCHEDULE_KEYS, "vision_max_image_tokens")
_MAY_BE_ZERO = ("cached_tokens", "images")
_FRACTIONS = ("host_speed", "launch_us", "usd_per_gpu_hour", "accept_length", *EXPERT_LOADS)


@dataclass
class TimedScope(SymbolicScope):
    """`alone` says that the expression is one call, whose own keywords may then be left free too."""

    wanted: Collection[str] = ()
    alone: bool = True
    _offered: dict[str, Any] = field(default_factory=dict)  # the names that could be free, with their values

    def timed_parts(self, quantity: Quantity, given: Scenario, passed: Collection[str]) -> Parts:
        deployment = quantities_time.start(given)
        fixed = () if self.alone else [_SYNONYMS.get(name, name) for name in passed]

        def free(name: str, value: Any) -> Number:
            if name in fixed:
                return value
            first = self._offered.setdefault(name, value)
            if not any(_names(each, name) for each in self.wanted or USUALLY_FREE):
                return value
            if first != value and self.wanted:
                raise InputError(
                    f"{name} is {first:g} in one call and {value:g} in another. Free another name."
                )
            whole = name not in _FRACTIONS and value == int(value)
            return self._symbol(name, value, name not in _MAY_BE_ZERO, whole) if first == value else value

        sizes = {
            k: size for k, size in deployment.model if type(size) is int and size and k not in _FIXED_SIZES
        }
        if deployment.scenario.cpu_offload_gb and (keys := sizes.keys() & set(self.wanted)):
            raise InputError(
                f"{min(keys)} decides what is offloaded. Leave out cpu_offload_gb, or use sweep."
            )
        steps = SymbolicStepModel(deployment, free, sizes, self.with_values)
        parts = quantity.function(quantities_time.wave(deployment, steps, free))
        return {name: tidy(part) for name, part in parts.items()}

    def formula(self, value: Any) -> Expr:
        """Fitted constants stay floats."""
        return sympy.sympify(value, strict=True)

    def find(self, formula: Expr, name: str) -> list[str]:
        """A key that the time does not depend on is free all the same: its derivative is 0."""
        require_symbolic(name)
        key = _SYNONYMS.get(name, name)
        known = [*self._offered, *self.symbols_in(formula)]
        if found := [each for each in dict.fromkeys(known) if _names(key, each)]:
            return found
        if key in (*GPU_KEYS, *_FIXED_SIZES, *Scenario.model_fields):
            raise InputError(f"{key} is unset, or is no term of the time here. Use `sweep` to vary it.")
        raise unknown("symbol in this formula", name, [*known, _RATIOS])


def _names(wanted: str, key: str) -> bool:
    return wanted == key or (wanted == _RATIOS and key.startswith("compress_ratio_"))


def timed_scope(numbers: Scope, names: list[str], alone: bool) -> TimedScope:
    wanted = [_SYNONYMS.get(name, name) for name in names]
    return TimedScope(
        numbers.model,
        numbers.overrides,
        given=numbers.given,
        fields=numbers.fields,
        wanted=wanted,
        alone=alone,
    )
