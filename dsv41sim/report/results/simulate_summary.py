"""From a replay's outcome to the figures and notes of `simulate`."""

import numpy as np

from dsv41sim.engines.scheduling import follows_prefix
from dsv41sim.planning.prices import usd_per_million
from dsv41sim.report.results.simulate import Simulation
from dsv41sim.report.view import number, percent
from dsv41sim.simulation.cache.reuse import possible_hit_rate
from dsv41sim.simulation.cluster import Cluster
from dsv41sim.simulation.experiment import Experiment
from dsv41sim.simulation.outcome import Outcome
from dsv41sim.simulation.sweep import LoadPoint, most_load
from dsv41sim.spec.slo import Slo
from dsv41sim.timing.trust import calibration_note

MIN_SHARE_UNDER_LOAD = 0.9  # with fewer of the requests in the figures, a note says so


def summarise(
    experiment: Experiment,
    cluster: Cluster,
    outcome: Outcome,
    limits: Slo,
    sweep: list[LoadPoint],
    notes: list[str],
) -> Simulation:
    trace, duration_s, completed = outcome.trace, outcome.duration_s, int(outcome.served.sum())
    price = cluster.usd_per_hour
    best, (input_tok_s, output_tok_s) = most_load(sweep), outcome.tokens_per_s()
    return Simulation(
        trace=trace.name,
        pools=[pool.deployment.scenario for pool in cluster.pools],
        tiers=cluster.tiers,
        router=cluster.router,
        routing=_routing(cluster),
        concurrency=experiment.traffic.concurrency if experiment.is_closed else None,
        users=experiment.traffic.users,
        request_rate=None if experiment.is_closed else experiment.load,
        in_flight=outcome.in_flight,
        requests=len(trace),
        completed=completed,
        rejected=len(trace) - completed,
        rejections=outcome.rejections(),
        duration_s=duration_s,
        warm_up_s=outcome.warm_up_s,
        warm_up_requests=_warm_up_requests(outcome),
        measured_requests=int(outcome.measured.sum()),
        input_tokens=outcome.input_tokens,
        output_tokens=outcome.output_tokens,
        input_tok_s=input_tok_s,
        output_tok_s=output_tok_s,
        ttft_ms=outcome.percentiles(outcome.ttft_ms),
        tpot_ms=outcome.percentiles(outcome.tpot_ms),
        queue_ms=outcome.percentiles(outcome.queue_ms),
        latency_ms=outcome.percentiles(outcome.latency_ms),
        limits=limits,
        within_limits=outcome.share_within(limits),
        by_workload=outcome.by_workload(limits),
        checks=outcome.checks(limits),
        hit_rate=outcome.hit_rate,
        hit_tokens=outcome.hit_tokens_by_tier(),
        replayed_tokens=int(outcome.columns["replayed_tokens"].sum()),
        preemptions=int(outcome.columns["preemptions"].sum()),
        peak_memory_share=outcome.peak_memory_share,
        busy_share=outcome.busy_share,
        usd_per_hour=price,
        usd=price and price * duration_s / 3600,
        all_in_usd_per_million_output=usd_per_million(price, 1, output_tok_s)
        if price and output_tok_s
        else None,
        timeline=outcome.timeline(),
        max_load=best.load if best else None,
        sweep=sweep,
        notes=list(
            dict.fromkeys(
                [
                    *_findings(cluster, outcome),
                    *notes,
                    *_measured(experiment, outcome),
                    *_assumptions(cluster, outcome),
                ]
            )
        ),
        _outcome=outcome,
    )


def _routing(cluster: Cluster) -> str:
    """The routing that was assumed; empty where one rank gets everything."""
    pool = cluster.front
    if pool.deployment.ranks == 1:
        return ""
    if cluster.router != "engine":
        rule = {"prefix_aware": "by prefix", "least_loaded": "by load", "round_robin": "in turn"}[
            cluster.router
        ]
        return f"A router picks each request's {'rank' if pool.dp > 1 else 'replica'} {rule}."
    parts = []
    if pool.replicas > 1:
        parts.append("A router picks the replica by prefix.")
    if pool.dp > 1:
        rule = {"load": "by load", "round_robin": "in turn"}[pool.policy.rank_balancing]
        parts.append(f"{pool.deployment.engine.title} picks the rank {rule}, whatever it has cached.")
    return " ".join(parts)


