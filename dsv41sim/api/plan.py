"""`plan`: the cheapest deployments that meet latency limits under a load."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import Field

from dsv41sim.api.inputs import ScenarioLike, merged
from dsv41sim.api.traffic import TraceLike, recorded_trace, require_load
from dsv41sim.engines.builds import require_timing
from dsv41sim.engines.registry import all_engines
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.memory.resolve import resolve, scenario_model
from dsv41sim.planning.demand import load_curve
from dsv41sim.planning.goal import Goal, trace_means
from dsv41sim.planning.search import Found, search
from dsv41sim.planning.space import Space
from dsv41sim.planning.spare_search import search_with_spares
from dsv41sim.readers.hourly import HourlyLike
from dsv41sim.readers.traces.trace import Trace
from dsv41sim.report.deploy.files import check_folder, write_deployment
from dsv41sim.report.results.plan import Plan
from dsv41sim.report.results.plan_summary import summarise_plan
from dsv41sim.simulation.experiment import mean_rate
from dsv41sim.simulation.workers import given_workers
from dsv41sim.spec.gpu import gpu_names, load_gpu
from dsv41sim.spec.presets import preset_names
from dsv41sim.spec.purchase import Terms
from dsv41sim.spec.record import Count, Positive, Record
from dsv41sim.spec.scenario import Gpus, Scenario
from dsv41sim.spec.slo import Limit, Slo
from dsv41sim.spec.traffic import LENGTH_FIELDS, LOAD_FIELDS, generated_traffic, without
from dsv41sim.spec.workload import load_workload, with_workload

DEFAULT_MAX_GPUS = 64
SPARED_OPTIONS = 3  # at the least, since spare nodes can change their order


class Search(Record):
    max_gpus: Gpus | None
    pools: Literal["any", "one", "split"]
    top: Annotated[Positive, Field(le=1000)]
    host_cache_gb: Annotated[float, Field(ge=0, le=1e6)] | None
    seed: Count


def plan(
    scenario: ScenarioLike = None,
    *,
    max_gpus: int | str | None = None,
    max_ttft_ms: Limit = None,
    max_tpot_ms: Limit = None,
    min_share: float = Slo.min_share,
    ttft_percentile: float | None = None,
    tpot_percentile: float | None = None,
    pools: str = "any",
    margin: bool = True,
    top: int | str = 3,
    host_cache_gb: float | None = None,
    spare_nodes: int | str = 0,
    hourly: HourlyLike = None,
    utc_offset: float | None = None,
    reserved_price: float | str | None = None,
    api_prices: Sequence[float] | str | None = None,
    api_tok_s: float | None = None,
    trace: TraceLike = None,
    block_size: int | str | None = None,
    time_unit: str | None = None,
    date_order: str | None = None,
    seed: int = 0,
    deploy: PathLike | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    **fields: Any,
) -> Plan:
    """The `top` cheapest deployments that held in a replay. Scenario fields that are set are not searched.

    `gpu` may be a shortlist, such as `b200,h200`. With `n_gpus` and no load, options are ranked by the most
    requests a second that they hold. The limits mean what they do in `simulate`. `pools` is `one`, `split`
    (prefill and decode apart) or `any`. With `margin`, an option must hold even at the slow end of its 80%
    interval, and have twice the cache that its sessions need. `host_cache_gb` fixes each replica's KV tier in
    host memory; 0 rules it out.

    The limits still hold with `spare_nodes` machines down. `hourly` is the load over a day or a week, and the
    given load is its peak: `daily`, `weekdays`, 24 or 168 numbers, or a CSV file. `utc_offset` is its clock.
    `reserved_price` is USD per GPU-hour, or a share of the on-demand price such as `70%`. `api_prices` are
    USD per million cached input, other input and output tokens; `api_tok_s` is how fast it answers a user.

    `deploy` is a folder for the first option's `kubernetes.yaml` and, on one machine, `compose.yaml`.

    The traffic is a `trace`, or else is generated from the scenario. `block_size`, `time_unit` and
    `date_order` say how to read a trace, where it does not. Replays run on `executor`, or
    on the Dask cluster at `scheduler`, if one is given.
    """
    asked = Search.parse(
        {"max_gpus": max_gpus, "pools": pools, "top": top, "host_cache_gb": host_cache_gb, "seed": seed}
    )
    shortlist = _shortlist(fields.get("gpu"))
    given = merged(scenario, fields | {"gpu": shortlist[0] if len(shortlist) == 1 else None})
    given = without(given, "gpu") if len(shortlist) > 1 else given
    _check(given, asked)
    prices = {"reserved_price": reserved_price, "api_prices": api_prices, "api_tok_s": api_tok_s}
    terms = Terms.parse({"spare_nodes": spare_nodes, "utc_offset": utc_offset, **prices})
    terms.check_for(given)
    if deploy is not None:
        check_folder(deploy)
    recorded = recorded_trace(
        trace,
        block_size,
        requests=given.requests,
        seed=asked.seed,
        time_unit=time_unit,
        date_order=date_order,
    )
    seeks_load = bool(given.n_gpus) and not _has_load(given, recorded)
    if seeks_load:
        given = given.model_copy(update={"request_rate": 1.0})
    if given.tune_limits is False:  # a launch command gives the starting point, and the rest is searched
        given = without(given, "tune_limits", *(["moe_backend"] if given.moe_backend == "auto" else []))
    traffic = _generated(given) if recorded is None else _recorded(given, recorded)
    shares = {"min_share": min_share, "ttft_percentile": ttft_percentile, "tpot_percentile": tpot_percentile}
    limits = Slo.parse(traffic.workload, max_ttft_ms, max_tpot_ms, **shares)
    most_gpus = given.n_gpus or asked.max_gpus or DEFAULT_MAX_GPUS
    goal = Goal(traffic, limits, recorded, most_gpus, margin, seeks_load, asked.host_cache_gb, asked.seed)
    goal, named = replace(goal, spare_nodes=terms.spare_nodes), shortlist or list(filter(None, [given.gpu]))
    curve = load_curve(hourly, goal)
    weighed = max(asked.top, SPARED_OPTIONS if terms.spare_nodes else 1)
    with given_workers(executor, scheduler) as pool:

        def cheapest(working: Goal, splits: list[bool]) -> Found:
            return search(working, _spaces(working, named), splits, weighed, len(shortlist) > 1, pool)

        found = search_with_spares(goal, named, _splits(given, asked.pools), cheapest)
    found = replace(found, options=found.options[: asked.top])
    result = summarise_plan(goal, found, asked.pools, curve, terms)
    if result.options and asked.top >= len(shortlist):  # each GPU that holds then has an option
        shown = {option.nodes[0].gpu for option in (*result.options, *result.unproven)}
        missing = [name for name in shortlist if load_gpu(name).name not in shown]
        result.notes.extend(f"No option held on {name} within {most_gpus} GPUs." for name in missing)
    if deploy is None or not result.options:
        return result
    best = result.options[0]
    files = write_deployment(list(map(resolve, best.pools)), deploy, best.tiers.host_cache_gb)
    return replace(result, files=files)


def _shortlist(gpu: Any) -> list[str]:
    """A name that has a comma of its own, as a file's may, is taken whole."""
    if gpu is None:
        return []
    if not isinstance(gpu, list | tuple):
        gpu = [gpu] if os.path.exists(gpu := str(gpu)) else gpu.split(",")
    return list(dict.fromkeys(str(name).strip() for name in gpu if str(name).strip()))


