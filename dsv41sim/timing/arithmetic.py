"""The few operations beyond + - * / and powers that the step time uses."""

from dsv41sim.ledger.numeric import Number, maximum, minimum

_NEAR_ZERO = 1e-30  # NumPy takes several times as long over a power of exactly 0


def smooth_max(a: Number, b: Number, power: Number) -> Number:
    """The sum at power 1, and the maximum as the power grows."""
    return ((a + _NEAR_ZERO) ** power + (b + _NEAR_ZERO) ** power) ** (1 / power)


def padded(size: Number, tile: Number) -> Number:
    """A size rounded up to whole tiles, on average over sizes near it."""
    return (size * size + tile * tile) ** 0.5


def exceeds(count: Number, limit: Number) -> Number:
    """1 where a whole count is above the limit, else 0. A mean count in between gives the share of steps."""
    return minimum(maximum(count - limit, 0), 1)


def mix(share: Number, a: Number, b: Number) -> Number:
    """`a` where the share is 1, and `b` where it is 0."""
    return share * a + (1 - share) * b
