"""Whether a claim holds, and the likely cause where it does not."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from dsv41sim.errors import InputError
from dsv41sim.evidence.claims.claim import Claim, Launch, Location
from dsv41sim.evidence.claims.expression import Argument, evaluate, parse
from dsv41sim.evidence.claims.quantity import Absent
from dsv41sim.evidence.claims.scope import Scope
from dsv41sim.evidence.claims.units import COUNT, Amount, Figure, parse_figure, parse_unit

Status = Literal["pass", "fail", "known", "underivable"]

_PHASES = (
    ("active_params_prefill", "active_params_decode"),
    ("prefill_flops_per_token", "decode_flops"),
    ("encoder_rows", "decoder_rows"),
)
_WEIGHTINGS = (("decode_flops", "decode_flops_weighted"), ("prefill_flops", "prefill_flops_weighted"))
_BYTE_UNIT = re.compile(r"\b([kKMGTP])(i?)B\b")


@dataclass(frozen=True)
class Verdict:
    """`stated`, `computed` and the accepted range from `low` to `high` are in `unit`."""

    id: str
    status: Status
    stated: float
    computed: float | None
    unit: str
    low: float | None
    high: float | None
    note: str  # the likely cause of a miss, or the reason that the file gives
    kind: str
    says: str
    source: str
    expression: str
    file: str
    line: int
    depends_on_model: bool  # false for a plain sum, and where nothing is computed
    _printed: tuple[str, str]  # stated and computed, as shown

    @property
    def outcome(self) -> str:
        computed = "" if self.computed is None else f", computed {self._printed[1]}"
        return f"stated {self._printed[0]}{computed}. {self.note}".strip()


def judge(claim: Claim, where: Location, scope: Scope, table_unit: str = "") -> Verdict:
    if claim.underivable:
        return _uncomputed(claim, where, "underivable", claim.underivable)
    tree = parse(claim.expression)
    try:
        amount = evaluate(tree, scope.lookup)
    except Absent as error:
        return replace(_uncomputed(claim, where, "fail", str(error)), depends_on_model=True)
    if table_unit and amount.dimension != COUNT and "$" not in claim.stated:
        claim = claim.model_copy(update={"unit": table_unit})
    figure = _with_tolerance(parse_figure(claim.figure, amount.dimension), claim.tolerance)
    computed = float(amount.value / figure.scale.value)
    status: Status
    if figure.admits(computed):
        status, note = (
            ("fail", "Marked as a known discrepancy, but it holds.") if claim.known else ("pass", "")
        )
    elif claim.known:
        status, note = "known", claim.known
    elif figure.high - figure.low == float("inf"):  # any large enough slip would meet a bound
        status, note = "fail", ""
    else:
        causes = (cause for cause, value in _slips(tree, scope, figure, computed) if figure.admits(value))
        status, note = "fail", next((f"Likely cause: {cause}." for cause in causes), "")
    return replace(
        _uncomputed(claim, where, status, note),
        depends_on_model=scope.reads_model(tree),
        computed=computed,
        low=figure.low,
        high=figure.high,
        _printed=(claim.figure, figure.like(computed)),
    )


def launch_verdict(launch: Launch, where: Location, refusal: str) -> Verdict:
    """Starting counts as 1, and not starting as 0. `refusal` is empty if the command starts."""
    expression = " ".join(["starts", *(f"{name}={value}" for name, value in launch.fields.items())])
    return Verdict(
        id=str(where),
        status="fail" if refusal else "pass",
        stated=1,
        computed=0 if refusal else 1,
        unit="",
        low=1,
        high=1,
        note=refusal,
        kind="derived",
        says="The launch command in the next code block starts",
        source=str(where),
        expression=expression,
        file=where.file,
        line=where.line,
        depends_on_model=True,
        _printed=("starts", "does not start" if refusal else "starts"),
    )


def _uncomputed(claim: Claim, where: Location, status: Status, note: str) -> Verdict:
    figure = parse_figure(claim.figure)
    about = claim.model_dump(include={"id", "kind", "says", "source", "expression"})
    unknown: dict[str, Any] = dict.fromkeys(("computed", "low", "high"))
    return Verdict(
        status=status,
        stated=figure.number,
        unit=figure.unit,
        note=note,
        file=where.file,
        line=where.line,
        depends_on_model=False,
        _printed=(claim.figure, "-"),
        **about,
        **unknown,
    )


def _with_tolerance(figure: Figure, tolerance: str) -> Figure:
    if not tolerance:
        return figure
    if tolerance.endswith("%"):
        width = abs(figure.number) * parse_figure(tolerance, COUNT).number / 100
    elif parse_figure(tolerance).unit:
        given = parse_figure(tolerance, figure.scale.dimension)
        width = given.number * given.scale.value / figure.scale.value
    else:
        width = parse_figure(tolerance).number
    if width < 0 or figure.high - figure.low == float("inf"):
        raise InputError("A tolerance cannot be negative, nor go with `<=` or `>=`. Remove it.")
    return replace(figure, low=figure.number - width, high=figure.number + width)


def _slips(tree: ast.expr, scope: Scope, figure: Figure, computed: float) -> Iterator[tuple[str, float]]:
    """Common slips, likeliest first, each with the figure that an author who made it would print."""
    if written := _BYTE_UNIT.search(figure.unit):
        meant = f"{written[1].upper()}{'' if written[2] else 'i'}B"
        scale = parse_unit(figure.unit.replace(written[0], meant)).value
        yield f"the figure is in {meant}, not {written[0]}", computed * figure.scale.value / scale
    for slip, pairs in (("the wrong phase", _PHASES), ("weighted against plain FLOPs", _WEIGHTINGS)):
        for old, new in (*pairs, *((second, first) for first, second in pairs)):
            if (value := _renamed(tree, scope, old, new)) is not None:
                yield f"{slip}: the figure fits {new}, not {old}", value / figure.scale.value
    if figure.scale.dimension.FLOP:
        yield "multiply-adds counted as FLOPs, each of which is two", computed / 2
    if figure.scale.dimension.B:
        yield "bits against bytes", computed * 8
    yield "the figure is half of the true one", computed / 2
    yield "the figure is twice the true one", computed * 2
    yield from (("a wrong prefix, as the figure is off by 1,000 times", computed * k) for k in (1e3, 1e-3))
    yield "the last digit is cut off, not rounded", computed - 10.0**-figure.decimals / 2


def _renamed(tree: ast.expr, scope: Scope, old: str, new: str) -> float | None:
    """The value with one quantity in place of another, if that takes the same arguments."""

    def lookup(name: str, arguments: list[Argument], keywords: dict[str, Argument]) -> Amount:
        return scope.lookup(new if name == old else name, arguments, keywords)

    if not any(isinstance(node, ast.Name) and node.id == old for node in ast.walk(tree)):
        return None
    try:
        return evaluate(tree, lookup).value
    except InputError:
        return None