def _check(given: Scenario, asked: Search) -> None:
    if given.role not in (None, "both") or (given.role and asked.pools == "split"):
        raise InputError(
            f"plan chooses the pools' roles. Leave out role {given.role}, and choose with pools."
        )
    if given.n_gpus and asked.max_gpus and given.n_gpus > asked.max_gpus:
        raise InputError(f"n_gpus {given.n_gpus} is above max_gpus {asked.max_gpus}. Give one of them.")
    if given.usd_per_gpu_hour and not given.gpu:
        raise InputError("usd_per_gpu_hour is the price of one kind of GPU. Name it with gpu.")
    if given.engine_version and not given.engine:
        raise InputError("engine_version is a release of one engine. Name it with engine.")
    require_timing(scenario_model(given))


def _has_load(given: Scenario, recorded: Trace | None) -> bool:
    """A preset's load is only a default, but one in the user's own workload file is theirs."""
    if any(getattr(given, name) for name in LOAD_FIELDS):
        return True
    if recorded is not None:
        return recorded.timed
    if given.workload is None or given.workload.lower() in preset_names("workloads"):
        return False
    workload = load_workload(given.workload)
    return os.path.exists(os.path.expanduser(given.workload)) and bool(
        workload.concurrency or workload.request_rate
    )


def _generated(given: Scenario) -> Scenario:
    """Lengths vary unless they are said not to, and with none given they are the default workload's."""
    return generated_traffic(with_workload(given.model_copy(update={"lengths": given.lengths or "varied"})))


def _recorded(given: Scenario, recorded: Trace) -> Scenario:
    """The trace plays at its own times unless `given` has a load."""
    if stated := [name for name in LENGTH_FIELDS if getattr(given, name) is not None]:
        raise InputError(f"The trace gives the requests. Leave out {', '.join(stated)}.")
    require_load(recorded, given)
    means = trace_means(recorded) | {"lengths": "varied"}
    if not (given.concurrency or given.users or given.request_rate):
        if given.arrivals:
            raise InputError(
                "A trace has its own arrivals. To change them, set concurrency, users or request_rate."
            )
        means["request_rate"] = mean_rate(recorded)
    return generated_traffic(given.model_copy(update=means))


def _spaces(goal: Goal, named: list[str]) -> list[Space]:
    """GPUs without a price cannot be ranked by it, so they must be asked for."""
    given = goal.given
    unpriced = [name for name in named if not load_gpu(name).usd_per_hour]
    if unpriced and len(named) > 1 and not goal.seeks_load:
        raise InputError(
            f"{unpriced[0]} has no list price to compare. Plan for it alone, with usd_per_gpu_hour."
        )
    gpus = named or [name for name in gpu_names() if load_gpu(name).usd_per_hour]
    engines = [given.engine] if given.engine else [each.name for each in all_engines() if each.has_server]
    allow_patches = bool(named and given.engine) or given.engram == "disk"
    return [Space(goal, gpu, engine, allow_patches) for gpu, engine in product(gpus, engines)]


def _splits(given: Scenario, pools: str) -> list[bool]:
    """A burst has no steady flow from one pool to the next."""
    if pools == "split" and given.arrivals == "burst":
        raise InputError("Separate pools are planned for a steady load. Use closed or poisson arrivals.")
    if pools == "one" or given.role or given.arrivals == "burst":
        return [False]
    return [True] if pools == "split" else [False, True]
