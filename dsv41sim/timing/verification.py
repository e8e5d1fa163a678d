"""How many drafts are worth checking: DSpark's greedy over a step-time curve."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dsv41sim.moe.placement import Floats

# Step time against the rows that the target checks for each request, its own token included.
StepCurve = Callable[[Floats], Floats]

# How much drafts differ: a + b of the beta law of a draft's chance, small when most are near 0 or 1.
# Set on the gain of 5.4% that DeepSeek reports at 60 requests a rank (docs/speculation.md).
CONFIDENCE_CONCENTRATION = 4.0
SAMPLED_REQUESTS = 4000
POINTS_PER_DRAFT = 50


@dataclass(frozen=True)
class Round:
    """One step of a request: drafts checked, tokens gained with the model's own, and its time."""

    drafts: float
    tokens: float
    step_ms: float

    @property
    def tpot_ms(self) -> float:
        return self.step_ms / self.tokens


def greedy_round(rates: tuple[float, ...], step_ms: StepCurve) -> Round:
    """DSpark: take the batch's drafts likeliest first, and stop where tokens per ms peak."""
    drafts, tokens = best_first_yield(rates)
    times = step_ms(1 + drafts)
    best = (tokens / times).argmax()
    return Round(float(drafts[best]), float(tokens[best]), float(times[best]))


@lru_cache(maxsize=64)
def best_first_yield(rates: tuple[float, ...]) -> tuple[Floats, Floats]:
    """Mean drafts checked a request, and the tokens a step that the likeliest such drafts give."""
    means = np.clip(rates, 1e-9, 1 - 1e-9)
    shape = (SAMPLED_REQUESTS, len(rates))
    hits, misses = CONFIDENCE_CONCENTRATION * np.array([means, 1 - means])
    chances = np.random.default_rng(0).beta(hits, misses, shape)
    survival = chances.cumprod(axis=1)
    # Remove the sampling error, so that checking every draft gives the stated length exactly.
    survival *= means.cumprod() / np.maximum(survival.mean(axis=0), 1e-300)
    gained = np.append(0, np.sort(survival, axis=None)[::-1].cumsum()) / SAMPLED_REQUESTS
    tokens = 1 + gained[:: SAMPLED_REQUESTS // POINTS_PER_DRAFT]
    return np.linspace(0, len(rates), len(tokens)), tokens
