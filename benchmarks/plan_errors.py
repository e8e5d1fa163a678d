"""Fit how the closed form's errors go together, for dsv41sim/planning/corrections.py.

python benchmarks/plan_errors.py [--plans 120]

The plans are seeded apart from those that `benchmarks/plans.py` checks.
"""

import argparse
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.optimize import minimize

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.plans import random_case
from dsv41sim import plan
from dsv41sim.planning import corrections
from dsv41sim.planning.corrections import LEAST_NOISE, TRUSTED_REPLAYS, UNLIKENESS, Corrections

FIRST_SEED = 10_000
PULL = 1.0  # on each logarithm towards the present figure, for the differences that few plans meet


def replays_of(seed: int) -> Corrections | None:
    """What a search has seen by its end. Every fourth compares two GPUs."""
    fields, limits = random_case(seed)
    if seed % 4 == 0:
        fields["gpu"] += ",b200"
    made, after = [], Corrections.after
    with patch.object(Corrections, "after", lambda *given: made.append(after(*given)) or made[-1]):
        plan(**fields, **limits, top=4)
    return made[-1] if made else None


def fit(searches: list[Corrections], column: int) -> np.ndarray:
    """The likeliest bias, spread and unlikenesses. Each search has a scale of its own."""
    start = np.log([corrections.SPREAD[column], *(each[column] + 1e-3 for each in UNLIKENESS.values())])

    def misfit(values: np.ndarray) -> float:
        bias, (spread, *weights) = values[0], np.exp(values[1:])
        total = PULL * ((values[1:] - start) ** 2).sum() / 2
        for each in searches:
            known = ~np.isnan(each.errors[:, column])
            seen, noise = each.seen[known], each.noise[known, column]
            errors = each.errors[known, column] - bias
            likeness = np.exp(-np.minimum(np.abs(seen[:, None] - seen), 1) @ weights)
            covariance = spread**2 * likeness + np.diag((LEAST_NOISE * spread) ** 2 + noise**2)
            surprise = errors @ np.linalg.solve(covariance, errors) / TRUSTED_REPLAYS
            total += (
                np.linalg.slogdet(covariance)[1] + (TRUSTED_REPLAYS + len(errors)) * np.log1p(surprise)
            ) / 2
        return total

    found = minimize(misfit, [0, *start], method="L-BFGS-B").x
    return np.array([found[0], *np.exp(found[1:])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plans", type=int, default=120)
    seeds = range(FIRST_SEED, FIRST_SEED + parser.parse_args().plans)
    searches = list(filter(None, map(replays_of, seeds)))
    print(f"{sum(len(each.seen) for each in searches)} replays of {len(searches)} searches")
    for name, row in zip(
        ["BIAS", "SPREAD", *UNLIKENESS], np.transpose([fit(searches, i) for i in range(2)]), strict=True
    ):
        print(f'"{name}": {tuple(row.round(2).tolist())},')


if __name__ == "__main__":
    main()
