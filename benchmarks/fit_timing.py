"""Refit hardware/timing.yaml and hardware/left_out.csv from hardware/published_runs.csv."""

import dsv41sim
from dsv41sim.evidence.calibration.refit import refit

if __name__ == "__main__":
    refit(write=True)
    print(dsv41sim.accuracy())
