"""The few operations beyond + - * / and powers that the step time uses."""

import numpy as np

from dsv41sim.ledger.numeric import Number, holds_symbols, maximum, minimum

_NEAR_ZERO = 1e-30  # NumPy takes several times as long over a power of exactly 0


def smooth_max(a: Number, b: Number, power: Number) -> Number:
    """The sum at power 1, and the maximum as the power grows."""
    if holds_symbols(a) or holds_symbols(b):
        return np.frompyfunc(_smooth_max_term, 3, 1)(a, b, power)
    return _norm(a + _NEAR_ZERO, b + _NEAR_ZERO, power)


def _smooth_max_term(a: Number, b: Number, power: float) -> Number:
    """SymPy does not undo a power, so a lone time is kept as it is."""
    return _norm(a, b, power) if a and b else a + b


def _norm(a: Number, b: Number, power: Number) -> Number:
    return (a**power + b**power) ** (1 / power)


def padded(size: Number, tile: Number) -> Number:
    """A size rounded up to whole tiles, on average over sizes near it."""
    return (size * size + tile * tile) ** 0.5


def exceeds(count: Number, limit: Number) -> Number:
    """1 where a whole count is above the limit, else 0. A mean count in between gives the share of steps."""
    return minimum(maximum(count - limit, 0), 1)


def mix(share: Number, a: Number, b: Number) -> Number:
    """`a` where the share is 1, and `b` where it is 0."""
    return share * a + (1 - share) * b
