"""Weights kept in host memory (`cpu_offload_gb`): what leaves the GPU, and what a step pays for it.

Engines offload whole parameters of the decoder layers, in order, until the budget is met.
"""

from typing import NamedTuple

from dsv41sim.engines.base import Deployment
from dsv41sim.memory.weights import weights_on_gpu
from dsv41sim.spec.gpu import GIB

_LAYER_PARTS = ("routed experts", "expert padding", "dense weights")


class OffloadTime(NamedTuple):
    read_slowdown: float = 1.0  # of the layers' weight reads
    copy_us: float = 0.0  # added to every step


def placed_weights(deployment: Deployment) -> tuple[dict[str, float], float]:
    """Bytes by part that stay on the fullest GPU, and the bytes that its host holds instead."""
    weights = weights_on_gpu(deployment)
    share = _offloaded_share(deployment, weights)
    if not share:
        return weights, 0
    moved = {name: share * weights[name] for name in _LAYER_PARTS if name in weights}
    return {name: size - moved.get(name, 0) for name, size in weights.items()}, sum(moved.values())


def offload_time(deployment: Deployment) -> OffloadTime:
    """An engine either copies all offloaded weights every step, or reads those in use where they are."""
    gpu = deployment.gpu
    if not deployment.scenario.cpu_offload_gb:
        return OffloadTime()
    if deployment.engine.offload == "copied":
        return OffloadTime(copy_us=1e-3 * placed_weights(deployment)[1] / gpu.host_link_gb_s)
    share = _offloaded_share(deployment, weights_on_gpu(deployment))
    return OffloadTime(read_slowdown=1 - share + share * gpu.hbm_gb_s / gpu.host_link_gb_s)


def _offloaded_share(deployment: Deployment, weights: dict[str, float]) -> float:
    budget_gib = deployment.scenario.cpu_offload_gb
    if not budget_gib or deployment.scenario.role == "vision":
        return 0
    return min(1, budget_gib * GIB / sum(weights.get(name, 0) for name in _LAYER_PARTS))
