"""The tiny model behaves as an engine must. FP64 keeps float noise from flipping an FP4 rounding."""

import pytest

from dsv41sim.errors import InputError
from dsv41sim.readers.config import load_model
from dsv41sim.tiny.shapes import engram_primes, small

torch = pytest.importorskip("torch")

from dsv41sim.tiny import studies  # noqa: E402
from dsv41sim.tiny.generate import decode, prefill, random_prompt, speculate, step  # noqa: E402
from dsv41sim.tiny.indexer import best, candidate_pool  # noqa: E402
from dsv41sim.tiny.network import Network  # noqa: E402
from dsv41sim.tiny.probe import recording  # noqa: E402
from dsv41sim.tiny.state import IMAGE, rotate  # noqa: E402

LENGTH = 41  # past the window, the selection and the candidate pool; odd, so a group is open
MODEL = small(load_model())
WINDOW = MODEL.sliding_window
EXACT_REPLAY = 1 + 4 * (WINDOW - 1)


@pytest.fixture(scope="module")
def network():
    return Network(MODEL, dtype=torch.float64)


@pytest.fixture(scope="module")
def prompt(network):
    return random_prompt(network, LENGTH, batch=2)


def run(network, prompt, drafting=False, **options):
    state = network.new_state(prompt.shape[1] + 30, len(prompt), drafting)
    return state, prefill(network, state, prompt, **options)


def same_banks(a, b):
    pairs = zip(a.banks.values(), b.banks.values(), strict=True)
    return all(x.entries.equal(y.entries) and x.keys.equal(y.keys) for x, y in pairs)


def close(a, b):
    return torch.allclose(a, b, rtol=0, atol=1e-9)


@pytest.mark.parametrize("chunk", [1, 5, 16])
def test_one_shot_chunked_and_stepwise_agree(network, prompt, chunk):
    whole, logits = run(network, prompt)
    pieces, piecewise_logits = run(network, prompt, chunk=chunk)
    assert logits.std() > 0.5 and close(logits, piecewise_logits)
    assert same_banks(whole, pieces)
    assert all(a.data.equal(b.data) for a, b in zip(whole.windows, pieces.windows, strict=True))


def test_sequences_of_a_batch_do_not_mix(network, prompt):
    assert close(run(network, prompt)[1][1:], run(network, prompt[1:])[1])


def test_the_skip_changes_no_bank_byte_but_bounded_replay_changes_logits(network, prompt):
    (full, logits), (skipped, bounded) = run(network, prompt), run(network, prompt, replay=WINDOW)
    assert same_banks(full, skipped)
    assert (logits - bounded).abs().max() > 1e-2
    assert close(bounded, run(network, prompt, replay=WINDOW, chunk=6)[1])


def test_replay_of_the_exact_span_gives_the_same_logits_then_and_later(network, prompt):
    (full, logits), (skipped, replayed) = run(network, prompt), run(network, prompt, replay=EXACT_REPLAY)
    assert close(logits, replayed)
    assert close(step(network, full, prompt[:, :3]), step(network, skipped, prompt[:, :3]))


