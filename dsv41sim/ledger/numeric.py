"""The few operations that differ between integers, NumPy arrays and SymPy symbols.

Arrays are float64: a long prefill overflows int64.
"""

from importlib import import_module
from typing import Any

Number = Any  # an int, a float, an array or a symbolic expression


def _library(a: Number, b: Number) -> Any:
    """SymPy or NumPy if a value belongs to it, else None. Neither is imported before then."""
    if hasattr(a, "free_symbols") or hasattr(b, "free_symbols"):
        return import_module("sympy")
    return import_module("numpy") if hasattr(a, "ndim") or hasattr(b, "ndim") else None


def minimum(a: Number, b: Number) -> Number:
    library = _library(a, b)
    if library is None:
        return min(a, b)
    return library.Min(a, b) if library.__name__ == "sympy" else library.minimum(a, b)


def maximum(a: Number, b: Number) -> Number:
    library = _library(a, b)
    if library is None:
        return max(a, b)
    return library.Max(a, b) if library.__name__ == "sympy" else library.maximum(a, b)


def ceil_div(a: Number, b: Number) -> Number:
    library = _library(a, b)
    return library.ceiling(a / b) if library and library.__name__ == "sympy" else -(-a // b)


def exact_div(a: Number, b: Number) -> Number:
    """a / b, still an integer where b divides a."""
    return a // b if isinstance(a, int) and isinstance(b, int) and a % b == 0 else a / b
