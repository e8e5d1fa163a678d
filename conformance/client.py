"""Ask an engine on a pretended GPU. Each pair has a process, since engines probe the GPU as they load."""

import atexit
import hashlib
import json
import os
import pickle
import subprocess
import sys
import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from conformance.checkpoint import config, write_checkpoint

ROOT = Path(__file__).parent
CACHE = Path(sys.prefix) / "conformance"
_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_LOGGING_LEVEL": "ERROR",
    "VLLM_HOST_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "OMP_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONWARNINGS": "ignore",
}
_KEPT_VARIABLES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "TMPDIR")


class WitnessError(Exception):
    """The engine did not run as far as an answer: the pretended machine lacks something."""


class _Witness:
    def __init__(self, engine: str, gpu: str) -> None:
        self.pair = engine, gpu
        self.home = tempfile.TemporaryDirectory()
        write_checkpoint(Path(self.home.name))
        environment = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
        environment |= {
            "HOME": self.home.name,
            "CONFORMANCE_CHECKPOINT": self.home.name,
            "CONFORMANCE_GPU": gpu,
        }
        self.process = subprocess.Popen(
            [sys.executable, "-m", "conformance.witness", engine],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=ROOT.parent,
            env=environment | _ENVIRONMENT,
        )

    def ask(self, question: str, arguments: tuple[Any, ...]) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        pickle.dump((question, arguments), self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        self.home.cleanup()


_running: list[_Witness] = []  # at most one, as each takes a gigabyte


@atexit.register
def stop() -> None:
    while _running:
        _running.pop().close()


def ask(engine: str, gpu: str, question: str, *arguments: Any) -> dict[str, Any]:
    """Call `module.function` of the engine's witness. A refusal comes back as {"refused": its words}."""
    if not _running or _running[0].pair != (engine, gpu):
        stop()
        _running.append(_Witness(engine, gpu))
    try:
        answer = _running[0].ask(question, arguments)
    except (EOFError, BrokenPipeError):
        stop()
        answer = {"crashed": "Its process ended; its error is on standard error."}
    if "crashed" in answer:
        raise WitnessError(f"{engine} on {gpu}: {arguments[:1]}\n{answer['crashed']}")
    return answer


@cache
def _fingerprint(engine: str, release: str) -> str:
    """All that an answer about a start depends on, besides the question."""
    names = [
        "machines",
        "witness/__main__",
        "witness/pretend",
        f"witness/{engine}_pretend",
        f"witness/{engine}_start",
    ]
    return json.dumps([release, config(), *((ROOT / f"{name}.py").read_text() for name in names)])


def _remembered(engine: str, gpu: str, question: str, *arguments: Any) -> dict[str, Any]:
    """As `ask`, with the answer kept in the environment's folder."""
    key = hashlib.sha256(
        json.dumps([_fingerprint(engine, version(engine)), gpu, question, arguments]).encode()
    )
    path = CACHE / f"{key.hexdigest()}.json"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(ask(engine, gpu, question, *arguments)))
        draft.replace(path)
    return json.loads(path.read_text())


def start(engine: str, gpu: str, command: str, kv_bytes: int) -> dict[str, Any]:
    """What the engine makes of a command, with `kv_bytes` left for its cache."""
    return _remembered(engine, gpu, "start.start", command, kv_bytes)


def limits(engine: str, gpu: str, command: str) -> dict[str, Any]:
    return _remembered(engine, gpu, "start.limits", command)
