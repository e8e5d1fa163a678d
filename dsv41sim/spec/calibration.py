"""Corrections to the time constants, with the user's own runs that they were fitted to."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat

from dsv41sim.files import MAX_DOCUMENT_BYTES, PathLike, parse_yaml, read_text, write_yaml
from dsv41sim.spec.gpu import Gpu
from dsv41sim.spec.record import Record, plain_fields, stored_fields

FORMAT_VERSION = 2
# Version 1 multiplied efficiencies. Each became an overhead, converted here at a usual efficiency.
_EFFICIENCIES_1 = {
    "memory": ("memory_overhead", 0.8),
    "gemm_memory": ("memory_overhead", 0.8),
    "moe_memory": ("memory_overhead", 0.8),
    "compute": ("compute_overhead", 0.7),
    "gemm_compute": ("compute_overhead", 0.7),
    "moe_compute": ("compute_overhead", 0.7),
    "attention_rate": ("attention_overhead", 0.6),
    "indexer_rate": ("indexer_overhead", 0.6),
    "allreduce_rate": ("link_overhead", 0.7),
    "alltoall_rate": ("link_overhead", 0.7),
}
_LEAST_OVERHEAD = 0.05  # left where a factor of version 1 asked for more than the datasheet
_RENAMED_1 = {"rdma_read_us": "engram_read_us"}
# These stood for what is now modelled, or are no longer fitted.
_RETIRED_1 = {
    *("live_prefill", "mixed_step_ms", "inflight_steps", "wave_share", "wave_steps", "few_cores_power"),
    *("small_batch_rows", "moe_overlap", "alltoall_growth", "tile_rows", "tile_heads", "scan_tile_rows"),
    *("sampling_passes", "expert_tile_rows", "stream_rows", "engram_fetch_us"),
}


class Measurement(Record):
    """One run: its scenario's fields, and the figures that were measured."""

    label: str = ""
    scenario: dict[str, Any]
    measured: dict[str, PositiveFloat]


class Calibration(Record):
    """`factors` multiply the constants of the same names, for this GPU and engine alone."""

    version: Literal[1, 2] = 2
    gpu: str
    engine: str
    factors: dict[str, PositiveFloat]
    runs: int = 0
    fit_id: str | None = None  # of the constants that the factors were fitted under
    interval_factors: dict[str, Annotated[float, Field(ge=1)]] = Field(default_factory=dict)
    measurements: tuple[Measurement, ...] = ()

    @property
    def is_fitted(self) -> bool:
        """Whether runs stand behind the factors, and can be read or rebuilt."""
        return bool(self.measurements or (self.version == 1 and self.runs))

    def covers(self, gpu: Gpu, engine: str) -> bool:
        names = {name.lower() for name in (gpu.name, *gpu.aliases)}
        return self.gpu.strip().lower() in names and self.engine.strip().lower() == engine

    def current_factors(self) -> dict[str, float]:
        """The factors under today's names of the constants."""
        if self.version == FORMAT_VERSION:
            return self.factors
        found: dict[str, float] = {}
        for name, factor in self.factors.items():
            if name in _EFFICIENCIES_1:
                name, usual = _EFFICIENCIES_1[name]
                factor = max((1 / factor - usual) / (1 - usual), _LEAST_OVERHEAD)
            if name not in _RETIRED_1:
                name = _RENAMED_1.get(name, name)
                found[name] = found.get(name, 1) * factor
        return found

    def save(self, path: PathLike) -> None:
        write_yaml(path, self.model_dump(mode="json"))

    @staticmethod
    def load(path: PathLike) -> "Calibration":
        return _parsed(read_text(path, MAX_DOCUMENT_BYTES), str(path))


class CalibrationFile(str):
    """A scenario's `calibration`: the path, which is all that is saved or shown, and the way to read it."""

    def load(self) -> Calibration:
        return Calibration.load(self)


@lru_cache(maxsize=8)
def _parsed(text: str, origin: str) -> Calibration:
    """A plan reads the file for each option. One that states no version is of version 1."""
    document = parse_yaml(text, origin)
    stated = plain_fields(document, origin).get("version", 1) if isinstance(document, Mapping) else 1
    version = 1 if str(stated) in ("1", "1.0") else FORMAT_VERSION
    return Calibration.parse(stored_fields(document, version, origin) | {"version": version}, origin)
