"""Checks a planned deployment by replay, and adds replicas until it holds."""

from dataclasses import dataclass, replace
from math import ceil

from dsv41sim.progress import working
from dsv41sim.simulation.experiment import Experiment
from dsv41sim.simulation.sweep import LoadPoint, load_point
from dsv41sim.spec.slo import Slo

GROWTH = 1.25
MAX_ATTEMPTS = 8
# A deployment keeps up if the last answer comes no later than this after the trace's end.
LATE_SHARE = 0.05
LATE_S = 120


@dataclass(frozen=True)
class Confirmation:
    n_gpus: list[int]  # of each pool, in the last replay
    holds: bool
    reason: str  # what failed at the planned size; empty if nothing did
    replay: LoadPoint


def confirm(experiment: Experiment, max_ttft_ms: float, max_tpot_ms: float, max_gpus: int) -> Confirmation:
    """The limits are on medians, as in `plan`. The pool at fault grows; `max_gpus` bounds them all."""
    limits = Slo(max_ttft_ms, max_tpot_ms)
    first_reason, attempts = "", 0
    while True:
        cluster = experiment.cluster()
        trace, back = experiment.trace, cluster.decode or cluster.front
        with working("Confirming", len(trace)) as advance_to:
            outcome = experiment.run(cluster, advance_to)
        point = load_point(outcome, limits, experiment.load)
        possible = (
            trace.input_tokens + trace.output_tokens <= cluster.front.deployment.model.max_position_embeddings
        )
        refused = int((possible & (trace.input_tokens > 0) & ~outcome.served).sum())
        # Nobody waits for an answer that is merely long, so lateness is that of first tokens.
        late_s = outcome.columns["first_token_s"].max() - trace.duration_s
        behind = not experiment.is_closed and late_s > max(LATE_S, LATE_SHARE * trace.duration_s)
        faults = [
            (refused > 0, [], f"rejects {refused:,} requests"),
            (point.ttft_ms.p50 > max_ttft_ms, [cluster.front], f"TTFT {point.ttft_ms.p50:,.0f} ms"),
            (point.tpot_ms.p50 > max_tpot_ms, [back], f"TPOT {point.tpot_ms.p50:,.1f} ms"),
            (behind, [cluster.front], "falls behind"),
        ]
        reason = ", ".join(text for failed, _, text in faults if failed)
        first_reason, attempts = first_reason or reason, attempts + 1
        at_fault = [pool for failed, pools, _ in faults if failed for pool in pools]
        sizes = [pool.deployment.scenario.n_gpus for pool in cluster.pools]
        grown = [
            ceil(pool.replicas * GROWTH) * pool.deployment.layout.gpus
            if any(pool is p for p in at_fault)
            else size
            for pool, size in zip(cluster.pools, sizes, strict=True)
        ]
        if not reason or refused or sum(grown) > max_gpus or attempts == MAX_ATTEMPTS:
            return Confirmation(sizes, not reason, first_reason, point)
        pools = [
            pool.deployment.scenario.model_copy(update={"n_gpus": n})
            for pool, n in zip(cluster.pools, grown, strict=True)
        ]
        experiment = replace(experiment, pools=tuple(pools))
