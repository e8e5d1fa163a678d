"""What a batch asks of the busiest expert-parallel rank: distinct experts and routed rows.

Both are expectations of a maximum over ranks, which has no closed form. They are sampled once, from
a fixed seed, into tables that the step time interpolates.
"""

import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from dsv41sim.errors import InputError
from dsv41sim.moe.placement import Floats, in_order, place, slot_loads
from dsv41sim.moe.popularity import choice_rates, drifted, is_law, measured_routing, popularity

SAMPLED_LAYERS = 64
# Dense where the curves bend. Both are straight long before the last point.
ROWS = np.concatenate([np.arange(8.0), np.geomspace(8, 4096, 28), [2e4, 1e5, 1e6, 1e15]])
ROW_POWERS = ROWS[:, None] ** [1, 0.5, 0]


@dataclass(frozen=True, eq=False)
class ExpertLoad:
    """One layer's load on its busiest rank. `rows` are always those of the whole EP group."""

    top_k: int
    consecutive_exponent: float
    distinct_table: Floats
    pairs_table: Floats

    def distinct(self, rows: Any, rows_per_request: Any = 1) -> Any:
        """Expected experts whose weights the busiest rank reads."""
        return np.interp(self.unrelated(rows, rows_per_request), ROWS, self.distinct_table)

    def unrelated(self, rows: Any, rows_per_request: Any) -> Any:
        """The rows of separate requests that would touch as many experts."""
        return rows * rows_per_request ** (self.consecutive_exponent - 1)

    def busiest_share(self, rows: Any) -> Any:
        """Expected share of the routed (row, expert) pairs that the busiest rank computes.

        The share falls as sampling noise averages out; `rows` times the share never falls.
        """
        rows = rows + 1e-12  # an empty batch takes the limit, not 0 / 0
        return np.interp(rows, ROWS, self.pairs_table) / (rows * self.top_k)


def expert_load(routing: str, experts: int, top_k: int, ep: int, redundant: int) -> ExpertLoad:
    """The load of `experts` experts plus `redundant` copies on `ep` ranks. Cached until a file changes."""
    path = os.path.expanduser(routing)
    changed = 0 if is_law(routing) or not os.path.exists(path) else os.stat(path).st_mtime_ns
    return _cached_load(routing, experts, top_k, ep, redundant, changed)


@lru_cache(maxsize=256)
def _cached_load(routing: str, experts: int, top_k: int, ep: int, redundant: int, changed: int) -> ExpertLoad:
    return sample_load(routing, popularity(routing, experts), top_k, ep, redundant)


def sample_load(routing: str, loads: Floats, top_k: int, ep: int, redundant: int) -> ExpertLoad:
    """As `expert_load`, where the `popularity` of `routing` is at hand as `loads`."""
    layers, experts = loads.shape
    if not 1 <= ep <= experts + redundant:
        raise InputError(f"ep {ep} leaves a GPU with no expert. Use 1 to {experts + redundant}.")
    rng = np.random.default_rng(0)
    rates = choice_rates(loads, top_k)
    layout = place(rates, ep, redundant, swaps=0) if redundant else in_order(layers, experts, ep)
    touched = _touched(slot_loads(rates, layout).reshape(layers, -1))

    repeats = (-(-SAMPLED_LAYERS // layers), 1)
    sampled = np.tile(rates, repeats)
    if redundant and routing != "uniform":
        sampled = choice_rates(drifted(sampled, rng), top_k)
    elif not redundant and is_law(routing):
        sampled = rng.permuted(sampled, axis=1)
    slots = slot_loads(sampled, np.tile(layout, (*repeats, 1)))

    distinct = _busiest_distinct(slots, touched, rng)
    # A rank computes at least one pair for each expert that it touches.
    pairs = np.clip(_busiest_pairs(slots, rng), distinct, ROWS * top_k)
    exponent = 1.0 if routing == "uniform" else measured_routing().consecutive_exponent
    return ExpertLoad(top_k, exponent, distinct, np.maximum.accumulate(pairs))


def _touched(slot_rates: Floats) -> Floats:
    """Expected slots, over all ranks, that each of ROWS unrelated rows touch."""
    log_miss = np.log(np.maximum(1 - slot_rates, 1e-30))
    return -np.expm1(ROWS[:, None, None] * log_miss).sum(axis=2).mean(axis=1)


def _busiest_distinct(slots: Floats, touched: Floats, rng: np.random.Generator) -> Floats:
    """The most that one rank holds of the first `touched` slots to be chosen.

    `slots` holds choice rates, (samples, ranks, slots a rank).
    """
    samples = len(slots)
    flat = slots.reshape(samples, -1)
    size = flat.shape[1]
    first_chosen = rng.standard_exponential(flat.shape) / (flat + 1e-30)
    turn = np.empty(flat.shape, dtype=np.int32)
    np.put_along_axis(turn, first_chosen.argsort(axis=1), np.arange(1, size + 1)[None], axis=1)
    # The turn on which some rank first holds 1, 2, 3 ... touched slots.
    records = np.sort(turn.reshape(slots.shape), axis=2).min(axis=1)
    most_by_turn = np.bincount(records.ravel(), minlength=size + 1).cumsum() / samples
    return np.interp(touched, np.arange(size + 1), most_by_turn)


def _busiest_pairs(slots: Floats, rng: np.random.Generator) -> Floats:
    """Expected pairs on the busiest rank at each of ROWS: a normal law with a skewness term."""
    mean = slots.sum(axis=2).T
    share = mean / mean.sum(axis=0)
    normal = rng.standard_normal(mean.shape)
    noise = normal * np.sqrt(np.maximum(slots * (1 - slots), 0).sum(axis=2).T)
    skew = (normal**2 - 1) / 6 * (1 - 2 * share)
    # Every row makes exactly top_k choices, so what one rank gains the others lose.
    noise, skew = (term - share * term.sum(axis=0) for term in (noise, skew))
    pairs = ROW_POWERS @ np.array([mean, noise, skew]).reshape(3, -1)
    return pairs.reshape(-1, *mean.shape).max(axis=1).mean(axis=1)
