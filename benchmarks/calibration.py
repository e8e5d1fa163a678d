"""How much three runs of a series improve the prediction of its other runs.

The constants are first fitted without the series' author. Its first, middle and last runs calibrate them.
"""

from functools import cache

import numpy as np

from dsv41sim.evidence.calibration import user_fit as calibration
from dsv41sim.evidence.calibration.timing_fit import TimingFit
from dsv41sim.memory.startup import runnable
from dsv41sim.report.view import Table, as_text, percent
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import with_traffic
from dsv41sim.timing.published import published_runs

MIN_RUNS = 5


@cache
def constants_without(author: str) -> dict[str, dict[str, float]]:
    return TimingFit([run for run in published_runs() if run.author != author]).constants()


def errors_on_the_rest(series: str) -> np.ndarray:
    """(before, after) for each figure of the runs that did not calibrate."""
    own = [run for run in published_runs() if run.series == series and run.scored]
    without = constants_without(own[0].author)
    started = [runnable(with_traffic(Scenario.parse(run.fields))) for run in own]
    regression = calibration.regression_for(started, [run.measured for run in own], without)
    used = np.isin(regression.runs, [0, len(own) // 2, len(own) - 1])
    logs = calibration.solve(regression, used)
    return np.abs(np.expm1([regression.errors(0 * logs), regression.errors(logs)])).T[~used]


if __name__ == "__main__":
    names = [run.series for run in published_runs() if run.scored and run.build == "stock"]
    errors = {
        name: errors_on_the_rest(name) for name in dict.fromkeys(names) if names.count(name) >= MIN_RUNS
    }
    errors["all"] = np.concatenate(list(errors.values()))
    rows = [[name, len(pairs), *map(percent, pairs.mean(axis=0))] for name, pairs in errors.items()]
    print(as_text([Table(["Series", "Figures", "Before", "After"], rows)]))
