"""How popular each expert is: the measured skew, a Zipf law, uniform, or a user's counts."""

import os
from dataclasses import dataclass
from functools import cache

import numpy as np

from dsv41sim import files
from dsv41sim.errors import InputError
from dsv41sim.moe.placement import Floats
from dsv41sim.readers.counts import read_counts

MAX_ZIPF_EXPONENT = 4


@dataclass(frozen=True)
class MeasuredRouting:
    """The constants of models/measured/routing.yaml, which explains each."""

    load_by_place: dict[int, float]
    consecutive_exponent: float
    drift: float


@cache
def measured_routing() -> MeasuredRouting:
    return MeasuredRouting(**files.read_yaml(files.DATA / "models/measured/routing.yaml"))


def is_law(routing: str) -> bool:
    """Whether `routing` names a law, which says how loads spread but not which expert has which."""
    return routing in ("real", "uniform") or routing.partition(":")[0] == "zipf"


def popularity(routing: str, experts: int, any_model: bool = False) -> Floats:
    """Relative loads, (layers, experts). A law gives one layer, busiest expert first.

    With `any_model`, a counts file may have another number of experts.
    """
    if not is_law(routing):
        if not os.path.exists(os.path.expanduser(routing)):
            raise InputError(f"routing {routing!r} is no file. Use real, uniform, zipf:0.6 or a counts file.")
        return read_counts(routing, experts, any_model)
    places = np.arange(1.0, experts + 1)
    if routing == "real":
        known, loads = np.array(list(measured_routing().load_by_place.items())).T
        # With another number of experts, each takes the load at the same quantile.
        places = (places - 0.5) * known[-1] / experts + 0.5
        return np.exp(np.interp(np.log(places), np.log(known), np.log(loads)))[None]
    return places[None] ** -(0.0 if routing == "uniform" else _zipf_exponent(routing))


def choice_rates(loads: Floats, top_k: int) -> Floats:
    """The chance that a token chooses each expert: in proportion to `loads`, but at most 1."""
    # The floor lets a layer that names fewer than top_k experts still fill its choices.
    loads = loads / loads.sum(axis=-1, keepdims=True) + 1e-15
    rates = top_k * loads
    while rates.max() > 1 + 1e-9:
        full = rates >= 1
        rest = np.where(full, 0, loads)
        left = top_k - full.sum(axis=-1, keepdims=True)
        rates = full + left * rest / np.maximum(rest.sum(axis=-1, keepdims=True), 1e-300)
    return np.minimum(rates, 1)


def drifted(loads: Floats, rng: np.random.Generator) -> Floats:
    """`loads` as they might be by the time that a placement planned on them is serving."""
    moved = loads * np.exp(measured_routing().drift * rng.standard_normal(loads.shape))
    return moved * loads.sum(axis=-1, keepdims=True) / moved.sum(axis=-1, keepdims=True)


def _zipf_exponent(routing: str) -> float:
    try:
        exponent = float(routing.partition(":")[2] or 1)
    except ValueError:
        exponent = -1
    if not 0 <= exponent <= MAX_ZIPF_EXPONENT:
        raise InputError(
            f"routing {routing!r} needs an exponent of 0 to {MAX_ZIPF_EXPONENT}, as in zipf:0.6."
        )
    return exponent
