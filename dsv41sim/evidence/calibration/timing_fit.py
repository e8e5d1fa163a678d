"""The fit of the time constants to the published runs, and its errors on runs left out of it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from dsv41sim.evidence.calibration.regression import Regression, Unknown
from dsv41sim.memory.startup import runnable
from dsv41sim.progress import tracked
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import with_traffic
from dsv41sim.timing.constants import Constants, constants
from dsv41sim.timing.published import PublishedRun, base_metric

# An author's runs share one machine and one build, so many of them count for little more than a few.
FIGURES_PER_AUTHOR = 8
INFORMAL_WEIGHT = 0.3
# A tuned fork is not the stock engine. Each gets factors of its own, which are fitted and then dropped.
FORK_SPREADS = {"launch": 0.4, "compute_overhead": 0.7, "eager_layer_us": 0.6}
# Priors that do not come from the runs: kernel timings on H100 and H200, launch times on Grace against x86,
# and the two tokenisers timed on a CPU. See docs/accuracy.md.
PRIORS: dict[str, dict[str, float]] = {
    "all": Constants._field_defaults,
    "humming experts": {"expert_unpack_rows": 1.55},
    "cutlass experts": {"expert_unpack_rows": 0.45},
    "grace": {"eager_layer_us": 1.4},
    "python tokeniser": {"prompt_token_us": 7.0},
}

# Which constants may differ in which scope, and by how much (a standard deviation of the logarithm).
SPREADS: dict[str, dict[str, float]] = {
    "all": dict.fromkeys(Constants._fields, 0.6)
    | {"prompt_token_us": 0.1, "engram_read_us": 1.2, "network_call_us": 1.0},
    "vllm": {"compute_overhead": 0.5, "memory_overhead": 0.5, "launch": 0.2, "stream_row_us": 1.0},
    "sglang": {"eager_layer_us": 0.6},
    "deepinfer": {"eager_layer_us": 0.6},
    "python tokeniser": {"prompt_token_us": 0.4},
    "hopper": {"launch": 0.5, "compute_overhead": 0.7, "indexer_overhead": 0.7},
    "ampere": {"launch": 0.7},
    "blackwell-workstation": {"launch": 0.7, "allreduce_launch": 1.2, "link_overhead": 1.0},
    "amd": {"launch": 0.7, "compute_overhead": 1.5},
    "grace": {"eager_layer_us": 0.4},
    "humming experts": {"expert_unpack_rows": 0.7},
    "cutlass experts": {"expert_unpack_rows": 0.7},
    "triton dense": {"dense_unpack_gb_s": 2.0},
    "launch week": {"launch": 0.5, "allgather_launch": 1.2},
    "earlier models": {"launch": 0.6, "compute_overhead": 0.7},
}


class TimingFit:
    def __init__(self, runs: Sequence[PublishedRun]) -> None:
        started = [runnable(with_traffic(Scenario.parse(run.fields))) for run in runs]
        self._shared = [Unknown(scope, *item) for scope, table in SPREADS.items() for item in table.items()]
        forks = [f"{run.author} {run.fields['engine']}" if run.build == "tuned fork" else "" for run in runs]
        own = [Unknown(fork, *item) for fork in sorted({*forks} - {""}) for item in FORK_SPREADS.items()]
        start = constants([deployment for deployment, _ in started], PRIORS)
        self.regression = Regression(
            started, [run.measured for run in runs], self._shared + own, start, forks
        )
        # One of each for every measurement.
        self.runs = [runs[run] for run in self.regression.runs]
        self.deployments = [started[run][0] for run in self.regression.runs]
        self.weights = self._weights()
        self.logs = self.regression.solve(self.weights)
        self._tangent = self.regression.tangent(self.logs)

    def constants(self) -> dict[str, dict[str, float]]:
        found = {scope: dict(table) for scope, table in PRIORS.items()}
        for (scope, name, _), log in zip(self._shared, self.logs, strict=False):
            table = found.setdefault(scope, {})
            table[name] = float(f"{table.get(name, 1) * np.exp(log):.4g}")
        return found

    def left_out_errors(self, labels: Sequence[str], groups: Sequence[str], rounds: int) -> Any:
        """The log error of each measurement whose label is in `groups`, under a fit without that label."""
        errors = np.full(len(labels), np.nan)
        for group in tracked(groups, "Refitting"):
            out = np.array(labels) == group
            logs = self.regression.solve(self.weights * ~out, self._tangent, rounds)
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
