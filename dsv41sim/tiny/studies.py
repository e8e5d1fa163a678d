"""What V4.1's two approximations do to the tiny model.

Random weights show the mechanism: where an error starts, how far it reaches and when it is exactly
zero. They say nothing about the quality of the real model, which was trained to tolerate both.
Each study returns rows that `pandas.DataFrame` takes as they are.
"""

from collections.abc import Iterable
from itertools import product

import torch
from torch import Tensor

from dsv41sim.errors import InputError
from dsv41sim.spec.model import Model
from dsv41sim.tiny.formats import MAIN, WINDOW, unpack
from dsv41sim.tiny.generate import prefill, random_prompt
from dsv41sim.tiny.indexer import best, candidate_pool
from dsv41sim.tiny.network import Network
from dsv41sim.tiny.probe import recording
from dsv41sim.tiny.shapes import resized
from dsv41sim.tiny.state import State

Row = dict[str, float]


def _relative_error(value: Tensor, exact: Tensor) -> float:
    return float((value - exact).norm() / exact.norm())


def _errors(state: State, logits: Tensor, exact_state: State, exact_logits: Tensor) -> Row:
    """Relative errors of the decoded caches and of the logits, over all prompts."""

    def windows(of: State) -> Tensor:
        return unpack(torch.cat([ring.data for ring in of.windows], 1), WINDOW, torch.float64)

    def banks(of: State) -> Tensor:
        return unpack(torch.cat([bank.entries for bank in of.banks.values()], 1), MAIN, torch.float64)

    return {
        "bank_error": _relative_error(banks(state), banks(exact_state)),
        "window_error": _relative_error(windows(state), windows(exact_state)),
        "logit_error": _relative_error(logits, exact_logits),
        "same_token": float((logits.argmax(-1) == exact_logits.argmax(-1)).double().mean()),
    }


def _exact_run(model: Model, tokens: int, prompts: int, seed: int) -> tuple[Network, Tensor, State, Tensor]:
    network = Network(model, seed, torch.float64)
    prompt, state = random_prompt(network, tokens, prompts, seed), network.new_state(tokens, prompts)
    return network, prompt, state, prefill(network, state, prompt)


def decoder_replay_error(
    model: Model, replays: Iterable[int], tokens: int = 64, prompts: int = 8, seed: int = 0
) -> list[Row]:
    """Error against the number of last rows that go through the decoder."""
    network, prompt, exact_state, exact_logits = _exact_run(model, tokens, prompts, seed)
    rows = []
    for replay in replays:
        state = network.new_state(tokens, prompts)
        rows.append(
            {"replay": replay}
            | _errors(state, prefill(network, state, prompt, replay), exact_state, exact_logits)
        )
    return rows


def encoder_replay_error(
    model: Model,
    hits: Iterable[int],
    replays: Iterable[int],
    tokens: int = 64,
    prompts: int = 8,
    seed: int = 0,
) -> list[Row]:
    """Error against where a prefix hit ends, and how many of its rows are run again."""
    network, prompt, cached, exact_logits = _exact_run(model, tokens, prompts, seed)
    rows = []
    for hit, replay in product(hits, replays):
        state = network.new_state(tokens, prompts)
        state.adopt_prefix(cached, hit, replay)
        errors = _errors(state, prefill(network, state, prompt), cached, exact_logits)
        rows.append({"hit": hit, "replay": replay} | errors)
    return rows


def _standardised(scores: Tensor) -> Tensor:
    """Each row's visible scores with a root mean square of 1 about a mean of 0; the rest are NaN."""
    scores = scores.masked_fill(scores.isneginf(), torch.nan)
    scores = scores - scores.nanmean(-1, keepdim=True)
    return scores / scores.square().nanmean(-1, keepdim=True).sqrt()


def candidate_recall(
    model: Model,
    pools: Iterable[int],
    likenesses: Iterable[float] = (0.0, 0.5, 0.9),
    tokens: int = 256,
    queries: int = 64,
    seed: int = 0,
) -> list[Row]:
    """The share of a Reindex layer's unrestricted selection that lies in a pool of so many blocks.

    Random indexers are unrelated, so their recall is `chance`: the pool's share of the visible
    entries. Training makes them alike. `likeness` stands in for that: it blends the source layer's
    scores into each Reindex layer's, until the two have that correlation.
    """
    source, size = model.candidate_source, model.candidate_block_size
    reindexing = sum(source is not None and layer > source for layer in model.index_source_layer_ids)
    if not reindexing:
        raise InputError("Candidate recall needs a candidate source with a Reindex layer above it.")
    network = Network(resized(model, candidate_source_layer_id=None), seed, torch.float64)
    with recording() as calls:
        prefill(network, network.new_state(tokens), random_prompt(network, tokens, seed=seed))
    scans = [call.result for call in calls if call.name == "index scan"][-1 - reindexing :]
    scores, visible = torch.cat([scan[0][:, -queries:] for scan in scans]), scans[0][1][-queries:]
    offered, own = _standardised(scores).split([1, reindexing])
    rows = []
    for likeness, blocks in product(likenesses, pools):
        blend = likeness * offered + (1 - likeness**2) ** 0.5 * own
        wanted = best(blend.masked_fill(blend.isnan(), -torch.inf), model.index_topk)
        pool = candidate_pool(scores[:1], visible, blocks, size)
        recall = (wanted[..., None] == pool[:, :, None]).any(-1)[wanted >= 0].double().mean()
        chance = ((pool >= 0).sum(-1) / visible).mean()
        rows.append(
            {"likeness": likeness, "blocks": blocks, "recall": float(recall), "chance": float(chance)}
        )
    return rows
