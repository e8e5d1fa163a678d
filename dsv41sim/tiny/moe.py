"""Routed FP4 experts and one shared FP8 expert."""

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from dsv41sim.spec.model import Model
from dsv41sim.tiny.backends import Backend
from dsv41sim.tiny.constants import ROUTED_SCALING_FACTOR, SWIGLU_LIMIT
from dsv41sim.tiny.formats import round_fp8
from dsv41sim.tiny.probe import operator
from dsv41sim.tiny.twins import precise
from dsv41sim.tiny.weights import Checkpoint

ROUTING_BIAS_STD = 0.02  # beside affinities near 0.8: enough to change some choices


class MoE:
    def __init__(
        self, model: Model, experts: int, chosen: int, name: str, make: Checkpoint, backend: Backend
    ):
        d, f = model.hidden_size, model.moe_intermediate_size
        self.chosen, self.backend = chosen, backend
        self.gate = make.bf16(f"{name}.gate.weight", experts, d)
        self.bias = make.fp32(f"{name}.gate.bias", experts, std=ROUTING_BIAS_STD)
        self.bias_vl = self.bias
        if model.vision_num_hidden_layers:
            self.bias_vl = make.fp32(f"{name}.gate.bias_vl", experts, std=ROUTING_BIAS_STD)
        shapes = {"w1": (f, d), "w3": (f, d), "w2": (d, f)}
        self.routed = [make.fp4(f"{name}.experts.{w}", experts, *s) for w, s in shapes.items()]
        self.shared = [make.fp8(f"{name}.shared_experts.{w}", *s) for w, s in shapes.items()]

    def __call__(self, x: Tensor, image: Tensor) -> Tensor:
        return self._add_shared(x, self._experts(x, *self.route(x, image)))

    @operator("router")
    def route(self, x: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's experts and their weights, both [B, T, k]. The bias only chooses."""
        affinity = softplus(precise(x @ self.gate.T)).sqrt()
        bias = torch.where(image[..., None], self.bias_vl, self.bias)
        experts = (affinity + bias).topk(self.chosen).indices
        weights = affinity.gather(-1, experts)
        if self.chosen > 1:  # a single expert keeps its affinity
            weights = weights / (weights.sum(-1, keepdim=True) + 1e-20)
        return experts, ROUTED_SCALING_FACTOR * weights

    def _swiglu(self, gate: Tensor, up: Tensor) -> Tensor:
        return silu(gate.clamp(max=SWIGLU_LIMIT)) * up.clamp(-SWIGLU_LIMIT, SWIGLU_LIMIT)

    @operator("routed experts")
    def _experts(self, x: Tensor, experts: Tensor, weights: Tensor) -> Tensor:
        w1, w3, w2 = (weight.matrix for weight in self.routed)
        matmul = self.backend.grouped_matmul
        by_expert, order = experts.flatten().sort(stable=True)
        every = torch.arange(len(w1), device=x.device)
        ends = torch.searchsorted(by_expert, every, right=True, out_int32=True)
        rows = round_fp8(x).flatten(0, 1)[order // self.chosen]
        hidden = self._swiglu(matmul(rows, w1, ends), matmul(rows, w3, ends))
        hidden = round_fp8(hidden * weights.flatten()[order, None]).to(x.dtype)
        results = torch.empty_like(rows).index_copy_(0, order, matmul(hidden, w2, ends))
        return results.view(*experts.shape, -1).sum(2)

    @operator("shared expert")
    def _add_shared(self, x: Tensor, routed: Tensor) -> Tensor:
        w1, w3, w2 = self.shared
        x = round_fp8(x)
        return routed + w2(self._swiglu(x @ w1.matrix.T, x @ w3.matrix.T))
