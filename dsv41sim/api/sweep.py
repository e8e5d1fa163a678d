"""`sweep`: estimates over every combination of some fields, as a DataFrame."""

from collections.abc import Iterable, Mapping
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from dsv41sim.api.inputs import ScenarioLike, merged, scenario_from
from dsv41sim.cost.deployment import scenario_model
from dsv41sim.cost.startup import Started, runnable
from dsv41sim.cost.step import StepModel
from dsv41sim.errors import InputError, unknown
from dsv41sim.planning import predict, prices
from dsv41sim.planning.load import Load
from dsv41sim.planning.steady import steady
from dsv41sim.readers.config import CONFIG_KEYS
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.workload import load_workload

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_ROWS = 10**7
BLOCK_ROWS = 8192  # arrays of this many points stay in the processor's cache
_COLUMNS = (*predict.METRICS, "requests_s", "usd_per_hour", "usd_per_million_input", "usd_per_million_output")


def sweep(scenario: ScenarioLike = None, **fields: Any) -> "DataFrame":
    """One row for each combination of the fields and config keys that are given as lists.

    Each deployment is started once, for the highest load and the longest request that it can hold.
    A row that cannot run has `fits` False, and the reason in `error`. A config key that is itself a
    list is swept as a list of lists.
    """
    import pandas

    for name in fields.keys() - {*Scenario.model_fields, *CONFIG_KEYS, "command"}:
        raise unknown("field or config key", name, [*Scenario.model_fields, *CONFIG_KEYS])
    axes = {name: list(values) for name, values in fields.items() if _is_axis(name, values)}
    if not 0 < prod(map(len, axes.values())) <= MAX_ROWS:
        raise InputError(f"A sweep has 1 to {MAX_ROWS:,} rows. Give each list a value, or shorten the lists.")
    base = merged(scenario, _as_fields({name: value for name, value in fields.items() if name not in axes}))
    traffic_axes = {name: _checked(name, axes[name]) for name in axes if name in predict.TRAFFIC_FIELDS}
    grid = dict(
        zip(traffic_axes, map(np.ravel, np.meshgrid(*traffic_axes.values(), indexing="ij")), strict=True)
    )
    others = {name: values for name, values in axes.items() if name not in grid}
    rows, frames = prod(map(len, traffic_axes.values())), []
    for values in product(*others.values()):
        chosen = dict(zip(others, values, strict=True))
        columns = {name: np.full(rows, np.nan) for name in _COLUMNS}
        columns |= {
            "fits": np.zeros(rows, bool),
            "saturated": np.zeros(rows, bool),
            "error": np.full(rows, None),
        }
        try:
            _fill(columns, merged(base, _as_fields(chosen)), grid, rows)
        except InputError as error:
            columns["error"][:] = str(error)
        frames.append(
            pandas.DataFrame({name: [value] * rows for name, value in chosen.items()} | grid | columns)
        )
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
        name: plain.pop(name)
        for name in list(plain)
        if name in CONFIG_KEYS and name not in Scenario.model_fields
    }
    return plain | {"overrides": merged(None, plain).overrides | keys}


def _checked(name: str, values: list[Any]) -> Any:
    """Texts are parsed one by one. Numbers, of which there may be many, are checked at their ends."""
    if any(isinstance(value, str) or value is None for value in values):
        values = [getattr(Scenario.parse({name: value}), name) or 0 for value in values]
    array = np.array(values, dtype=float)
    if name != "request_rate":
        array = array.round()
    for value in (array.min(), array.max()):
        Scenario.parse({name: value.item()})
    return array if name == "request_rate" else array.astype(np.int64)


def _fill(columns: dict[str, Any], given: Scenario, grid: dict[str, Any], rows: int) -> None:
    """Fill in the rows of one deployment."""
    highest = {name: values.max().item() for name, values in grid.items()}
    if "cached_tokens" in grid:
        highest["cached_tokens"] = grid["cached_tokens"].min().item()
    scenario = predict.with_traffic(scenario_from(given, highest))
    traffic = {name: np.full(rows, value) for name, value in predict.traffic_of(scenario).items()}
    traffic |= {name: values.astype(float) for name, values in grid.items()}
    if scenario.workload and given.cached_tokens is None and "cached_tokens" not in grid:
        workload = load_workload(scenario.workload)
        traffic["cached_tokens"] = traffic["input_tokens"] * workload.cached_tokens // workload.input_tokens
    lengths = predict.positions(traffic)
    (deployment, memory), longest = _start(scenario, np.unique(lengths))
    possible = traffic["cached_tokens"] <= traffic["input_tokens"]
    columns["fits"][:] = fits = possible & (lengths <= longest)
    columns["error"][~fits] = memory.reason or f"This server holds no request of over {longest:,} tokens."
    columns["error"][~possible] = "cached_tokens is above input_tokens, which includes them."
    steps, mode = StepModel([deployment]), predict.mode_of(deployment.scenario)
    hourly = deployment.usd_per_hour or np.nan
    for at in np.array_split(np.flatnonzero(fits), rows // BLOCK_ROWS + 1) if fits.any() else ():
        part = {name: values[at] for name, values in traffic.items()}
        load = predict.replica_load(part, deployment.replicas, predict.slots(deployment, memory, part))
        state = steady(steps, load, mode, _kinds(load) if mode == "poisson" else None)
        found = predict.totals(state, part, deployment.replicas, mode)
        found["usd_per_hour"] = hourly
        for kind, share in (("input", found["prefill_share"]), ("output", 1 - found["prefill_share"])):
            tokens_s = np.where(found[f"{kind}_tok_s"] > 0, found[f"{kind}_tok_s"], np.nan)
            found[f"usd_per_million_{kind}"] = prices.usd_per_million(hourly, share, tokens_s)
        for name in (*_COLUMNS, "saturated"):
            columns[name][at] = found[name]


def _kinds(load: Load) -> Any:
    """A number for each row, which rows share where they differ only in load."""
    kinds: Any = 0
    for values in (load.input_tokens, load.cached_tokens, load.output_tokens, load.images):
        kinds = np.unique(kinds + 1j * values, return_inverse=True)[1]
    return kinds


def _start(scenario: Scenario, lengths: Any) -> tuple[Started, int]:
    """The server for the longest of the sorted `lengths` that can be held, and that length (0 if none)."""

    def trying(index: int) -> Started:
        return runnable(scenario.model_copy(update={"input_tokens": int(lengths[index]), "output_tokens": 1}))

    allowed = scenario.max_context or scenario_model(scenario).max_position_embeddings
    low, high = -1, max(int(np.searchsorted(lengths, allowed, "right")), 1)
    index = high - 1
    while high - low > 1:
        low, high = (index, high) if trying(index)[1].fits else (low, index)
        index = (low + high) // 2
    return trying(max(low, 0)), int(lengths[low]) if low >= 0 else 0
