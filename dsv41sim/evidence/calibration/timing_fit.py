"""The fit of the time constants to the published runs, and its errors on runs left out of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dsv41sim.evidence.calibration.regression import Regression, Unknown
from dsv41sim.memory.startup import runnable
from dsv41sim.progress import tracked
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import with_traffic
from dsv41sim.timing.constants import Constants, constants
from dsv41sim.timing.published import PublishedRun

INFORMAL_WEIGHT = 0.2
# Each series has a build and settings of its own. These are fitted too, so that they do not bend the
# constants, and are then dropped.
QUIRKS = {"launch": 0.15, "compute": 0.15, "memory": 0.07, "eager_layer_us": 0.3}
INFORMAL_QUIRKS = 2
GUESSES = {"all": Constants._field_defaults}

# Which constants may differ in which scope, and by how much (a standard deviation of the logarithm).
_ENGINE = (
    dict.fromkeys(("compute", "memory"), 0.12)
    | dict.fromkeys(("launch", "allreduce_launch", "alltoall_launch"), 0.35)
    | dict.fromkeys(("step_ms", "draft_ms"), 0.6)
    | dict.fromkeys(("request_ms", "inflight_steps"), 0.3)
    | dict.fromkeys(("stream_row_us", "eager_layer_us"), 1.2)
)
_GENERATION = dict.fromkeys(("launch", "compute", "indexer_rate"), 0.7)
# Kernel timings stand behind the efficiencies, so those are held closer to their guesses.
_HELD = ("_memory", "_compute", "_rate", "wave_share", "wave_steps", "stream_rows")
SPREADS: dict[str, dict[str, float]] = {
    "all": {
        name: 0.25 if name.endswith(_HELD) else 0.7
        for name in Constants._fields
        if name not in ("memory", "compute")
    },
    "vllm": _ENGINE | {"mixed_step_ms": 1.2, "live_prefill": 0.25},
    "sglang": _ENGINE | {"wave_share": 0.6},
    "deepinfer": _ENGINE | {"engram_fetch_us": 1.5},
    "hopper": _GENERATION | {"scan_tile_rows": 1.3},
    "ampere": _GENERATION,
    "blackwell-workstation": _GENERATION | {"allreduce_launch": 1.2, "allreduce_rate": 0.6},
    "amd": _GENERATION,
    "cdna3": dict.fromkeys(("launch", "compute"), 0.35),
    "grace": {"eager_layer_us": 1.2, "piecewise_share": 0.7, "request_ms": 0.6},
    "earlier models on hopper": {"launch": 0.3, "compute": 0.5},
    "earlier models": {"launch": 0.6, "compute": 0.5, "memory": 0.25},
}
UNKNOWNS = [
    Unknown(scope, name, spread) for scope, table in SPREADS.items() for name, spread in table.items()
]


class TimingFit:
    def __init__(self, runs: Sequence[PublishedRun]) -> None:
        started = [runnable(with_traffic(Scenario.parse(run.fields))) for run in runs]
        start = constants([deployment for deployment, _ in started], GUESSES)
        quirks = [
            Unknown(series, name, spread * (1 if scored else INFORMAL_QUIRKS))
            for series, scored in dict.fromkeys((run.series, run.scored) for run in runs)
            for name, spread in QUIRKS.items()
        ]
        measured, own_scopes = [run.measured for run in runs], [run.series for run in runs]
        self.regression = Regression(started, measured, UNKNOWNS + quirks, start, own_scopes)
        self.runs = [runs[run] for run in self.regression.runs]  # one for each measurement
        self.weights = np.array([1 if run.scored else INFORMAL_WEIGHT for run in self.runs])
        self.logs = self.regression.solve(self.weights)

    def constants(self) -> dict[str, dict[str, float]]:
        found: dict[str, dict[str, float]] = {"all": dict(GUESSES["all"])}
        for (scope, name, _), log in zip(UNKNOWNS, self.logs, strict=False):
            table = found.setdefault(scope, {})
            table[name] = float(f"{table.get(name, 1) * np.exp(log):.4g}")
        return found

    def groups(self, by: str) -> list[str | None]:
        """Each measurement's `series` or `author`, where that has scored runs."""
        scored = {getattr(run, by) for run in self.runs if run.scored}
        return [name if (name := getattr(run, by)) in scored else None for run in self.runs]

    def left_out_errors(self, groups: Sequence[str | None]) -> Any:
        """Each measurement's log error under a fit without its group; NaN where it is in none."""
        errors, labels = np.full(len(groups), np.nan), np.array(groups)
        for group in tracked(dict.fromkeys(filter(None, groups)), "Refitting"):
            out = labels == group
            errors[out] = self.regression.errors(self.regression.solve(self.weights * ~out))[out]
        return errors
