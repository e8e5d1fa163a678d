"""`simulate`: what real traffic would see on a deployment."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from os import PathLike as OsPath
from typing import Any

from dsv41sim.api.inputs import SOURCES, ScenarioLike, launched_pools, merged
from dsv41sim.api.traffic import Number, TraceLike, recorded_trace, require_load, whole
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.progress import working
from dsv41sim.readers.traces.trace import Trace
from dsv41sim.report.results.simulate import Simulation
from dsv41sim.report.results.simulate_summary import summarise
from dsv41sim.simulation.cache.tiers import CacheTiers
from dsv41sim.simulation.cliff import find_cliff
from dsv41sim.simulation.deployment_file import DeploymentFile, load_deployment_file
from dsv41sim.simulation.experiment import Experiment
from dsv41sim.simulation.sweep import LoadPoint, most_load, sweep_load
from dsv41sim.simulation.workers import given_workers, workers
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.slo import Limit, Slo
from dsv41sim.spec.traffic import LENGTH_FIELDS, LOAD_FIELDS, generated_traffic, without

FIRST_AGENTS = 64
CLIFF_NOTE = "An agent is one conversation, pauses included. A published cliff came sooner, so keep to half."


def simulate(
    trace: TraceLike = None,
    scenario: ScenarioLike = None,
    *,
    deployment: PathLike | None = None,
    option: int = 1,
    pools: Sequence[ScenarioLike] = (),
    local_prefill_tokens: Number = None,
    max_ttft_ms: Limit = None,
    max_tpot_ms: Limit = None,
    min_share: float = Slo.min_share,
    ttft_percentile: float | None = None,
    tpot_percentile: float | None = None,
    sweep: bool = False,
    cliff: bool = False,
    executor: Executor | None = None,
    scheduler: str | None = None,
    block_size: Number = None,
    time_unit: str | None = None,
    date_order: str | None = None,
    conversations: Number = None,
    rate_scale: float | None = None,
    seed: int = 0,
    **fields: Any,
) -> Simulation:
    """Replay a trace, or traffic generated from the scenario, through a deployment.

    The deployment is the scenario, the servers of a `command` or `log`, a list of `pools` (scenarios
    with roles), or `deployment`: a preset, a file, or a saved plan with its `option`. `fields` are
    scenario fields, which apply to every pool, and those of `CacheTiers`. With `local_prefill_tokens`, a
    prompt with fewer new tokens skips the prefill pool, as in Dynamo's conditional disaggregation.

    A trace plays at its own times unless the load is given: `concurrency` requests in flight, `users` who
    pause between turns, or `request_rate`. `time_unit` and `date_order` say how to read a trace's times,
    where it does not. Figures are those of the steady state or, with `requests`, of a whole benchmark run.

    The limits must hold together for `min_share` of requests, unless one has a percentile of its own.
    For a mix of workloads, a limit may name its parts: `chat:2000,long-document:20000`.

    `sweep` finds the most load that meets the limits, and `cliff` the most
    users before the prefix cache collapses. Either runs on `executor`, on the Dask cluster at
    `scheduler`, or on this machine; the result is the replay at that load.
    """
    seed, requests = whole("seed", seed, 0) or 0, fields.get("requests")
    if cliff and (max_ttft_ms or max_tpot_ms):
        raise InputError("--cliff searches on cache hits alone. Leave out the limits, or use --sweep.")
    if sweep and not (max_ttft_ms or max_tpot_ms or cliff):
        raise InputError(
            "A sweep needs a limit to search against. Set max_ttft_ms or max_tpot_ms, or use --cliff."
        )
    sweep = sweep or cliff
    if (scheduler or executor) and not sweep:
        raise InputError("Only a sweep runs on other workers. Add --sweep, or leave out the scheduler.")
    if rate_scale is not None and any(fields.get(name) for name in LOAD_FIELDS):
        raise InputError(
            "rate_scale and concurrency, users or request_rate both set the load. Give one of them."
        )
    if any(fields.get(name) is not None for name in SOURCES):
        if deployment is not None or pools:
            raise InputError(
                "A command or log describes the servers. Leave it out, or the deployment and pools."
            )
        described = _launched(scenario, fields, local_prefill_tokens is None)
    else:
        described = _described(scenario, deployment, option, pools)
    if (local_tokens := whole("local_prefill_tokens", local_prefill_tokens, 0)) is not None:
        described = described.model_copy(update={"local_prefill_tokens": local_tokens})
    fields = {name: value for name, value in fields.items() if name not in SOURCES}
    recorded = recorded_trace(
        trace,
        block_size,
        conversations,
        rate_scale,
        requests,
        seed,
        time_unit=time_unit,
        date_order=date_order,
    )
    if described.trace and recorded is None and not (fields.get("workload") or fields.get("input_tokens")):
        raise InputError(
            f"This plan was made for the trace {described.trace}. Give that trace, or other traffic with "
            "workload or input_tokens."
        )
    reloaded = rate_scale or conversations or any(fields.get(name) for name in LOAD_FIELDS)
    if recorded is not None and described.traffic and described.trace == recorded.name and not reloaded:
        fields |= described.traffic.model_dump(
            include={"concurrency", "users", "request_rate"}, exclude_none=True
        )
    experiment, notes = _experiment(described, recorded, seed, fields)
    shares = {"min_share": min_share, "ttft_percentile": ttft_percentile, "tpot_percentile": tpot_percentile}
    limits = Slo.parse(experiment.traffic.workload, max_ttft_ms, max_tpot_ms, keep_hits=cliff, **shares)
    if recorded is not None:
        notes += recorded.notes
        if not sweep:
            require_load(recorded, experiment.traffic)
    if cliff:
        experiment = _with_agents(experiment)
        notes.append(CLIFF_NOTE)

    cluster, points = experiment.cluster(), list[LoadPoint]()
    if cliff:
        with given_workers(executor, scheduler) as maybe_pool, working("Replays done") as advance:
            points, outcome = find_cliff(experiment, limits, maybe_pool, advance)
        experiment = experiment.at((most_load(points) or points[0]).load)
        return summarise(experiment, experiment.cluster(), outcome, limits, points, notes)
    if sweep:
        with workers(executor, scheduler) as pool, working("Replays done") as advance:
            points = sweep_load(experiment, limits, pool, advance)
        experiment = experiment.at((most_load(points) or points[0]).load)
        cluster = experiment.cluster()
    with working("Replaying", len(experiment.trace)) as advance:
        return summarise(experiment, cluster, experiment.run(cluster, advance), limits, points, notes)


def _launched(scenario: ScenarioLike, fields: Mapping[str, Any], reads_router: bool) -> DeploymentFile:
    """The server of a launch command or a log, or the pools of a launch file that has several."""
    own = {name: value for name, value in fields.items() if name not in CacheTiers.model_fields}
    pools = launched_pools(scenario, own)
    if pools and own.get("log") is not None:
        raise InputError("A log is of one server, and the command has several. Choose one with server.")
    if pools and reads_router:
        from dsv41sim.readers.launch.command import local_prefill_tokens

        return DeploymentFile(pools=tuple(pools), local_prefill_tokens=local_prefill_tokens(own["command"]))
    return DeploymentFile(pools=tuple(pools) or (merged(scenario, own),))


def _described(
    scenario: ScenarioLike, deployment: PathLike | None, option: int, pools: Sequence[ScenarioLike]
) -> DeploymentFile:
    if deployment is not None and (pools or scenario is not None):
        raise InputError(
            "A deployment has its own pools. Leave out the scenario and pools, or the deployment."
        )
    if pools:  # the scenario gives what the pools leave unset
        base = merged(scenario, {})
        return DeploymentFile(
            pools=tuple(merged(base, merged(pool, {}).set_fields()) for pool in pools), traffic=base
        )
    if deployment is not None:
        return load_deployment_file(deployment, option)
    if isinstance(scenario, str | OsPath) and "." in str(scenario):
        return load_deployment_file(scenario, option)
    return DeploymentFile(pools=(merged(scenario, {}),))


def _experiment(
    described: DeploymentFile,
    recorded: Trace | None,
    seed: int,
    fields: Mapping[str, Any],
) -> tuple[Experiment, list[str]]:
    """The deployment with the user's fields laid over it, and notes on what was set aside."""
    tier_fields = {name: fields[name] for name in CacheTiers.model_fields if fields.get(name) is not None}
    fields = {name: value for name, value in fields.items() if name not in CacheTiers.model_fields}
    tiers = CacheTiers.parse(described.tiers.model_dump() | tier_fields)
    if not described.pools:
        raise InputError("The deployment has no pools. Add at least one.")
    saved = described.traffic or described.pools[0]
    stated = merged(without(saved, *LENGTH_FIELDS) if fields.get("workload") else saved, fields)
    if recorded is None:
        traffic, notes = generated_traffic(stated), []
    else:
        given = merged(None, fields)
        traffic = Scenario.parse(given.model_dump(include=set(LOAD_FIELDS)))
        unused = [
            name
            for name in (*LENGTH_FIELDS, *LOAD_FIELDS, "requests")
            if getattr(stated, name) != getattr(traffic, name)
        ]
        notes = [f"The trace is played in place of the scenario's {', '.join(unused)}."] if unused else []
        if traffic.arrivals and not (traffic.concurrency or traffic.users or traffic.request_rate):
            raise InputError(
                "A trace has its own arrivals. To change them, set concurrency, users or request_rate."
            )
    of_traffic = (*LENGTH_FIELDS, *LOAD_FIELDS, "requests")
    settings = {name: value for name, value in fields.items() if name not in of_traffic}
    pools = tuple(merged(without(pool, *of_traffic), settings) for pool in described.pools)
    router = None if fields.get("router") else described.router
    local_tokens = described.local_prefill_tokens
    return Experiment(
        pools, traffic, recorded, tiers, router, seed=seed, local_prefill_tokens=local_tokens
    ), notes


def _with_agents(experiment: Experiment) -> Experiment:
    """The experiment as a closed loop of conversations, which a search for the cliff needs."""
    if not (experiment.trace.has_prefixes and experiment.trace.has_sessions):
        raise InputError(
            "--cliff needs conversations with known prefixes: a Weka or Bailian trace, or a workload such as "
            "coding-agent. For other traces, `cache` gives hits against capacity."
        )
    if any(pool.prefix_caching is False and pool.role != "decode" for pool in experiment.pools):
        raise InputError(
            "--cliff searches on cache hits, and prefix_caching is off. Turn it on, or use --sweep."
        )
    if experiment.traffic.request_rate:
        raise InputError("--cliff varies the number of agents. Leave out request_rate.")
    clients = {
        "users": experiment.traffic.users or experiment.traffic.concurrency or FIRST_AGENTS,
        "concurrency": None,
    }
    return replace(experiment, traffic=experiment.traffic.model_copy(update=clients))
