"""Seeded random pools that start and can be deployed. Odd seeds are small, and two in four are split."""

from functools import cache
from random import Random

from dsv41sim import InputError, Scenario
from dsv41sim.engines.base import Deployment
from dsv41sim.memory.startup import runnable
from dsv41sim.report.deploy.files import deployment_files

LAYOUTS = [(2, 1), (4, 1), (8, 1), (1, 4), (2, 2), (1, 8), (2, 8), (1, 16)]


@cache
def random_pools(seed: int, engine: str | None = None, gpu: str | None = None) -> list[Deployment]:
    random = Random(seed)
    while True:
        shared = {
            "engine": engine or random.choice(["vllm", "sglang"]),
            "gpu": gpu or random.choice(["h100", "h200", "b200", "b300", "gb300", "mi355x"]),
            "draft_tokens": random.choice([0, 5]),
            "router": random.choice([None, "prefix_aware", "least_loaded", "round_robin"]),
            "gpus_per_node": None if gpu else random.choice([None, None, None, 4]),
        }
        started = []
        try:
            for role in ["both"] if seed % 4 < 2 else ["prefill", "decode"]:
                tp, dp = random.choice(LAYOUTS[:5] if seed % 2 else LAYOUTS)
                n_gpus = tp * dp * random.choice([1, 1, 1, 2] if seed % 2 else [1, 3, 11])
                started.append(
                    runnable(Scenario.parse(shared | {"role": role, "tp": tp, "dp": dp, "n_gpus": n_gpus}))
                )
            pools = [pool for pool, _ in started]
            if all(found.fits for _, found in started) and deployment_files(pools):
                return pools
        except InputError:
            continue
