"""The fit of the time constants to the published runs, and its errors on runs left out of it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from dsv41sim.evidence.calibration.regression import Regression, Unknown
from dsv41sim.files import DATA, read_yaml
from dsv41sim.memory.startup import runnable
from dsv41sim.progress import tracked
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import with_traffic
from dsv41sim.timing.constants import Constants, constants
from dsv41sim.timing.published import PublishedRun, base_metric

# An author's runs share one machine and one build, so many of them count for little more than a few.
FIGURES_PER_AUTHOR = 12
INFORMAL_WEIGHT = 0.25
PRIORS_FILE = DATA / "hardware/timing_priors.yaml"


class TimingFit:
    def __init__(self, runs: Sequence[PublishedRun]) -> None:
        document = read_yaml(PRIORS_FILE)
        self._priors, self.shared = _priors(document)
        sites, own = _own_factors(runs, document)
        started = [runnable(with_traffic(Scenario.parse(run.fields))) for run in runs]
        start = constants([deployment for deployment, _ in started], self._priors)
        self.regression = Regression(started, [run.measured for run in runs], self.shared + own, start, sites)
        # One of each for every measurement.
        self.runs = [runs[run] for run in self.regression.runs]
        self.deployments = [started[run][0] for run in self.regression.runs]
        self.weights = self._weights()
        self.logs = self.regression.solve(self.weights)
        self._tangent = self.regression.tangent(self.logs)

    def constants(self) -> dict[str, dict[str, float]]:
        found = {scope: dict(table) for scope, table in self._priors.items()}
        for (scope, name, _), log in zip(self.shared, self.logs, strict=False):
            found[scope][name] = float(f"{found[scope][name] * np.exp(log):.4g}")
        return found

    def left_out_errors(self, labels: Sequence[str], groups: Sequence[str], tangents: int) -> Any:
        """The log error of each measurement whose label is in `groups`, under a fit without that label."""
        errors = np.full(len(labels), np.nan)
        for group in tracked(groups, "Refitting"):
            out = np.array(labels) == group
            logs = self.regression.solve(self.weights * ~out, self._tangent, tangents)
            logs = np.where(np.arange(len(logs)) < len(self.shared), logs, 0)  # as they are stored
            errors[out] = self.regression.errors(logs)[out]
        return errors

    def _weights(self) -> Any:
        kinds = [
            (run.author, run.scored, run.build, run.fields["engine"], base_metric(metric))
            for run, metric in zip(self.runs, self.regression.metrics, strict=True)
        ]
        counts = Counter(kinds)
        shares = np.array([FIGURES_PER_AUTHOR / (FIGURES_PER_AUTHOR + counts[kind]) for kind in kinds])
        return shares * np.array([1 if run.scored else INFORMAL_WEIGHT for run in self.runs])


def _own_factors(runs: Sequence[PublishedRun], document: dict[str, Any]) -> tuple[list[str], list[Unknown]]:
    """Each run's own scope, which is its tuned fork or else its author's host, and their unknowns."""
    sites, spreads = [], {}
    for run in runs:
        is_fork = run.build == "tuned fork"
        sites.append(f"{run.author}'s {run.fields['engine'] if is_fork else 'host'}")
        spreads[sites[-1]] = document["fork_spreads" if is_fork else "host_spreads"]
    return sites, [Unknown(site, *item) for site in sorted(spreads) for item in spreads[site].items()]


def _priors(document: dict[str, Any]) -> tuple[dict[str, dict[str, float]], list[Unknown]]:
    """The constants that the fit starts from, by scope, and those of them that it may move."""
    scopes = dict(document["scopes"])
    scopes["all"] = dict.fromkeys(Constants._fields, (1, document["spread"])) | scopes["all"]
    priors = {scope: {name: prior for name, (prior, _) in table.items()} for scope, table in scopes.items()}
    priors["all"] = {name: priors["all"][name] * value for name, value in Constants._field_defaults.items()}
    unknowns = [
        Unknown(scope, name, spread)
        for scope, table in scopes.items()
        for name, (_, spread) in table.items()
        if spread
    ]
    return priors, unknowns
