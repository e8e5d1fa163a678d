"""`sweep`: estimates over every combination of some fields, as a DataFrame."""

from collections.abc import Iterable, Mapping
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from dsv41sim.api.inputs import SOURCES, ScenarioLike, merged, scenario_from
from dsv41sim.engines.registry import DEFAULT_ENGINE, load_engine
from dsv41sim.errors import InputError, unknown
from dsv41sim.memory.resolve import scenario_gpu, scenario_model
from dsv41sim.planning.grid import timed_points
from dsv41sim.progress import tracked
from dsv41sim.queueing import predict
from dsv41sim.readers.config import CONFIG_KEYS
from dsv41sim.spec.calibration import Calibration
from dsv41sim.spec.gpu import GPU_KEYS
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import TRAFFIC_FIELDS, with_traffic

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_ROWS = 10**7
_KEYS = (*CONFIG_KEYS, *GPU_KEYS)
_FIGURES = (
    *predict.METRICS,
    *predict.MEANS,
    "requests_s",
    "usd_per_hour",
    "usd_per_million_input",
    "usd_per_million_output",
    "kv_bytes",
    "kv_tokens",
    "kv_bytes_per_position",
    "kv_bytes_per_request",
    "decode_flops",
    "prefill_flops",
)
_ENDS = tuple(f"{name}_{end}" for name in (*predict.METRICS, *predict.MEANS) for end in ("low", "high"))


def sweep(scenario: ScenarioLike = None, *, intervals: bool = True, **fields: Any) -> "DataFrame":
    """One row for each combination of the fields, config keys and GPU keys that are given as lists.

    Each row equals `estimate` on its settings, but that a large sweep replays fewer of the loads whose
    prompts fill most of the time. `layout` is the one taken, and `chosen` names the unset limits that could
    not keep their defaults. A row that cannot run has `fits` False, and the reason in `error`. With a
    `calibration`, `calibrated` says which rows it covers. A config key that is itself a list is swept as a
    list of lists.

    `NAME_low` and `NAME_high` are the 80% interval. `kv_bytes` is one GPU's budget, and the other KV bytes
    are as the engine allocates them. The FLOPs are of one decoded token and of one request's prompt.
    At a request rate an interval takes two more solutions, which `intervals=False` spares.
    """
    import pandas

    for name in fields.keys() - {*Scenario.model_fields, *_KEYS, *SOURCES}:
        raise unknown("field or config key", name, [*Scenario.model_fields, *_KEYS])
    axes = {name: list(values) for name, values in fields.items() if _is_axis(name, values)}
    if not 0 < prod(map(len, axes.values())) <= MAX_ROWS:
        raise InputError(f"A sweep has 1 to {MAX_ROWS:,} rows. Give each list a value, or shorten the lists.")
    base = merged(scenario, _as_fields({name: value for name, value in fields.items() if name not in axes}))
    traffic_axes = {
        name: _checked(name, values)
        for name, values in axes.items()
        if name in TRAFFIC_FIELDS and None not in values
    }
    grid = dict(
        zip(traffic_axes, map(np.ravel, np.meshgrid(*traffic_axes.values(), indexing="ij")), strict=True)
    )
    others = {name: values for name, values in axes.items() if name not in grid}
    rows, frames = prod(map(len, traffic_axes.values())), []
    for values in tracked(product(*others.values()), "Sweeping", prod(map(len, others.values()))):
        own = dict(zip(others, values, strict=True))
        shown = {name: [value] * rows for name, value in own.items()}
        answers = _answers(base, own, grid, rows, intervals)
        if "usd_per_hour" in own:  # the GPU's key, beside the column of the whole deployment
            shown["usd_per_gpu_hour"] = shown.pop("usd_per_hour")
        frames.append(pandas.DataFrame(shown | grid | answers, copy=False))
    return pandas.concat(frames, ignore_index=True)


def _is_axis(name: str, values: Any) -> bool:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        return False
    if name in CONFIG_KEYS and isinstance(getattr(scenario_model(Scenario()), name), tuple):
        return any(isinstance(value, Iterable) for value in values)
    return True


def _as_fields(values: dict[str, Any]) -> dict[str, Any]:
    plain = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in values.items()}
    keys = {
        name: plain.pop(name) for name in list(plain) if name in _KEYS and name not in Scenario.model_fields
    }
    return plain | {"overrides": merged(None, {"overrides": plain.get("overrides")}).overrides | keys}


def _checked(name: str, values: list[Any]) -> Any:
    """Texts are parsed one by one. Numbers, of which there may be many, are checked at their ends."""
    if any(isinstance(value, str) for value in values):
        values = [getattr(Scenario.parse({name: value}), name) for value in values]
    array = np.array(values, dtype=float)
    if name != "request_rate":
        array = array.round()
    for value in (array.min(), array.max()):
        Scenario.parse({name: value.item()})
    return array if name == "request_rate" else array.astype(np.int64)


def _answers(
    base: Scenario, fields: dict[str, Any], grid: dict[str, Any], rows: int, intervals: bool
) -> dict[str, Any]:
    """The columns of one combination of the fields that are not traffic."""
    columns: dict[str, Any] = {
        name: np.full(rows, np.nan) for name in (_FIGURES + _ENDS if intervals else _FIGURES)
    }
    columns |= {name: np.zeros(rows, bool) for name in ("fits", "saturated")}
    columns |= {name: np.full(rows, None) for name in ("error", "layout", "chosen", "evidence")}
    # Whether these are 0 decides a default load, and whether the vision tower is needed.
    kinds = (grid.get("cached_tokens", 0) > 0) + 2 * (grid.get("images", 0) > 0) + np.zeros(rows, int)
    for kind in np.flatnonzero(np.bincount(kinds)):
        at = np.flatnonzero(kinds == kind)
        own = {name: values[at] for name, values in grid.items()}
        # The point with the fewest cached tokens of the longest prompt is possible if any is.
        point = {name: (v.min() if name == "cached_tokens" else v.max()).item() for name, v in own.items()}
        try:
            given = merged(base, _as_fields(fields))
            scenario = with_traffic(scenario_from(given, point))
            if scenario.calibration:
                engine = load_engine(scenario.engine or DEFAULT_ENGINE).name
                covered = Calibration.load(scenario.calibration).covers(scenario_gpu(scenario), engine)
                columns["calibrated"] = np.full(rows, covered)
            for part, figures in timed_points(given, scenario, own, intervals):
                for name in figures.keys() & columns.keys():
                    columns[name][at[part]] = figures[name]
        except InputError as error:
            columns["error"][at] = str(error)
    return columns
