"""What a quantity is: a named function of a model, with a unit and named arguments."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, get_args

from dsv41sim.errors import InputError, unknown
from dsv41sim.evidence.claims.units import COUNT, SECONDS, Amount, Dimension, parse_unit
from dsv41sim.ledger.counts import HALVES, SMALL_FLOATS
from dsv41sim.ledger.numeric import Number
from dsv41sim.ledger.schedule import Mode
from dsv41sim.ledger.training import BUFFERS
from dsv41sim.spec.record import MAX_COUNT
from dsv41sim.spec.traffic import DEFAULT_CONTEXT
from dsv41sim.spec.training import Run

Parts = Mapping[str, Number]
F = TypeVar("F", bound=Callable[..., Any])


class Absent(InputError):
    """The model under test has no such figure. A claim that states one fails; its file is not at fault."""


@dataclass(frozen=True)
class Parameter:
    """An argument, which means the same in every quantity. Its default has its type."""

    meaning: str
    default: Any
    low: float = 0
    high: float = MAX_COUNT
    choices: tuple[str, ...] = ()
    dimension: Dimension = COUNT

    def accept(self, name: str, given: Any) -> Any:
        """The plain value of an argument from an expression, if it suits this parameter."""
        if isinstance(self.default, bool | str):
            if type(given) is not type(self.default):
                example = f'"{self.default}"' if self.choices else "true or false"
                raise InputError(f"{name} takes a value like {example}.")
            if self.choices and given not in self.choices:
                raise unknown(name, given, self.choices)
            return given
        if not isinstance(self.default, tuple):
            return self._number(name, given)
        if not isinstance(given, list) or not given:
            raise InputError(f"{name} takes a list of numbers, such as [0.9, 0.8].")
        return tuple(self._number(name, item) for item in given)

    def _number(self, name: str, given: Any) -> Number:
        if not isinstance(given, Amount):
            raise InputError(f"{name} takes a number, not {given!r}.")
        if given.dimension != self.dimension:
            raise InputError(f"Units do not match: {name} takes {self.dimension}, not {given.dimension}.")
        value = given.value
        if not isinstance(value, int | float):  # a symbol, whose value was checked before
            return value
        if not self.low <= value <= self.high:
            raise InputError(f"{name} is {value:g}. Use {self.low:g} to {self.high:g}.")
        if isinstance(self.default, int) and abs(value - round(value)) > 1e-12 * value:
            raise InputError(f"{name} is {value:g}. Use a whole number.")
        return round(value) if isinstance(self.default, int) else value


def _time(meaning: str, default: Any, low: float = 1e-9) -> Parameter:
    return Parameter(meaning, default, low, dimension=SECONDS)


_GROUPS = ("all", "backbone", "engram_table", "engram_proj", "drafter", "vision")
_RUN = {name: (field.description or "", field.default) for name, field in Run.model_fields.items()}
PARAMETERS = {
    "context": Parameter("Positions in the sequence", DEFAULT_CONTEXT, low=1),
    "cached_tokens": Parameter("Positions that hit the prefix cache", 0),
    "output_tokens": Parameter("Generated tokens", 1000),
    "skip": Parameter("Prefill runs the decoder on the last window only", True),
    "encoder_replay": Parameter("The cached prefix has lost its windows", False),
    "drafter": Parameter("Count the drafter's layers too", False),
    "shared": Parameter("Layers share banks", True),
    "group": Parameter("A part of the checkpoint", "all", choices=_GROUPS),
    "mode": Parameter("What a layer's attention does", "all", choices=("all", *get_args(Mode))),
    "half": Parameter("A half of the backbone", "both", choices=HALVES),
    "optimizer": Parameter("A parameter family", "all", choices=("all", *BUFFERS)),
    "rows": Parameter("Rows in one step", 1, low=1, high=2**15),
    "ep": Parameter("GPUs that the experts are distributed over", 8, low=1),
    "redundant_experts": Parameter("Extra expert copies per layer", 0),
    "pixels": Parameter("Pixels along a side of a square image, after resizing", 1302, low=1),
    "draft_tokens": Parameter("Drafts per step", 5, high=64),
    "acceptance": Parameter("A draft's chance, given those before it", 0.75, high=1),
    "rates": Parameter("Each draft's chance, given those before it", (0.9, 0.8, 0.7), high=1),
    "accept_length": Parameter("Tokens per step, the model's own included", 1.0, low=1),
    "requests": Parameter("Requests in a step", 1, low=1),
    "step": _time("Time of one step", 0.01),
    "plain_step": _time("Time of one step without drafts", 0.01),
    "share": Parameter("A part's share of the whole", 0.5, high=1),
    "speedup": Parameter("How many times as fast that part becomes", 2.0, low=1e-9),
    "parallel": _time("Times of tasks that run side by side", (0.0,), low=0),
    "serial": _time("Times of tasks that follow those, one by one", (0.0,), low=0),
    "x": Parameter("Where to read a curve", 0.5),
    "xs": Parameter("The curve's points along x", (0.0, 1.0)),
    "ys": Parameter("Its values at those points", (0.0, 1.0)),
    "number_format": Parameter("A small float format", "e2m1", choices=tuple(SMALL_FLOATS)),
    "effort": Parameter("Reasoning effort", 75, low=1, high=100),
    "band": Parameter("API price band", "peak", choices=("peak", "off_peak", "average")),
    "tokens": Parameter(*_RUN["tokens"], low=1),
    "batch_tokens": Parameter(*_RUN["batch_tokens"], low=1),
    "text_per_multimodal": Parameter(*_RUN["text_per_multimodal"]),
}


@dataclass(frozen=True)
class Quantity:
    name: str
    unit: str
    meaning: str
    leaves_out: str
    parameters: tuple[str, ...]
    function: Callable[..., Number | Parts]  # the parts add up
    reads_model: bool  # if so, and it is not timed, it takes the model before its parameters
    timed: bool  # if so, it takes only a batch on a deployment, which scenario fields describe

    @property
    def dimension(self) -> Dimension:
        return parse_unit(self.unit).dimension


QUANTITIES: dict[str, Quantity] = {}


def quantity(unit: str, leaves_out: str = "") -> Callable[[F], F]:
    """List a function under its own name. Its docstring says what it means."""

    def register(function: F) -> F:
        names = inspect.signature(function).parameters
        parameters = tuple(name for name in names if name not in ("model", "batch"))
        name, meaning = function.__name__, inspect.getdoc(function) or ""
        timed = "batch" in names
        reads_model = timed or "model" in names
        QUANTITIES[name] = Quantity(name, unit, meaning, leaves_out, parameters, function, reads_model, timed)
        return function

    return register
