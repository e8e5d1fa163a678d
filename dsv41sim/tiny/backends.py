"""Three ways to run the same model: torch twins, Triton kernels, and a path made for counting."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dsv41sim.tiny import formats, twins


@dataclass(frozen=True)
class Backend:
    pack: Callable[..., Tensor]
    attend: Callable[..., Tensor]
    score: Callable[..., Tensor]
    mhc_step: Callable[..., tuple[Tensor, twins.Residual]]
    grouped_matmul: Callable[..., Tensor]


TORCH = Backend(formats.pack, twins.attend, twins.score, twins.mhc_step, twins.grouped_matmul)


def triton_backend() -> Backend:
    """The kernels. Nothing in it waits for the device, so a whole pass fits in a CUDA graph."""
    from dsv41sim.tiny.kernels import attention, codec, indexer, mhc

    def grouped_matmul(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
        return torch.nn.functional.grouped_mm(x, weights.mT, offs=ends)

    return Backend(codec.pack, attention.attend, indexer.score, mhc.mhc_step, grouped_matmul)


def _attend_unmasked(
    query: Tensor,
    sink: Tensor,
    window: Tensor,
    slots: Tensor,
    bank: Tensor | None,
    selected: Tensor | None,
) -> Tensor:
    """Rows with as many entries as each other go together, with their -1s taken out."""
    (chosen,) = slots[None, :, :0] if selected is None else selected  # one sequence only
    counts = torch.stack([(slots >= 0).sum(1), (chosen >= 0).sum(1)], 1)
    out = torch.empty_like(query)
    for in_window, in_bank in counts.unique(dim=0).tolist():
        rows = (counts[:, 0] == in_window) & (counts[:, 1] == in_bank)
        near, far = (index[rows][index[rows] >= 0] for index in (slots, chosen))
        near, far = near.view(-1, in_window), far.view(1, -1, in_bank) if in_bank else None
        out[:, rows] = twins.attend(query[:, rows], sink, window, near, bank, far)
    return out


def _score_unmasked(
    query: Tensor, weights: Tensor, keys: Tensor, visible: Tensor, candidates: Tensor | None
) -> Tensor:
    """Row by row, each against only the keys that it may see."""
    every = torch.arange(keys.shape[1])
    (index,) = every.where(every < visible[:, None], -1)[None] if candidates is None else candidates
    out = twins.precise(weights).new_full((1, *index.shape), -torch.inf)
    for row, present in enumerate(index >= 0):
        own = index[row, present][None, None]
        scores = twins.score(query[:, row, None], weights[:, row, None], keys, visible, own)
        out[0, row, present] = scores[0, 0]
    return out


# For one sequence at a time. It multiplies no masked entry, so its FLOPs are the useful ones.
UNMASKED = replace(TORCH, attend=_attend_unmasked, score=_score_unmasked)
