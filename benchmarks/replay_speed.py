"""CPU time and peak memory of whole `simulate` processes, on large traces and beside aisimulate.

python benchmarks/replay_speed.py [--traces FOLDER [--aisimulate PROGRAM]]

FOLDER holds mooncake_conversation_trace.jsonl.gz and AzureLLMInferenceTrace_conv.csv. PROGRAM is the
`aisimulate` of an environment with aisimulate==0.12.0.dev202609170000000044.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from dsv41sim.readers.traces.files import read_trace  # noqa: E402

SIMULATE = [
    sys.executable,
    str(ROOT / "cli.py"),
    "simulate",
    "--json",
    "--gpu",
    "b200",
    "--tp",
    "4",
    "--ep",
    "4",
]
MOONCAKE = "mooncake_conversation_trace.jsonl.gz"
PEER_CONFIG = """\
engine: {model: deepseek-ai/DeepSeek-V4-Flash, hardware: b200_sxm, backend: vllm, backend_version: 0.24.0,
         workers: {aggregated: {parallelism: {replicas: %d, tensor: 4, moe_expert: 4}}}}
traffic: {source: {type: trace, paths: [trace.jsonl], format: mooncake, block_size: 512},
          load: {type: trace_timestamps}}
"""


def cost(command: list[str], folder: Path, repeats: int = 1) -> tuple[float, float]:
    """The least CPU seconds of some runs, and that run's peak GB."""
    runs = []
    for _ in range(repeats):
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{command[0]} failed")
        runs.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9))
    return min(runs)


def large(traces: Path | None, folder: Path) -> None:
    rng = np.random.default_rng(0)
    for count in (100_000, 1_000_000):
        columns = [
            rng.exponential(1 / 40, count).cumsum(),
            *np.ceil(rng.lognormal([6.7, 5], 0.8, (count, 2)).T),
        ]
        np.savetxt(
            folder / "t.csv", np.transpose(columns), "%.3f,%d,%d", header="time,input,output", comments=""
        )
        agents = ["--workload", "coding-agent", "--users", "512", "--requests", str(count)]
        runs = [("CSV, 40 requests/s", 8, ["t.csv"]), ("512 coding agents", 8, agents)]
        if traces:  # copies play side by side, so the deployment grows with them
            runs.append(
                ("Mooncake, copied", count // 6250, [str(traces / MOONCAKE), "--conversations", str(count)])
            )
        for name, replicas, traffic in runs:
            seconds, gb = cost([*SIMULATE, "--n-gpus", str(4 * replicas), *traffic], folder, 3)
            print(
                f"{name:20}{count:>10,} requests, {replicas:3} replicas: {seconds:5.1f} s, {gb:.2f} GB",
                flush=True,
            )


def public(traces: Path, peer: str | None, folder: Path) -> None:
    for name, replicas in (
        (MOONCAKE, 8),
        ("AzureLLMInferenceTrace_conv.csv", 1),
    ):
        ours, _ = cost([*SIMULATE, "--n-gpus", str(4 * replicas), str(traces / name)], folder, 3)
        line = f"{name:40}{ours:5.2f} s"
        if peer:
            (folder / "trace.jsonl").write_bytes(as_mooncake(traces / name))
            (folder / "trace.yaml").write_text(PEER_CONFIG % replicas)
            with tempfile.TemporaryDirectory() as output:
                theirs, _ = cost(
                    [peer, "predict", "-c", "trace.yaml", "--output-dir", output, "--overwrite"], folder, 2
                )
            line += f"   aisimulate {theirs:5.2f} s   {theirs / ours:.1f}x"
        print(line, flush=True)


def as_mooncake(path: Path) -> bytes:
    """The peer reads only this format. A trace without block ids gets ids that never repeat."""
    if path.suffix == ".gz":
        return gzip.decompress(path.read_bytes())
    trace, lines = read_trace(path), []
    for i, (time_s, prompt, answer) in enumerate(
        zip(trace.arrival_s.tolist(), trace.input_tokens.tolist(), trace.output_tokens.tolist(), strict=True)
    ):
        ids = [1000 * i + block for block in range(-(-prompt // 512))]
        record = {
            "timestamp": round(time_s * 1e3),
            "input_length": prompt,
            "output_length": answer,
            "hash_ids": ids,
        }
        lines.append(json.dumps(record))
    return "\n".join(lines).encode()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--traces", type=Path)
    parser.add_argument("--aisimulate")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        traces = arguments.traces and arguments.traces.resolve()
        if traces:
            public(traces, arguments.aisimulate, Path(scratch))
        large(traces, Path(scratch))
