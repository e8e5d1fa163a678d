import csv
import json
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dsv41sim
from dsv41sim.errors import InputError
from dsv41sim.moe import bias
from dsv41sim.moe.load import expert_load
from dsv41sim.moe.placement import EMPTY, imbalance, in_order, least_imbalance, place, slot_loads
from dsv41sim.moe.popularity import choice_rates, popularity
from dsv41sim.readers.counts import read_counts

LAWS = st.sampled_from(["real", "uniform", "zipf:0.6", "zipf:3"])


@pytest.fixture
def counts_file(tmp_path):
    counts = np.random.default_rng(1).poisson(4000 / np.arange(1, 17), (40, 16))
    path = tmp_path / "counts.csv"
    rows = [f"{layer},{expert},{count}" for (layer, expert), count in np.ndenumerate(counts)]
    path.write_text("\n".join(["layer,expert,count", *rows]))
    return path


@pytest.mark.parametrize("rows", [1, 4, 16, 64, 256])
def test_uniform_routing_follows_the_closed_form(rows):
    expected = 384 * (1 - (1 - 6 / 384) ** rows)
    assert expert_load("uniform", 384, 6, 1, 0).distinct(rows) == pytest.approx(expected, rel=0.005)


def test_real_routing_matches_published_figures():
    load = expert_load("real", 384, 6, 1, 0)
    assert load.distinct(np.array([16, 64, 256])) == pytest.approx([71.35, 177.11, 294.22], rel=0.01)
    windows = np.array([2, 4, 6, 8])
    assert load.distinct(windows, windows) == pytest.approx([10.13, 16.87, 22.56, 27.53], rel=0.01)
    assert 8 * expert_load("real", 384, 6, 8, 0).busiest_share(1e6) == pytest.approx(1.4085, rel=0.03)
    assert 64 * expert_load("real", 384, 6, 64, 64).busiest_share(64 * 360) == pytest.approx(1.09, abs=0.01)


@pytest.mark.parametrize(("ep", "rows"), [(4, 1), (8, 16), (32, 4), (32, 256)])
def test_tables_agree_with_drawing_every_token(ep, rows):
    rng = np.random.default_rng(2)
    chosen = rng.random((200, rows, 128)).argsort(axis=2)[..., :4].reshape(200, -1)
    counts = np.array([np.bincount(step, minlength=128) for step in chosen]).reshape(200, ep, -1)
    load = expert_load("uniform", 128, 4, ep, 0)
    assert load.distinct(rows) == pytest.approx((counts > 0).sum(axis=2).max(axis=1).mean(), rel=0.07)
    # The normal law is at its worst, about 7% high, with under one pair a rank.
    pairs = load.busiest_share(rows) * rows * 4
    assert pairs == pytest.approx(counts.sum(axis=2).max(axis=1).mean(), rel=0.1 if rows * 4 < ep else 0.05)


