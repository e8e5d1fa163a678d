"""Expert counts: how many tokens chose each expert of each layer."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, read_json
from dsv41sim.readers.table import read_table
from dsv41sim.spec.record import parse_count

MAX_CELLS = 10**6
# A file may leave out experts that no token chose, but not this many of the last ones.
MAX_UNLISTED_SHARE = 0.1


def read_counts(path: PathLike, experts: int | None = None) -> NDArray[np.float64]:
    """Counts, (layers, experts), without layers that routed nothing. `experts` is the model's number."""
    counts = _from_json(path) if Path(path).suffix.lower() == ".json" else _from_csv(path)
    if not np.isfinite(counts).all() or (counts < 0).any() or not counts.any():
        raise InputError(f"{path} needs counts of 0 or more, and at least one above 0.")
    listed = counts.shape[1]
    experts = experts or listed
    if not experts * (1 - MAX_UNLISTED_SHARE) <= listed <= experts:
        raise InputError(
            f"{path} counts experts 0 to {listed - 1}, but the model's are 0 to {experts - 1}. "
            "Number them from 0, or name the model that they came from."
        )
    return np.pad(counts[counts.any(axis=1)], ((0, 0), (0, experts - listed)))


def _from_json(path: PathLike) -> NDArray[np.float64]:
    """A list for each layer, bare or under SGLang's key. Outer lists, one a step, are summed."""
    document = read_json(path)
    if isinstance(document, dict):
        document = document.get("logical_count")
    try:
        counts = np.array(document, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        counts = np.empty(0)
    if not counts.size or not 1 <= counts.ndim <= 3:
        raise InputError(f"{path} needs one list of counts a layer, all as long, bare or as logical_count.")
    return counts.sum(axis=0) if counts.ndim == 3 else np.atleast_2d(counts)


def _from_csv(path: PathLike) -> NDArray[np.float64]:
    """Columns expert and count, and layer if there are several. Repeated rows add up."""
    rows = read_table(path, ("layer", "expert", "count"))
    if not rows or not {"expert", "count"} <= rows[0].keys():
        raise InputError(f"{path} needs the columns layer, expert and count, and at least one row.")
    layers, experts, counts = (_column(rows, name, path) for name in ("layer", "expert", "count"))
    names, layers = np.unique(layers, return_inverse=True)
    shape = (len(names), int(experts.max()) + 1)
    if shape[0] * shape[1] > MAX_CELLS:
        raise InputError(f"{path} spans over {MAX_CELLS:,} layers times experts. Check its expert column.")
    table = np.zeros(shape)
    np.add.at(table, (layers, experts), counts)
    return table


def _column(rows: list[dict[str, str]], name: str, path: PathLike) -> NDArray[np.int64]:
    cells = [row.get(name, "0") for row in rows]
    try:
        numbers = {cell: parse_count(cell) for cell in dict.fromkeys(cells)}
    except InputError as error:
        raise InputError(f"{path}, column {name}: {error}") from None
    if min(numbers.values()) < 0:
        raise InputError(f"{path}, column {name}: {min(numbers.values())} is negative. Use 0 or more.")
    return np.array([numbers[cell] for cell in cells])
