"""The interface of a serving engine, and a deployment on one. Each refers to the other."""

from abc import ABC
from dataclasses import dataclass, replace
from importlib import import_module
from math import ceil
from typing import TYPE_CHECKING, Any

from dsv41sim.engines.builds import unloadable_part
from dsv41sim.engines.layout import Layout, node_gpus
from dsv41sim.engines.release import CacheRecord, Release
from dsv41sim.ledger.caches import CacheFormats
from dsv41sim.spec.gpu import Gpu
from dsv41sim.spec.model import Model

if TYPE_CHECKING:
    from dsv41sim.engines.kernels import Kernels
    from dsv41sim.engines.launch import Dialect
    from dsv41sim.engines.scheduling import SchedulingPolicy


class Engine(Release, ABC):
    """One engine at one release: the data of its YAML file, and the rules of its package."""

    def scheduling(self, deployment: "Deployment") -> "SchedulingPolicy":
        """How requests are admitted, batched, cached and routed."""
        return self._module("scheduling").scheduling(deployment)

    def kernels(self, deployment: "Deployment") -> "Kernels":
        """The kernels that a step runs."""
        return self._module("kernels").kernels(deployment)

    @property
    def launch(self) -> "Dialect":
        """How its commands and logs are read and written."""
        return self._module("launch").DIALECT

    def _module(self, name: str) -> Any:
        return import_module(f"dsv41sim.engines.{self.name}.{name}")


@dataclass(frozen=True)
class Deployment:
    """`scenario` has every model, layout, dtype, limit and speculation field set, bar `accept_length`.

    `max_requests`, `max_batched_tokens` and `swa_prefix_tails` are those of one attention rank.
    `ep` is the number of ranks that the routed experts are dealt over; each expert is cut
    `tp * dp / ep` ways.
    """

    scenario: Any  # a Scenario; typed loosely because its resolved fields are no longer optional
    model: Model
    gpu: Gpu
    engine: Engine
    layout: Layout
    kv_record: CacheRecord
    index_record: CacheRecord
    formats: CacheFormats
    notes: tuple[str, ...] = ()
    chosen: tuple[tuple[str, Any], ...] = ()  # unset limits that differ from the engine's defaults

    @property
    def replicas(self) -> int:
        return self.scenario.n_gpus // self.layout.gpus

    @property
    def ranks(self) -> int:
        """Attention ranks in all. Each has its own cache and scheduler."""
        return self.replicas * self.layout.dp

    @property
    def nodes(self) -> int:
        """Hosts that one replica spans."""
        return ceil(self.layout.gpus / node_gpus(self.gpu))

    @property
    def attention_tp(self) -> int:
        """Ways that attention weights are cut. SGLang's context parallelism keeps them whole."""
        return 1 if self.engine.name == "sglang" and self.layout.cp > 1 else self.layout.tp

    @property
    def kv_cuts(self) -> int:
        """Ways that the cache is cut. Only a model with several KV heads can cut it."""
        return (
            min(self.layout.tp, self.model.num_key_value_heads) if self.model.architecture == "dense" else 1
        )

    @property
    def usd_per_gpu_hour(self) -> float | None:
        """The user's price, or else the GPU's list price."""
        return self.scenario.usd_per_gpu_hour or self.gpu.usd_per_hour

    @property
    def usd_per_hour(self) -> float | None:
        return self.usd_per_gpu_hour and self.usd_per_gpu_hour * self.scenario.n_gpus

    @property
    def needs_patch(self) -> bool:
        """True where only a community port or patch runs this, and not the released engine."""
        ported = self.gpu.generation in self.engine.patched_generations
        return ported or self.scenario.engram == "disk" or unloadable_part(self.model) is not None

    def noting(self, *notes: str) -> "Deployment":
        return replace(self, notes=(*self.notes, *notes))
