"""Units, and figures as authors print them: `890 B`, `552B`, `27%`, `1/4`, `<= 16,384`."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from dsv41sim.errors import InputError, unknown


class Dimension(NamedTuple):
    """Exponents of the base units. Tokens, parameters and other counts have none."""

    B: float = 0
    FLOP: float = 0
    s: float = 0
    USD: float = 0

    def times(self, other: "Dimension", power: float = 1) -> "Dimension":
        """The dimension of `self * other ** power`."""
        return Dimension(*(mine + theirs * power for mine, theirs in zip(self, other, strict=True)))

    def __str__(self) -> str:
        powers = [name if p == 1 else f"{name}^{p:g}" for name, p in self._asdict().items() if p]
        return " ".join(powers) or "a plain number"


COUNT = Dimension()
BYTES, FLOPS, SECONDS, DOLLARS = Dimension(B=1), Dimension(FLOP=1), Dimension(s=1), Dimension(USD=1)


class Amount(NamedTuple):
    """A number or a SymPy expression, in base units."""

    value: Any
    dimension: Dimension = COUNT


DECIMAL = {"k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "P": 10**15, "E": 10**18}
BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "Pi": 2**50}
WORDS = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
MULTIPLIERS = DECIMAL | BINARY | WORDS

_NOUNS = (
    "token position param parameter weight layer bank row element step expert image patch key "
    "block slot channel container head tensor request GPU rank sequence entry entries patches x"
)
_SECONDS = {"us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600}
_PREFIX_WORDS = ("", "kilo", "mega", "giga", "tera")
_TIME_WORDS = {"millisecond": 1e-3, "second": 1, "minute": 60, "hour": 3600, "day": 86400}
_SINGULAR = {
    **{noun: Amount(1) for noun in _NOUNS.split()},
    **{f"{prefix}FLOP": Amount(size, FLOPS) for prefix, size in {"": 1, **DECIMAL}.items()},
    **{name: Amount(size, SECONDS) for name, size in _TIME_WORDS.items()},
    **{f"{word}byte": Amount(1000**power, BYTES) for power, word in enumerate(_PREFIX_WORDS)},
    "dollar": Amount(1, DOLLARS),
    "bit": Amount(1 / 8, BYTES),
}
UNITS = {
    **_SINGULAR,
    **{f"{name}s": amount for name, amount in _SINGULAR.items()},
    **{name: Amount(size) for name, size in MULTIPLIERS.items()},
    **{f"{prefix}B": Amount(size, BYTES) for prefix, size in {"": 1, **DECIMAL, **BINARY}.items()},
    **{name: Amount(size, SECONDS) for name, size in _SECONDS.items()},
    "tok": Amount(1),
    "\N{MULTIPLICATION SIGN}": Amount(1),
    "%": Amount(0.01),
    "percent": Amount(0.01),
    "USD": Amount(1, DOLLARS),
}

_FIGURE = re.compile(
    r"(?P<bound><=|>=|)\s*(?:[~≈]|about)?\s*(?P<dollars>\$?)"
    r"(?:1\s*/\s*(?P<parts>[1-9]\d{0,8})"
    r"|(?P<digits>[-+]?(?:\d{1,3}(?:,\d{3}){1,9}|\d{1,30})(?:\.\d{1,30})?(?:[eE][-+]?\d{1,2})?))"
    r"(?![\d,.])(?P<unit>.{0,60})"
)


def parse_unit(text: str) -> Amount:
    """The size of a unit such as `GiB`, `billion parameters`, `B/token` or `USD per M tokens`."""
    size, dimension, power = 1.0, COUNT, 1
    for word in re.findall(r"/|[^\s/-]+", text):
        if word in ("/", "per"):
            power = -1
        elif word in UNITS:
            size *= UNITS[word].value ** power
            dimension = dimension.times(UNITS[word].dimension, power)
        else:
            raise unknown("unit", word, UNITS)
    return Amount(size, dimension)


@dataclass(frozen=True)
class Figure:
    """A printed figure. `low` and `high` bound the values that round to it, all in its own unit."""

    number: float
    low: float
    high: float
    decimals: int
    suffix: str  # the unit, spaced as printed
    scale: Amount

    def admits(self, value: float) -> bool:
        slack = 1e-15 * abs(self.number)  # a unit's size is a float
        return self.low - slack <= value <= self.high + slack

    def like(self, value: float) -> str:
        """A value in this figure's unit, with two more digits than the figure has."""
        digits = f"{value:,.{max(self.decimals + 2, 0)}f}"
        return (digits.rstrip("0").rstrip(".") if "." in digits else digits) + self.suffix

    @property
    def unit(self) -> str:
        return self.suffix.strip()


def parse_figure(text: str, dimension: Dimension | None = None) -> Figure:
    """Read a figure. If it is to be compared with a value of `dimension`, its unit must have that."""
    match = _FIGURE.fullmatch(text.strip())
    if not match:
        raise InputError(
            f"Cannot read the figure {text[:60]!r}: write a number and its unit, such as "
            "'890 B', '552 billion', '27%', '1/4' or '<= 1 kB', with a point before any decimals."
        )
    unit = match["unit"]
    if match["dollars"]:  # `$6.7M` is 6.7M USD, and `$2/h` is 2 USD/h
        amount, rate = re.split(r"(?=/| per |$)", unit, maxsplit=1)
        unit = f"{amount} USD{rate}"
    # `552B` counts billions and `890B` counts bytes: only the other side can tell them apart.
    billions = not (dimension and dimension.B) and re.match(r"B\b", unit)
    scale = parse_unit("billion" + unit[1:] if billions else unit)
    if dimension is not None and scale.dimension != dimension:
        raise InputError(
            f"Units do not match: {text!r} is {scale.dimension}, but the expression is {dimension}. "
            "Give the figure its unit, or divide the expression by it, as in `bank_bytes / GB`."
        )
    if match["parts"]:  # "a quarter" is fair for anything nearer to it than to a third or a fifth
        parts = int(match["parts"])
        number, low, high, decimals = 1 / parts, 1 / (parts + 0.5), 1 / (parts - 0.5), 2
    else:
        digits = Decimal(match["digits"].replace(",", ""))
        decimals = -int(digits.as_tuple().exponent)
        half = Decimal(10) ** -decimals / 2
        number, low, high = float(digits), float(digits - half), float(digits + half)
    if match["bound"]:
        low, high = (-float("inf"), number) if match["bound"] == "<=" else (number, float("inf"))
    return Figure(number, low, high, decimals, unit, scale)


def readable(value: float, unit: str) -> str:
    """A value in full and, where it is large, with a decimal prefix too."""
    full = (
        f"{int(value):,}" if value == int(value) else f"{value:,.2f}" if abs(value) > 1e3 else f"{value:.6g}"
    )
    prefix = next((each for each in "EPTGM" if abs(value) >= DECIMAL[each]), None)
    if prefix is None or not unit.startswith(("B", "FLOP")):
        return f"{full} {unit}".strip()
    return f"{full} {unit} ({value / DECIMAL[prefix]:,.2f} {prefix}{unit})"
