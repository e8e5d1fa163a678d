"""The error of `estimate` on a table of runs, by model: python benchmarks/other_runs.py RUNS.csv

Each row holds scenario fields and measurements. Its `scored` column names the measurements that count.
"""

import sys
from collections import defaultdict

import numpy as np

import dsv41sim
from dsv41sim.report.view import Table, as_text, percent

if __name__ == "__main__":
    found = defaultdict(list)
    for case in dsv41sim.estimate(cases=sys.argv[1]).cases:
        for metric in case.input["scored"].split():
            if case.result is None or not case.result.fits:
                raise SystemExit(f"{case.label} has no estimate: {case.error or case.result.reason}")
            measured, (low, high) = float(case.input[metric]), case.result.intervals[metric]
            error = abs(getattr(case.result, metric) / measured - 1)
            found[case.result.scenario.model, metric].append((error, low <= measured <= high))
    rows = []
    for key, pairs in sorted(found.items()):
        errors, inside = np.array(pairs).T
        rows.append([*key, len(pairs), *map(percent, (errors.mean(), np.median(errors), inside.mean()))])
    print(as_text([Table(["Model", "Figure", "Count", "Mean error", "Median", "Inside the interval"], rows)]))
