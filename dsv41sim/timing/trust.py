"""How far to trust a prediction: its evidence, its intervals, and the nearest published run."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from math import log1p
from typing import Any, Literal, NamedTuple

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.defaults import AUTO
from dsv41sim.engines.kernels import release_kernels
from dsv41sim.engines.registry import load_engine
from dsv41sim.memory.resolve import scenario_gpu
from dsv41sim.readers.config import CONFIG_KEYS, load_model
from dsv41sim.spec.calibration import Calibration
from dsv41sim.spec.gpu import Gpu, gpu_names, load_gpu
from dsv41sim.spec.model import Model
from dsv41sim.spec.scenario import DEFAULT_MODEL
from dsv41sim.timing.constants import calibration_of, fit_id, fitted
from dsv41sim.timing.published import MEASURED, base_metric, published_runs

Level = Literal["measured", "related", "guess"]
LEVELS: tuple[Level, ...] = ("measured", "related", "guess")
# A run is near a scenario within these factors.
NEAR_GPUS = 2
NEAR_LENGTH = 4
_FEATURES_OFF = {"pp": 1, "cp": 1, "images": 0, "cpu_offload_gb": 0}  # and if it uses the same of these
_NOT_TIMED = ("usd_per_hour", "usd_per_hour_owned", "tdp_w", "host_gb")
# How far apart two runs are. Hardware and engine count for most, then the layout, then the traffic.
_NAME_WEIGHTS = {"model": 20, "gpu": 8, "generation": 4, "engine": 4, "role": 3, "stock": 3, "arrivals": 0.5}
_SIZE_WEIGHTS = {"tp": 1, "dp": 1, "draft_tokens": 1, "input_tokens": 0.7, "concurrency": 0.5, "n_gpus": 0.2}
_TRAFFIC_SIZES = ("input_tokens", "concurrency")


@dataclass(frozen=True)
class Evidence:
    level: Level
    why: str
    calibrated: dict[str, float] = field(default_factory=dict, compare=False)  # factors from the user's runs

    def factor(self, metric: str) -> float:
        """Four measurements in five lie between the prediction over this and the prediction times this."""
        metric = base_metric(metric)
        return self.calibrated.get(metric) or fitted()["interval_factors"][self.level][metric]


@dataclass(frozen=True)
class NearestRun:
    series: str
    source: str
    scenario: dict[str, str]
    measured: dict[str, float]


class Setup(NamedTuple):
    """What a run must share with a scenario to be evidence for it."""

    gpu: str
    engine: str
    release: str
    tp: int
    dp: int
    input_tokens: int
    features: tuple[bool, ...]
    graphs: str
    moe_backends: frozenset[str]  # the names of its expert kernel; `auto` is one if that is the usual kernel


def setup_of(fields: dict[str, Any]) -> Setup:
    tp, dp, tokens = (int(fields.get(name) or 1) for name in ("tp", "dp", "input_tokens"))
    features = tuple(float(fields.get(name) or 0) > off for name, off in _FEATURES_OFF.items())
    graphs = "off" if fields.get("max_graph_tokens") in (0, "0") else fields.get("cudagraph_mode")
    server = fields["gpu"], fields["engine"], fields.get("engine_version") or "0", tp, dp
    kernels = graphs or "full_and_piecewise", frozenset([fields.get("moe_backend") or AUTO])
    return Setup(*server, tokens, features, *kernels)


@lru_cache
def measured_setups(without_author: str = "") -> frozenset[Setup]:
    runs = (run for run in published_runs() if run.scored and run.build == "stock")
    return frozenset(setup_of(run.fields) for run in runs if run.author != without_author)


def evidence(deployment: Deployment) -> Evidence:
    """From the user's own runs where a calibration has some near the scenario, else from published ones."""
    published, calibration = published_evidence(deployment), calibration_of(deployment)
    if calibration is None or not _is_stock(deployment.model):
        return published
    if not _is_current(calibration):
        why = "the calibration was fitted under another release's time model"
        return Evidence("related", why) if published.level == "measured" else published
    if _changed_speeds(deployment):
        return published
    own = frozenset(setup_of(run.scenario | {"gpu": deployment.gpu.name}) for run in calibration.measurements)
    if not calibration.interval_factors or _unmeasured(_setup(deployment), deployment.gpu, own, "run"):
        return published
    why = f"your {calibration.runs} runs are near it, and the intervals are from their left-out errors"
    factors = {metric: published.factor(metric) for metric in MEASURED} | calibration.interval_factors
    return Evidence("measured", why, factors)


