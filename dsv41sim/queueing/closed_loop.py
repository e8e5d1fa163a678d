"""A fixed number of clients, each sending a request when its last one ends."""

from dataclasses import replace
from typing import Any

import numpy as np

from dsv41sim.queueing.load import QUANTILES, Load, Steady
from dsv41sim.queueing.scattered import scattered
from dsv41sim.queueing.waves import burst, repeated
from dsv41sim.timing.batch import Batch
from dsv41sim.timing.step import StepModel

QUANTILE_WIDTH = 0.1  # a pooled quantile is the mean over this share of the requests


def in_waves(steps: StepModel, load: Load) -> Any:
    """Whether all answers take the same number of steps, so that requests stay together."""
    return (steps.drafting.draft_tokens == 0) & (load.varied == 0)


def closed(steps: StepModel, load: Load) -> Steady:
    """The lasting load or, with `requests`, a benchmark's whole run."""
    if not np.any(load.requests):
        return lasting(steps, load)
    requests = np.where(load.requests > 0, load.requests, np.inf)
    load = replace(load, concurrency=np.minimum(load.concurrency, requests))
    later, ends = lasting(steps, load), burst(steps, load)
    share = load.concurrency / requests
    return replace(
        later,
        ttft_quantiles_ms=_pooled(ends.ttft_quantiles_ms, later.ttft_quantiles_ms, share),
        tpot_quantiles_ms=_pooled(ends.tpot_quantiles_ms, later.tpot_quantiles_ms, share),
        ttft_mean_ms=share * ends.ttft_mean_ms + (1 - share) * later.ttft_mean_ms,
        tpot_mean_ms=share * ends.tpot_mean_ms + (1 - share) * later.tpot_mean_ms,
        request_rate=1 / (share / ends.request_rate + (1 - share) / later.request_rate),
    )


def lasting(steps: StepModel, load: Load) -> Steady:
    together = in_waves(steps, load)
    if np.all(together):
        return repeated(steps, load)
    if not np.any(together):
        return scattered(steps, load)
    return _where(together, repeated(steps, load), scattered(steps, load))


def _where(mask: Any, chosen: Any, other: Any) -> Any:
    """`np.where` over the fields of two records."""
    if isinstance(chosen, Steady | Batch):
        parts = vars(chosen).items()
        return type(chosen)(**{name: _where(mask, part, getattr(other, name)) for name, part in parts})
    return None if chosen is None else np.where(mask, chosen, other)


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
