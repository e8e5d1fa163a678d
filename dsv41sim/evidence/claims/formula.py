"""The ledger run on SymPy symbols: the formula behind a figure."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import sympy
from sympy.printing.latex import LatexPrinter
from sympy.printing.str import StrPrinter

from dsv41sim.errors import InputError, unknown
from dsv41sim.evidence.claims.expression import call_arguments
from dsv41sim.evidence.claims.quantity import PARAMETERS, QUANTITIES, Parts
from dsv41sim.evidence.claims.scope import Scope
from dsv41sim.spec.model import Model
from dsv41sim.spec.record import MAX_COUNT

Expr = Any  # a SymPy expression

DIGITS = 5  # of the fitted numbers in a printed formula
SAWTOOTH = 128  # the largest compression ratio of any preset

# These decide which operators exist, so they stay numbers.
SCHEDULE_KEYS = (
    "num_hidden_layers",
    "num_nextn_predict_layers",
    "first_k_dense_replace",
    "num_hash_layers",
    "candidate_source_layer_id",
)
# The symbols' names. A key that is not listed is its own.
LETTERS = {
    "context": "N",
    "cached_tokens": "N_c",
    "hidden_size": "d",
    "vocab_size": "V",
    "num_attention_heads": "H",
    "num_key_value_heads": "H_kv",
    "head_dim": "e",
    "qk_rope_head_dim": "e_r",
    "qk_nope_head_dim": "e_n",
    "v_head_dim": "e_v",
    "kv_lora_rank": "c",
    "q_lora_rank": "q",
    "o_groups": "G",
    "o_lora_rank": "o",
    "sliding_window": "W",
    "index_topk": "K",
    "index_n_heads": "H_i",
    "index_head_dim": "e_i",
    "candidate_topk_blocks": "B_c",
    "candidate_block_size": "b",
    "n_routed_experts": "E",
    "n_shared_experts": "s",
    "num_experts_per_tok": "k",
    "moe_intermediate_size": "f",
    "intermediate_size": "f_d",
    "hc_mult": "n",
    "engram_max_ngram_size": "g",
    "engram_vocab_size": "V_g",
    "engram_n_heads": "H_g",
    "engram_head_dim": "e_g",
    "dspark_n_routed_experts": "E_s",
    "dspark_num_experts_per_tok": "k_s",
    "dspark_markov_rank": "m",
    "vision_num_hidden_layers": "L_v",
    "vision_hidden_size": "d_v",
    "vision_intermediate_size": "f_v",
    "vision_patch_size": "p",
    "vision_downsample_ratio": "r_v",
    "input_tokens": "N_in",
    "concurrency": "B",
    "hbm_gb_s": "beta",
    "bf16_tflops": "P_16",
    "fp8_tflops": "P_8",
    "fp4_tflops": "P_4",
    "scale_up_gb_s": "beta_up",
    "scale_out_gb_s": "beta_out",
    "host_link_gb_s": "beta_host",
    "host_speed": "s_host",
    "launch_us": "t_0",
    "usd_per_gpu_hour": "price",
    "busiest_experts": "E_max",
    "busiest_share": "phi",
}


@dataclass
class SymbolicScope(Scope):
    """Sizes of the model under test, and arguments that a call leaves out, become symbols."""

    symbols: dict[str, Expr] = field(default_factory=dict)  # by config key or argument
    values: dict[str, Any] = field(default_factory=dict)

    def load(self, name: str | None, changes: Mapping[str, Any]) -> Model:
        symbolic = {key: value for key, value in changes.items() if isinstance(value, sympy.Basic)}
        model = super().load(name, {key: changes[key] for key in changes.keys() - symbolic.keys()})
        if symbolic.keys() & set(SCHEDULE_KEYS):
            raise InputError(
                f"The layer schedule cannot be symbolic. Give numbers for {', '.join(symbolic)}."
            )
        sizes: dict[str, Any] = {}
        if name is None:
            numbers = {key: value for key, value in model if type(value) is int and value > 0}
            free = numbers.keys() - {*SCHEDULE_KEYS, *changes}
            sizes = {key: self._symbol(key, numbers[key], low=1) for key in free}
        found = model.model_copy(update=sizes | symbolic)
        if "engram_num_embeddings" in changes:
            return found
        growth = _hashed_rows(found) - _hashed_rows(model)
        tables = tuple(rows + growth for rows in model.engram_num_embeddings)
        return found.model_copy(update={"engram_num_embeddings": tables})

    def argument(self, name: str) -> Any:
        value, parameter = super().argument(name), PARAMETERS[name]
        if isinstance(value, tuple):
            return tuple(
                self._symbol(f"{name}_{i}", each, parameter.low, False) for i, each in enumerate(value)
            )
        if isinstance(value, bool | str):
            return value
        return self._symbol(name, value, parameter.low, isinstance(parameter.default, int))

    def terms(self, node: ast.expr) -> Parts:
        """A single call keeps its formula: the numbers that it passes become their symbols' values."""
        match node:
            case ast.Call(func=ast.Name(id=name)) if name in QUANTITIES:
                quantity = QUANTITIES[name]
                arguments, keywords = call_arguments(node, self.lookup)
                passed = dict(zip(quantity.parameters, arguments, strict=False)) | keywords
                for key in (passed.keys() & quantity.parameters) - self.symbols.keys():
                    value = PARAMETERS[key].accept(key, passed[key])
                    if not any(isinstance(each, sympy.Basic) for each in sympy.flatten([value])):
                        self.given = {**self.given, key: value}
                        del passed[key]
                return self.parts(quantity, [], passed)
        return super().terms(node)

    def formula(self, value: Any) -> Expr:
        return exact(value)

    def _symbol(self, name: str, value: float, low: float, whole: bool = True) -> Expr:
        sign = {"positive": True} if low > 0 else {"nonnegative": True}
        self.symbols[name] = sympy.Symbol(LETTERS.get(name, name), integer=whole or None, **sign)
        self.values[name] = value
        return self.symbols[name]

    def symbols_in(self, formula: Expr) -> dict[str, Expr]:
        found = formula.free_symbols
        return {name: symbol for name, symbol in sorted(self.symbols.items()) if symbol in found}

    def with_values(self, formula: Expr, free: Collection[str] = ()) -> Expr:
        """The formula with every symbol but the `free` ones replaced by its value."""
        found = formula.free_symbols
        fixed = {k: symbol for k, symbol in self.symbols.items() if k not in free and symbol in found}
        return substituted(formula, {symbol: self.formula(self.values[k]) for k, symbol in fixed.items()})

    def crossing(self, formula: Expr, name: str) -> int | None:
        symbol = self.symbols[name]
        if not symbol.is_integer:
            raise InputError(
                f"Only whole numbers are solved for, and {name} is not one. Use SymPy on `.smooth`."
            )
        limit = PARAMETERS[name].high if name in PARAMETERS else MAX_COUNT
        return first_crossing(self.with_values(formula, [name]), symbol, limit)

    def find(self, formula: Expr, name: str) -> list[str]:
        """The keys of the formula's symbols that a key or a letter names."""
        require_symbolic(name)
        symbols = self.symbols_in(formula)
        for key, symbol in symbols.items():
            if name in (key, symbol.name):
                return [key]
        raise unknown("symbol in this formula", name, symbols)


