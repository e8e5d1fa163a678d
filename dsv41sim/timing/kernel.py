"""The time of one kernel call, from its datasheet times and three fitted constants."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from dsv41sim import files
from dsv41sim.errors import unknown
from dsv41sim.timing.arithmetic import smooth_max

# 1 would add the memory and compute times and infinity would overlap them perfectly.
OVERLAP_POWER = 1.5
OPERATORS_FILE = files.DATA / "hardware/operators.yaml"
# A generation borrows the constants that it has no timings for from the nearest one that does.
NEAREST_GENERATION = {
    "ampere": "hopper",
    "blackwell-workstation": "hopper",
    "cdna3": "hopper",
    "cdna4": "blackwell",
}


@dataclass(frozen=True)
class Kernel:
    """The time of an empty call, and the shares of datasheet rates that a large call reaches."""

    floor_us: float
    memory_efficiency: float
    compute_efficiency: float


def kernel_us(kernel: Kernel, memory_us: Any, compute_us: Any) -> Any:
    """The floor plus a smooth maximum of two times, each given at the datasheet rate."""
    times_us = memory_us / kernel.memory_efficiency, compute_us / kernel.compute_efficiency
    return kernel.floor_us + smooth_max(*times_us, OVERLAP_POWER)


@cache
def kernels(generation: str) -> dict[str, Kernel]:
    """Constants by operator family (`moe`), and by implementation of one (`moe/nvfp4`)."""
    fitted = _fitted()
    found = fitted.get(NEAREST_GENERATION.get(generation), {}) | fitted.get(generation, {})
    if not found:
        raise unknown("GPU generation", generation, [*fitted, *NEAREST_GENERATION])
    return {family: Kernel(*constants) for family, constants in found.items()}


@cache
def _fitted() -> dict[Any, dict[str, list[float]]]:
    return files.read_yaml(OPERATORS_FILE)["generations"]
