"""Where the prefix cache of one published deployment collapses: python benchmarks/replay_cliff.py

SemiAnalysisAI/InferenceX, dsv41flash_fp4_mi355x_vllm_mtp.sh: a KV pool of 20.06 GiB on 2 x MI355X, whose hits
fell from 94.8% at 32 agents to 17.6% at 64, while TTFT rose from 1.3 s to 187 s. On 4 x MI355X
with Engram on the GPUs, 232K logged tokens an agent held.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import dsv41sim

SERVER = {
    "gpu": "mi355x",
    "mem_fraction": 0.9,
    "engine_version": "0.29.1",
    "max_batched_tokens": 16384,
    "draft_tokens": 5,
    "vision": False,
    "bounded_replay": False,
}
AGENTS = {"workload": "coding-agent", "input_tokens": 134_000, "output_tokens": 178}

if __name__ == "__main__":
    for layout in ({"tp": 2}, {"tp": 4, "engram": "gpu"}):
        fit = dsv41sim.fit(**SERVER, **layout)
        print(f"TP{layout['tp']}: {fit.kv_bytes / 2**30:.1f} GiB, {fit.logged_kv_tokens:,} logged tokens")
        print(dsv41sim.simulate(cliff=True, **SERVER, **layout, **AGENTS), end="\n\n")