def _warm_up_requests(outcome: Outcome) -> int:
    return int((outcome.under_load & ~outcome.measured).sum())


def _measured(experiment: Experiment, outcome: Outcome) -> list[str]:
    """Which part of the run the figures are of."""
    found = []
    if outcome.under_load.mean() < MIN_SHARE_UNDER_LOAD:
        found.append(
            f"Latencies and rates end at {number(outcome.loaded_until_s)} s, "
            "after which the clients ran out of conversations."
        )
    if experiment.traffic.requests:
        found.append("As in a benchmark, the figures include the opening burst and the drain.")
    elif outcome.warm_up_s:
        found.append(
            f"Latencies and rates leave out a warm-up of {number(outcome.warm_up_s)} s "
            f"({_warm_up_requests(outcome):,} requests)."
        )
    elif experiment.is_closed and experiment.traffic.arrivals != "burst":
        found.append(
            "The run is too short to reach a steady state, so the figures include its opening burst."
        )
    return found


def _findings(cluster: Cluster, outcome: Outcome) -> list[str]:
    """Say so where hits have collapsed, or the queue never settled."""
    trace, found = outcome.trace, []
    if not cluster.front.deployment.scenario.prefix_caching:
        found.append(
            "Prefix caching is off, so nothing hits, on the GPU or behind it. "
            f"An unlimited cache would hit about {percent(possible_hit_rate(trace))}."
        )
    elif outcome.cache_collapsed and cluster.local_prefill_tokens:
        found.append(
            f"An unlimited cache would hit about {percent(possible_hit_rate(trace))}. The prefill pool "
            "never sees the turns that skip it, and computes them again with a later one."
        )
    elif outcome.served.all() and outcome.cache_collapsed:
        ranks = cluster.front.deployment.ranks
        kept = follows_prefix(cluster.router, cluster.front.dp, cluster.front.replicas)
        scattered = not kept and not cluster.tiers.store_gb and cluster.front.policy.router.rank_flags
        fix = "Route by prefix (--router prefix_aware), or add" if scattered else "Add"
        found.append(
            f"An unlimited cache would hit about {percent(possible_hit_rate(trace))}; the GPU pools hold "
            f"{cluster.front.memory.kv_tokens * ranks:,} tokens. {fix} --host-cache-gb, --store-gb or GPUs."
        )
    waits = outcome.queue_ms[outcome.served]
    if len(waits) >= 100 and trace.duration_s:
        early, late = (float(np.median(part)) for part in np.array_split(waits, 4)[::3])
        if late > 10_000 and late > 3 * early:
            found.append("The queue kept growing: this load is more than the deployment carries.")
    return found


def _assumptions(cluster: Cluster, outcome: Outcome) -> list[str]:
    notes = [note for pool in cluster.pools for note in pool.deployment.notes]
    notes += filter(None, (calibration_note(pool.deployment) for pool in cluster.pools))
    if cluster.local_prefill_tokens:
        local = outcome.columns["rank"] >= cluster.front.deployment.ranks
        notes.append(
            f"{percent(local.mean())} of the requests skipped the prefill pool, since a decode rank lacked "
            f"under {cluster.local_prefill_tokens:,} of their tokens. That takes Dynamo's "
            "--router-conditional-disagg."
        )
    pool, router = cluster.front, cluster.front.policy.router
    if cluster.router == "prefix_aware" and pool.dp > 1:
        command = router.command
    else:
        command = (
            router.replica_command
            if cluster.router in ("engine", "prefix_aware") and pool.replicas > 1
            else ""
        )
    if command and outcome.trace.has_prefixes:
        notes.append(f"The router is taken to be `{command}`.")
    if (
        not cluster.front.policy.ships_prefix_cache
        and cluster.tiers.gpu_cache
        and outcome.hit_tokens_by_tier()["gpu"]
    ):
        notes.append(
            f"{cluster.front.deployment.engine.title} ships no prefix cache; "
            "one in GPU memory is assumed (--no-gpu-cache drops it)."
        )
    return notes
