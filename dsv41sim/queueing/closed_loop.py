"""A fixed number of clients, each sending a request when its last one ends."""

from dataclasses import replace
from typing import Any

import numpy as np

from dsv41sim.queueing.load import QUANTILES, Load, Steady, select
from dsv41sim.queueing.scattered import scattered
from dsv41sim.queueing.waves import burst, repeated
from dsv41sim.timing.step import StepModel

QUANTILE_WIDTH = 0.1  # a pooled quantile is the mean over this share of the requests


def in_waves(steps: StepModel, load: Load) -> Any:
    """Whether all answers take the same number of steps, so that requests stay together."""
    return (steps.drafting.uneven == 0) & (load.varied == 0)


def closed(steps: StepModel, load: Load) -> Steady:
    """The lasting load or, with `requests`, a benchmark's whole run."""
    if not np.any(load.requests):
        return lasting(steps, load)
    requests = np.where(load.requests > 0, load.requests, np.inf)
    later, ends = lasting(steps, load), burst(steps, load)
    # The first requests open with a burst, and the last ones to run decode with no prompts behind them.
    share, drained = np.minimum(load.concurrency / requests, 1), np.minimum(later.running / requests, 1)
    run_s = share / ends.request_rate + (1 - share) / later.request_rate  # for each request
    # Where answers are of one length, a last wave that is not full takes nearly as long as one that is.
    last = np.where(
        (load.varied == 0) & (load.requests > load.concurrency), np.round(load.requests) % load.concurrency, 0
    )
    if np.any(last):
        last_rate = burst(steps, replace(load, concurrency=np.maximum(last, 1))).request_rate
        run_s = run_s + last / requests * np.maximum(1 / last_rate - 1 / later.request_rate, 0)
    return replace(
        later,
        ttft_quantiles_ms=_pooled(ends.ttft_quantiles_ms, later.ttft_quantiles_ms, share),
        tpot_quantiles_ms=_pooled(ends.tpot_quantiles_ms, later.tpot_quantiles_ms, drained),
        ttft_mean_ms=share * ends.ttft_mean_ms + (1 - share) * later.ttft_mean_ms,
        tpot_mean_ms=drained * ends.tpot_mean_ms + (1 - drained) * later.tpot_mean_ms,
        request_rate=1 / run_s,
    )


def lasting(steps: StepModel, load: Load) -> Steady:
    together = in_waves(steps, load)
    return select((together, lambda: repeated(steps, load)), (~together, lambda: scattered(steps, load)))


def _pooled(some: Any, rest: Any, share: Any) -> Any:
    """The quantiles of two groups of requests together. `some` are those of this `share` of them."""
    values = np.concatenate([some, rest])
    weights = np.concatenate([share + 0 * some, 1 - share + 0 * rest]) / len(QUANTILES)
    order = np.argsort(values, axis=0)
    values, weights = (np.take_along_axis(each, order, axis=0) for each in (values, weights))
    above = weights.cumsum(axis=0)
    low = QUANTILES[:, None] - QUANTILE_WIDTH / 2
    inside = np.minimum(above, low + QUANTILE_WIDTH) - np.maximum(above - weights, low)
    return (np.maximum(inside, 0) * values).sum(axis=1) / QUANTILE_WIDTH