def published_evidence(deployment: Deployment, without_author: str = "") -> Evidence:
    scenario, gpu, setups = deployment.scenario, deployment.gpu, measured_setups(without_author)
    doubts = {
        f"no run on {gpu.name} or a GPU like it was published with its conditions": not _is_covered(
            gpu, setups
        ),
        f"the fit is to V4.1-Flash, not {deployment.model.name}": deployment.model.architecture != "v4.1",
        "builds of the launch week differ widely": deployment.engine.kernels(deployment).launch_week,
        "no scored run has pipeline or context parallelism": scenario.pp * scenario.cp > 1,
        "no published run times the vision tower": scenario.role == "vision" or scenario.images,
        "one published series spans nodes outside an NVLink domain": deployment.layout.gpus
        > gpu.scale_up_domain,
        "no published run offloads weights on a stock engine": scenario.cpu_offload_gb,
        "it needs a patched engine": deployment.needs_patch,
    }
    if why := next((why for why, applies in doubts.items() if applies), None):
        return Evidence("guess", why)
    if changed := _changed_speeds(deployment):
        return Evidence("related", f"the published runs are of {gpu.name} with its own {changed[0]}")
    if why := _unmeasured(_setup(deployment), gpu, setups, "scored run"):
        return Evidence("related", why)
    if not _is_stock(deployment.model):
        return Evidence("related", "the published runs are of the stock model")
    return Evidence("measured", "runs of this GPU and release, with like layouts and lengths, are published")


def evidence_by_length(deployment: Deployment, lengths: Any) -> tuple[list[Evidence], Any]:
    """The kinds of evidence over an array of prompt lengths, and the place of each length among them."""
    calibration = calibration_of(deployment)
    own = (setup_of(run.scenario | {"gpu": ""}) for run in calibration.measurements) if calibration else ()
    runs = np.array([setup.input_tokens for setup in (*measured_setups(), *own)])
    # Evidence changes only where a length comes near to that of a run, or leaves it.
    edges = np.unique([np.ceil(runs / NEAR_LENGTH), runs * NEAR_LENGTH + 1])
    _, first, places = np.unique(edges.searchsorted(lengths, "right"), return_index=True, return_inverse=True)
    scenarios = (
        deployment.scenario.model_copy(update={"input_tokens": int(each)}) for each in lengths[first]
    )
    return [evidence(replace(deployment, scenario=scenario)) for scenario in scenarios], places


def _changed_speeds(deployment: Deployment) -> list[str]:
    """The keys that `overrides` change in the GPU, but for those that cannot alter a time."""
    scenario = deployment.scenario
    if not scenario.gpu_changes:
        return []
    stock = scenario_gpu(scenario.model_copy(update={"overrides": {}}))
    return [key for key, value in deployment.gpu if value != getattr(stock, key) and key not in _NOT_TIMED]


def pool_evidence(deployment: Deployment) -> Evidence:
    """The evidence for a pool as part of a whole service."""
    found = evidence(deployment)
    if found.level == "measured" and deployment.scenario.role != "both":
        return Evidence("related", "the pools' steps are measured, but not the handover between them")
    return found


def calibration_note(deployment: Deployment) -> str | None:
    """Whether the scenario's calibration file covers this deployment; None without a file."""
    if (path := deployment.scenario.calibration) is None:
        return None
    if (calibration := calibration_of(deployment)) is None:
        other = Calibration.load(path)
        return (
            f"{path} is for {other.engine} on {other.gpu}, so it is not applied to "
            f"{deployment.engine.name} on {deployment.gpu.name}."
        )
    if _is_current(calibration):
        return f"Calibrated by {path}."
    source = path if calibration.measurements else "RUNS"
    return (
        f"{path} was fitted under another release's time model, so its factors apply only roughly and do not "
        f"narrow the intervals. Calibrate again: `dsv41sim calibrate {source} --output NEW.yaml`."
    )


def interval(value: Any, factor: float) -> tuple[Any, Any]:
    return value / factor, value * factor


def nearest_run(deployment: Deployment) -> NearestRun:
    wanted: dict[str, Any] = vars(deployment.scenario) | {
        "model": deployment.model.name,
        "generation": deployment.gpu.generation,
        "stock": True,
    }
    server = tuple(
        (name, wanted[name]) for name in (*_NAME_WEIGHTS, *_SIZE_WEIGHTS) if name not in _TRAFFIC_SIZES
    )
    distance = _server_distances(server) + _distances((name, wanted[name]) for name in _TRAFFIC_SIZES)
    run = published_runs()[np.argmin(distance)]
    measured = {base_metric(metric): value for metric, value in run.measured.items()}
    return NearestRun(run.series, run.source, run.fields, measured)


