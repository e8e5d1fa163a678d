"""`simulate` beside NVIDIA's runs of split pools under Dynamo: python benchmarks/replay_dynamo.py

The figures are from ai-dynamo/dynamo, recipes/deepseek-v4.1-flash/perf/README.md. Its trace is not public, so
ours is generated from what is said of it. Nothing is fitted to these runs. Two runs of an earlier recipe, on
12 GPUs, are left out: we do not know how their pools were laid out.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.optimize import brentq

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import dsv41sim

# As published.
REQUESTS, MEDIAN_INPUT, P99_INPUT, MEDIAN_OUTPUT = 3541, 67_600, 450_000, 400
POOL = {"engine": "vllm", "tp": 4, "ep": 4, "draft_tokens": 3}
FIGURES = ("tokens/s", "TTFT p50 s", "TTFT mean s", "TTFT p90 s", "TTFT p99 s", "TPOT p50 ms", "TPOT p99 ms")
RUNS = [  # the GPU, the prefill pool's chunk, the requests in flight, and FIGURES
    ("b200", 32768, 184, (8701.7, 0.135, 18.6, 90.1, 168.0, 12.18, 25.03)),
    ("gb200", 16384, 168, (9239.0, 0.169, 12.1, 57.1, 124.2, 12.37, 30.59)),
    ("h200", 8192, 64, (2875.3, 0.178, 7.96, 35.0, 82.8, 19.75, 34.31)),
]

# Assumed.
TURNS = 19  # that each add as much, which gives the published 90% of reuse
SPAN = 0.5  # of the trace, over which a conversation's turns are spread
OUTPUT_SPREAD = 0.8  # standard deviation of the logarithm
LONGEST_INPUT, BLOCK_TOKENS, SEEDS = 1_000_000, 512, 3


def write_trace(path: Path, seed: int) -> None:
    """Growing conversations of log-normal sizes, interleaved, with the published median and p99 input."""
    rng = np.random.default_rng(seed)
    conversation, turn = np.divmod(np.arange(REQUESTS), TURNS)
    size = rng.normal(size=REQUESTS)[conversation]

    def inputs(spread: float) -> np.ndarray:
        relative = (turn + 1) * np.exp(spread * size)
        return np.clip(MEDIAN_INPUT * relative / np.median(relative), 1, LONGEST_INPUT).astype(int)

    prompts = inputs(brentq(lambda spread: np.quantile(inputs(spread), 0.99) - P99_INPUT, 0, 3))
    answers = np.ceil(MEDIAN_OUTPUT * rng.lognormal(0, OUTPUT_SPREAD, REQUESTS))
    order = np.argsort((rng.random(REQUESTS)[conversation] + SPAN * turn / TURNS) % 1)
    with path.open("w") as file:
        for index in order:
            prompt, first_id = int(prompts[index]), int(conversation[index]) * LONGEST_INPUT
            ids = list(range(first_id, first_id + -(-prompt // BLOCK_TOKENS)))
            record = {"input_tokens": prompt, "output_tokens": int(answers[index]), "hash_ids": ids}
            print(json.dumps(record), file=file)


def replayed(trace: Path, gpu: str, chunk: int, concurrency: int) -> list[float]:
    """FIGURES over the whole run, as a benchmark reports them, then the hit rate."""
    pools = [POOL | {"role": "prefill", "max_batched_tokens": chunk}, POOL | {"role": "decode"}]
    run = dsv41sim.simulate(trace, pools=pools, gpu=gpu, block_size=BLOCK_TOKENS, concurrency=concurrency)
    if run.completed != REQUESTS:
        raise SystemExit(f"On {gpu}, {run.completed} of {REQUESTS} requests were served.")
    rows = run.to_frame()
    ttft_s, tpot_ms = rows.ttft_ms / 1e3, rows.tpot_ms
    end_s = (rows.arrival_s + ttft_s + tpot_ms * (rows.output_tokens - 1) / 1e3).max()
    ttft = [ttft_s.median(), ttft_s.mean(), *ttft_s.quantile([0.9, 0.99])]
    return [rows.output_tokens.sum() / end_s, *ttft, *tpot_ms.quantile([0.5, 0.99]), run.hit_rate]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        traces = [Path(folder) / f"{seed}.jsonl" for seed in range(SEEDS)]
        for seed, trace in enumerate(traces):
            write_trace(trace, seed)
        for gpu, chunk, concurrency, published in RUNS:
            *ours, hit_rate = np.mean([replayed(trace, gpu, chunk, concurrency) for trace in traces], axis=0)
            print(f"{gpu}, {concurrency} in flight, {hit_rate:.0%} hits: simulate, published, ratio")
            for name, found, seen in zip(FIGURES, ours, published, strict=True):
                print(f"  {name:12}{found:10.4g}{seen:10.4g}{found / seen:8.2f}")
