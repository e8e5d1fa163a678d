"""Fitting time constants to measured runs: robust least squares in logarithms, with priors."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.memory.startup import Started
from dsv41sim.queueing.predict import Predictor
from dsv41sim.timing.constants import Constants, scopes
from dsv41sim.timing.published import base_metric

# How far two honest runs of one set-up differ. A larger miss counts linearly, not squared.
NOISE = {"step_ms": 0.04, "tpot_ms": 0.05, "output_tok_s": 0.05, "ttft_ms": 0.12}
NUDGE = 0.03
MAX_ROUNDS = 12
MAX_MOVE = 0.7  # of a logarithm in one round: about as far as the slopes hold
STEP_SHARES = (1, 0.5, 0.2)
TOLERANCE = 1e-3


class Unknown(NamedTuple):
    """A factor on one constant in one scope. Its logarithm has a normal prior around 0."""

    scope: str
    name: str
    spread: float


class Tangent(NamedTuple):
    """The errors and their slopes, (measurement, unknown), at some logarithms of the unknowns."""

    logs: Any
    errors: Any
    slopes: Any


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
        self._names, self._name_places = np.unique(self.metrics, return_inverse=True)
        self._noise = np.array([NOISE[base_metric(metric)] for metric in self.metrics])
        self._spreads = np.array([unknown.spread for unknown in unknowns])
        self._log_start = np.log(np.array(start))  # (constant, run)
        self._constant = np.array([Constants._fields.index(unknown.name) for unknown in unknowns])
        own_scopes = own_scopes or [""] * len(started)
        within = [(*scopes(d), own) for (d, _), own in zip(started, own_scopes, strict=True)]
        self._applies = np.array([[u.scope in names for names in within] for u in unknowns], dtype=float)
        self._moved = np.unique(self._constant)
        self._predictor = Predictor(started)
        self._nudged = Predictor([*started] * len(self._moved))  # one copy for each derivative

    def errors(self, logs: Any) -> Any:
        """log(predicted / measured) of each measurement, under factors with these logarithms."""
        return self._errors(self._predictor, self._log_constants(logs))[0]

    def tangent(self, logs: Any) -> Tangent:
        """A run has one value of each constant, so one nudge of it gives the slopes of all its scopes."""
        errors, nudges = self.errors(logs), NUDGE * np.eye(len(Constants._fields))[:, self._moved, None]
        nudged = self._log_constants(logs)[:, None, :] + nudges
        slopes = (self._errors(self._nudged, nudged.reshape(len(nudged), -1)) - errors) / NUDGE
        slopes = slopes[np.searchsorted(self._moved, self._constant)] * self._applies[:, self.runs]
        return Tangent(logs, errors, slopes.T)

    def solve(self, weights: Any, tangent: Tangent | None = None, tangents: int = MAX_ROUNDS) -> Any:
        """The factors' logarithms. A weight of 0 leaves a measurement out.

        Slopes are dear. Each round solves the whole problem on one tangent and checks it on the model,
        and after so many `tangents` the last slopes are kept.
        """
        tangent = tangent or self.tangent(np.zeros(len(self.unknowns)))
        for done in range(1, MAX_ROUNDS + 1):
            before = self._loss(weights, tangent.logs, tangent.errors)
            tangent = self._descend(weights, tangent, before)
            if before - self._loss(weights, tangent.logs, tangent.errors) <= TOLERANCE * before:
                break
            if done < tangents:
                tangent = self.tangent(tangent.logs)
        return tangent.logs

    def _descend(self, weights: Any, tangent: Tangent, before: float) -> Tangent:
        from scipy.optimize import minimize

        def loss_and_gradient(move: Any) -> tuple[float, Any]:
            logs, errors = tangent.logs + move, tangent.errors + tangent.slopes @ move
            pull = weights * errors / self._noise / np.hypot(self._noise, errors)
            return self._loss(weights, logs, errors), pull @ tangent.slopes + logs / self._spreads**2

        for share in STEP_SHARES:
            bounds = [(-share * MAX_MOVE, share * MAX_MOVE)] * len(self.unknowns)
            move = minimize(loss_and_gradient, 0 * tangent.logs, jac=True, bounds=bounds, method="L-BFGS-B").x
            logs = tangent.logs + share * move
            if self._loss(weights, logs, errors := self.errors(logs)) < before:
                return Tangent(logs, errors, tangent.slopes)
        return tangent

    def _loss(self, weights: Any, logs: Any, errors: Any) -> float:
        misses = np.hypot(1, errors / self._noise) - 1
        return float(weights @ misses + ((logs / self._spreads) ** 2).sum() / 2)

    def _log_constants(self, logs: Any) -> Any:
        found = self._log_start.copy()
        np.add.at(found, self._constant, logs[:, None] * self._applies)
        return found

    def _errors(self, predictor: Predictor, log_constants: Any) -> Any:
        """(copy of the runs, measurement)"""
        figures = predictor.figures(Constants(*np.exp(log_constants)))
        table = np.array([figures[name].reshape(-1, self._applies.shape[1]) for name in self._names])
        return np.log(table[self._name_places, :, self.runs].T / self.measured)