@given(LAWS, st.integers(8, 300), st.integers(1, 8), st.integers(1, 8), st.integers(0, 40))
def test_load_is_bounded_and_never_falls(routing, experts, top_k, ep, redundant):
    load, rows = expert_load(routing, experts, top_k, ep, redundant), np.geomspace(0.1, 1e7, 300)
    distinct, share = load.distinct(rows), load.busiest_share(rows)
    assert (np.diff(distinct) >= 0).all() and (np.diff(share * rows) > -1e-9).all()
    assert distinct[-1] <= -(-(experts + redundant) // ep)
    assert (share >= 1 / ep - 1e-9).all() and (share <= 1 + 1e-9).all()


@given(
    st.lists(st.integers(0, 1000), min_size=8, max_size=40).filter(any), st.integers(1, 8), st.integers(0, 20)
)
def test_placement_holds_every_expert_and_all_load(counts, gpus, redundant):
    loads = np.array([counts], dtype=float)
    placement = place(loads, gpus, redundant)
    held = placement[placement != EMPTY]
    assert len(held) == len(counts) + redundant and set(held) == set(range(len(counts)))
    assert slot_loads(loads, placement).sum() == pytest.approx(loads.sum())
    unswapped = imbalance(loads, place(loads, gpus, redundant, swaps=0))
    assert least_imbalance(loads, placement) - 1e-9 <= imbalance(loads, placement) <= unswapped + 1e-9


def test_placement_is_as_even_as_deepseeks_balancer(shared):
    counts = read_counts(shared / "routing/v41_flash_expert_counts.csv", 384)
    for row in csv.DictReader((shared / "routing/eplb_reference.csv").read_text().splitlines()):
        gpus = int(row["gpus"])
        before = imbalance(counts, in_order(40, 384, gpus))
        after = imbalance(counts, place(counts, gpus, int(row["redundant_slots"])))
        assert round(before.mean(), 4) == float(row["contiguous_mean"])
        for name, ours in (("mean", after.mean()), ("worst", after.max()), ("best", after.min())):
            assert round(ours, 4) <= float(row[f"eplb_{name}"])


def test_no_expert_is_chosen_twice_by_one_token():
    rates = choice_rates(popularity("zipf:3", 64), 6)
    assert rates.max() == 1 and rates.sum() == pytest.approx(6)


def test_the_shared_bar_agrees_with_top_k_on_drawn_tokens():
    rng = np.random.default_rng(3)
    offsets = bias.logit_offsets(choice_rates(popularity("zipf:0.6", 384), 6))
    biases, bar = rng.normal(0, 0.1, (1, 384)), np.array([[bias.UNBIASED_BAR]])
    for _ in range(20):
        rates, bar = bias.biased_rates(offsets, biases, np.array([[6.0]]), bar)
    logits = offsets + rng.logistic(0, bias.NOISE_SCALE, (8000, 384))
    chosen = (np.sqrt(np.logaddexp(0, logits)) + biases).argpartition(-6, axis=1)[:, -6:]
    drawn = np.bincount(chosen.ravel(), minlength=384) / 8000
    assert np.abs(drawn - rates[0]).sum() / 6 < 0.1


def test_one_bias_hides_the_imbalance_of_images():
    none, one, separate = dsv41sim.experts(bias=True).bias
    assert none.total > 10 and one.total < 1.1 and one.image > 5
    assert max(separate.text, separate.image) < 1.1


def test_command_places_and_saves(cli, counts_file, tmp_path):
    saved = tmp_path / "placement.json"
    run = cli(
        "experts", counts_file, "--ep", 4, "--redundant-experts", 4, "--save-placement", saved, "--json"
    )
    result = json.loads(run.stdout)
    assert result["imbalance_before"] > 2 and result["imbalance"] < result["imbalance_unseen"] < 1.1
    assert np.shape(json.loads(saved.read_text())["physical_to_logical_map"]) == (40, 20)


def test_later_counts_score_the_placement(counts_file, tmp_path):
    later = tmp_path / "later.json"
    later.write_text(json.dumps({"logical_count": read_counts(counts_file, 16)[:, ::-1].tolist()}))
    assert dsv41sim.experts(counts_file, 4, 4, later=later).imbalance_unseen > 1.3
    same = dsv41sim.experts(counts_file, 4, 4, later=counts_file)
    assert same.imbalance_unseen == same.imbalance


def test_an_edited_counts_file_is_read_again(tmp_path):
    path, shares = tmp_path / "counts.json", []
    for second, counts in enumerate(([1, 1], [3, 1])):
        path.write_text(json.dumps(counts))
        os.utime(path, (second, second))
        shares.append(expert_load(str(path), 2, 1, 2, 0).busiest_share(1e9))
    assert shares == pytest.approx([0.5, 0.75], abs=0.001)


def test_counts_as_a_spreadsheet_saves_them(tmp_path):
    path = tmp_path / "counts.csv"
    path.write_text("Run 3\n\nCount;Expert;Layer\n1,200;1;5\n\n7;0;5\n3;0;5\n")
    assert read_counts(path, 2).tolist() == [[10, 1200]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layer,expert,count\n", "at least one row"),
        ("layer,expert,count\n0,0,-1", "negative"),
        ("layer,expert,count\n0,0,many", "column count"),
        ("layer,expert,count\n0,383,0", "at least one above 0"),
        ("layer,expert,count\n0,384,5", "Number them from 0"),
        ("layer,expert,count\n0,999999999,5", "spans over"),
    ],
)
def test_bad_counts_are_named(tmp_path, text, message):
    path = tmp_path / "counts.csv"
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        dsv41sim.experts(path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ep", 500], "no expert"),
        (["--routing", "zipf:x"], "exponent"),
        (["missing.csv"], "is no file"),
        (["--model", "deepseek-v1"], "no routed experts"),
        (["--save-placement", "unwritten.json"], "Give a counts file"),
    ],
)
def test_bad_options_exit_2(cli, arguments, message):
    run = cli("experts", *arguments)
    assert run.exit_code == 2 and message in run.stderr
