"""Error of `fit` on published start-up figures, and the CPU time of one memory prediction."""

import csv
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from dsv41sim.files import DATA
from dsv41sim.memory.budget import logged_tokens, memory
from dsv41sim.memory.resolve import resolve
from dsv41sim.memory.startup import runnable
from dsv41sim.report.view import Table, as_text
from dsv41sim.spec.scenario import Scenario

GIB = 2**30
COLUMNS = ["Server", "Verdict right", "Weights, %", "KV, % of GPU", "Tokens given the pool, %", "Tokens, %"]


def published():
    with open(DATA / "hardware/published_memory.csv", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            yield row, Scenario.parse({k: v for k, v in row.items() if v and k in Scenario.model_fields})


def errors(row, scenario):
    """The verdict, then errors in per cent; None where nothing was published."""
    deployment = resolve(scenario)
    found = memory(deployment)
    weights, pool, tokens = (float(row[key] or 0) for key in ("weights_gib", "kv_gib", "logged_tokens"))
    return [
        found.fits == (row["started"] == "yes") if row["started"] else None,
        100 * (found.weights_bytes / GIB / weights - 1) if weights else None,
        100 * (found.kv_bytes - pool * GIB) / deployment.gpu.memory_bytes if pool else None,
        100 * (logged_tokens(deployment, pool * GIB) / tokens - 1) if tokens and pool else None,
        100 * (found.logged_kv_tokens / tokens - 1) if tokens and not pool else None,
    ]


def main():
    rows = {"yes": [], "no": []}
    for row, scenario in published():
        right, *figures = errors(row, scenario)
        shown = [None if x is None else f"{x:+.2f}" for x in figures]
        rows[row["set_constants"]].append([row["label"], right, *shown])
    print(as_text([Table(COLUMNS, rows["yes"], "Set the constants"), Table(COLUMNS, rows["no"], "Set none")]))
    scenarios = [
        Scenario(gpu=gpu, engine=engine, tp=tp, ep=tp, draft_tokens=drafts, input_tokens=8192)
        for gpu in ("h100", "h200", "b200", "b300")
        for engine in ("vllm", "sglang")
        for tp in (2, 4, 8)
        for drafts in (0, 5)
    ]
    for _ in range(2):  # the first pass fills the caches
        start = time.process_time()
        for scenario in scenarios * 20:
            runnable(scenario)
    print(f"\nrunnable: {(time.process_time() - start) / len(scenarios) / 20 * 1e3:.2f} ms of CPU a call")


if __name__ == "__main__":
    main()
