"""From a scenario to a deployment: every default filled in, and every refusal made."""

import os
from collections.abc import Iterator
from functools import lru_cache
from glob import glob
from typing import Any

from dsv41sim.engines import defaults
from dsv41sim.engines.base import Deployment, Engine
from dsv41sim.engines.builds import build_notes
from dsv41sim.engines.layout import Layout, candidate_layouts, complete_layout, needs_marlin
from dsv41sim.engines.registry import DEFAULT_ENGINE, load_engine
from dsv41sim.errors import InputError
from dsv41sim.files import note_input
from dsv41sim.ledger.caches import CacheFormats
from dsv41sim.memory.budget import memory
from dsv41sim.readers.config import load_model, model_names
from dsv41sim.spec.gpu import Gpu, gpu_names, load_gpu
from dsv41sim.spec.model import Model
from dsv41sim.spec.scenario import Scenario

DEFAULT_GPU = "b200"
ROOMY_WEIGHTS = 0.92  # of a GPU's memory: above this, no change of limits leaves a useful cache


def resolve(scenario: Scenario) -> Deployment:
    """Fill in the engine's defaults; raise InputError for what the engine would refuse.

    With no layout set, the smallest that starts is taken.
    """
    name = scenario.gpu or DEFAULT_GPU
    gpu = load_gpu(name) if name in gpu_names() else _gpu(name, _changed(name))
    model = scenario_model(scenario)
    engine = load_engine(scenario.engine or DEFAULT_ENGINE, scenario.engine_version, model.architecture)
    if gpu.generation not in engine.generations:
        raise InputError(f"{engine.title} has no kernels for {gpu.name} ({gpu.generation}). Use engine vllm.")
    if model.architecture not in engine.architectures:
        raise InputError(f"{engine.title} does not run {model.name}. Use engine vllm or sglang.")
    defaults.check_settings(scenario, gpu, engine)
    if scenario.tp or scenario.dp or scenario.ep or scenario.cp:
        return _deploy(scenario, model, gpu, engine, complete_layout(scenario, model, gpu, engine))
    return _smallest(scenario, model, gpu, engine)


def scenario_model(scenario: Scenario) -> Model:
    """The scenario's model, with its overrides and expert format."""
    changes = scenario.overrides | ({"expert_dtype": scenario.expert_dtype} if scenario.expert_dtype else {})
    frozen = tuple((key, _hashable(value)) for key, value in changes.items())
    return _model(scenario.model, frozen, 0 if scenario.model in model_names() else _changed(scenario.model))


def _hashable(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_hashable, value))
    return str(value) if isinstance(value, dict | set) else value


def _changed(name: str) -> float:
    """When a user's file last changed, so that an edited file is read again."""
    path = os.path.expanduser(name)
    folder = path.removesuffix("config.json") or "."  # a checkpoint's other JSON files count too
    beside = glob("*.json", root_dir=folder) if os.path.isdir(folder) else []
    paths = [path, *(os.path.join(folder, each) for each in beside)]
    found = list(filter(os.path.isfile, paths))
    for each in found:
        note_input(each)  # an input even where the cache spares reading it
    return max((os.stat(each).st_mtime_ns for each in found), default=0)


@lru_cache(maxsize=256)
def _model(name: str, changes: tuple[tuple[str, Any], ...], changed: float) -> Model:
    return load_model(name, dict(changes))


@lru_cache(maxsize=64)
def _gpu(name: str, changed: float) -> Gpu:
    return load_gpu(name)


def _deploy(given: Scenario, model: Model, gpu: Gpu, engine: Engine, layout: Layout) -> Deployment:
    fields = defaults.features(given, model, engine, layout)
    fields |= defaults.limits(given, model, gpu, engine, layout, fields)
    whole_attention = layout.tp == 1 or layout.cp > 1 or fields["role"] != "both"
    kv = defaults.cache_record("kv_dtype", given.kv_dtype, model, gpu, engine, whole_attention)
    index = defaults.cache_record("index_dtype", given.index_dtype, model, gpu, engine, whole_attention)
    fields |= layout._asdict() | {
        "expert_dtype": model.expert_dtype,
        "gpu": gpu.name if gpu.name in gpu_names() and load_gpu(gpu.name) is gpu else given.gpu,
        "n_gpus": given.n_gpus or layout.gpus,
        "engine": engine.name,
        "engine_version": engine.version,
        "kv_dtype": "v4" if given.kv_dtype == "v4" else kv.names[0],
        "index_dtype": index.names[0],
    }
    # A format changed in the config is one that the engine is taken to store.
    formats = CacheFormats(
        model.kv_format or kv.format,
        model.index_format or index.format,
        model.window_format or kv.window or kv.format,
    )
    deployment = Deployment(given.model_copy(update=fields), model, gpu, engine, layout, kv, index, formats)
    notes = tuple(_notes(given, deployment))
    return deployment.noting(*notes) if notes else deployment


def _notes(given: Scenario, deployment: Deployment) -> Iterator[str]:
    scenario, engine, gpu, layout = deployment.scenario, deployment.engine, deployment.gpu, deployment.layout
    yield from build_notes(deployment.model)
    if given.engine_version not in (None, engine.version):
        yield f"The memory rules are those of {engine.label}, the nearest release to {given.engine_version}."
    if gpu.generation in engine.patched_generations:
        yield f"{engine.label} does not run on {gpu.name} as released; this assumes a community port."
    if scenario.engram == "disk":
        yield f"{engine.label} cannot keep Engram on disk as released; this assumes a community patch."
    if layout.cp > (given.cp or 1):
        yield f"dp 1 with ep {layout.ep} is taken as {layout.cp} attention ranks that share each prompt (cp)."
    if given.draft_tokens is None and scenario.draft_tokens > engine.draft_tokens:
        yield f"accept_length is set, so draft_tokens is taken as {scenario.draft_tokens}."
    if gpu.generation == "hopper" and needs_marlin(deployment.model, gpu, engine, layout):
        yield f"SGLang's default kernel refuses experts cut {layout.expert_cuts} ways; Marlin is assumed."


def _smallest(given: Scenario, model: Model, gpu: Gpu, engine: Engine) -> Deployment:
    """The smallest layout that starts; else the smallest that other limits could start; else the largest."""
    roomy = None
    for layout in candidate_layouts(given, model, gpu, engine):
        deployment = _deploy(given, model, gpu, engine, layout)
        found = memory(deployment)
        if found.serves(defaults.request_tokens(given)):
            return deployment.noting(f"No layout was given; {layout} is the smallest that starts.")
        if roomy is None and found.weights_bytes < ROOMY_WEIGHTS * gpu.memory_bytes:
            roomy = deployment
    chosen = roomy or deployment
    return chosen.noting(f"No layout was given, and none starts with these limits; {chosen.layout} is taken.")
