"""Records of many deployments as one record of arrays, whose last axis is the deployment."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from dsv41sim.ledger.numeric import holds_symbols

R = TypeVar("R", bound=tuple)  # a NamedTuple of numbers, arrays or other such records


def stack(records: Sequence[R]) -> R:
    """Cached records are few and repeat, so each distinct one is converted once."""
    distinct = {id(record): record for record in records}
    if len(distinct) < len(records):
        places = {key: place for place, key in enumerate(distinct)}
        return take(stack(list(distinct.values())), np.array([places[id(record)] for record in records]))
    return type(records[0])(*map(_column, zip(*records, strict=True)))


def take(record: R, indexes: Any) -> R:
    """The deployments at these places, which are an array of integers."""
    parts = (
        take(part, indexes) if isinstance(part, tuple) else part.take(indexes, axis=-1) for part in record
    )
    return type(record)(*parts)


def _column(values: tuple[Any, ...]) -> Any:
    """Arrays of unequal shapes are padded with zeros."""
    if isinstance(values[0], tuple):
        return stack(values)
    if not isinstance(values[0], np.ndarray):
        return np.array(values, dtype=_kind(np.array(values)))
    column = np.zeros((*max(value.shape for value in values), len(values)), _kind(values[0]))
    for place, value in enumerate(values):
        column[..., place][tuple(map(slice, value.shape))] = value
    return column


def _kind(array: Any) -> type:
    return object if holds_symbols(array) else float
