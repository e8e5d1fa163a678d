"""Everything that `measure` does on one device, saved after each step."""

import platform
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import date
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from dsv41sim import files
from dsv41sim.errors import InputError
from dsv41sim.evidence.measure.operators import Case, Operands, disagreement
from dsv41sim.evidence.measure.runs import experiment, fit_and_predict
from dsv41sim.evidence.measure.timer import METHODS, time_us
from dsv41sim.progress import tracked
from dsv41sim.spec.model import Model
from dsv41sim.tiny.backends import TORCH, triton_backend

FORMAT_VERSION = 1
DEADLINE_S = 6 * 60  # no step starts later than this
# BF16 keeps 8 bits, and a twin rounds its logits and weights to it where a kernel does not.
FLOAT_TOLERANCE = 0.03
# Calls take turns on several sets of operands, as a real model's layers do. On a GPU the timer also
# empties the L2 cache before each round, since 16 small sets would fit in it.
COLD_BYTES = {"cpu": 64 * 2**20, "cuda": 256 * 2**20}
MOST_COPIES = 16
COPY_BYTES = {"cpu": 2**27, "cuda": 2**30}


def choose_device(name: str | None) -> str:
    if name not in (None, *METHODS):
        raise InputError(f"Unknown device {name!r}. Use cpu or cuda; CUDA_VISIBLE_DEVICES picks the GPU.")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("torch finds no CUDA device. Install a CUDA build of torch, or use the device cpu.")
    device = name or ("cuda" if torch.cuda.is_available() else "cpu")
    if device == "cuda" and find_spec("triton") is None:
        raise InputError("The GPU kernels need Triton. Install it (Linux only), or use the device cpu.")
    return device


class Measurement:
    """`document` is the file's content: see docs/validation.md."""

    def __init__(self, model: Model, device: str, quick: bool):
        gpu = device == "cuda"
        self.model, self.device, self.quick = model, device, quick
        self.backend = triton_backend() if gpu else TORCH
        self.operands = Operands(model, device, torch.bfloat16 if gpu else torch.float32)
        self.repeats = 1 if quick else 15 if gpu else 4
        versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
        if gpu:  # the module's version: NVIDIA's containers give its package another name
            versions |= {"cuda": str(torch.version.cuda), "triton": import_module("triton").__version__}
        self.document: dict[str, Any] = {
            "format": FORMAT_VERSION,
            "device": torch.cuda.get_device_name() if gpu else f"CPU ({platform.machine()})",
            "device_type": device,
            "date": date.today().isoformat(),
            "model": model.name,
            "versions": versions,
            "method": f"{METHODS[device]} Repeats: {self.repeats}.",
            "complete": False,
            "copy_gb_s": None,
            "constants": {},
            **{key: [] for key in ("checks", "comparisons", "kernels", "timings", "failures")},
        }

    def run(self, path: files.PathLike) -> dict[str, Any]:
        files.write_yaml(path, self.document)  # a bad path fails now, not after the work
        threads, deadline = torch.get_num_threads(), time.monotonic() + DEADLINE_S
        torch.set_num_threads(1)
        try:
            for name, step in tracked(self._steps(), "Measuring"):
                self._attempt(name, step, deadline)
                files.write_yaml(path, self.document)
        finally:
            torch.set_num_threads(threads)
        self.document["complete"] = not self.quick and not self.document["failures"]
        files.write_yaml(path, self.document)
        return self.document

    def _steps(self) -> list[tuple[str, Callable[[], None]]]:
        steps: list[tuple[str, Callable[[], None]]] = [("copy bandwidth", self._time_copy)]
        if self.backend is not TORCH:
            steps += [
                (f"check {_label(make)}", partial(self._check, make))
                for make in self.operands.kernel_checks()
            ]
        plan = self.operands.plan(self.device == "cuda" and torch.cuda.get_device_capability() >= (8, 9))
        if self.quick:  # the smallest case of each kind
            plan = list({make.func: make for make in reversed(plan)}.values())
        steps += [(_label(make), partial(self._time_case, make)) for make in plan]
        # Last, since they run the most code, and a fault on a GPU can end all that follows it.
        return [*steps, ("whole runs", self._time_runs)]

    def _attempt(self, name: str, step: Callable[[], None], deadline: float) -> None:
        """Device time is rented, so one failure (out of memory, say) must not cost the other steps."""
        try:
            if time.monotonic() > deadline:
                raise TimeoutError("not started: out of time")
            step()
        except Exception as error:
            self.document["failures"].append(
                {"step": name, "error": f"{type(error).__name__}: {error}"[:500]}
            )

    def _mean_us(self, calls: list[Callable[[], Any]]) -> float:
        return round(time_us([{"": calls}], self.device, self.repeats)[0][""] / len(calls), 3)

    def _time_copy(self) -> None:
        source, target = torch.ones(2, COPY_BYTES[self.device] // 4, device=self.device)
        # A kernel, as the operators are: a plain copy may go to a GPU's copy engine.
        copy_us = self._mean_us([partial(torch.neg, source, out=target)])
        self.document["copy_gb_s"] = 2 * source.nbytes / copy_us / 1e3

    def _check(self, make: Callable[[], Case]) -> None:
        case = make()
        error = disagreement(case.run(self.backend), case.run(TORCH))
        tolerance = 0 if case.family == "pack" else FLOAT_TOLERANCE
        self.document["checks"].append({"name": case.name, "error": error, "ok": error <= tolerance})

    def _time_runs(self) -> None:
        plan = experiment(self.model, self.device == "cuda")
        if self.quick:
            plan = replace(plan, fitted=plan.fitted[::2], predicted=plan.predicted[6:8], speedups={})
        kernels, comparisons = fit_and_predict(
            plan, self.device, self.operands.dtype, self.backend, self.repeats
        )
        self.document["comparisons"] = [asdict(comparison) for comparison in comparisons]
        self.document["constants"] = {
            name: {"floor_us": fit.floor_us, "gb_s": fit.memory_efficiency, "gflop_s": fit.compute_efficiency}
            for name, fit in kernels.items()
        }

    def _time_case(self, make: Callable[[], Case]) -> None:
        case = make()
        more = 0 if self.quick else min(MOST_COPIES - 1, COLD_BYTES[self.device] // case.bytes)
        copies = [case, *(make() for _ in range(more))]
        row = {key: getattr(case, key) for key in ("family", "name", "shape", "bytes", "flops", "precision")}
        row["time_us"] = kernel_us = self._mean_us([partial(copy.run, self.backend) for copy in copies])
        if case.family != "pack":  # no operator of the time model: engines fuse it into others
            self.document["timings"].append(row)
        if case.has_kernel and self.backend is not TORCH:
            self.document["kernels"].append(
                {
                    "name": case.name,
                    "shape": dict(case.shape),
                    "bytes": case.bytes,
                    "time_us": kernel_us,
                    "twin_us": self._mean_us([partial(copy.run, TORCH) for copy in copies]),
                    "bound_us": case.bytes / self.document["copy_gb_s"] / 1e3,
                }
            )


def _label(make: "partial[Case]") -> str:
    return " ".join(map(str, [make.func.__name__, *make.args]))
