"""Fitting time constants to measured runs: robust least squares in logarithms, with priors."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.memory.startup import Started
from dsv41sim.queueing.predict import Predictor
from dsv41sim.timing.constants import Constants, scopes

# How far two honest runs of one set-up differ. A larger miss counts linearly, not squared.
NOISE = {"step_ms": 0.04, "tpot_ms": 0.05, "output_tok_s": 0.05, "input_tok_s": 0.05, "ttft_ms": 0.12}
NUDGE = 0.01
MAX_ITERATIONS = 30
REWEIGHTINGS = 4
TOLERANCE = 2e-4


class Unknown(NamedTuple):
    """A factor on one constant in one scope. Its logarithm has a normal prior around 0."""

    scope: str
    name: str
    spread: float


class Regression:
    """Measurements, and the factors that may move the constants `start` to meet them."""

    def __init__(
        self,
        started: Sequence[Started],
        measured: Sequence[Mapping[str, float]],
        unknowns: Sequence[Unknown],
        start: Constants,
        own_scopes: Sequence[str] | None = None,
    ) -> None:
        self.unknowns = unknowns
        self.runs = np.array([run for run, figures in enumerate(measured) for _ in figures])
        self.metrics = np.array([metric for figures in measured for metric in figures])
        self.measured = np.array([value for figures in measured for value in figures.values()])
        self._noise = np.array([NOISE[metric] for metric in self.metrics])
        self._spreads = np.array([unknown.spread for unknown in unknowns])
        self._log_start = np.log(np.array(start))  # (constant, run)
        self._moved = sorted({Constants._fields.index(unknown.name) for unknown in unknowns})
        self._constant = np.array([Constants._fields.index(unknown.name) for unknown in unknowns])
        own_scopes = own_scopes or [""] * len(started)
        within = [(*scopes(d), own) for (d, _), own in zip(started, own_scopes, strict=True)]
        self._applies = np.array([[u.scope in names for names in within] for u in unknowns], dtype=float)
        self._predictor = Predictor(started)
        self._nudged = Predictor([*started] * len(self._moved))  # one copy for each derivative

    def _log_constants(self, logs: Any) -> Any:
        found = self._log_start.copy()
        np.add.at(found, self._constant, logs[:, None] * self._applies)
        return found

    def _errors(self, predictor: Predictor, log_constants: Any) -> Any:
        figures = predictor.figures(Constants(*np.exp(log_constants)))
        table = np.array([figures[metric] for metric in NOISE]).reshape(
            len(NOISE), -1, self._applies.shape[1]
        )
        rows = [list(NOISE).index(metric) for metric in self.metrics]
        return np.log(table[rows, :, self.runs].T / self.measured)

    def errors(self, logs: Any) -> Any:
        """log(predicted / measured) of each measurement, under factors with these logarithms."""
        return self._errors(self._predictor, self._log_constants(logs))[0]

    def _jacobian(self, logs: Any, errors: Any) -> Any:
        nudges = NUDGE * np.eye(len(Constants._fields))[:, self._moved, None]
        nudged = self._log_constants(logs)[:, None, :] + nudges
        slopes = (self._errors(self._nudged, nudged.reshape(len(nudged), -1)) - errors) / NUDGE
        return (slopes[np.searchsorted(self._moved, self._constant)] * self._applies[:, self.runs]).T

    def solve(self, weights: Any) -> Any:
        """The factors' logarithms, by damped Gauss-Newton steps. A weight of 0 leaves a measurement out."""

        def loss(trial: Any, errors: Any) -> float:
            misses = weights * np.sqrt(1 + (errors / self._noise) ** 2)
            return float(misses.sum() + ((trial / self._spreads) ** 2).sum() / 2)

        logs, damping = np.zeros(len(self.unknowns)), 10.0
        errors, precision = self.errors(logs), self._spreads**-2.0
        for _ in range(MAX_ITERATIONS):
            jacobian, before = self._jacobian(logs, errors), loss(logs, errors)
            trials = [(logs, errors, damping * 100)]
            for tried in (damping / 5, damping, damping * 10):
                step = np.zeros_like(logs)
                for _ in range(REWEIGHTINGS):
                    pull = weights / self._noise / np.hypot(self._noise, errors + jacobian @ step)
                    curvature = jacobian.T @ (pull[:, None] * jacobian) + np.diag((1 + tried) * precision)
                    step = -np.linalg.solve(curvature, jacobian.T @ (pull * errors) + logs * precision)
                trials.append((logs + step, self.errors(logs + step), tried))
            logs, errors, damping = min(trials, key=lambda trial: loss(*trial[:2]))
            if before - loss(logs, errors) < TOLERANCE * before:
                break

        return logs
