"""Speculative decoding: how many tokens a step yields."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from operator import mul

import numpy as np

from dsv41sim import files
from dsv41sim.errors import InputError, unknown

DEFAULT_ACCEPTANCE = "thinking"
POWER_STEPS = 2**40  # in each unit of the logarithm of the power that is searched for


@cache
def measured_lengths() -> dict[str, dict[str, list[float]]]:
    """Measured tokens per step at 1, 2, ... drafts, by drafter and kind of traffic."""
    return files.read_yaml(files.DATA / "models/measured/acceptance.yaml")["accept_lengths"]


def measured_rates(name: str = DEFAULT_ACCEPTANCE, drafter: str | None = None) -> tuple[float, ...]:
    """Conditional acceptance rates behind one of the measured curves."""
    curves = measured_lengths()[drafter or "dspark"]
    if name not in curves:
        raise unknown("acceptance", name, curves)
    return conditional_rates(np.diff([1, *curves[name]]).tolist())


def tokens_per_step(rates: Sequence[float]) -> float:
    """The model's own token, plus each draft's chance that it and all before it are accepted."""
    return 1 + sum(accumulate(rates, mul))


@cache
def accept_length(draft_tokens: int, drafter: str | None = None) -> float:
    """Tokens per step by default, the model's own included."""
    return tokens_per_step(position_rates(draft_tokens, base=measured_rates(drafter=drafter)))


@lru_cache(maxsize=256)
def position_rates(
    draft_tokens: int, accept_length: float | None = None, base: tuple[float, ...] | None = None
) -> tuple[float, ...]:
    """Each draft's chance of acceptance given those before it.

    The rates are `base` (by default the measured ones), with the last repeated as far as needed.
    A stated `accept_length` raises them all to the one power that yields it.
    """
    base = base or measured_rates()
    rates = np.array((base + base[-1:] * draft_tokens)[:draft_tokens])
    if accept_length is None:
        return tuple(rates.tolist())
    if not 1 <= accept_length <= draft_tokens + 1:
        raise InputError(
            f"accept_length counts the model's own token, so with {draft_tokens} draft tokens it "
            f"is from 1 to {draft_tokens + 1}, not {accept_length:g}."
        )
    rates = rates.clip(1e-6, 1 - 1e-6)  # no power moves a rate of exactly 0 or 1

    def scaled(step: int) -> list[float]:
        return (rates ** np.exp(-step / POWER_STEPS)).tolist()

    steps = range(-40 * POWER_STEPS, 40 * POWER_STEPS)
    found = bisect_left(steps, accept_length, key=lambda step: tokens_per_step(scaled(step)))
    return tuple(scaled(steps.start + found))


@lru_cache(maxsize=256)
def overshoot_tokens(draft_tokens: int, accept_length: float) -> float:
    """The mean tokens that an answer's last step yields past its end."""
    if not draft_tokens:
        return 0.0
    survival = np.cumprod([1, *position_rates(draft_tokens, accept_length)])
    mean_square = float(survival @ (2 * np.arange(draft_tokens + 1) + 1))
    return (mean_square - accept_length) / (2 * accept_length)


def conditional_rates(survival: Sequence[float]) -> tuple[float, ...]:
    """From each draft's chance that it and all before it are accepted, as engines log it."""
    pairs = pairwise([1.0, *survival])
    return tuple(after / before if before else 0.0 for before, after in pairs)
