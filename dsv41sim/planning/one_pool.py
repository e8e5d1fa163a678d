"""Candidates in which every replica both prefills and decodes."""

from math import inf
from typing import Any

import numpy as np

from dsv41sim.planning.candidates import (
    Candidates,
    Constraints,
    ReplicaTypes,
    SizedPool,
    refine,
    replica_counts,
)
from dsv41sim.queueing import predict
from dsv41sim.queueing.steady import steady


def one_pool_candidates(types: ReplicaTypes, mode: str, limits: Constraints) -> Candidates | None:
    def weigh(kinds: Any, replicas: Any) -> tuple[Any, ...]:
        load = types.load(kinds, replicas, stressed=True)
        state = steady(types.steps.take(kinds), load, mode, kinds)
        ttft_ms = state.ttft_ms * types.margins["ttft_ms"][kinds]
        tpot_ms = state.tpot_ms * types.margins["tpot_ms"][kinds]
        # A standing queue buys a low TPOT with a long TTFT. Only a stated limit allows that.
        queued = np.where(
            limits.ttft_ms == inf, state.saturated | state.backlog, state.saturated & (mode == "poisson")
        )
        users = state.running if mode == "poisson" else load.concurrency
        kept = types.sessions(users, replicas) <= types.prefixes[kinds]
        keeps_up = (~queued & kept) | (mode == "burst")
        return (
            keeps_up & (ttft_ms <= limits.ttft_ms) & (tpot_ms <= limits.tpot_ms),
            keeps_up,
            ttft_ms,
            tpot_ms,
        )

    if limits.exact_gpus is None:
        kinds, counts, _, *weighed = refine(*replica_counts(types.gpus, limits), weigh)
    else:
        kinds = np.flatnonzero(limits.exact_gpus % types.gpus == 0)
        if not len(kinds):
            return None
        counts = limits.exact_gpus / types.gpus[kinds]
        _, *weighed = weigh(kinds, counts)

    def build(candidate: int) -> tuple[list[SizedPool], dict[str, float]]:
        at, replicas = kinds[[candidate]], counts[[candidate]]
        state = steady(types.steps.take(at), types.load(at, replicas, stressed=False), mode)
        totals = predict.totals(state, types.traffic, replicas, mode)
        figures = {name: totals[name].item() for name in ("ttft_ms", "tpot_ms", "requests_s")}
        return [SizedPool(types.deployments[kinds[candidate]], int(counts[candidate]))], figures

    keeps_up, ttft_ms, tpot_ms = weighed
    n_gpus, level = counts * types.gpus[kinds], types.level[kinds]
    return Candidates(
        n_gpus, level, keeps_up, ttft_ms, tpot_ms, build, lambda i: types.kind(kinds[i]), len(kinds)
    )
