"""Expert counts: how many tokens chose each expert of each layer."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, read_json
from dsv41sim.readers.table import read_table
from dsv41sim.spec.record import MAX_COUNT, parse_count

MAX_CELLS = 250_000
# A file may leave out experts that no token chose, but not this many of the last ones.
MAX_UNLISTED_SHARE = 0.1


def read_counts(path: PathLike, experts: int, any_model: bool = False) -> NDArray[np.float64]:
    """Counts, (layers, experts), without layers that routed nothing.

    A file that does not match the model's number of `experts` is refused, unless `any_model`.
    """
    counts = _from_json(path) if Path(path).suffix.lower() == ".json" else _from_csv(path)
    _check_size(counts.size, path)
    if not np.isfinite(counts).all() or (counts < 0).any() or counts.max() > MAX_COUNT or not counts.any():
        raise InputError(f"{path} needs counts from 0 to {MAX_COUNT:.0e}, and at least one above 0.")
    listed = counts.shape[1]
    if not experts * (1 - MAX_UNLISTED_SHARE) <= listed <= experts:
        numbered_from_1 = listed == experts + 1 and not counts[:, 0].any()
        if numbered_from_1 or not any_model:
            raise InputError(
                f"{path} counts experts up to {listed - 1}, but the model's are 0 to {experts - 1}. "
                "Number them from 0, or name the model that they came from."
            )
        experts = listed
    return np.pad(counts[counts.any(axis=1)], ((0, 0), (0, experts - listed)))


def _check_size(cells: int, path: PathLike) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"{path} spans over {MAX_CELLS:,} layers times experts. Check its expert numbers.")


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
    _check_size(shape[0] * shape[1], path)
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