def require_symbolic(name: str) -> None:
    if name in SCHEDULE_KEYS:
        raise InputError(f"{name} is part of the layer schedule, which cannot be symbolic. Use --set.")


def _hashed_rows(model: Model) -> Expr:
    """An Engram table's rows, but for the few that round each head's share up to a prime."""
    return model.engram_vocab_size * model.engram_n_heads * (model.engram_max_ngram_size - 1)


def substituted(formula: Expr, values: Mapping[Expr, Expr]) -> Expr:
    """As `xreplace`, but a part that repeats is worked out once."""

    @cache
    def rebuilt(part: Expr) -> Expr:
        arguments = tuple(map(rebuilt, part.args))
        return values.get(part, part) if arguments == part.args else part.func(*arguments)

    return rebuilt(formula) if values else formula


def exact(value: Any) -> Expr:
    """A ledger value as a SymPy expression, with fractions in place of floats."""
    expression = sympy.sympify(value, strict=True)  # strict: numbers and expressions, never text
    floats = expression.atoms(sympy.Float)
    return expression.xreplace({each: sympy.nsimplify(each, rational=True) for each in floats})


class _Latex(LatexPrinter):
    def _print_Float(self, number: Expr) -> str:
        return super()._print_Float(sympy.Float(number, DIGITS))


class _Text(StrPrinter):
    """A time repeats its parts many times over, so each is printed once."""

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        self._print = cache(self._print)  # type: ignore[has-type]

    def _print_Float(self, number: Expr) -> str:
        return f"{float(number):.{DIGITS}g}"


def text(formula: Expr) -> str:
    """Sorting the terms of a long formula of time would take seconds."""
    return _Text({"order": "none" if formula.has(sympy.Float) else None}).doprint(formula)


def abbreviated(formulas: list[Expr]) -> tuple[list[tuple[Expr, Expr]], list[Expr]]:
    """The parts that repeat, each with a letter, and the formulas in those letters."""
    return sympy.cse(formulas, symbols=sympy.numbered_symbols("x", start=1), order="none")


def latex(formula: Expr) -> str:
    return _Latex().doprint(formula)


def continuous(formula: Expr) -> Expr:
    """The formula in real symbols. Whole ones keep it short, but make SymPy discard most roots."""
    real = {
        each: sympy.Symbol(each.name, positive=each.is_positive, nonnegative=True)
        for each in formula.free_symbols
    }
    with sympy.evaluate(not formula.has(sympy.Float)):  # comparing a time's maxima again takes seconds
        return substituted(formula, real)


def smooth(formula: Expr, point: Mapping[Expr, float]) -> Expr:
    """The piece of a formula that holds at a point, without rounding: calculus then works on it."""
    values = {symbol: exact(value) for symbol, value in point.items()}

    def taken(part: Expr) -> Expr:
        if isinstance(part, sympy.Piecewise):
            return next(piece for piece, holds in part.args if holds.xreplace(values))
        if hasattr(part, "line_at"):  # a table of expert load
            return part.line_at(part.args[0].xreplace(values))
        pick = max if isinstance(part, sympy.Max) else min  # a floor or a ceiling has one argument
        return pick(part.args, key=lambda argument: argument.xreplace(values))

    kinks = (sympy.Min, sympy.Max, sympy.floor, sympy.ceiling, sympy.Piecewise)
    return formula.replace(lambda part: isinstance(part, kinks) or hasattr(part, "line_at"), taken)


def first_crossing(formula: Expr, symbol: Expr, limit: float) -> int | None:
    """The whole value at which a formula in one symbol first leaves the sign that it has at 1.

    Values are tried by doubling and then by bisection, so a narrow excursion may be missed.
    """

    def sign(value: int) -> Any:
        return sympy.sign(substituted(formula, {symbol: sympy.Integer(value)}))

    start, low, high = sign(1), 1, 2
    while sign(high) == start:
        if high >= limit:
            return None
        low, high = high, min(2 * high, int(limit))
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if sign(middle) == start else (low, middle)
    # Rounding makes a sawtooth, which can cross a little sooner.
    return next(value for value in range(max(high - SAWTOOTH, 1), high + 1) if sign(value) != start)
