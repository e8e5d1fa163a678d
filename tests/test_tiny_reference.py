"""The tiny model against what DeepSeek's reference code computes from the same weights, in FP64."""

import numpy as np
import pytest

from dsv41sim.errors import InputError
from dsv41sim.readers.config import load_model
from dsv41sim.tiny.shapes import small

torch = pytest.importorskip("torch")

from dsv41sim.tiny.block import settle  # noqa: E402
from dsv41sim.tiny.generate import random_prompt, step  # noqa: E402
from dsv41sim.tiny.network import Network  # noqa: E402
from dsv41sim.tiny.probe import recording  # noqa: E402


@pytest.fixture(scope="module")
def golden(shared):
    return dict(np.load(shared / "model/golden/golden.npz"))


@pytest.fixture(scope="module")
def network(shared, golden):
    return Network(load_model(str(shared / "model/golden/config.json")), dtype=torch.float64, weights=golden)


def test_logits_and_drafts_equal_the_reference(network, golden):
    ids, prompt_length = torch.tensor(golden["input.ids"]), int(golden["input.prefill_length"])
    state = network.new_state(ids.shape[1] + 8, drafting=True)
    logits, drafts = [step(network, state, ids[:, :prompt_length])], []
    for token, seed in zip(ids[0, prompt_length:], golden["input.draft_seeds"][0], strict=True):
        logits.append(step(network, state, token.view(1, 1)))
        drafts.append(network.drafter(torch.tensor([seed]), state))
    tokens, confidence = (torch.stack(parts, 1) for parts in zip(*drafts, strict=True))
    np.testing.assert_allclose(torch.cat(logits, 1), golden["expected.logits"], rtol=0, atol=1e-9)
    np.testing.assert_array_equal(tokens, golden["expected.draft_ids"])
    np.testing.assert_allclose(confidence.logit(), golden["expected.draft_confidence_logits"], atol=1e-9)


def test_each_layers_streams_and_selection_equal_the_reference(network, golden, monkeypatch):
    streams = []

    def watched(block):
        def run(residual, rows):
            residual = block(residual, rows)
            streams.append(settle(residual).streams)
            return residual

        return run

    monkeypatch.setattr(network, "blocks", [watched(block) for block in network.blocks])
    ids = torch.tensor(golden["input.ids"])
    with recording() as calls:
        step(network, network.new_state(ids.shape[1]), ids)
    np.testing.assert_allclose(torch.stack(streams), golden["expected.hidden"], rtol=1e-6, atol=1e-9)
    chosen = [call.result for call in calls if call.name == "top-k"]
    for layer, ours in zip(network.model.index_source_layer_ids, chosen, strict=True):
        np.testing.assert_array_equal(np.sort(ours), np.sort(golden[f"expected.selected.{layer}"]))


def checkpoint_of(network):
    weights = {}
    for name, tensor in network.tensors.items():
        if ".experts." in name:
            weights |= {name.replace(".experts.", f".experts.{e}."): part for e, part in enumerate(tensor)}
        else:
            weights[name] = tensor
    return weights


def test_given_weights_replace_the_seed_and_wrong_ones_are_named():
    model = small(load_model())
    first = Network(model, seed=1)
    weights, prompt = checkpoint_of(first), random_prompt(first, 9)
    second = Network(model, seed=2, weights=weights)
    assert torch.equal(*(step(each, each.new_state(9), prompt) for each in (first, second)))
    for wrong in (weights["head.weight"][1:], weights["head.weight"].half()):
        with pytest.raises(InputError, match=r"head\.weight is \["):
            Network(model, weights=weights | {"head.weight": wrong})
    del weights["layers.0.ffn.experts.1.w2.scale"]
    with pytest.raises(InputError, match=r"lack layers\.0\.ffn\.experts\.1\.w2\.scale"):
        Network(model, weights=weights)


def test_a_single_chosen_expert_keeps_its_affinity():
    moe = Network(small(load_model(), num_experts_per_tok=1)).blocks[0].moe
    x = torch.randn(1, 5, moe.gate.shape[1], generator=torch.Generator().manual_seed(0))
    experts, weights = moe.route(x, torch.zeros(1, 5, dtype=torch.bool))
    affinity = torch.nn.functional.softplus(x @ moe.gate.T).sqrt()
    assert torch.allclose(weights, 1.5 * affinity.gather(-1, experts))
