"""Seeded random plans: does each hold in `simulate` with another seed, and is anything cheaper?

python benchmarks/plans.py [--plans 200] [--narrower 200] [--exhaustive 10] [--first 0]
"""

import argparse
import json
import time
from collections import Counter
from itertools import product
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

from dsv41sim import InputError, plan, simulate
from dsv41sim.planning.space import CHUNKS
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


def cheapest_of_all(seed: int) -> tuple[float | None, float | None]:
    """On a small space: the search's price, and the least of those that hold when each is planned alone."""
    fields, limits = random_case(seed)
    fixed = fields | limits | {"gpu": "b200", "engine": "vllm", "pools": "one", "top": 1}
    fixed |= {"max_batched_tokens": 8192, "engram": "host"}
    found = plan(max_gpus=16, **fixed)
    price = found.options[0].usd_per_hour if found.ok else None
    for n_gpus in (2, 4, 8, 10, 12, 16):
        if found.ok and n_gpus >= found.options[0].n_gpus:
            break
        for (tp, dp), drafts in product([(2, 1), (1, 2), (4, 1), (1, 4), (2, 2), (8, 1), (1, 8)], (0, 3, 5)):
            if n_gpus % (tp * dp) == 0:
                try:  # with everything fixed, the one candidate is replayed whatever the closed form says
                    alone = plan(n_gpus=n_gpus, tp=tp, dp=dp, ep=tp * dp, draft_tokens=drafts, **fixed)
                except InputError:
                    continue
                if alone.ok:
                    return price, alone.options[0].usd_per_hour
    return price, price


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
            for name, narrowing in narrower_searches(found, seed).items():
                cheaper = is_cheaper(plan(top=1, **fields, **limits, **narrowing), found)
                results.append(f"CHEAPER with {name}" if cheaper else "narrower, no cheaper")
        counts.update(results)
        label = found.options[0].label if found.ok else found.reason
        print(
            f"{seed} {fields | limits} {took_s:.1f} s: {label}: {', '.join(dict.fromkeys(results))}",
            flush=True,
        )
    for seed in range(asked.first, asked.first + asked.exhaustive):
        searched, least = cheapest_of_all(seed)
        close = searched == least or (searched and least and searched <= 1.05 * least)
        counts["exhaustive, within 5%" if close else "exhaustive, DEARER"] += 1
        print(f"{seed} exhaustive: searched {searched}, least {least}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
