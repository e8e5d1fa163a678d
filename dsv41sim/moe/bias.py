"""The training-time bias balancer, with one bias for all tokens or one for each modality.

A token chooses the experts with the largest affinity, sqrt(softplus(logit)), plus bias. After each
step an expert's bias moves by a fixed amount: down if it was overloaded, up if not.

Drawing every token would take minutes. With hundreds of experts the score needed to be chosen is
nearly the same for each token, so an expert's rate is its chance of passing one shared bar.
"""

from dataclasses import dataclass

import numpy as np

from dsv41sim.moe.placement import Floats

# The update speed that the V4.1 report gives for both modalities.
BIAS_SPEED = 0.001
# Assumed: a logit is the expert's own offset plus logistic noise of variance 1.
NOISE_SCALE = 3**0.5 / np.pi
UNBIASED_BAR = 1.5
TOKENS_PER_STEP = 2**20


@dataclass(frozen=True)
class BiasRun:
    """Largest over mean expert load before each step, for each kind of token and for all."""

    text: Floats
    image: Floats
    total: Floats


def simulate_bias(rates: Floats, image_share: float, separate: bool, steps: int, seed: int = 0) -> BiasRun:
    """Balance `rates`, (text and image, experts): each expert's chance of being chosen unbiased."""
    rng = np.random.default_rng(seed)
    offsets = logit_offsets(rates)
    top_k = rates.sum(axis=1, keepdims=True)
    tokens = TOKENS_PER_STEP * np.array([[1 - image_share], [image_share]])
    bias = np.zeros_like(rates)
    bar = np.full((2, 1), UNBIASED_BAR)
    history = np.empty((steps, 3))
    for step in range(steps):
        rates, bar = biased_rates(offsets, bias, top_k, bar)
        expected = np.vstack([rates, (tokens * rates).sum(axis=0)])
        history[step] = expected.max(axis=1) / expected.mean(axis=1)
        counts = rng.poisson(tokens * rates)
        seen = counts if separate else counts.sum(axis=0, keepdims=True)
        bias += BIAS_SPEED * np.sign(seen.mean(axis=1, keepdims=True) - seen)
    return BiasRun(*history.T)


def logit_offsets(rates: Floats) -> Floats:
    """The mean logits at which experts are chosen at `rates` with no bias."""
    rates = rates.clip(1e-7, 1 - 1e-7)
    return _logit_for(np.array(UNBIASED_BAR)) + NOISE_SCALE * np.log(rates / (1 - rates))


def biased_rates(offsets: Floats, bias: Floats, top_k: Floats, bar: Floats) -> tuple[Floats, Floats]:
    """Choice rates under `bias`, and a better guess than `bar` of the score that top_k pass."""
    rates = 1 / (1 + np.exp((_logit_for(bar - bias) - offsets) / NOISE_SCALE))
    excess = rates.sum(axis=-1, keepdims=True) / top_k
    # Near the bar, the logit that is needed grows about 2 * bar times as fast as the score.
    return rates / excess, bar + np.log(excess) * NOISE_SCALE / (2 * UNBIASED_BAR)


def _logit_for(affinity: Floats) -> Floats:
    return np.log(np.expm1(affinity.clip(1e-6, 15) ** 2))
