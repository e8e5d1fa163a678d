"""The torch twin of each Triton kernel. The CPU runs these, and the kernels must match them.

Shapes: B sequences, T rows of each, H heads of width e, n streams of width d.
An index of -1 means "no entry".
"""

from typing import NamedTuple

import torch
from torch import Tensor

from dsv41sim.tiny.constants import HC_EPS, NORM_EPS
from dsv41sim.tiny.formats import INDEX, MAIN, WINDOW, unpack

CPU_CACHE_VALUES = 2**19  # decoding more keys than this at once halves a CPU's speed


class Mixer(NamedTuple):
    """One sublayer's mHC weights, and the norm that its input goes through."""

    projection: Tensor  # [n (n + 2), n d]
    bias: Tensor  # [n (n + 2)]
    scale: Tensor  # [3]
    gain: Tensor  # [d]
    sinkhorn_iters: int


class Residual(NamedTuple):
    """The streams between sublayers. The last sublayer's output is written by the next step."""

    streams: Tensor  # [B, T, n, d]
    mix: Tensor  # [B, T, n]: how the next sublayer reads the streams
    update: Tensor | None = None  # [B, T, n + 1, n]: a row per source stream, then the output's
    output: Tensor | None = None  # [B, T, d]


def precise(x: Tensor) -> Tensor:
    """x in at least FP32."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def unit(x: Tensor, eps: float = NORM_EPS) -> Tensor:
    x = precise(x)
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()


def norm(x: Tensor, gain: Tensor, eps: float = NORM_EPS) -> Tensor:
    return (unit(x, eps) * gain).to(gain.dtype)


def gather(entries: Tensor, index: Tensor) -> Tensor:
    """[B, S, bytes] at [B, T, K] -> [B, T, K, bytes]. An index of -1 reads entry 0."""
    batch, slots, width = entries.shape
    first = torch.arange(0, batch * slots, slots, device=entries.device)[:, None, None]
    rows = entries.reshape(-1, width).index_select(0, (index.clamp(min=0) + first).flatten())
    return rows.view(*index.shape, width)


def attend(
    query: Tensor,
    sink: Tensor,
    window: Tensor,
    slots: Tensor,
    bank: Tensor | None,
    selected: Tensor | None,
) -> Tensor:
    """One softmax over window and bank entries, each both key and value, and a sink.

    query [B, T, H, e]; sink [H]; window [B, S, bytes] read at slots [T, W];
    bank [B, N, bytes] read at selected [B, T, K]. Returns [B, T, H, e].
    """
    index = slots.expand(len(query), -1, -1)
    entries = unpack(gather(window, index), WINDOW, query.dtype)
    if bank is not None and selected is not None:
        entries = torch.cat([entries, unpack(gather(bank, selected), MAIN, query.dtype)], 2)
        index = torch.cat([index, selected], 2)
    logits = precise(query @ entries.mT) * query.shape[-1] ** -0.5
    logits = logits.masked_fill(index[:, :, None] < 0, -torch.inf)
    sinks = sink[:, None].expand(*logits.shape[:-1], 1)
    return torch.cat([logits, sinks], -1).softmax(-1)[..., :-1].to(query.dtype) @ entries


def score(query: Tensor, weights: Tensor, keys: Tensor, visible: Tensor, candidates: Tensor | None) -> Tensor:
    """Index scores of every key, [B, T, N], or of the gathered candidates alone, [B, T, C].

    query [B, T, H, e]; weights [B, T, H]; keys [B, N, bytes]; visible [T] counts the keys that
    each row may see; candidates [B, T, C]. Keys that a row may not see score -inf.
    """
    read = keys.shape[1] if candidates is None else candidates[0].numel()
    together = CPU_CACHE_VALUES // (1 + read * query.shape[-1]) + 1
    if query.is_cpu and len(query) > together:
        parts = []
        for own in (slice(first, first + together) for first in range(0, len(query), together)):
            pool = None if candidates is None else candidates[own]
            parts.append(score(query[own], weights[own], keys[own], visible, pool))
        return torch.cat(parts)
    if candidates is None:
        dots = query.flatten(1, 2) @ unpack(keys, INDEX, query.dtype).mT
        dots = dots.unflatten(1, query.shape[1:3])
        hidden = torch.arange(keys.shape[1], device=keys.device) >= visible[:, None]
    else:
        dots = query @ unpack(gather(keys, candidates), INDEX, query.dtype).mT
        hidden = candidates < 0
    return (precise(dots).relu_() * weights[..., None]).sum(2).masked_fill(hidden, -torch.inf)


def settle(residual: Residual) -> Residual:
    """Write the pending sublayer output into the streams."""
    streams, mix, update, output = residual
    if update is None or output is None:
        return residual
    sources = precise(torch.cat([streams, output[:, :, None]], 2))
    return Residual((update.mT @ sources).to(streams.dtype), mix)


def read(residual: Residual) -> Tensor:
    """The settled streams mixed into one vector, [B, T, d], before any norm."""
    return (residual.mix[:, :, None] @ precise(residual.streams))[:, :, 0]


def mhc_step(residual: Residual, mixer: Mixer) -> tuple[Tensor, Residual]:
    """Finish the last sublayer and begin the next: its input, and the streams awaiting it."""
    residual = settle(residual)
    streams = residual.streams
    n = streams.shape[2]
    z = (unit(streams.flatten(2)) @ mixer.projection.T).split([n, n, n * n], -1)
    bias = mixer.bias.split([n, n, n * n])
    mix, spread, flow = (z[part] * mixer.scale[part] + bias[part] for part in range(3))
    flow = flow.unflatten(-1, (n, n)).softmax(-1) + HC_EPS
    flow = flow / (flow.sum(-2, keepdim=True) + HC_EPS)
    for _ in range(mixer.sinkhorn_iters - 1):
        flow = flow / (flow.sum(-1, keepdim=True) + HC_EPS)
        flow = flow / (flow.sum(-2, keepdim=True) + HC_EPS)
    update = torch.cat([flow, 2 * spread.sigmoid()[:, :, None]], 2)
    x = norm(read(residual), mixer.gain)
    return x, Residual(streams, mix.sigmoid() + HC_EPS, update)


def grouped_matmul(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """Rows of x [M, in], sorted by expert, times weights [E, out, in]. `ends` is cumulative."""
    stops = ends.tolist()
    spans = enumerate(zip([0, *stops[:-1]], stops, strict=True))
    return torch.cat([x[lo:hi] @ weights[expert].T for expert, (lo, hi) in spans if hi > lo])
