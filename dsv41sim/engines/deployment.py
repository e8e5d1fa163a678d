"""A scenario as an engine would run it, with every default filled in."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any

from dsv41sim.engines.builds import unloadable_part
from dsv41sim.engines.layout import Layout, node_gpus
from dsv41sim.engines.release import CacheRecord, Engine
from dsv41sim.ledger.caches import CacheFormats
from dsv41sim.spec.gpu import Gpu
from dsv41sim.spec.model import Model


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