def _distances(wanted: Iterable[tuple[str, Any]]) -> Any:
    """From each published run, in these respects."""
    columns = _run_columns()
    return sum(
        _NAME_WEIGHTS[name] * (columns[name] != value)
        if name in _NAME_WEIGHTS
        else _SIZE_WEIGHTS[name] * np.abs(columns[name] - log1p(value or 0))
        for name, value in wanted
    )


_server_distances = lru_cache(maxsize=256)(_distances)


def _setup(deployment: Deployment) -> Setup:
    found = setup_of(vars(deployment.scenario) | {"gpu": deployment.gpu.name})
    is_usual = deployment.engine.default_moe_backends.get(deployment.gpu.generation) in found.moe_backends
    return found._replace(moe_backends=found.moe_backends | {AUTO}) if is_usual else found


def _is_current(calibration: Calibration) -> bool:
    return calibration.fit_id == fit_id()


@lru_cache(maxsize=256)
def _is_covered(gpu: Gpu, setups: frozenset[Setup]) -> bool:
    """A preset of a generation that has runs. A GPU of the user's own making is like no other."""
    generations = {load_gpu(name).generation for name in {setup.gpu for setup in setups}}
    if gpu.name not in gpu_names() or gpu.generation not in generations:
        return False
    preset = load_gpu(gpu.name)
    return (gpu.hbm_gb_s, gpu.bf16_tflops, gpu.sms) == (preset.hbm_gb_s, preset.bf16_tflops, preset.sms)


def _near(a: int, b: int, factor: float) -> bool:
    return max(a, b) <= factor * min(a, b)


def _unmeasured(wanted: Setup, gpu: Gpu, setups: frozenset[Setup], run: str) -> str | None:
    """The first respect in which no run is near the wanted set-up."""
    why, lengths = _like_runs(wanted._replace(input_tokens=0), gpu, setups, run)
    if why or any(_near(length, wanted.input_tokens, NEAR_LENGTH) for length in lengths):
        return why
    return f"no {run} of {wanted.engine} on {wanted.gpu} has prompts of a like length"


@lru_cache(maxsize=4096)
def _like_runs(wanted: Setup, gpu: Gpu, setups: frozenset[Setup], run: str) -> tuple[str | None, set[int]]:
    """Why no run has a like server, or else the prompt lengths of those that do."""

    def kernels(setup: Setup) -> dict[str, Any]:
        """But for how host tables are read: a set-up does not say where Engram lies."""
        found = release_kernels(load_engine(setup.engine), setup.release, gpu, _stock_model())
        return {name: value for name, value in found.items() if "engram" not in name}

    def like_layout(setup: Setup) -> bool:
        sizes = (setup.tp, wanted.tp), (setup.dp, wanted.dp)
        alike = all((a > 1) == (b > 1) and _near(a, b, NEAR_GPUS) for a, b in sizes)
        return alike and setup.features == wanted.features

    name = f"{wanted.engine} on {wanted.gpu}"
    tests = {
        f"no {run} has {name}": lambda setup: setup[:2] == wanted[:2],
        f"no {run} of {name} has this release's kernels": lambda setup: kernels(setup) == kernels(wanted),
        f"no {run} of {name} has a like layout": like_layout,
        f"no {run} of {name} has this expert kernel": lambda setup: setup.moe_backends <= wanted.moe_backends,
        f"no {run} of {name} has these graphs": lambda setup: setup.graphs == wanted.graphs,
    }
    left: Iterable[Setup] = setups
    for why, passes in tests.items():
        if not (left := list(filter(passes, left))):
            return why, set()
    return None, {setup.input_tokens for setup in left}


@cache
def _stock_model() -> Model:
    return load_model(DEFAULT_MODEL)


@lru_cache(maxsize=256)
def _is_stock(model: Model) -> bool:
    keys = [key for key in CONFIG_KEYS if "token_id" not in key]
    return all(getattr(model, key) == getattr(_stock_model(), key) for key in keys)


@cache
def _run_columns() -> dict[str, Any]:
    generations = {
        name: load_gpu(name).generation for name in {run.fields["gpu"] for run in published_runs()}
    }
    rows: list[dict[str, Any]] = [
        {"model": DEFAULT_MODEL, "generation": generations[run.fields["gpu"]]}
        | {"stock": run.scored and run.build == "stock"}
        | run.fields
        for run in published_runs()
    ]
    names = {name: np.array([row.get(name, "") for row in rows]) for name in _NAME_WEIGHTS}
    return names | {name: np.log1p([float(row.get(name, 0)) for row in rows]) for name in _SIZE_WEIGHTS}
