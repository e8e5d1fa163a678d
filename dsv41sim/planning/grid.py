"""Many points of traffic on one scenario, timed together. Each meets the server that it would meet alone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.errors import InputError
from dsv41sim.ledger import flops
from dsv41sim.ledger.operators import operators
from dsv41sim.memory.startup import Started, describe, length_class, runnable
from dsv41sim.planning import prices
from dsv41sim.planning.short_replay import answer
from dsv41sim.queueing import predict, summary
from dsv41sim.queueing.load import Load
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.workload import load_workload
from dsv41sim.timing import trust
from dsv41sim.timing.step import StepModel

BLOCK_ROWS = 8192  # arrays of this many points stay in the processor's cache
TOO_LONG = "A request of this length is past max_context, or more than the cache holds."

Figures = dict[str, Any]


class _Server(NamedTuple):
    """What one length and batch meet. Points with equal `settings` can be timed together."""

    started: Started | None
    settings: tuple[Any, ...] = ()
    error: str = ""


def timed_points(
    given: Scenario, scenario: Scenario, grid: Mapping[str, Any], intervals: bool = True
) -> Iterator[tuple[Any, Figures]]:
    """Indexes of points, and their figures or `error`.

    `grid` has an array for each traffic field that varies. `scenario` is `given` at one of the points,
    with its traffic filled in.
    """
    traffic = _traffic(given, scenario, grid)
    possible = traffic["cached_tokens"] <= traffic["input_tokens"]
    yield ~possible, {"error": "cached_tokens is above input_tokens, which includes them."}
    if scenario.prefix_caching is False:
        traffic["cached_tokens"] = 0 * traffic["cached_tokens"]
    # A pool of one role is started for its batch. One that does both is the same under any load.
    batches = traffic["concurrency"] * (scenario.role not in (None, "both"))
    for server, at in _servers(scenario, predict.positions(traffic), batches, np.flatnonzero(possible)):
        if server.started is None:
            yield at, {"error": server.error}
            continue
        steps = StepModel([server.started[0]])
        for block in np.array_split(at, len(at) // BLOCK_ROWS + 1):
            own = {name: each[block] for name, each in traffic.items()}
            yield block, _figures(server.started, steps, own, intervals)


def _traffic(given: Scenario, scenario: Scenario, grid: Mapping[str, Any]) -> dict[str, Any]:
    """Every traffic field at every point. An unset length follows the one that is given."""
    rows = max(map(len, grid.values()), default=1)
    values = predict.traffic_of(scenario) | {"cached_tokens": scenario.cached_tokens}
    used = {name: each for name, each in grid.items() if getattr(scenario, name) is not None}
    traffic = {name: np.full(rows, value, float) for name, value in (values | used).items()}
    if scenario.workload and given.cached_tokens is None and "cached_tokens" not in grid:
        workload = load_workload(scenario.workload)
        traffic["cached_tokens"] = traffic["input_tokens"] * workload.cached_tokens // workload.input_tokens
    if not scenario.workload and given.input_tokens is None and "input_tokens" not in grid:
        traffic["input_tokens"] += traffic["cached_tokens"] - scenario.cached_tokens
    return traffic


def _start(scenario: Scenario, length: float, batch: float) -> _Server:
    point = {
        "input_tokens": int(length),
        "output_tokens": 1,
        "concurrency": int(batch) or scenario.concurrency,
    }
    try:
        deployment, memory = runnable(scenario.model_copy(update=point))
    except InputError as error:
        return _Server(None, error=str(error))
    if not memory.fits:
        return _Server(None, error=memory.reason)
    fields = vars(deployment.scenario).items()
    settings = (value for name, value in fields if name not in (*point, "overrides"))
    return _Server((deployment, memory), (*settings, deployment.chosen, memory.serves(int(length))))


def _servers(scenario: Scenario, lengths: Any, batches: Any, points: Any) -> list[tuple[_Server, Any]]:
    """Each server with its points, found by cutting ranges until both of their ends meet the same one."""
    start = cache(partial(_start, scenario))
    servers, shares = {}, defaultdict(list)
    pending = [points] if len(points) else []
    while pending:
        at = pending.pop()
        own_lengths, own_batches = lengths[at], batches[at]
        short, long, small, large = own_lengths.min(), own_lengths.max(), own_batches.min(), own_batches.max()
        first = start(short, small)
        on_defaults = first.started is not None and not first.started[0].chosen
        if small < large and not (on_defaults and first.settings == start(short, large).settings):
            lower = own_batches <= (small + large) / 2
        elif first.started and not on_defaults and length_class(int(short)) < long:
            lower = own_lengths <= length_class(int(short))
        elif first.started and first.settings != start(long, large).settings:
            lower = own_lengths <= (short + long) / 2
        else:
            if first.started is None:  # nor does any longer request run
                first = _Server(None, error=start(1, small).error or TOO_LONG)
            servers[first.settings, first.error] = first
            shares[first.settings, first.error].append(at)
            continue
        pending += [at[lower], at[~lower]]
    return [(server, np.concatenate(shares[key])) for key, server in servers.items()]


def _figures(started: Started, steps: StepModel, traffic: Mapping[str, Any], intervals: bool) -> Figures:
    deployment, mode = started[0], predict.mode_of(started[0].scenario)
    load = predict.load_on(started, traffic)
    kinds = _kinds(load) if mode == "poisson" else None
    found = predict.totals(answer([started], steps, load, mode, kinds), traffic, deployment.replicas, mode)
    evidence, places = trust.evidence_by_length(deployment, traffic["input_tokens"])
    factors, busier = summary.interval_factors(evidence, places), None
    if intervals and mode == "poisson":
        slower = factors["output_tok_s"]
        busier = summary.at_interval_ends(steps, load, traffic, deployment.replicas, slower, kinds)
    for name, (low, high) in summary.intervals(found, factors, busier).items() if intervals else ():
        found |= {f"{name}_low": low, f"{name}_high": high}
    hourly = deployment.usd_per_hour or np.nan
    for kind, share in (("input", found["prefill_share"]), ("output", 1 - found["prefill_share"])):
        tokens_s = np.where(found[f"{kind}_tok_s"] > 0, found[f"{kind}_tok_s"], np.nan)
        found[f"usd_per_million_{kind}"] = prices.usd_per_million(hourly, share, tokens_s)
    return (
        found
        | _counts(started, load)
        | {
            "evidence": np.array([each.level for each in evidence], object)[places],
            "usd_per_hour": hourly,
            "fits": True,
            "layout": f"{deployment.replicas} x {deployment.layout}",
            "chosen": describe(dict(deployment.chosen)),
        }
    )


def _counts(started: Started, load: Load) -> Figures:
    """From the ledger, once for each distinct request."""
    deployment, memory = started
    model, ops = deployment.model, _operators(deployment.model)
    _, first, places = np.unique(_kinds(load), return_index=True, return_inverse=True)
    prompt, cached, answer_tokens = (
        each[first] for each in (load.input_tokens, load.cached_tokens, load.output_tokens)
    )
    prefill = flops.prefill_spans(
        model, prompt, np.minimum(cached, prompt - 1), skip=deployment.skips_decoder
    )
    decode = flops.decode_spans(model, prompt + answer_tokens // 2)
    return {
        "kv_bytes": memory.kv_bytes,
        "kv_tokens": memory.kv_tokens,
        "kv_bytes_per_position": memory.pool.bytes_per_position,
        "kv_bytes_per_request": memory.pool.bytes_for(load.input_tokens + load.output_tokens - 1),
        "decode_flops": (flops.total_flops(flops.work(ops, decode)) + 0 * prompt)[places],
        "prefill_flops": flops.total_flops(flops.work(ops, prefill))[places],
    }


_operators = lru_cache(maxsize=16)(operators)


def _kinds(load: Load) -> Any:
    """A number for each point, which points share where they differ only in load."""
    kinds: Any = 0
    for values in (load.input_tokens, load.cached_tokens, load.output_tokens, load.images):
        kinds = np.unique(kinds + 1j * values, return_inverse=True)[1]
    return kinds
