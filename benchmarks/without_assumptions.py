"""The errors with the author left out, where scored runs have only the settings that their sources state.

python benchmarks/without_assumptions.py
"""

import csv
from dataclasses import replace

from dsv41sim.evidence.calibration import scores
from dsv41sim.evidence.calibration.refit import left_out_points
from dsv41sim.evidence.calibration.timing_fit import TimingFit
from dsv41sim.files import read_text
from dsv41sim.timing.published import RUNS_FILE, published_runs


def main() -> None:
    rows, runs = csv.DictReader(read_text(RUNS_FILE).splitlines()), []
    for run, row in zip(published_runs(), rows, strict=True):
        stated = dict(word.partition("=")[::2] for word in row["assumed"].split() if run.scored)
        runs.append(replace(run, fields={name: cell for name, cell in (run.fields | stated).items() if cell}))
    points = left_out_points(TimingFit(runs))
    for score in scores.scores(scores.scored(points), scores.intervals_without_each_author(points)):
        print(f"{score.metric}: {score.author_error:.1%}")


if __name__ == "__main__":
    main()
