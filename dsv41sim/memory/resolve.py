"""From a scenario to a deployment: every default filled in, and every refusal made."""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from glob import glob
from typing import Any, cast

from dsv41sim.engines import defaults
from dsv41sim.engines.base import Deployment, Engine
from dsv41sim.engines.builds import build_notes
from dsv41sim.engines.layout import Layout, check_total
from dsv41sim.engines.registry import DEFAULT_ENGINE, load_engine
from dsv41sim.errors import InputError
from dsv41sim.files import note_input
from dsv41sim.ledger.caches import CacheFormats
from dsv41sim.memory.budget import memory
from dsv41sim.readers.config import load_model, model_names
from dsv41sim.spec.gpu import Gpu, gpu_names, load_gpu
from dsv41sim.spec.model import Model
from dsv41sim.spec.resolved import ResolvedScenario
from dsv41sim.spec.scenario import Scenario

DEFAULT_GPU = "b200"
REPLICA_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128)  # tried where no layout is given
UNIFIED_MEM_FRACTION = 0.8  # where the host shares the GPU's memory, vLLM's docs ask for a lower one
ROOMY_WEIGHTS = 0.92  # of a GPU's memory: above this, no change of limits leaves a useful cache


def resolve(scenario: Scenario) -> Deployment:
    """Fill in the engine's defaults; raise InputError for what the engine would refuse.

    With no layout set, the smallest that starts is taken.
    """
    gpu, model = scenario_gpu(scenario), scenario_model(scenario)
    engine = load_engine(scenario.engine or DEFAULT_ENGINE, scenario.engine_version, model.architecture)
    if gpu.generation not in engine.generations:
        raise InputError(f"{engine.title} has no kernels for {gpu.name} ({gpu.generation}). Use engine vllm.")
    if model.architecture not in engine.architectures:
        raise InputError(f"{engine.title} does not run {model.name}. Use engine vllm or sglang.")
    if engine.expert_dtypes and model.expert_dtype not in engine.expert_dtypes:
        raise InputError(
            f"{engine.title} loads only {' or '.join(engine.expert_dtypes)} experts, not "
            f"{model.expert_dtype}. Use engine vllm or sglang."
        )
    defaults.check_settings(scenario, gpu, engine)
    if scenario.tp or scenario.dp or scenario.ep or scenario.cp:
        return _deploy(scenario, model, gpu, engine, engine.layout(scenario, model, gpu))
    return _smallest(scenario, model, gpu, engine)


def scenario_gpu(scenario: Scenario) -> Gpu:
    """The scenario's GPU, with its overrides, in its node."""
    name = scenario.gpu or DEFAULT_GPU
    gpu = _gpu(name, _hashable(list(scenario.gpu_changes.items())), name in gpu_names() or _changed(name))
    if scenario.gpus_per_node or scenario.host_gb:
        return gpu.in_node(scenario.gpus_per_node, scenario.host_gb)
    return gpu


def scenario_model(scenario: Scenario) -> Model:
    """The scenario's model, with its overrides and expert format."""
    changes = scenario.config_changes
    if scenario.expert_dtype:
        changes["expert_dtype"] = scenario.expert_dtype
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


@lru_cache(maxsize=256)
def _gpu(name: str, changes: tuple[tuple[str, Any], ...], changed: float) -> Gpu:
    return load_gpu(name).with_keys(dict(changes)) if changes else load_gpu(name)


def defaults_of(deployment: Deployment, fields: Iterable[str]) -> Scenario:
    """The deployment's scenario with these fields left to the engine, whether or not it then starts."""
    given = deployment.scenario.model_copy(update=dict.fromkeys(fields))
    return _filled(given, deployment.model, deployment.gpu, deployment.engine, deployment.layout).scenario


def _deploy(given: Scenario, model: Model, gpu: Gpu, engine: Engine, layout: Layout) -> Deployment:
    check_total(layout, given.n_gpus)
    deployment = _filled(given, model, gpu, engine, layout)
    if refusal := deployment.refusal():
        raise InputError(refusal)
    notes = tuple(_notes(given, deployment))
    return deployment.noting(*notes) if notes else deployment


