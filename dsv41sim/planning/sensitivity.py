"""The changes to a GPU and to a model that a sensitivity study tries, one key at a time."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from dsv41sim.engines.base import Deployment
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing.inputs import GPU_RATES, launch_us

# Sizes that name a thing, or that only bound a request.
_NOT_SIZES = ("_id", "max_position_embeddings", "vision_min_pixels")
_FEWER_WHEN_LARGER = ("vision_patch_size", "vision_downsample_ratio")


class Change(NamedTuple):
    part: Literal["gpu", "model"]
    key: str
    value: Any
    changed_to: Any


def changes(deployment: Deployment, factor: float) -> Iterator[Change]:
    """Each rate and capacity of the GPU times the factor, and each size of the model over it."""
    gpu, model = deployment.gpu, deployment.model

    def scaled(value: float, by: float) -> float:
        return max(round(value * by), 1) if isinstance(value, int) else value * by

    for key in (*GPU_RATES, "memory_mib", "scale_up_domain"):
        if value := getattr(gpu, key):
            yield Change("gpu", key, value, scaled(value, factor))
    yield Change("gpu", "launch_us", launch_us(gpu), launch_us(gpu) / factor)
    for key, value in model:
        if type(value) is int and value and not key.endswith(_NOT_SIZES):
            changed_to = scaled(value, factor if key in _FEWER_WHEN_LARGER else 1 / factor)
            if changed_to != value:
                yield Change("model", key, value, changed_to)
    ratios = tuple(ratio and scaled(ratio, factor) for ratio in model.compress_ratios)
    if ratios != model.compress_ratios:
        yield Change("model", "compress_ratios", model.compress_ratios, ratios)


def with_change(given: Scenario, deployment: Deployment, change: Change) -> Scenario:
    """On the same GPUs, in the same layout and nodes, at the same price."""
    same = deployment.layout._asdict() | {"n_gpus": deployment.scenario.n_gpus}
    keys = {change.key: change.changed_to}
    if change.key == "scale_up_domain":
        keys["gpus_per_node"] = deployment.gpu.node_gpus
    return given.model_copy(update=same | {"overrides": given.overrides | keys})
