"""A GPU's datasheet and price."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, PositiveFloat

from dsv41sim.spec.presets import load_preset, preset_names
from dsv41sim.spec.record import Positive, Record, keyword, plain_fields

GIB = 2**30
DRIVER_GIB = 0.6  # nvidia-smi's total, less what a process can see

Generation = Literal["ampere", "hopper", "blackwell", "blackwell-workstation", "cdna3", "cdna4"]


def _in_mib(size: int) -> int:
    if size < 1024:
        raise ValueError(
            f"{size} MiB is under 1 GiB. Give MiB, as nvidia-smi does: {size} GiB is {size * 1024}."
        )
    return size


class Gpu(Record):
    """Peaks are dense; bandwidths are per GPU and one way."""

    name: str
    aliases: tuple[str, ...] = ()
    generation: Annotated[Generation, BeforeValidator(keyword)]
    memory_mib: Annotated[Positive, AfterValidator(_in_mib)]
    unified_memory: bool = False  # host memory is the GPU's memory
    hbm_gb_s: PositiveFloat
    bf16_tflops: PositiveFloat
    fp8_tflops: PositiveFloat | None = None
    fp4_tflops: PositiveFloat | None = None
    sms: Positive = 132
    scale_up_gb_s: PositiveFloat = 64
    scale_up_domain: Positive = 8
    scale_out_gb_s: PositiveFloat = 25
    host_link_gb_s: PositiveFloat = 64
    gpus_per_node: Positive | None = None
    host_gb: PositiveFloat | None = None  # GiB of RAM in a whole node; no limit is checked if unset
    usual_host_gb: PositiveFloat | None = None  # that of a reference system: it warns, and refuses nothing
    host: Annotated[Literal["x86", "grace"], BeforeValidator(keyword)] = (
        "x86"  # the CPU that launches kernels
    )
    host_speed: PositiveFloat = 1  # of one thread, over that of a usual host of this kind
    launch_us: PositiveFloat | None = None  # GPU time of an empty kernel; its generation's if unset
    tdp_w: PositiveFloat | None = None
    usd_per_hour: PositiveFloat | None = None
    usd_per_hour_owned: PositiveFloat | None = None
    price_date: Annotated[str, BeforeValidator(str)] | None = None  # YAML reads 2026-07-01 as a date
    source: str = ""

    @property
    def memory_bytes(self) -> int:
        return self.memory_mib * 2**20

    @property
    def visible_bytes(self) -> float:
        return self.memory_bytes - DRIVER_GIB * GIB

    @property
    def is_rack(self) -> bool:
        """Whether the scale-up domain spans several nodes."""
        return self.scale_up_domain > self.node_gpus

    @property
    def is_amd(self) -> bool:
        return self.generation.startswith("cdna")

    @property
    def node_gpus(self) -> int:
        """GPUs that share a host. A rack-scale NVLink domain is built of trays of four."""
        return self.gpus_per_node or (4 if self.scale_up_domain > 8 else self.scale_up_domain)

    @property
    def expected_host_gb(self) -> float | None:
        return self.host_gb or self.usual_host_gb

    def in_node(self, gpus: int | None, host_gb: float | None) -> "Gpu":
        """In another machine. Its RAM keeps in step with its GPUs, and only a rack's links leave a node."""
        gpus = gpus or self.node_gpus
        return self.model_copy(
            update={
                "gpus_per_node": gpus,
                "host_gb": host_gb or (self.host_gb and self.host_gb * gpus / self.node_gpus),
                "usual_host_gb": self.usual_host_gb and self.usual_host_gb * gpus / self.node_gpus,
                "scale_up_domain": self.scale_up_domain if self.is_rack else min(self.scale_up_domain, gpus),
            }
        )

    def with_keys(self, changes: Mapping[str, Any]) -> "Gpu":
        """With keys of its file changed. `none` unsets one, such as `fp4_tflops`."""
        values = {key: None if keyword(value) == "none" else value for key, value in changes.items()}
        return Gpu.parse(dict(self) | plain_fields(values))

    def peak_flops(self, precision: str) -> float:
        """FLOP/s at a precision, or at the next wider one that has units. FP32 runs as TF32."""
        fp8_tflops = self.fp8_tflops or self.bf16_tflops
        tflops = {
            "fp4": self.fp4_tflops or fp8_tflops,
            "fp8": fp8_tflops,
            "bf16": self.bf16_tflops,
            "fp32": self.bf16_tflops / 2,
        }
        return tflops[precision] * 1e12

    def link_bytes_s(self, gpus: int) -> float:
        """Bandwidth of the slowest link inside a group of this many GPUs."""
        return 1e9 * (self.scale_up_gb_s if gpus <= self.scale_up_domain else self.scale_out_gb_s)


GPU_KEYS = tuple(key for key in Gpu.model_fields if key not in ("name", "aliases", "price_date", "source"))


def gpu_names() -> tuple[str, ...]:
    return preset_names("hardware/gpus")


def load_gpu(name: str) -> Gpu:
    """A preset, by its name or as `nvidia-smi` prints it, or a YAML file."""
    return load_preset(Gpu, "hardware/gpus", name)
