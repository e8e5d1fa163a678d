"""`simulate` beside the published runs, and beside the closed form that `estimate` uses.

python benchmarks/replay_accuracy.py [--rows]
"""

import sys
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import mean

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import dsv41sim
from dsv41sim.spec.scenario import DEFAULT_MODEL, Scenario
from dsv41sim.spec.traffic import with_traffic
from dsv41sim.timing.published import published_runs

METRICS = ("output_tok_s", "tpot_ms", "ttft_ms")
LAYOUTS = [
    {"engine": "vllm", "tp": 4},
    {"engine": "vllm", "tp": 1, "dp": 4, "ep": 4},
    {"engine": "sglang", "tp": 4, "ep": 4, "engram": "host"},
    {"engine": "deepinfer", "dp": 4, "ep": 4},
]
LENGTHS = [(1024, 0, 1024), (8192, 0, 512), (65536, 61440, 512)]
LOADS = [{"concurrency": 1}, {"concurrency": 16}, {"concurrency": 128}, {"request_rate": 2}]


def both(scenario: Scenario) -> tuple[dict[str, float], dict[str, float]]:
    scenario = with_traffic(scenario)
    run = dsv41sim.simulate(scenario=scenario)
    closed_form = dsv41sim.estimate(scenario)
    replayed = {"output_tok_s": run.output_tok_s, "tpot_ms": run.tpot_ms.p50, "ttft_ms": run.ttft_ms.p50}
    return replayed, {metric: getattr(closed_form, metric) for metric in METRICS}


def against_published(rows: bool) -> None:
    errors = defaultdict(list)
    for run in published_runs():
        scenario = Scenario.parse(run.fields)
        if not run.scored or scenario.model != DEFAULT_MODEL or scenario.role not in (None, "both"):
            continue
        predictions = both(scenario)
        for metric in METRICS:
            if metric in run.measured:
                pair = [prediction[metric] / run.measured[metric] - 1 for prediction in predictions]
                errors[metric].append(pair)
                if rows:
                    load = f"{scenario.input_tokens} x {scenario.concurrency}"
                    print(f"{run.series:42}{load:>15} {metric:13}{pair[0]:+7.0%}{pair[1]:+7.0%}")
    print("Mean absolute error on published closed and burst runs, which the constants were fitted to")
    for metric, pairs in errors.items():
        replayed, closed_form = (mean(map(abs, column)) for column in zip(*pairs, strict=True))
        print(f"  {metric:13} {len(pairs):3} runs   simulate {replayed:6.1%}   estimate {closed_form:6.1%}")


def against_estimate(rows: bool) -> None:
    gaps = defaultdict(list)
    for layout, drafts, lengths, load in product(LAYOUTS, (0, 5), LENGTHS, LOADS):
        sizes = dict(zip(("input_tokens", "cached_tokens", "output_tokens"), lengths, strict=True))
        scenario = Scenario.parse(layout | sizes | load | {"draft_tokens": drafts})
        replayed, closed_form = both(scenario)
        for metric in METRICS:
            gaps[metric].append(abs(replayed[metric] / closed_form[metric] - 1))
        if rows:
            shown = "".join(f"{replayed[metric] / closed_form[metric] - 1:+7.0%}" for metric in METRICS)
            print(
                f"{layout['engine']:10} dp {layout.get('dp', 1)} drafts {drafts} "
                f"{lengths!s:20} {load!s:22}{shown}"
            )
    print("Gap between simulate and estimate under steady load")
    for metric, found in gaps.items():
        close = sum(gap <= 0.05 for gap in found)
        print(
            f"  {metric:13} mean {mean(found):6.1%}   worst {max(found):6.1%}   "
            f"{close} of {len(found)} within 5%"
        )


if __name__ == "__main__":
    against_published("--rows" in sys.argv)
    against_estimate("--rows" in sys.argv)
