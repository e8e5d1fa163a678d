"""CPU time of every command and of its Python function, on a small and a large input.

python benchmarks/speed.py [--peer AICONFIGURATOR]

Run it where the package is installed. AICONFIGURATOR is that program in an environment with
aisimulate==0.13.0.dev202610270000000085.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import dsv41sim
from dsv41sim.report.view import Table, as_text

REPEATS = 5
COMMAND = str(Path(sys.executable).with_name("dsv41sim"))
PEER_TRAFFIC = {"gpu": "b200", "input_tokens": 4000, "output_tokens": 1000}
PEER_OPTIONS = (
    "--model-path deepseek-ai/DeepSeek-V4.1-Flash --system b200_sxm --backend vllm --database-mode HYBRID "
    "--isl 4000 --osl 1000"
)
PEER_COMMANDS = (
    f"cli estimate {PEER_OPTIONS} --batch-size 64 --tp-size 4 --moe-tp-size 1 --moe-ep-size 4",
    f"cli default {PEER_OPTIONS} --total-gpus 32",
)
LIMITS = {"max_ttft_ms": 2000, "max_tpot_ms": 30}
AGENTS = {"workload": "coding-agent", "concurrency": 256, "max_ttft_ms": 2000, "max_tpot_ms": 20}
# Command, what the input is, positional arguments, options.
CASES = [
    ("model", "default", (), {}),
    ("model", "V4-Pro at 1M", ("deepseek-v4-pro",), {"context": "1M"}),
    ("compare", "six models", (), {}),
    ("explain", "a formula", ("kv_bytes_per_position",), {}),
    ("fit", "default", (), {}),
    ("fit", "2,000 cases", (), {"cases": "cases.csv"}),
    ("estimate", "the peer's case", (), PEER_TRAFFIC | {"tp": 4, "ep": 4, "concurrency": 64}),
    (
        "estimate",
        "Poisson, EP64",
        (),
        {"gpu": "gb300", "dp": 64, "redundant_experts": 64, "request_rate": 900},
    ),
    ("estimate", "2,000 cases", (), {"cases": "cases.csv"}),
    ("plan", "the peer's case, 32 B200", (), PEER_TRAFFIC | LIMITS | {"max_gpus": 32, "concurrency": 1024}),
    ("plan", "the README's 256 agents", (), AGENTS | {"gpu": "b200"}),
    ("plan", "the most that 8 B200 hold", (), LIMITS | {"gpu": "b200", "n_gpus": 8}),
    ("plan", "every GPU", (), {}),
    ("plan", "every GPU, 256 agents", (), AGENTS),
    ("plan", "every GPU, 4,096 of them", (), LIMITS | {"max_gpus": 4096, "request_rate": 3000}),
    ("simulate", "default", (), {}),
    ("simulate", "50,000 requests", (), {"requests": 50_000, "workload": "coding-agent"}),
    ("simulate", "the cache cliff", (), {"workload": "coding-agent", "tp": 2, "cliff": True}),
    ("cache", "default", (), {}),
    ("cache", "50,000 requests", (), {"requests": 50_000, "workload": "coding-agent"}),
    ("experts", "default", (), {}),
    ("experts", "EP128, 256 copies", (), {"ep": 128, "redundant_experts": 256}),
    ("speculate", "default", (), {}),
    ("speculate", "EP64", (), {"gpu": "gb300", "dp": 64}),
    ("session", "default", (), {}),
    ("training", "default", (), {}),
    ("check", "built-in claims", (), {}),
    ("accuracy", "stored", (), {}),
    ("calibrate", "3 runs", ("3.csv",), {"output": "calibration.yaml"}),
    ("calibrate", "300 runs", ("300.csv",), {"output": "calibration.yaml"}),
]
WEKA = Path(__file__).resolve().parents[2] / "shared/traces/weka"
if WEKA.exists():
    on_weka = {"gpu": "b200", "trace": WEKA, "users": 2000, "max_ttft_ms": 3000, "max_tpot_ms": 20}
    CASES.append(("plan", "2,000 agents on the Weka trace", (), on_weka))


def process_cost(arguments: list[str], repeats: int = REPEATS) -> tuple[float, float]:
    """The least CPU seconds of a whole process, and its peak MB."""
    usages = []
    for _ in range(repeats):
        child = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        if os.waitstatus_to_exitcode(status) not in (0, 1):
            raise SystemExit(f"Failed: {shlex.join(arguments)}")
        usages.append(usage)
    return min(usage.ru_utime + usage.ru_stime for usage in usages), usages[0].ru_maxrss * 1024 / 1e6


def call_s(function, *arguments, **options) -> float:
    """CPU seconds of a second call."""
    function(*arguments, **options)
    start = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start


def write_inputs() -> None:
    rng = np.random.default_rng(0)
    choices = ["b200", "h200", "gb300"], [4, 8], np.arange(1, 500), np.arange(1, 10**5)
    rows = [",".join(str(rng.choice(values)) for values in choices) for _ in range(2000)]
    Path("cases.csv").write_text("\n".join(["gpu,tp,concurrency,input_tokens", *rows]))
    for count in (3, 300):
        runs = [f"b200,vllm,4,2000,{users},{5 + users / 8}" for users in rng.integers(1, 200, count)]
        Path(f"{count}.csv").write_text("\n".join(["gpu,engine,tp,input_tokens,concurrency,tpot_ms", *runs]))


def main(peer: str | None) -> None:
    write_inputs()
    rows = [["--help", "", *process_cost([COMMAND, "--help"]), None]]
    for name, label, arguments, options in CASES:
        flags = [f"--{key.replace('_', '-')}={value}".removesuffix("=True") for key, value in options.items()]
        rows.append([name, label, *process_cost([COMMAND, name, *arguments, *flags])])
    for command in PEER_COMMANDS if peer else ():
        rows.append(["aisimulate", command.split()[1], *process_cost([peer, *command.split()]), None])
    # After the processes, whose peak memory would otherwise start from this one's.
    for row, (name, _, arguments, options) in zip(rows[1:], CASES, strict=False):
        row.append(1e3 * call_s(getattr(dsv41sim, name), *arguments, **options))
    print(as_text([Table(["Command", "Input", "Process CPU s", "Peak MB", "Function ms"], rows)]))
    lengths = np.geomspace(100, 10**6, 400).round()
    for field, loads in (("concurrency", np.arange(1, 501)), ("request_rate", np.geomspace(0.01, 100, 500))):
        seconds = call_s(dsv41sim.sweep, tp=4, draft_tokens=5, input_tokens=lengths, **{field: loads})
        print(f"sweep over {field} and lengths: {len(lengths) * len(loads) / seconds:,.0f} rows/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=os.path.abspath)
    program = parser.parse_args().peer
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(program)
