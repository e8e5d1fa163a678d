"""`simulate` beside NVIDIA's runs under Dynamo: python benchmarks/replay_dynamo.py

The figures are from ai-dynamo/dynamo, recipes/deepseek-v4.1-flash/perf/README.md. Its trace is not public, so
ours is generated from what is said of it. Nothing is fitted to these runs. Two runs of an earlier recipe, on
12 GPUs, are left out: we do not know how their pools were laid out.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import brentq

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import dsv41sim
from dsv41sim.readers.launch.command import DYNAMO_LOCAL_PREFILL_TOKENS

# As published.
REQUESTS, MEDIAN_INPUT, P99_INPUT, MEDIAN_OUTPUT = 3541, 67_600, 450_000, 400
POOL = {"engine": "vllm", "tp": 4, "ep": 4, "draft_tokens": 3, "rust_frontend": True}  # as Dynamo's is
FIGURES = ("tokens/s", "TTFT p50 s", "TTFT p90 s", "TTFT p99 s", "TPOT p50 ms", "TPOT p99 ms", "TTFT mean s")
SPLIT_RUNS = [  # the GPU, the prefill pool's chunk, the requests in flight, and FIGURES
    ("b200", 32768, 184, (8701.7, 0.135, 90.1, 168.0, 12.18, 25.03, 18.6)),
    ("gb200", 16384, 168, (9239.0, 0.169, 57.1, 124.2, 12.37, 30.59, 12.1)),
    ("h200", 8192, 64, (2875.3, 0.178, 35.0, 82.8, 19.75, 34.31, 7.96)),
]
ONE_POOL_RUNS = [  # the same, after the number of GPUs; no mean was published
    (8, "b200", 16384, 168, (7924.6, 0.179, 3.07, 26.9, 18.28, 120.9)),
    (8, "gb200", 16384, 168, (7624.6, 0.287, 3.52, 26.8, 19.29, 110.5)),
    (16, "h200", 8192, 80, (3346.9, 0.171, 6.37, 30.1, 19.49, 183.6)),
]
# By Little's law, in flight = rate * (mean TTFT / mean answer + mean TPOT). The first run has a mean TPOT of
# 12.64 ms, and at most its 184 in flight, so the mean answer is at least this. The second run gives 2,430.
MEAN_OUTPUT = 2190

# Assumed.
RELEASES = ("0.31.0", "0.36.0")  # the runs state none. Dynamo 1.6.1 requires the first
TURNS = 11  # of a conversation, which gives the published 90% of reuse
SPAN = 0.5  # of the trace, over which a conversation's turns are spread
# What a turn adds, as in 23 of the agents' conversations in callanjfox/kv-cache-tester: a log-normal.
MEDIAN_GROWTH, GROWTH_SPREAD = 1050, 1.16
LONGEST_INPUT, BLOCK_TOKENS, SEEDS = 900_000, 512, 5


def prompt_tokens(rng: np.random.Generator, conversation: np.ndarray, turn: np.ndarray) -> np.ndarray:
    """Conversations open with log-normal sizes that give the published median and p99, and then grow."""
    size = rng.normal(size=REQUESTS)[conversation]
    added = (MEDIAN_GROWTH * rng.lognormal(0, GROWTH_SPREAD, REQUESTS)).cumsum()
    grown = added - added[np.arange(REQUESTS) - turn]

    def with_spread(spread: float) -> np.ndarray:
        first = np.exp(spread * size)
        scale = brentq(lambda scale: np.median(scale * first + grown) - MEDIAN_INPUT, 1, LONGEST_INPUT)
        return np.minimum(scale * first + grown, LONGEST_INPUT).astype(int)

    return with_spread(brentq(lambda spread: np.quantile(with_spread(spread), 0.99) - P99_INPUT, 0.1, 3))


def answer_tokens(rng: np.random.Generator) -> np.ndarray:
    """The distribution of most entropy with that median and mean is nearly flat below the median, and
    exponential above it.
    """
    short = rng.uniform(0, MEDIAN_OUTPUT, REQUESTS)
    long = MEDIAN_OUTPUT + rng.exponential(2 * MEAN_OUTPUT - 1.5 * MEDIAN_OUTPUT, REQUESTS)
    return np.ceil(np.where(rng.random(REQUESTS) < 0.5, short, long)).astype(int)


def write_trace(path: Path, seed: int) -> None:
    rng = np.random.default_rng(seed)
    conversation, turn = np.divmod(np.arange(REQUESTS), TURNS)
    prompts, answers = prompt_tokens(rng, conversation, turn), answer_tokens(rng)
    order = np.argsort((rng.random(REQUESTS)[conversation] + SPAN * turn / TURNS) % 1)
    with path.open("w") as file:
        for index in order:
            prompt, first_id = int(prompts[index]), int(conversation[index]) * LONGEST_INPUT
            ids = list(range(first_id, first_id + -(-prompt // BLOCK_TOKENS)))
            record = {"input_tokens": prompt, "output_tokens": int(answers[index]), "hash_ids": ids}
            print(json.dumps(record), file=file)


def replayed(trace: Path, fields: dict[str, Any]) -> list[float]:
    """FIGURES over the whole run, as a benchmark reports them, then the hit rate."""
    run = dsv41sim.simulate(trace, block_size=BLOCK_TOKENS, **fields)
    if run.completed != REQUESTS:
        raise SystemExit(f"On {fields['gpu']}, {run.completed} of {REQUESTS} requests were served.")
    rows = run.to_frame()
    ttft_s, tpot_ms = rows.ttft_ms / 1e3, rows.tpot_ms
    latencies = [*ttft_s.quantile([0.5, 0.9, 0.99]), *tpot_ms.quantile([0.5, 0.99]), ttft_s.mean()]
    return [run.output_tokens / run.duration_s, *latencies, run.hit_rate]


def runs() -> Iterator[tuple[str, tuple[float, ...], dict[str, Any]]]:
    """Each one's name, published figures and fields."""
    for gpu, chunk, clients, published in SPLIT_RUNS:
        pools = [POOL | {"role": "prefill", "max_batched_tokens": chunk}, POOL | {"role": "decode"}]
        fields = {"gpu": gpu, "concurrency": clients, "pools": pools}
        yield f"{gpu} split", published, fields | {"local_prefill_tokens": DYNAMO_LOCAL_PREFILL_TOKENS}
        yield "  if none skipped", published, fields
    for n_gpus, gpu, chunk, clients, published in ONE_POOL_RUNS:
        fields = {"gpu": gpu, "concurrency": clients, "n_gpus": n_gpus, "max_batched_tokens": chunk}
        yield f"{gpu} one pool", published, POOL | fields


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        traces = [Path(folder) / f"{seed}.jsonl" for seed in range(SEEDS)]
        for seed, trace in enumerate(traces):
            write_trace(trace, seed)
        for release in RELEASES:
            print(f"vLLM {release}, simulate / published\n{'':18} hits", *(f"{name:>13}" for name in FIGURES))
            for name, published, fields in runs():
                rows = [replayed(trace, fields | {"engine_version": release}) for trace in traces]
                *ours, hit_rate = np.mean(rows, axis=0)
                ratios = (f"{found / seen:13.2f}" for found, seen in zip(ours, published, strict=False))
                print(f"{name:18}{hit_rate:5.0%}", *ratios)


if __name__ == "__main__":
    main()
