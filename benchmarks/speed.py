"""CPU time of every command and of its Python function, on a small and a large input.

python benchmarks/speed.py [--peer AICONFIGURATOR] [--against CHECKOUT] [--repeats N]

Run it where the package is installed. AICONFIGURATOR is that program in an environment with
aisimulate==0.13.0.dev202610270000000085.
CHECKOUT is another version's source, which is run in turn with this one.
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
    ("explain", "a step's time", ("decode_step_time",), {"symbolic": "hbm_gb_s"}),
    ("explain", "a request's cost", ("request_cost",), {"symbolic": "input_tokens,concurrency"}),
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
    ("sensitivity", "default", (), {}),
    ("sensitivity", "Poisson, DP8", (), {"dp": 8, "draft_tokens": 5, "request_rate": 20}),
    ("diagnose", "3 runs", ("3.csv",), {}),
    ("plan", "the peer's case, 32 B200", (), PEER_TRAFFIC | LIMITS | {"max_gpus": 32, "concurrency": 1024}),
    ("plan", "the README's 256 agents", (), AGENTS | {"gpu": "b200"}),
    ("plan", "the most that 8 B200 hold", (), LIMITS | {"gpu": "b200", "n_gpus": 8}),
    ("plan", "every GPU", (), {}),
    ("plan", "every GPU, 256 agents", (), AGENTS),
    ("plan", "the most that 16 of any GPU hold", (), {"n_gpus": 16}),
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


def process_cost(arguments: list[str], source: str | None = None) -> tuple[float, float] | None:
    """CPU seconds of a whole process and its workers, and peak MB. None if `source` lacks the command."""
    environment = os.environ | ({"PYTHONPATH": source} if source else {})
    child = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) in (0, 1):
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    if not source:
        raise SystemExit(f"Failed: {shlex.join(arguments)}")
    return None


def least_costs(arguments: list[str], repeats: int, against: str | None = None) -> list[float | None]:
    """The least CPU seconds and its MB, then the other version's least seconds."""
    own, other = [], []
    for _ in range(repeats):
        own.append(process_cost(arguments))
        other.append(against and process_cost(arguments, against))
    return [*min(own), min(other)[0] if all(other) else None]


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


def main(peer: str | None, against: str | None, repeats: int) -> None:
    write_inputs()
    rows = [["--help", "", *least_costs([COMMAND, "--help"], repeats, against), None]]
    for name, label, arguments, options in CASES:
        flags = [f"--{key.replace('_', '-')}={value}".removesuffix("=True") for key, value in options.items()]
        rows.append([name, label, *least_costs([COMMAND, name, *arguments, *flags], repeats, against)])
    for command in PEER_COMMANDS if peer else ():
        rows.append(["aisimulate", command.split()[1], *least_costs([peer, *command.split()], repeats), None])
    # After the processes, whose peak memory would otherwise start from this one's.
    for row, (name, _, arguments, options) in zip(rows[1:], CASES, strict=False):
        row.append(1e3 * call_s(getattr(dsv41sim, name), *arguments, **options))
    headers = ["Command", "Input", "Process CPU s", "Peak MB", "Other version s", "Function ms"]
    print(as_text([Table(headers, rows)]))
    lengths = np.geomspace(100, 10**6, 400).round()
    for field, loads in (("concurrency", np.arange(1, 501)), ("request_rate", np.geomspace(0.01, 100, 500))):
        for intervals in (True, False):
            fields = {"tp": 4, "draft_tokens": 5, "input_tokens": lengths, field: loads}
            rows_s = len(lengths) * len(loads) / call_s(dsv41sim.sweep, intervals=intervals, **fields)
            print(f"sweep over {field} and lengths, intervals={intervals}: {rows_s:,.0f} rows/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=os.path.abspath)
    parser.add_argument("--against", type=os.path.abspath)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(given.peer, given.against, given.repeats)
