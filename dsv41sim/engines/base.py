"""The interface of a serving engine, and a deployment on one. Each refers to the other."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

from dsv41sim.engines.builds import unloadable_part
from dsv41sim.engines.defaults import Defaults, Setup
from dsv41sim.engines.kv_pool import CacheStage, KvPool, cache_stages, fullest, plain_pool
from dsv41sim.engines.layout import Layout, Sharding
from dsv41sim.engines.moe_backends import moe_refusal
from dsv41sim.engines.release import EXPERT_TILE, CacheRecord, Release
from dsv41sim.ledger.caches import CacheFormats
from dsv41sim.ledger.numeric import ceil_div
from dsv41sim.spec.gpu import Gpu
from dsv41sim.spec.model import Model
from dsv41sim.spec.resolved import ResolvedScenario
from dsv41sim.spec.scenario import Scenario

if TYPE_CHECKING:
    from dsv41sim.engines.deploy import Service
    from dsv41sim.engines.kernels import Kernels
    from dsv41sim.engines.launch import Dialect
    from dsv41sim.engines.metrics import Exporter
    from dsv41sim.engines.scheduling import SchedulingPolicy


class Engine(Release, ABC):
    """One engine at one release: the data of its YAML file, and the rules of its package."""

    # What it accepts, and its defaults. A refusal is an InputError.

    @abstractmethod
    def layout(self, given: Scenario, model: Model, gpu: Gpu) -> Layout:
        """The layout, with the sizes that follow from those given."""

    @abstractmethod
    def defaults(self, setup: Setup) -> Defaults:
        """The settings that it runs with: those given, and its own for the rest."""

    @abstractmethod
    def refusals(self, deployment: "Deployment") -> Iterator[str]:
        """Why it would not accept this deployment, each with the way out."""

    @abstractmethod
    def pairing_refusal(self, prefill: "Deployment", decode: "Deployment") -> str | None:
        """Why this prefill pool cannot hand its requests to this decode pool."""

    @abstractmethod
    def required_settings(self, deployment: "Deployment") -> dict[str, Any]:
        """Flags and variables that no field names, without which it would not run as predicted."""

    @abstractmethod
    def notes(self, given: Scenario, deployment: "Deployment") -> Iterator[str]:
        """What a user should know of how the scenario was taken."""

    @abstractmethod
    def skips_decoder(self, deployment: "Deployment") -> bool:
        """Whether prefill runs the decoder on a prompt's last rows only."""

    @abstractmethod
    def plan_choices(self, role: str, layout: Layout) -> dict[str, tuple[Any, ...]]:
        """Fields that a plan should try on this engine alone, with their values. None is the default."""

    # Memory, on one GPU.

    @abstractmethod
    def sharding(self, deployment: "Deployment") -> Sharding:
        """How the weights other than the routed experts are spread."""

    @abstractmethod
    def scratch(self, deployment: "Deployment") -> dict[str, float]:
        """Bytes by part that a started server holds beside its weights and KV."""

    @abstractmethod
    def startup_logit_bytes(self, deployment: "Deployment") -> int:
        """One buffer of indexer scores that is held only while the server starts."""

    @abstractmethod
    def kv_budget_bytes(self, deployment: "Deployment", taken_bytes: float, scratch_bytes: float) -> float:
        """What mem_fraction leaves for KV, once the weights have taken `taken_bytes`."""

    @abstractmethod
    def kv_pool(self, deployment: "Deployment") -> KvPool:
        """How a budget becomes pages on one attention rank, for a model with sliding windows."""

    @abstractmethod
    def least_kv_bytes(self, deployment: "Deployment", pool: KvPool) -> float:
        """The pages without which it refuses to start."""

    @abstractmethod
    def logged_tokens(self, deployment: "Deployment", pool: KvPool, pages: int) -> int:
        """The token count that it logs for so many pages."""

    @abstractmethod
    def longest_prompt_tokens(self, deployment: "Deployment", spare_bytes: float) -> int | None:
        """The prompt length past which scratch outgrows `spare_bytes`; None if it never does."""

    # More modules of its package, loaded when used.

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

    @property
    def deploy(self) -> "Service[Deployment]":
        """How its servers and its router are put on a network. Only an engine with a server has this."""
        return self._module("deploy").SERVICE

    @property
    def metrics(self) -> "Exporter | None":
        """How its Prometheus metrics are read; None if it serves none."""
        return self._module("metrics").EXPORTER

    def _module(self, name: str) -> Any:
        return import_module(f"dsv41sim.engines.{self.name}.{name}")


@dataclass(frozen=True)
class Deployment:
    """A scenario as an engine would run it. Limits and caches are those of one attention rank."""

    scenario: ResolvedScenario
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
        return self.layout.gpus // self.gpus_on_node

    @property
    def gpus_on_node(self) -> int:
        """Of one replica, on each host that it spans."""
        return self.layout.gpus_on_node(self.gpu.node_gpus)

    @cached_property
    def sharding(self) -> Sharding:
        return self.engine.sharding(self)

    @cached_property
    def kv_pool(self) -> KvPool:
        if not self.model.sliding_window:
            return plain_pool(fullest(self.cache_stages), self.kv_record.page_tokens, self.kv_shards)
        return self.engine.kv_pool(self)

    @property
    def skips_decoder(self) -> bool:
        return self.engine.skips_decoder(self)

    @property
    def attention_tp(self) -> int:
        return self.sharding.attention

    @property
    def kv_shards(self) -> int:
        """Only a model with several KV heads can shard its cache."""
        if self.model.architecture != "dense":
            return 1
        return min(self.layout.tp, self.model.num_key_value_heads)

    @property
    def cache_stages(self) -> tuple[CacheStage, ...]:
        return cache_stages(self.model, self.formats, self.layout.pp, self.scenario.draft_tokens > 0)

    @property
    def expert_width(self) -> float:
        """One GPU's shard of an expert. Quantised kernels pad it to whole tiles."""
        width = self.model.moe_intermediate_size / self.layout.expert_shards
        if self.model.expert_dtype == "bf16":
            return width
        backend = self.engine.moe_backend(self.scenario.moe_backend)
        tile = backend.tiles.get(self.gpu.generation, EXPERT_TILE) if backend else EXPERT_TILE
        return ceil_div(self.model.moe_intermediate_size, self.layout.expert_shards * tile) * tile

    @property
    def fuses_experts(self) -> bool:
        """Whether one kernel, such as MegaMoE, both moves the tokens and runs the experts."""
        return self.engine.fuses_experts(self.scenario.moe_backend)

    @property
    def moe_choices(self) -> list[str]:
        """Its expert kernel, then the others that a flag alone turns on here at the same precision."""
        names = [self.scenario.moe_backend]
        for backend in self.engine.moe_backends if self.model.expert_dtype == "mxfp4" else ():
            if backend.name in names or self.gpu.generation in backend.other_precision:
                continue
            scenario = self.scenario.model_copy(update={"moe_backend": backend.name})
            if replace(self, scenario=scenario).refusal() is None:
                names.append(backend.name)
        return names

    def refusal(self) -> str | None:
        """Why the engine would not accept these settings."""
        kernel = moe_refusal(self.scenario.moe_backend, self.engine, self.model, self.gpu, self.layout)
        return kernel or next(self.engine.refusals(self), None)

    @property
    def usable_bytes(self) -> float:
        """What is free on a GPU before the weights load."""
        return self.gpu.visible_bytes - self.engine.context_bytes(self.gpu)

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
