"""The quantities of time and dollars. They take a scenario's fields, and run the one time model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dsv41sim.errors import InputError
from dsv41sim.evidence.claims.quantity import Absent, Parts, quantity
from dsv41sim.ledger.numeric import Number, ceil_div
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import with_traffic
from dsv41sim.spec.workload import with_workload

if TYPE_CHECKING:
    from dsv41sim.engines.base import Deployment
    from dsv41sim.queueing.load import Load
    from dsv41sim.timing.step import StepModel

TRAFFIC = ("input_tokens", "cached_tokens", "output_tokens", "images", "concurrency")
_WAVE = "waits, steps that hold both phases, and hits lost to routing (`estimate` counts them)"


@dataclass(frozen=True)
class Wave:
    """`concurrency` like requests on a started deployment. The numbers may be symbols."""

    deployment: "Deployment"
    steps: "StepModel"
    load: "Load"  # of the busiest replica
    usd_per_gpu_hour: Number


def start(given: Scenario) -> "Deployment":
    """The deployment that `estimate` would take, if it runs the whole batch at once."""
    from dsv41sim.evidence.calibration.upgrade import upgrading
    from dsv41sim.memory.startup import runnable
    from dsv41sim.queueing import predict

    if given.request_rate or given.role == "vision":
        raise InputError(
            "A formula of time is for a batch of requests. Give concurrency, and no vision pool."
        )
    deployment, memory = runnable(with_traffic(with_workload(upgrading(given))))
    if not memory.fits:
        raise Absent(f"This does not fit. {memory.reason} Run `fit` for what fixes it.")
    most = int(deployment.ranks * predict.slots(deployment, memory, predict.traffic_of(deployment.scenario)))
    if deployment.scenario.concurrency > most:
        raise Absent(f"This deployment runs {most:,} such requests at once. Lower concurrency, or add GPUs.")
    return deployment


def wave(
    deployment: "Deployment", steps: Any = None, free: Callable[[str, Any], Number] = lambda _, value: value
) -> Wave:
    """`free` gives the symbol or the value of a name, and `steps` is then a symbolic step model."""
    import numpy as np

    from dsv41sim.queueing.load import Load
    from dsv41sim.timing.step import StepModel

    scenario, price = deployment.scenario, deployment.usd_per_gpu_hour
    traffic = {name: free(name, getattr(scenario, name)) for name in TRAFFIC}
    traffic["concurrency"] = ceil_div(traffic["concurrency"], deployment.replicas)
    if not scenario.prefix_caching:
        traffic["cached_tokens"] = 0
    load = Load(**{name: np.array([value]) for name, value in traffic.items()}, slots=None, varied=0)
    return Wave(deployment, steps or StepModel([deployment]), load, price and free("usd_per_gpu_hour", price))


def _parts(seconds: dict[str, Any]) -> Parts:
    return {name: each.item() for name, each in seconds.items()}


def _require_role(batch: Wave, *roles: str) -> None:
    if batch.deployment.scenario.role not in roles:
        raise Absent(
            f"A {batch.deployment.scenario.role} pool has no such time. Use role {' or '.join(roles)}."
        )


@quantity("s", "steps that also hold prompts")
def decode_step_time(batch: Wave) -> Parts:
    """One step in which `concurrency` requests decode, halfway through their answers."""
    from dsv41sim.queueing.one_wave import decode_step_s

    _require_role(batch, "both", "decode")
    return _parts(decode_step_s(batch.steps, batch.load))


@quantity("s", "images, the front end, and hits lost to routing")
def prefill_time(batch: Wave) -> Parts:
    """The prompts of `concurrency` requests, in equal chunks; in a prefill pool, in one step."""
    from dsv41sim.queueing.one_wave import prefill_s

    _require_role(batch, "both", "prefill")
    return _parts(prefill_s(batch.steps, batch.load, batch.deployment.scenario.role == "prefill"))


@quantity("s", _WAVE)
def request_time(batch: Wave) -> Parts:
    """From sending to the last token, if `concurrency` requests are prefilled, then decoded, together."""
    from dsv41sim.queueing.one_wave import request_s

    _require_role(batch, "both")
    return _parts(request_s(batch.steps, batch.load))


@quantity("USD", _WAVE)
def request_cost(batch: Wave) -> Parts:
    """One request's share of its replica's rent over `request_time`."""
    if not batch.usd_per_gpu_hour:
        raise Absent(f"{batch.deployment.gpu.name} has no list price. Set usd_per_gpu_hour.")
    usd_s = batch.usd_per_gpu_hour * batch.deployment.layout.gpus / 3600 / batch.load.concurrency.item()
    return {name: usd_s * seconds for name, seconds in request_time(batch).items()}
