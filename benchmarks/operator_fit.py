"""Fit each operator family's floor and efficiencies to kernel timings, and score shapes left out."""

from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

from benchmarks.operator_work import CHECK_TABLES, TABLES
from dsv41sim import files
from dsv41sim.errors import InputError
from dsv41sim.spec.gpu import load_gpu
from dsv41sim.timing.kernel import Kernel, kernel_us

if TYPE_CHECKING:
    from pandas import DataFrame

MEASURED_FOLDER = files.DATA / "hardware/measured"
FOLDS = 5
# A constant that the timings say nothing about stays at this guess.
GUESS = Kernel(5.0, 0.7, 0.7)
GUESS_WEIGHT = 0.02
# Errors beyond this (in log time) count linearly, so that stray rows do not steer the fit.
OUTLIER_SCALE = 0.05
HEADER = """\
# Kernel constants: [floor_us, memory_efficiency, compute_efficiency]. See docs/operators.md.
# Written by benchmarks/fit_operators.py from timings published by NVIDIA (aiconfigurator-core 0.12.0)
# and Alibaba (InferSim f2293da), and from any in hardware/measured/.
"""

Constants = dict[str, dict[str, Kernel]]


@dataclass(frozen=True)
class FamilyError:
    """Median absolute relative errors. The last two give each implementation its own constants."""

    family: str
    rows: int
    by_family: float
    by_implementation: float
    generations: dict[str, float]


def load_timings(
    folder: Path, tables: Mapping[str, Callable[["DataFrame"], "DataFrame"]] = TABLES
) -> "DataFrame":
    """The rows of every known table in `folder`, with their datasheet times."""
    import pandas

    parts = []
    for name in (name for name in tables if (folder / name).is_file()):
        try:
            table = pandas.read_csv(folder / name)
            gpus = [load_gpu(gpu) for gpu in table.gpu]
            facts = {key: [getattr(gpu, key) for gpu in gpus] for key in ("generation", "sms", "hbm_gb_s")}
            parts.append(tables[name](table.assign(**facts)))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{folder / name} is not laid out as docs/operators.md says: {error}") from None
    if not parts:
        raise InputError(f"{folder} holds none of the kernel tables {', '.join(tables)}. Check the path.")
    return with_datasheet_times(pandas.concat(parts, ignore_index=True))


def add_measured(timings: "DataFrame", folder: Path = MEASURED_FOLDER) -> "DataFrame":
    """`timings` plus the GPU rows of the files that `measure` wrote, as the implementation `own`."""
    import pandas

    parts = [timings]
    for path in sorted(folder.glob("*.yaml")):
        document = files.read_yaml(path)
        if not all(check["ok"] for check in document.get("checks", ())):
            raise InputError(f"In {path} a kernel differs from its twin. Mend it, and measure again.")
        if document["device_type"] != "cpu" and document["timings"]:
            rows = pandas.DataFrame(document["timings"]).replace({"precision": {"fp16": "bf16"}})
            rows = rows.assign(
                gpu=document["device"], variant="own", link="hbm", shape=rows["shape"].map(str)
            )
            parts.append(with_datasheet_times(rows))
    return pandas.concat(parts, ignore_index=True)


def with_datasheet_times(work: "DataFrame") -> "DataFrame":
    work = work[work.time_us > 0]
    gpus = [load_gpu(name) for name in work.gpu]
    gb_s = np.array([getattr(gpu, f"{link}_gb_s") for gpu, link in zip(gpus, work.link, strict=True)])
    flop_s = np.array([gpu.peak_flops(kind) for gpu, kind in zip(gpus, work.precision, strict=True)])
    return work.assign(
        generation=[gpu.generation for gpu in gpus],
        memory_us=work.bytes / gb_s / 1e3,
        compute_us=work.flops / flop_s * 1e6,
    )


def fit_kernel(rows: "DataFrame", max_memory_efficiency: float = 1.0) -> Kernel:
    from scipy.optimize import least_squares

    memory_us, compute_us, time_us = rows[["memory_us", "compute_us", "time_us"]].to_numpy(float).T
    guess = np.log(astuple(GUESS))

    def residuals(logs: Any) -> Any:
        predicted = kernel_us(Kernel(*np.exp(logs)), memory_us, compute_us)
        return np.append(np.log(predicted / time_us), GUESS_WEIGHT * (logs - guess))

    highest = np.array([np.inf, np.log(max_memory_efficiency), 0])
    start = np.minimum(guess, highest - 0.01)
    fit = least_squares(residuals, start, bounds=(-np.inf, highest), loss="soft_l1", f_scale=OUTLIER_SCALE)
    return Kernel(*(float(f"{value:.3g}") for value in np.exp(fit.x)))


def fit_constants(timings: "DataFrame") -> Constants:
    """By generation: each family, and each implementation of a family that has several."""
    constants: Constants = {}
    for (generation, family), rows in timings.groupby(["generation", "family"]):
        fitted = constants.setdefault(str(generation), {})
        # The paged indexer benchmarks point all requests at the same keys, which then stay in cache.
        # Real keys cannot stream faster than a GEMM's weights.
        ceiling = fitted["gemm"].memory_efficiency if family == "indexer" and "gemm" in fitted else 1.0
        fitted[str(family)] = fit_kernel(rows, ceiling)
        if rows.variant.nunique() > 1:
            for variant, part in rows[rows.variant != ""].groupby("variant"):
                fitted[f"{family}/{variant}"] = fit_kernel(part, ceiling)
    return constants


def predict(timings: "DataFrame", constants: Constants) -> "DataFrame":
    """`timings` with its relative errors under the family's and the implementation's constants."""
    import pandas

    parts = []
    for (generation, family, variant), rows in timings.groupby(["generation", "family", "variant"]):
        fitted = constants.get(str(generation), {})
        pooled = fitted.get(str(family), GUESS)
        choices = {"by_family": pooled, "by_implementation": fitted.get(f"{family}/{variant}", pooled)}
        times = {name: kernel_us(kernel, rows.memory_us, rows.compute_us) for name, kernel in choices.items()}
        parts.append(rows.assign(**{name: time / rows.time_us - 1 for name, time in times.items()}))
    return pandas.concat(parts)


def left_out_errors(timings: "DataFrame") -> list[FamilyError]:
    """Errors with a fifth of each family's shapes left out in turn, on every GPU and engine at once."""
    import pandas

    fold = timings.groupby("family")["shape"].transform(lambda shapes: shapes.factorize()[0] % FOLDS)
    return summarise(
        pandas.concat(predict(timings[fold == i], fit_constants(timings[fold != i])) for i in set(fold))
    )


def check_errors(folder: Path, constants: Constants) -> list[FamilyError]:
    """Errors on the large rows of V4.1's own head and experts, where `folder` has them."""
    if not any((folder / name).is_file() for name in CHECK_TABLES):
        return []
    return summarise(predict(load_timings(folder, CHECK_TABLES), constants))


def summarise(scored: "DataFrame") -> list[FamilyError]:
    errors = []
    for family, rows in scored.groupby("family"):
        pooled, own = rows.by_family.abs(), rows.by_implementation.abs()
        generations = {str(name): part.median() for name, part in own.groupby(rows.generation)}
        errors.append(FamilyError(str(family), len(rows), pooled.median(), own.median(), generations))
    return errors


def as_yaml(constants: Constants) -> str:
    generations = {
        generation: {family: list(astuple(kernel)) for family, kernel in fitted.items()}
        for generation, fitted in constants.items()
    }
    return HEADER + yaml.safe_dump({"generations": generations}, default_flow_style=None)
