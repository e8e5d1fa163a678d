"""Where the prefix cache of one published deployment collapses: python benchmarks/replay_cliff.py

SemiAnalysisAI/InferenceX, dsv41flash_fp4_mi355x_vllm_mtp.sh: a KV pool of 20.06 GiB on 2 x MI355X, whose hits
fell from 94.8% at 32 agents to 17.6% at 64, while TTFT rose from 1.3 s to 187 s.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import dsv41sim
from dsv41sim.spec.gpu import load_gpu

LOGGED_KV_GIB = 20.06
SERVER = {
    "gpu": "mi355x",
    "tp": 2,
    "engine_version": "0.29.1",
    "max_batched_tokens": 16384,
    "draft_tokens": 5,
    "vision": False,
    "bounded_replay": False,
}
AGENTS = {"workload": "coding-agent", "input_tokens": 134_000, "output_tokens": 178}

if __name__ == "__main__":
    predicted_gib = dsv41sim.fit(mem_fraction=0.9, **SERVER).kv_bytes / 2**30
    as_logged = 0.9 - (predicted_gib - LOGGED_KV_GIB) * 1024 / load_gpu("mi355x").memory_mib
    for label, gib, fraction in (("predicted", predicted_gib, 0.9), ("logged", LOGGED_KV_GIB, as_logged)):
        print(f"The {label} pool, {gib:.1f} GiB\nAgents   Hits  Median TTFT")
        for agents in (32, 64, 80, 88, 96, 112, 128, 160):
            run = dsv41sim.simulate(concurrency=agents, mem_fraction=fraction, **SERVER, **AGENTS)
            print(f"{agents:6}{run.hit_rate:7.1%}{run.ttft_ms.p50 / 1e3:11.1f} s")
