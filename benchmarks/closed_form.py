"""How closely `estimate` follows `simulate` on seeded random loads.

    python benchmarks/closed_form.py [--loads 400] [--seed 1000] [--requests] [--rates]

With `--requests`, each load is a run of 1 to 8 waves, not all whole, and the means are compared too.
With `--rates`, requests come at random, at 50 to 90% of the rate that the load's clients would reach.
"""

import argparse
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

import dsv41sim

TOLERANCES = {
    "output_tok_s": 0.10,
    "tpot_ms": 0.15,
    "ttft_ms": 0.30,
    "tpot_mean_ms": 0.15,
    "ttft_mean_ms": 0.30,
}
MAX_DRAWS = 10_000
LAYOUTS = (
    {"gpu": "b200", "tp": 4},
    {"gpu": "b200", "tp": 8},
    {"gpu": "h200", "tp": 8, "ep": 8},
    {"gpu": "b200", "tp": 1, "dp": 4},
    {"gpu": "b200", "tp": 1, "dp": 8},
    {"gpu": "h200", "tp": 1, "dp": 8},
)


def random_loads(seed: int, benchmark: bool = False) -> Iterator[dict[str, Any]]:
    """Lengths and loads are uniform in their logarithms. Only servers that start are given."""
    rng = np.random.default_rng(seed)

    def between(low: int, high: int) -> int:
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    for _ in range(MAX_DRAWS):
        fields = LAYOUTS[rng.integers(len(LAYOUTS))] | {
            "engine": str(rng.choice(["vllm", "sglang"])),
            "draft_tokens": int(rng.choice([0, 0, 3, 5])),
            "lengths": str(rng.choice(["fixed", "varied"])),
            "input_tokens": between(512, 512 * 1024),
            "output_tokens": between(8, 2048),
            "concurrency": between(1, 180),
        }
        if benchmark:
            fields["requests"] = round(fields["concurrency"] * between(10, 80) / 10)
        if dsv41sim.fit(**fields).fits:
            yield fields


def random_rates(seed: int, benchmark: bool = False) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(seed)
    for fields in random_loads(seed, benchmark):
        closed = fields | {"lengths": "varied"}
        rate = dsv41sim.estimate(**closed).requests_s * rng.uniform(0.5, 0.9)
        yield closed | {"concurrency": None, "request_rate": rate}


def replayed(fields: dict[str, Any]) -> dict[str, float]:
    """A replay's figures, under the names that `estimate` gives them."""
    found = dsv41sim.simulate(**fields)
    figures = {"output_tok_s": found.output_tok_s, "tpot_ms": found.tpot_ms.p50, "ttft_ms": found.ttft_ms.p50}
    if "requests" in fields:
        figures |= {"tpot_mean_ms": found.tpot_ms.mean, "ttft_mean_ms": found.ttft_ms.mean}
    return figures


def ratios(fields: dict[str, Any]) -> dict[str, float]:
    """`estimate` over `simulate`."""
    found = dsv41sim.estimate(**fields)
    return {name: getattr(found, name) / value for name, value in replayed(fields).items()}


def is_replayed(fields: dict[str, Any]) -> bool:
    return any("short replay" in note for note in dsv41sim.estimate(**fields).notes)


def agrees(found: dict[str, float]) -> bool:
    return all(abs(ratio - 1) <= TOLERANCES[name] for name, ratio in found.items())


def furthest(found: dict[str, float]) -> float:
    return max(max(ratio, 1 / ratio) for ratio in found.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--loads", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--requests", action="store_true")
    parser.add_argument("--rates", action="store_true")
    asked = parser.parse_args()
    drawn = (random_rates if asked.rates else random_loads)(asked.seed, asked.requests)
    loads = list(islice(drawn, asked.loads))
    rows = list(map(ratios, loads))
    for name in rows[0]:
        values = np.array([row[name] for row in rows])
        print(
            f"{name}: {np.mean(abs(values - 1) <= TOLERANCES[name]):.0%} within {TOLERANCES[name]:.0%}, "
            f"median error {np.median(abs(values - 1)):.1%}, ratios {values.min():.2f} to {values.max():.2f}"
        )
    apart = list(map(furthest, rows))
    print(f"All at once: {np.mean(list(map(agrees, rows))):.0%}. Twice apart: {sum(x >= 2 for x in apart)}.")
    solved = [agrees(row) for row, fields in zip(rows, loads, strict=True) if not is_replayed(fields)]
    print(
        f"A short replay answers {len(rows) - len(solved)}. Of the other {len(solved)}, {sum(solved)} agree."
    )
    print(f"Furthest, by {max(apart):.2f} times: {loads[np.argmax(apart)]}")


if __name__ == "__main__":
    main()
