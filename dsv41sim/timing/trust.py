"""How far to trust a prediction: its evidence, its intervals, and the nearest published run."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Literal

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.readers.config import CONFIG_KEYS, load_model
from dsv41sim.spec.gpu import gpu_names, load_gpu
from dsv41sim.spec.model import Model
from dsv41sim.spec.scenario import DEFAULT_MODEL
from dsv41sim.timing.constants import calibration_factors, fitted
from dsv41sim.timing.published import PublishedRun, published_runs

# Each level's intervals come from errors with more left out of the fit: a series, an author, a GPU.
Level = Literal["measured", "related", "guess"]
LEVELS: tuple[Level, ...] = ("measured", "related", "guess")
MIN_SERIES = 2  # on a GPU, for it to count as measured
# How far apart two runs are. Hardware and engine count for most, then the layout, then the traffic.
_NAME_WEIGHTS = {"model": 20, "gpu": 8, "generation": 4, "engine": 4, "role": 3, "scored": 2, "arrivals": 0.5}
_SIZE_WEIGHTS = {"tp": 1, "dp": 1, "draft_tokens": 1, "input_tokens": 0.5, "concurrency": 0.5, "n_gpus": 0.2}


@dataclass(frozen=True)
class Evidence:
    level: Level
    why: str

    def factor(self, metric: str) -> float:
        """Four measurements in five lie between the prediction over this and the prediction times this."""
        return fitted()["interval_factors"][self.level]["output_tok_s" if metric.endswith("_s") else metric]


@dataclass(frozen=True)
class NearestRun:
    series: str
    source: str
    scenario: dict[str, str]
    measured: dict[str, float]


@cache
def well_measured_gpus() -> dict[str, set[tuple[str, bool]]]:
    """Each with the engines that were measured on it, with or without attention DP."""
    runs: dict[str, list[PublishedRun]] = {}
    for run in published_runs():
        if run.scored:
            runs.setdefault(run.fields["gpu"], []).append(run)
    return {
        gpu: {(run.fields["engine"], run.fields["dp"] != "1") for run in own}
        for gpu, own in runs.items()
        if len({run.series for run in own}) >= MIN_SERIES
    }


def evidence(deployment: Deployment) -> Evidence:
    scenario, gpu, engine = deployment.scenario, deployment.gpu, deployment.engine
    setups = well_measured_gpus()
    # Hopper is measured on H20 alone, which has a seventh of the H100's arithmetic.
    if gpu.name not in setups and (gpu.generation != "blackwell" or gpu.name not in gpu_names()):
        return Evidence("guess", f"few or no runs on {gpu.name} were published with their conditions")
    doubts = {
        f"the fit is to V4.1-Flash, not {deployment.model.name}": deployment.model.architecture != "v4.1",
        "no published run has pipeline or context parallelism": scenario.pp * scenario.cp > 1,
        "no published run times the vision tower": scenario.role == "vision" or scenario.images,
        "no published run spans nodes outside one NVLink domain": deployment.layout.gpus
        > gpu.scale_up_domain,
        "no published run offloads weights on a stock engine": scenario.cpu_offload_gb,
        "it needs a patched engine": deployment.needs_patch,
    }
    if why := next((why for why, applies in doubts.items() if applies), None):
        return Evidence("guess", why)
    attention = "attention DP" if scenario.dp > 1 else "TP"
    setup = f"{engine.title} with {attention} on {gpu.name}"
    if (engine.name, scenario.dp > 1) not in setups.get(gpu.name, ()):
        return Evidence("related", f"no published run has {setup}, though similar ones exist")
    if not _is_stock(deployment.model) or min(scenario.tp, scenario.dp) > 1:
        return Evidence("related", f"published runs of {setup} have another model or layout")
    return Evidence("measured", f"runs of {setup} are published")


@lru_cache(maxsize=256)
def _is_stock(model: Model) -> bool:
    stock = load_model(DEFAULT_MODEL)
    return all(getattr(model, key) == getattr(stock, key) for key in CONFIG_KEYS if "token_id" not in key)


def pool_evidence(deployment: Deployment) -> Evidence:
    """The evidence for a pool as part of a whole service."""
    found = evidence(deployment)
    if found.level == "measured" and deployment.scenario.role != "both":
        return Evidence("related", "the pools' steps are measured, but not the handover between them")
    return found


def interval(value: Any, factor: float) -> tuple[Any, Any]:
    return value / factor, value * factor


def nearest_run(deployment: Deployment) -> NearestRun:
    wanted = vars(deployment.scenario) | {
        "model": deployment.model.name,
        "generation": deployment.gpu.generation,
        "scored": True,
    }
    columns = _run_columns()
    distance = sum(weight * (columns[name] != wanted[name]) for name, weight in _NAME_WEIGHTS.items())
    for name, weight in _SIZE_WEIGHTS.items():
        distance += weight * np.abs(columns[name] - np.log1p(wanted[name] or 0))
    run = published_runs()[np.argmin(distance)]
    return NearestRun(run.series, run.source, run.fields, run.measured)


@cache
def _run_columns() -> dict[str, Any]:
    rows: list[dict[str, Any]] = [
        {"model": DEFAULT_MODEL, "generation": load_gpu(run.fields["gpu"]).generation, "scored": run.scored}
        | run.fields
        for run in published_runs()
    ]
    names = {name: np.array([row.get(name, "") for row in rows]) for name in _NAME_WEIGHTS}
    return names | {name: np.log1p([float(row.get(name, 0)) for row in rows]) for name in _SIZE_WEIGHTS}


def calibration_note(deployment: Deployment) -> str | None:
    """Whether the scenario's calibration file covers this deployment; None without a file."""
    if (path := deployment.scenario.calibration) is None:
        return None
    if calibration_factors(deployment):
        return f"Calibrated by {path}."
    return f"{path} is for another GPU or engine, so it is not applied."
