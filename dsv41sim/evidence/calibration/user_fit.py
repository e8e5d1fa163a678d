"""Fitting a few corrections to a user's own runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dsv41sim.evidence.calibration.regression import Regression, Unknown
from dsv41sim.memory.startup import Started
from dsv41sim.timing.constants import Scoped, constants

# What most often differs between two sites, and by how much (a standard deviation of the logarithm).
SPREADS = {
    "launch": 0.3,
    "memory": 0.15,
    "compute": 0.3,
    "indexer_rate": 0.3,
    "scan_tile_rows": 0.7,
    "live_prefill": 0.2,
    "step_ms": 0.5,
    "request_step_us": 0.7,
    "stream_row_us": 0.7,
    "eager_layer_us": 0.5,
    "piecewise_share": 0.5,
    "mixed_step_ms": 0.5,
    "request_ms": 0.6,
    "prompt_token_us": 0.4,
    "inflight_steps": 0.5,
    "wave_steps": 0.7,
    "acceptance_spread": 0.6,
}
UNKNOWNS = [Unknown("all", name, spread) for name, spread in SPREADS.items()]
# A user's runs share one set-up, so they agree with each other better than published ones do.
OWN_RUN_WEIGHT = 4.0


def regression_for(
    started: Sequence[Started], measured: Sequence[Mapping[str, float]], scoped: Scoped | None = None
) -> Regression:
    """Corrections to the fitted constants, or to `scoped`."""
    start = constants([deployment for deployment, _ in started], scoped)
    return Regression(started, measured, UNKNOWNS, start)


def solve(regression: Regression, used: Any = True) -> Any:
    """The logarithms of the corrections, from the measurements marked in `used`."""
    return regression.solve(OWN_RUN_WEIGHT * used * np.ones(len(regression.measured)))


def factors(logs: Any) -> dict[str, float]:
    return {name: float(f"{factor:.4g}") for name, factor in zip(SPREADS, np.exp(logs), strict=True)}
