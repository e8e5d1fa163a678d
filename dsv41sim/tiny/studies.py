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
from dsv41sim.tiny.indexer import candidate_pool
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


def candidate_recall(
    model: Model, pools: Iterable[int], tokens: int = 256, queries: int = 64, seed: int = 0
) -> list[Row]:
    """The share of a Reindex layer's unrestricted selection that lies in a pool of so many blocks.

    `chance` is the pool's share of the visible entries, which is what a random pool would recall.
    """
    source, size = model.candidate_source, model.candidate_block_size
    reindexing = sum(source is not None and layer > source for layer in model.index_source_layer_ids)
    if not reindexing:
        raise InputError("Candidate recall needs a candidate source with a Reindex layer above it.")
    network = Network(resized(model, candidate_topk_blocks=tokens), seed, torch.float64)
    with recording() as calls:
        prefill(network, network.new_state(tokens), random_prompt(network, tokens, seed=seed))
    scores, visible = next(call.repeat.args[1:] for call in calls if call.name == "candidates")
    scores, visible = scores[:, -queries:], visible[-queries:]
    selections = [call.result[:, -queries:] for call in calls if call.name == "top-k"]
    wanted = torch.cat(selections[-reindexing:], -1)
    rows = []
    for blocks in pools:
        pool = candidate_pool(scores, visible, blocks, size)
        found = (wanted[..., None] == pool[:, :, None]).any(-1)[wanted >= 0]
        chance = ((pool >= 0).sum(-1) / visible).mean()
        rows.append({"blocks": blocks, "recall": float(found.double().mean()), "chance": float(chance)})
    return rows
