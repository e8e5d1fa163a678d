"""Weights, given or seeded at random, stored under the real checkpoint's names and in its formats."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dsv41sim.errors import InputError
from dsv41sim.tiny import formats
from dsv41sim.tiny.constants import NORM_EPS
from dsv41sim.tiny.twins import norm

BLOCK = 32
E8M0 = torch.float8_e8m0fnu
E2M1_PAIR = torch.float4_e2m1fn_x2
FP8_CODE_RMS = 64.0
FP4_CODE_RMS = math.sqrt(sum(size**2 for size in formats.E2M1_MAGNITUDES) / 8)


class Quantised:
    """A stored FP8 or FP4 matrix. It is decoded on first use, and multiplied in `dtype`."""

    def __init__(self, codes: Tensor, scales: Tensor, rows_per_scale: int, dtype: torch.dtype):
        self.bits = 4 if codes.dtype == E2M1_PAIR else 8
        self.codes, self.scales = codes.view(torch.uint8), scales.view(torch.uint8)
        self.rows_per_scale, self.dtype = rows_per_scale, dtype

    def _decode(self, codes: Tensor, scales: Tensor) -> Tensor:
        blocks = formats.decode(codes, self.bits, self.dtype).unflatten(-1, (-1, BLOCK))
        return (blocks * formats.decode_e8m0(scales).to(self.dtype)[..., None]).flatten(-2)

    @cached_property
    def matrix(self) -> Tensor:
        scales = self.scales.repeat_interleave(self.rows_per_scale, -2)
        return self._decode(self.codes, scales[..., : self.codes.shape[-2], :])

    def rows(self, index: Tensor) -> Tensor:
        """Look up rows of a table that has a scale per row and block, decoding only those."""
        return self._decode(self.codes[index], self.scales[index])

    def __call__(self, x: Tensor) -> Tensor:
        return formats.round_fp8(x) @ self.matrix.T


class Checkpoint:
    """Takes tensors from `given`, or makes them, and keeps them in `tensors`.

    On the meta device they take no memory.
    """

    def __init__(
        self, seed: int, dtype: torch.dtype, device: torch.device, given: Mapping[str, Any] | None = None
    ):
        self._given = given
        self.tensors: dict[str, Tensor] = {}
        self.dtype, self.device = dtype, device
        self.precise = torch.promote_types(dtype, torch.float32)
        self._random = torch.Generator().manual_seed(seed)

    def _store(
        self, name: str, shape: tuple[int, ...], stored: torch.dtype, draw: Callable[[], Tensor]
    ) -> Tensor:
        if self.device.type == "meta":
            self.tensors[name] = torch.empty(shape, dtype=stored, device=self.device)
        elif self._given is None:
            self.tensors[name] = draw().to(self.device).view(stored)
        elif ".experts." in name:  # a checkpoint has a tensor for each expert, and the model one for all
            names = (name.replace(".experts.", f".experts.{expert}.") for expert in range(shape[0]))
            parts = [_loaded(self._given, each, shape[1:], stored).view(torch.uint8) for each in names]
            self.tensors[name] = torch.stack(parts).to(self.device).view(stored)
        else:
            self.tensors[name] = _loaded(self._given, name, shape, stored).to(self.device)
        return self.tensors[name]

    def _normal(
        self, name: str, shape: tuple[int, ...], stored: torch.dtype, std: float, mean: float = 0
    ) -> Tensor:
        def draw() -> Tensor:
            return (torch.randn(shape, generator=self._random) * std + mean).to(stored)

        return self._store(name, shape, stored, draw)

    def _bytes(self, name: str, shape: tuple[int, ...], stored: torch.dtype, low: int, high: int) -> Tensor:
        def draw() -> Tensor:
            return torch.randint(low, high, shape, generator=self._random, dtype=torch.uint8)

        return self._store(name, shape, stored, draw)

    def _scales(self, name: str, shape: tuple[int, ...], typical: float) -> Tensor:
        exponent = 127 + math.floor(math.log2(typical))
        return self._bytes(f"{name}.scale", shape, E8M0, exponent, exponent + 2)

    def bf16(self, name: str, *shape: int, std: float | None = None, mean: float = 0) -> Tensor:
        std = shape[-1] ** -0.5 if std is None else std
        return self._normal(name, shape, torch.bfloat16, std, mean).to(self.dtype)

    def fp32(self, name: str, *shape: int, std: float, mean: float = 0) -> Tensor:
        return self._normal(name, shape, torch.float32, std, mean).to(self.precise)

    def gain(self, name: str, width: int) -> Tensor:
        return self.bf16(f"{name}.weight", width, std=0.1, mean=1)

    def norm(self, name: str, width: int, eps: float = NORM_EPS) -> Callable[[Tensor], Tensor]:
        gain = self.gain(name, width)
        return lambda x: norm(x, gain, eps)

    def fp8(self, name: str, outputs: int, inputs: int, rows_per_scale: int = BLOCK) -> Quantised:
        codes = self._normal(f"{name}.weight", (outputs, inputs), formats.E4M3, FP8_CODE_RMS)
        shape = (-(-outputs // rows_per_scale), inputs // BLOCK)
        scales = self._scales(name, shape, inputs**-0.5 / FP8_CODE_RMS)
        return Quantised(codes, scales, rows_per_scale, self.dtype)

    def fp4(self, name: str, experts: int, outputs: int, inputs: int) -> Quantised:
        codes = self._bytes(f"{name}.weight", (experts, outputs, inputs // 2), E2M1_PAIR, 0, 256)
        shape = (experts, outputs, inputs // BLOCK)
        scales = self._scales(name, shape, inputs**-0.5 / FP4_CODE_RMS)
        return Quantised(codes, scales, 1, self.dtype)


def _loaded(given: Mapping[str, Any], name: str, shape: tuple[int, ...], stored: torch.dtype) -> Tensor:
    """A tensor or array in the checkpoint's own type, or its raw bits as integers of that size."""
    if name not in given:
        raise InputError(f"The weights lack {name}. Give those of the same config, under checkpoint names.")
    tensor = torch.as_tensor(given[name])
    is_raw = not tensor.is_floating_point() and tensor.itemsize == stored.itemsize
    if tensor.shape != shape or not (is_raw or tensor.dtype == stored):
        raise InputError(
            f"{name} is {list(tensor.shape)} of {tensor.dtype}, but must be {list(shape)} of {stored}. "
            "Give the weights of the same config, in the checkpoint's formats."
        )
    return tensor.view(stored)


def parameters_in(tensor: Tensor) -> int:
    """Scales are not parameters, and a byte of FP4 holds two."""
    return tensor.numel() * {E8M0: 0, E2M1_PAIR: 2}.get(tensor.dtype, 1)
