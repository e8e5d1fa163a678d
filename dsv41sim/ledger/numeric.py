"""The few operations that differ between integers, NumPy arrays and SymPy symbols.

Arrays are float64: a long prefill overflows int64.
"""

import sys
from typing import Any

Number = Any  # an int, a float, an array or a symbolic expression

NO_LIMIT = 1e18
_PLAIN = (int, float)


def holds_symbols(value: Number) -> bool:
    """Whether this is an array of SymPy expressions."""
    return getattr(value, "dtype", None) == "O"


def _library(a: Number, b: Number) -> Any:
    """NumPy or SymPy if a value belongs to it, else None. Neither is imported before then."""
    if type(a) in _PLAIN and type(b) in _PLAIN:
        return None
    if getattr(a, "ndim", 0) or getattr(b, "ndim", 0):
        return sys.modules["numpy"]
    if hasattr(a, "free_symbols") or hasattr(b, "free_symbols"):
        return sys.modules["sympy"]
    return sys.modules["numpy"] if hasattr(a, "ndim") or hasattr(b, "ndim") else None


def minimum(a: Number, b: Number) -> Number:
    library = _library(a, b)
    if library is None:
        return min(a, b)
    if library.__name__ == "sympy":
        return library.Min(a, b)
    return _of_terms("Min", a, b) if holds_symbols(a) or holds_symbols(b) else library.minimum(a, b)


def maximum(a: Number, b: Number) -> Number:
    library = _library(a, b)
    if library is None:
        return max(a, b)
    if library.__name__ == "sympy":
        return library.Max(a, b)
    return _of_terms("Max", a, b) if holds_symbols(a) or holds_symbols(b) else library.maximum(a, b)


def _of_terms(name: str, a: Any, b: Any) -> Any:
    """Min or Max over arrays of expressions. SymPy takes seconds to compare nested ones, so they are left."""
    sympy = sys.modules["sympy"]

    def extreme(x: Number, y: Number) -> Number:
        terms = [
            sympy.sympify(each) for each in dict.fromkeys((x, y)) if name == "Max" or each != NO_LIMIT
        ] or [x]
        nested = len(terms) > 1 and any(each.has(sympy.Min, sympy.Max) for each in terms)
        return getattr(sympy, name)(*terms, evaluate=not nested)

    return sys.modules["numpy"].frompyfunc(extreme, 2, 1)(a, b)


def ceil_div(a: Number, b: Number) -> Number:
    library = _library(a, b)
    if library and (holds_symbols(a) or holds_symbols(b)):
        return library.frompyfunc(ceil_div, 2, 1)(a, b)
    return library.ceiling(a / b) if library and library.__name__ == "sympy" else -(-a // b)


def exact_div(a: Number, b: Number) -> Number:
    """a / b, still an integer where b divides a."""
    return a // b if isinstance(a, int) and isinstance(b, int) and a % b == 0 else a / b
