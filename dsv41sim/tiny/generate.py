"""Prefill, greedy decoding and greedy speculation, as an engine runs them."""

from collections.abc import Callable

import torch
from torch import Tensor

from dsv41sim.tiny.network import Network
from dsv41sim.tiny.state import IMAGE, State


def random_prompt(network: Network, length: int, batch: int = 1, seed: int = 0) -> Tensor:
    random = torch.Generator().manual_seed(seed)
    tokens = torch.randint(network.model.vocab_size, (batch, length), generator=random)
    return tokens.to(network.device)


def prefill(
    network: Network,
    state: State,
    prompt: Tensor,
    replay: int | None = None,
    chunk: int | None = None,
    images: Tensor | None = None,
) -> Tensor:
    """Run what `state` lacks of prompt [B, T], and return the next token's logits [B, V].

    With `replay`, only that many last rows go through the decoder. `images` [rows, d] holds the
    embeddings of one sequence's IMAGE tokens.
    """
    length = prompt.shape[1]
    if replay is not None:
        state.decoder_from = max(state.decoder_from, length - replay)
    logits = None
    for start in range(state.length, length, chunk or length):
        tokens, own = prompt[:, start : start + (chunk or length)], None
        if images is not None:
            own = images[int((prompt[:, :start] == IMAGE).sum()) :][: int((tokens == IMAGE).sum())]
        logits = network.forward(state, tokens, int(start + tokens.shape[1] == length), own)
    if logits is None:
        raise ValueError("the prompt's last row must go through the decoder to give logits")
    return logits[:, 0]


def step(network: Network, state: State, tokens: Tensor) -> Tensor:
    """Logits [B, T, V] after each of tokens [B, T]."""
    logits = network.forward(state, tokens, tokens.shape[1])
    assert logits is not None
    return logits


def decode(network: Network, state: State, logits: Tensor, count: int) -> Tensor:
    """`count` greedy tokens [B, count], the first of them from `logits`."""
    tokens = [logits.argmax(-1, keepdim=True)]
    while len(tokens) < count:
        tokens.append(step(network, state, tokens[-1]).argmax(-1))
    return torch.cat(tokens, 1)


def speculate(
    network: Network,
    state: State,
    logits: Tensor,
    count: int,
    propose: Callable[[Tensor, State], Tensor] | None = None,
) -> tuple[Tensor, list[int]]:
    """`decode` for one sequence by draft and verify. Also returns the drafts accepted per step.

    A random drafter is nearly always wrong, so `propose` can stand in for it.
    """
    drafter = network.drafter
    if drafter is None or not state.drafting:
        raise ValueError("speculation needs a drafter, and a state made with drafting=True")
    tokens, accepted = logits.argmax(-1, keepdim=True), []
    while tokens.shape[1] < count:
        drafts = propose(tokens[:, -1], state) if propose else drafter(tokens[:, -1], state)[0]
        drafts = drafts[:, : count - tokens.shape[1] - 1]
        wanted = step(network, state, torch.cat([tokens[:, -1:], drafts], 1)).argmax(-1)
        agreed = int((drafts == wanted[:, :-1]).cumprod(1).sum())
        state.roll_back(drafts.shape[1] - agreed)
        tokens = torch.cat([tokens, wanted[:, : agreed + 1]], 1)
        accepted.append(agreed)
    return tokens, accepted
