"""Offers in which every replica both prefills and decodes."""

from math import inf
from typing import Any

import numpy as np

from dsv41sim.planning.offers import Bench, Limits, Offers, Share, refine, replica_counts
from dsv41sim.queueing import predict
from dsv41sim.queueing.steady import steady


def one_pool_offers(bench: Bench, mode: str, limits: Limits) -> Offers | None:
    def weigh(kinds: Any, replicas: Any) -> tuple[Any, ...]:
        load = bench.load(kinds, replicas, stressed=True)
        state = steady(bench.steps.take(kinds), load, mode, kinds)
        ttft_ms = state.ttft_ms * bench.margins["ttft_ms"][kinds]
        tpot_ms = state.tpot_ms * bench.margins["tpot_ms"][kinds]
        # A standing queue buys a low TPOT with a long TTFT. Only a stated limit allows that.
        queued = np.where(
            limits.ttft_ms == inf, state.saturated | state.backlog, state.saturated & (mode == "poisson")
        )
        users = state.running if mode == "poisson" else load.requests
        kept = bench.sessions(users, replicas) <= bench.prefixes[kinds]
        keeps_up = (~queued & kept) | (mode == "burst")
        return (
            keeps_up & (ttft_ms <= limits.ttft_ms) & (tpot_ms <= limits.tpot_ms),
            keeps_up,
            ttft_ms,
            tpot_ms,
        )

    if limits.exact_gpus is None:
        kinds, counts, _, *weighed = refine(*replica_counts(bench.gpus, limits), weigh)
    else:
        kinds = np.flatnonzero(limits.exact_gpus % bench.gpus == 0)
        if not len(kinds):
            return None
        counts = limits.exact_gpus / bench.gpus[kinds]
        _, *weighed = weigh(kinds, counts)

    def build(offer: int) -> tuple[list[Share], dict[str, float]]:
        at, replicas = kinds[[offer]], counts[[offer]]
        state = steady(bench.steps.take(at), bench.load(at, replicas, stressed=False), mode)
        totals = predict.totals(state, bench.traffic, replicas, mode)
        figures = {name: totals[name].item() for name in ("ttft_ms", "tpot_ms", "requests_s")}
        return [Share(bench.deployments[kinds[offer]], int(counts[offer]))], figures

    keeps_up, ttft_ms, tpot_ms = weighed
    n_gpus, level = counts * bench.gpus[kinds], bench.level[kinds]
    return Offers(
        n_gpus, level, keeps_up, ttft_ms, tpot_ms, build, lambda i: bench.kind(kinds[i]), len(kinds)
    )
