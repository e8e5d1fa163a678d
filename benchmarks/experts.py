"""CPU time of expert placement and of the load tables.

Run: python benchmarks/experts.py [COUNTS]. Without a counts file, 40 layers of the default skew are used.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from dsv41sim.moe.load import expert_load, sample_load
from dsv41sim.moe.placement import imbalance, place
from dsv41sim.moe.popularity import drifted, popularity
from dsv41sim.report.view import Table, as_text


def cpu_ms(call: Callable[[], object], repeats: int = 5) -> float:
    start = time.process_time()
    for _ in range(repeats):
        call()
    return 1e3 * (time.process_time() - start) / repeats


def main() -> None:
    if len(sys.argv) > 1:
        loads = popularity(sys.argv[1], 384)
    else:
        loads = drifted(np.tile(popularity("real", 384), (40, 1)), np.random.default_rng(0))
    rows = []
    for gpus in (8, 32, 64):
        for redundant in (0, 64):
            even = imbalance(loads, place(loads, gpus, redundant))
            load = expert_load("real", 384, 6, gpus, redundant)
            rows.append(
                [
                    gpus,
                    redundant,
                    f"{even.mean():.4f}",
                    f"{even.max():.4f}",
                    cpu_ms(partial(place, loads, gpus, redundant)),
                    cpu_ms(partial(sample_load, "real", popularity("real", 384), 6, gpus, redundant), 50),
                    1e3 * cpu_ms(partial(load.distinct, 100.0, 6), 10_000),
                ]
            )
    print(as_text([Table(["GPUs", "Copies", "Mean", "Worst", "Place ms", "Tables ms", "Look-up us"], rows)]))


if __name__ == "__main__":
    main()