def _filled(given: Scenario, model: Model, gpu: Gpu, engine: Engine, layout: Layout) -> Deployment:
    setup = defaults.settle(given, model, gpu, engine, layout)
    fields = defaults.common_fields(setup, engine) | engine.defaults(setup)._asdict()
    if gpu.unified_memory and not given.mem_fraction:
        fields["mem_fraction"] = min(fields["mem_fraction"], UNIFIED_MEM_FRACTION)
    kv = defaults.cache_record("kv_dtype", setup, engine)
    index = defaults.cache_record("index_dtype", setup, engine)
    is_file = (given.gpu or "").lower().endswith((".yaml", ".yml"))
    fields |= {
        "gpu": given.gpu if is_file else gpu.name,
        "kv_dtype": "v4" if given.kv_dtype == "v4" else kv.names[0],
        "index_dtype": index.names[0],
    }
    # A format changed in the config is one that the engine is taken to store.
    formats = CacheFormats(
        model.kv_format or kv.format,
        model.index_format or index.format,
        model.window_format or kv.window or kv.format,
    )
    scenario = cast(ResolvedScenario, given.model_copy(update=fields))
    return Deployment(scenario, model, gpu, engine, layout, kv, index, formats)


def _notes(given: Scenario, deployment: Deployment) -> Iterator[str]:
    scenario, engine, gpu = deployment.scenario, deployment.engine, deployment.gpu
    yield from build_notes(deployment.model)
    if scenario.engine_version != engine.version:
        yield f"The rules are those of {engine.label}, the nearest release to {given.engine_version}."
    if gpu.generation in engine.patched_generations:
        yield f"{engine.label} does not run on {gpu.name} as released; this assumes a community port."
    if scenario.engram == "disk":
        yield f"{engine.label} cannot keep Engram on disk as released; this assumes a community patch."
    if given.draft_tokens is None and scenario.draft_tokens > engine.draft_tokens:
        yield f"accept_length is set, so draft_tokens is taken as {scenario.draft_tokens}."
    if (deployment.nodes - 1) * deployment.gpu.node_gpus >= deployment.layout.gpus:
        yield (
            f"A replica takes {deployment.nodes} nodes and uses {deployment.gpus_on_node} GPUs of each, "
            "since its attention ranks must spread evenly over them."
        )
    yield from engine.notes(given, deployment)


def _usual_deployments(given: Scenario, model: Model, gpu: Gpu, engine: Engine) -> Iterator[Deployment]:
    """In the usual layouts that the engine accepts, smallest first: TP on a node, then attention DP."""
    refusal, found = None, False
    for size in REPLICA_SIZES:
        tp = min(size, engine.usual_tp)
        if size % tp or (tp != size and not model.n_routed_experts):
            continue
        sizes = {"tp": tp, "dp": size // tp, "ep": size if given.redundant_experts else None}
        try:
            yield _deploy(
                given, model, gpu, engine, engine.layout(given.model_copy(update=sizes), model, gpu)
            )
            found = True
        except InputError as error:
            refusal = refusal or error
    if refusal and not found:
        raise refusal


def _smallest(given: Scenario, model: Model, gpu: Gpu, engine: Engine) -> Deployment:
    """The smallest layout that starts; else the smallest that other limits could start; else the largest."""
    roomy = None
    for deployment in _usual_deployments(given, model, gpu, engine):
        found = memory(deployment)
        if found.serves(defaults.request_tokens(given)):
            return deployment.noting(f"No layout was given; {deployment.layout} is the smallest that starts.")
        if roomy is None and found.weights_bytes < ROOMY_WEIGHTS * gpu.memory_bytes:
            roomy = deployment
    chosen = roomy or deployment
    return chosen.noting(f"No layout was given, and none starts with these limits; {chosen.layout} is taken.")
