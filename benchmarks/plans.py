"""Seeded random plans: does each hold in `simulate` with another seed, and is anything cheaper?

python benchmarks/plans.py [--plans 200] [--narrower 200] [--exhaustive 10] [--first 0]
"""

import argparse
import json
import time
from collections import Counter
from importlib import import_module
from itertools import count, product
from math import inf
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np

from dsv41sim import plan, simulate
from dsv41sim.planning.headroom import confirmed
from dsv41sim.planning.ladder import Ladder
from dsv41sim.planning.screen import OnePoolScreen
from dsv41sim.planning.space import CHUNKS
from dsv41sim.planning.split_screen import SplitScreen
from dsv41sim.planning.trials import trial
from dsv41sim.report.results.plan import Plan

GPUS = ("b200", "b200", "b300", "gb200", "gb300", "h200", "h100", "mi355x")
# For each workload: the most requests in flight, the highest rate, and limits on TTFT.
WORKLOADS = {
    "chat": (1024, 100, (500, 2000, 5000)),
    "coding-agent": (384, 30, (2000, 5000, 10_000)),
    "browser-agent": (256, 30, (2000, 5000)),
    "long-document": (32, 1.5, (10_000, 20_000, 60_000)),
    "reasoning": (512, 5, (1000, 3000)),
    "chat:0.8,long-document:0.2": (128, 6, (10_000, 30_000)),
}
MAX_REJECTED = 0.002
OTHER_SEED = 12345
LEAST_CANDIDATES = 10  # cheaper than the plan, for a case to count as an exhaustive check


def random_case(seed: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The scenario's fields, and the limits."""
    rng = Random(seed)
    workload = rng.choice(list(WORKLOADS))
    most_in_flight, most_rate, ttft_limits = WORKLOADS[workload]
    scale = 64 ** -rng.random()
    loads = [
        {"concurrency": max(1, round(most_in_flight * scale))},
        {"request_rate": float(f"{most_rate * scale:.3g}")},
        {"users": max(1, round(2 * most_in_flight * scale))},
    ]
    limits = {"max_ttft_ms": rng.choice(ttft_limits), "max_tpot_ms": rng.choice((12, 20, 30, 50, 80))}
    limits |= rng.choice([{}, {}, {"ttft_percentile": 99}, {"min_share": 0.95}])
    return {"gpu": rng.choice(GPUS), "workload": workload, **rng.choice(loads)}, limits


def holds(found: Plan, limits: dict[str, Any], option: int = 1) -> bool:
    """Whether the saved plan passes `simulate` with another seed."""
    with TemporaryDirectory() as folder:
        path = Path(folder) / "plan.json"
        path.write_text(json.dumps(found.to_dict()))
        replay = simulate(deployment=path, option=option, seed=OTHER_SEED, **limits)
    return replay.ok and replay.rejected < MAX_REJECTED * replay.requests


def narrower_searches(found: Plan, seed: int) -> dict[str, dict[str, Any]]:
    rng, n_gpus = Random(seed), found.options[0].n_gpus
    return {
        "fewer GPUs": {"max_gpus": max(1, n_gpus - 1)},
        "one engine": {"engine": rng.choice(("vllm", "sglang"))},
        "one pool": {"pools": "one"},
        "a fixed chunk": {"max_batched_tokens": rng.choice(CHUNKS[1:])},
    }


def is_cheaper(narrow: Plan, wide: Plan) -> bool:
    """A guess is set against the wide search's cheapest guess too, which stands under its headline."""
    if not narrow.ok:
        return False
    rivals = wide.options + (wide.unproven if narrow.options[0].evidence.level == "guess" else [])
    return (narrow.options[0].usd_per_hour or 0) < min(each.usd_per_hour or 0 for each in rivals)


def cheapest_of_all(seed: int, **fixed: Any) -> tuple[float, float, int]:
    """On a small space: the search's price, the least that holds, and the candidates replayed to know that.

    Every deployment that costs less than the plan is replayed, whatever the closed form says of its latency.
    """
    fields, limits = random_case(seed)
    api = import_module("dsv41sim.api.plan")
    with patch.object(api, "search", wraps=api.search) as search:
        found = plan(**fields | limits | {"engine": "vllm", "max_gpus": 16, "top": 1} | fixed)
    goal, (space,), splits = search.call_args.args[:3]
    searched = least = found.options[0].usd_per_hour if found.ok else inf
    is_guess, replayed = not found.ok or found.options[0].evidence.level == "guess", set()
    for split, guess in product(splits, {False, is_guess}):
        ladder = Ladder((SplitScreen if split else OnePoolScreen)(space, guess))
        for rung in filter(None, map(ladder.rung, range(ladder.under(least)))):
            for row in np.flatnonzero(rung.open).tolist():
                if rung.table.key(row) not in replayed and (candidate := rung.candidate(row)):
                    replayed.add(rung.table.key(row))
                    candidate, verdict, _ = trial(goal, candidate, rung.rented_gpus)
                    if verdict.holds and confirmed(goal, candidate, in_full=True, with_headroom=False):
                        least = min(least, round(candidate.fleet().usd_per_hour, 6))
    return searched, least, len(replayed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"plans": 200, "narrower": 200, "exhaustive": 10, "first": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    asked, counts = parser.parse_args(), Counter[str]()
    for seed in range(asked.first, asked.first + asked.plans):
        fields, limits = random_case(seed)
        start_s = time.process_time()
        found = plan(top=1, **fields, **limits)
        took_s = time.process_time() - start_s
        results = ["no plan"] if not found.ok else ["holds" if holds(found, limits) else "FAILS"]
        if found.ok and seed < asked.first + asked.narrower:
            for narrowing in narrower_searches(found, seed).values():
                narrow = plan(top=1, **fields, **limits, **narrowing)
                cheaper = f"CHEAPER with {narrowing}: {narrow.ok and narrow.options[0].label}"
                results.append(cheaper if is_cheaper(narrow, found) else "narrower, no cheaper")
        counts.update(results)
        label = found.options[0].label if found.ok else found.reason
        print(
            f"{seed} {fields | limits} {took_s:.1f} s: {label}: {', '.join(dict.fromkeys(results))}",
            flush=True,
        )
    seeds = count(asked.first)
    while counts["exhaustive"] < asked.exhaustive:
        searched, least, replayed = cheapest_of_all(seed := next(seeds))
        if replayed >= LEAST_CANDIDATES:
            counts.update(
                ["exhaustive", "within 5%" if searched <= 1.05 * least else "DEARER than the least"]
            )
            print(f"{seed} exhaustive: searched {searched}, least {least} of {replayed} cheaper", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
