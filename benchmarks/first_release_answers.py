"""Writes hardware/first_release_answers.csv: python benchmarks/first_release_answers.py CHECKOUT

CHECKOUT holds the first release (commit 9d8a4a0), whose time model this runs. A calibration of version 1 has
only factors on that model's constants. The table gives that model's figures for some usual benchmarks, and
the slope of each time in each factor. From those, `evidence/calibration/upgrade.py` rebuilds its answers.
"""

import csv
import sys
from collections.abc import Iterator
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

OUTPUT = Path(__file__).resolve().parents[1] / "hardware/first_release_answers.csv"
LAYOUTS = {"vllm": "tp", "sglang": "tp", "deepinfer": "dp"}
# By default, DeepInfer's wait for a prefill step would hide all else in TTFT.
SETTINGS = {"deepinfer": {"prefill_wait_steps": 2, "bounded_replay": True}}
SIZES = (4, 8)  # the first that starts is taken
SMALL_GPUS = ("h100", "h800")  # the first release took vLLM to start on four of these, and it does not
DRAFTS, INPUTS, OUTPUT_TOKENS, CLIENTS = (0, 5), (1024, 8192), 1024, (1, 16, 128)
METRICS = ("ttft_ms", "tpot_ms", "output_tok_s")
EFFICIENCIES = ("memory", "compute", "indexer_rate")
SLOWER = 1.5  # the factor at which slopes are taken


def benchmarks(old: Any, gpu: str, engine: str, drafts: int) -> list[dict[str, Any]]:
    for size in SIZES[1:] if gpu in SMALL_GPUS else SIZES:
        server = {
            "gpu": gpu,
            "engine": engine,
            "tp": 1,
            "dp": 1,
            LAYOUTS[engine]: size,
            "draft_tokens": drafts,
        }
        server |= {"prefill_wait_steps": None, "bounded_replay": None} | SETTINGS.get(engine, {})
        runs = [
            server | {"input_tokens": tokens, "output_tokens": OUTPUT_TOKENS, "concurrency": clients}
            for tokens, clients in product(INPUTS, CLIENTS)
        ]
        try:
            if all(old.estimate(**run).fits for run in runs):
                return runs
        except old.InputError:
            continue
    return []


def rows(old: Any, runs: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    predict, startup = import_module("dsv41sim.planning.predict"), import_module("dsv41sim.cost.startup")
    started = [startup.runnable(predict.with_traffic(old.Scenario(**run))) for run in runs]
    predictor = predict.Predictor(started)
    constants = import_module("dsv41sim.cost.constants").constants([deployment for deployment, _ in started])
    figures, slower = predictor.figures(constants), {}
    for name in import_module("dsv41sim.evidence.calibration").SPREADS:
        factor = 1 / SLOWER if name in EFFICIENCIES else SLOWER
        slower[name] = predictor.figures(constants._replace(**{name: factor * getattr(constants, name)}))
    for (place, run), metric in product(enumerate(runs), METRICS):
        value, power = figures[metric][place], -1 if metric.endswith("_s") else 1
        slopes = {
            name: ((each[metric][place] / value) ** power - 1) / (SLOWER - 1) for name, each in slower.items()
        }
        shown = {name: f"{slope:.2f}" if abs(slope) >= 0.005 else "" for name, slope in slopes.items()}
        yield run | {"metric": metric, "value": f"{value:.4g}"} | shown


def main() -> None:
    checkout = Path(sys.argv[1]).resolve()
    sys.path.insert(0, str(checkout))
    old = import_module("dsv41sim")
    gpus = sorted(path.stem for path in (checkout / "hardware/gpus").glob("*.yaml"))
    servers = (benchmarks(old, *each) for each in product(gpus, LAYOUTS, DRAFTS))
    table = [row for runs in servers if runs for row in rows(old, runs)]
    with OUTPUT.open("w") as file:
        writer = csv.DictWriter(file, table[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(table)


if __name__ == "__main__":
    main()
