"""How many decode steps each answer takes under speculation."""

from functools import lru_cache
from statistics import NormalDist

import numpy as np

from dsv41sim.readers.traces.trace import Floats, Ints
from dsv41sim.simulation.pool import WorkerPool
from dsv41sim.timing.speculation import position_rates

STRATA = 1000
WIDTHS = np.linspace(0, 2, 201)  # standard deviations of a logarithm


def decode_steps(pool: WorkerPool, output_tokens: Ints, clients: int | None, seed: int) -> Ints:
    """Steps after each first token. Accepted drafts are a renewal process, drawn at its normal limit."""
    drafts, later = pool.deployment.scenario.draft_tokens, output_tokens - 1
    if not drafts:
        return later
    rng, mean = np.random.default_rng(seed), float(pool.steps.accept_length)
    survival = np.cumprod([1.0, *position_rates(drafts, mean)])  # of reaching 1, 2, ... tokens
    square = float((survival * (2 * np.arange(drafts + 1) + 1)).sum())
    unused = (square - mean) / (2 * mean)  # the last step's tokens past the answer's end
    if pool.deployment.scenario.shared_acceptance:
        return np.minimum(np.rint((later + unused) / mean), later).astype(np.int64)
    deviation = np.sqrt(later * max(square - mean**2, 0) / mean**3)
    # Some answers are harder to draft than others. The constant is fitted to servers under lasting
    # load, so as in `estimate` it fades for a lone client and is left out of a burst.
    company = 1.0 if clients is None else (1 - 1 / clients) * (clients < len(later))
    spread = company * float(pool.steps.constants.acceptance_spread[0])
    per_token = _steps_per_token(1 / mean, 1 / (drafts + 1), spread, _even_normal(rng, len(later)))
    steps = (later + unused) * per_token + deviation * _even_normal(rng, len(later))
    return np.clip(np.rint(steps), np.ceil(later / (drafts + 1)), later).astype(np.int64)


@lru_cache(maxsize=256)
def slow_answers(drafts: int, accept_length: float, spread: float, quantile: float) -> float:
    """The steps that a long answer at this quantile takes, over those of the median one."""
    if not drafts:
        return 1.0
    per_token = _steps_per_token(1 / accept_length, 1 / (drafts + 1), spread, _normal_quantiles(STRATA))
    return accept_length * float(np.quantile(per_token, quantile))


def _steps_per_token(median: float, least: float, spread: float, normal: Floats) -> Floats:
    """Log-normal above the least and at most 1, as wide as puts the mean `spread` above the median."""

    def drawn(width: float, quantiles: Floats) -> Floats:
        return np.minimum(least + (median - least) * np.exp(width * quantiles), 1)

    means = np.maximum.accumulate([drawn(width, normal[:STRATA]).mean() for width in WIDTHS])
    return drawn(WIDTHS[np.abs(means - median * (1 + spread)).argmin()], normal)


def _even_normal(rng: np.random.Generator, count: int) -> Floats:
    """Normal quantiles in random order, so that a short run's median does not hang on the seed."""
    strata = min(count, STRATA)
    return rng.permuted(np.tile(_normal_quantiles(strata), (-(-count // strata), 1)), axis=1).ravel()[:count]


@lru_cache(maxsize=4)
def _normal_quantiles(strata: int) -> Floats:
    return np.array([NormalDist().inv_cdf((stratum + 0.5) / strata) for stratum in range(strata)])
