"""The machines that the witnesses pretend to be, as their drivers describe them."""

from typing import NamedTuple


class Machine(NamedTuple):
    name: str
    capability: tuple[int, int]
    memory_mib: int
    sms: int
    gpus: int = 8
    gfx: str = ""  # the architecture of an AMD GPU
    imex: bool = False  # NVLink reaches across hosts


# By the name of our preset.
MACHINES = {
    "a100-80g": Machine("NVIDIA A100-SXM4-80GB", (8, 0), 81920, 108),
    "h100": Machine("NVIDIA H100 80GB HBM3", (9, 0), 81559, 132),
    "h200": Machine("NVIDIA H200", (9, 0), 143771, 132),
    "b200": Machine("NVIDIA B200", (10, 0), 183359, 148),
    "gb300": Machine("NVIDIA GB300", (10, 3), 284208, 152, gpus=4, imex=True),
    "rtx-pro-6000": Machine("NVIDIA RTX PRO 6000 Blackwell Server Edition", (12, 0), 97887, 188),
    "mi300x": Machine("AMD Instinct MI300X", (9, 4), 196592, 304, gfx="gfx942"),
    "mi355x": Machine("AMD Instinct MI355X", (9, 5), 294896, 256, gfx="gfx950"),
}