@pytest.mark.parametrize("hit", [30, 31])
def test_encoder_replay_keeps_the_cached_entries_and_only_approximates_the_rest(network, prompt, hit):
    cached, logits = run(network, prompt)
    for replay, exact in ((hit, True), (WINDOW, False)):
        state = network.new_state(LENGTH + 30, len(prompt))
        state.adopt_prefix(cached, hit, replay)
        assert close(prefill(network, state, prompt), logits) == exact
        assert same_banks(state, cached) == exact
        for own, theirs in zip(state.banks.values(), cached.banks.values(), strict=True):
            assert own.entries[:, : hit // own.ratio].equal(theirs.entries[:, : hit // own.ratio])


def test_greedy_speculation_emits_the_tokens_of_plain_decoding(network, prompt):
    plain_state, logits = run(network, prompt[:1], replay=WINDOW)
    plain = decode(network, plain_state, logits, 24)
    tokens, _ = speculate(network, *run(network, prompt[:1], drafting=True, replay=WINDOW), 6)
    assert tokens.equal(plain[:, :6])

    right = iter([2, 0, 4, 1, 3, 0, 4, 4])

    def partly_right(sampled, state):
        drafts = plain[:, state.length - LENGTH + 1 :][:, :4].clone()
        wrong = slice(next(right), None)
        drafts[:, wrong] = (drafts[:, wrong] + 1) % MODEL.vocab_size
        return drafts

    state, logits = run(network, prompt[:1], drafting=True, replay=WINDOW)
    tokens, accepted = speculate(network, state, logits, 24, partly_right)
    assert tokens.equal(plain) and accepted[:7] == [2, 0, 4, 1, 3, 0, 4]
    assert same_banks(state, plain_state)


def test_rejected_rows_leave_no_trace_in_the_next_draft(network, prompt):
    clean, dirty = (run(network, prompt, drafting=True)[0] for _ in range(2))
    step(network, clean, prompt[:, :1])
    step(network, dirty, prompt[:, :5])
    dirty.roll_back(4)
    (drafts, estimates), again = (network.drafter(prompt[:, 9], state) for state in (clean, dirty))
    assert drafts.equal(again[0]) and close(estimates, again[1])


def test_an_image_span_uses_its_own_routing_bias_and_no_engram(network, prompt):
    span = network.vision(torch.rand(9, 7, 3, generator=torch.Generator().manual_seed(0)))
    assert len(span) == 2 * (2 + 1) + 2
    tokens = prompt[:1].clone()
    tokens[:, 10:18] = IMAGE
    with recording() as calls:
        logits = run(network, tokens, images=span)[1]
    assert close(logits, run(network, tokens, images=span, chunk=13)[1])
    assert not close(logits, run(network, tokens, images=-span)[1])

    engram, router = (next(call for call in calls if call.name == name) for name in ("engram", "router"))
    unchanged = (engram.result.streams == engram.repeat.args[1].streams).flatten(2).all(-1)
    assert unchanged.equal(tokens == IMAGE)
    moe, x, image = router.repeat.args
    assert image.equal(tokens == IMAGE)
    assert not moe.route(x, image | True)[0].equal(moe.route(x, image & False)[0])


def test_engram_addresses_forget_what_came_before_an_image(network):
    addresses = network.engrams[1].addresses
    after_image = addresses(torch.tensor([[7, 8, IMAGE, 20, 21], [9, 3, IMAGE, 20, 21]]), 3, 5)
    assert after_image.equal(addresses(torch.tensor([[20, 21]] * 2), 0, 2))
    assert not after_image[:1].equal(addresses(torch.tensor([[7, 8, 9, 20, 21]]), 3, 5))


def test_primes_sum_to_the_real_engram_tables():
    assert [sum(layer) for layer in engram_primes(16_000_000, 2, 4, 8)] == [384_006_168, 384_016_682]


def test_rotation_makes_products_depend_on_distance_alone(network):
    phases = network.new_state(50).phases[True]
    x = torch.randn(1, 2, 64, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    near, moved, far = (rotate(x, phases[pair])[0].prod(0).sum() for pair in ([1, 4], [31, 34], [1, 34]))
    assert close(near, moved) and not close(near, far)


def test_ties_go_to_the_lower_index_and_the_newest_block_is_always_a_candidate():
    scores = torch.tensor([[[-0.0, 5, 0, -1, -2, -3, -9, -torch.inf]]])
    assert best(scores, 9).tolist() == [[[1, 0, 2, 3, 4, 5, 6, -1]]]
    assert candidate_pool(scores, torch.tensor([7]), 2, 2).tolist() == [[[6, -1, 0, 1]]]


def test_studies_show_the_mechanisms():
    short, exact = studies.decoder_replay_error(MODEL, [1, EXACT_REPLAY], tokens=32, prompts=2)
    assert short["bank_error"] == 0 and short["logit_error"] > 0.1 and exact["logit_error"] < 1e-12
    short, whole = studies.encoder_replay_error(MODEL, [20], [0, 20], tokens=32, prompts=2)
    assert short["bank_error"] > 0.1 and whole["bank_error"] == 0
    few, every, few_alike, _ = studies.candidate_recall(MODEL, [4, 16], [0, 0.9], tokens=64, queries=16)
    assert few["recall"] + 0.2 < few_alike["recall"] < every["recall"] == every["chance"] == 1


def test_what_cannot_be_built_is_refused_by_name():
    with pytest.raises(InputError, match="q_lora_rank must be a multiple of 32"):
        Network(small(MODEL, q_lora_rank=40))
    with pytest.raises(InputError, match=r"V4\.1 only"):
        Network(load_model("deepseek-v3"))
