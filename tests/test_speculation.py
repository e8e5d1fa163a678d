import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dsv41sim
from dsv41sim.errors import InputError
from dsv41sim.spec.gpu import load_gpu
from dsv41sim.timing import eagle
from dsv41sim.timing.draft_study import break_even
from dsv41sim.timing.speculation import accept_length, position_rates, tokens_per_step
from dsv41sim.timing.verification import greedy_round

RATES = st.lists(st.floats(0, 1), min_size=1, max_size=6).map(tuple)


def deepinfer_step_ms(requests):
    """DeepSeek's decode chart at EP64: step time against the query rows of one rank."""
    rows, times_ms = [32, 64, 128, 256, 512, 1024], [9.99, 10.34, 10.94, 13.20, 18.21, 31.53]
    return lambda verified: np.interp(requests * verified, rows, times_ms)


def test_default_lengths_are_the_measured_ones():
    assert [accept_length(n) for n in range(6)] == pytest.approx([1, 1.81, 2.43, 2.90, 3.26, 3.51])
    assert accept_length(5) < accept_length(8) < accept_length(5) + 3 * 0.25


@given(st.integers(0, 16), st.floats(0, 1), RATES)
def test_rates_scale_to_any_possible_length(drafts, share, base):
    rates = position_rates(drafts, 1 + share * drafts, base)
    assert len(rates) == drafts and all(0 <= rate <= 1 for rate in rates)
    assert tokens_per_step(rates) == pytest.approx(1 + share * drafts, abs=1e-4)


def test_an_impossible_length_is_refused():
    with pytest.raises(InputError, match="from 1 to 4"):
        position_rates(3, 4.5)


@pytest.mark.parametrize(("requests", "drafts", "gain"), [(60, 3.58, 0.054), (96, 3.24, 0.110)])
def test_greedy_is_near_deepseeks_report(requests, drafts, gain):
    curve = deepinfer_step_ms(requests)
    greedy = greedy_round(position_rates(5, 3.29), curve)
    assert greedy.drafts == pytest.approx(drafts, abs=0.35)
    assert curve(6) / 3.29 / greedy.tpot_ms - 1 == pytest.approx(gain, abs=0.015)


@given(RATES, st.integers(1, 170))
def test_greedy_beats_every_fixed_length(rates, requests):
    curve = deepinfer_step_ms(requests)
    fixed_ms = min(curve(1 + n) / tokens_per_step(rates[:n]) for n in range(len(rates) + 1))
    greedy = greedy_round(rates, curve)
    assert greedy.tpot_ms <= fixed_ms * (1 + 1e-6) and greedy.tokens <= tokens_per_step(rates) + 1e-6


def test_eagle_pass_is_near_its_published_profile():
    full, short = (eagle.draft_pass_ms(load_gpu("b300"), 5120, 248_320, 1, 1, head) for head in (False, True))
    assert (full, short) == pytest.approx((0.574, 0.255), rel=0.15)


def test_eagle_rule_drafts_less_when_rows_cost_more():
    rates, free = [0.8] * 12, np.full(13, 3.6)
    # 0.8 ** depth must reach 3.125 * (0.123 / 3.6) * (1 + 0.04 * (depth - 1)).
    assert eagle.rule_depth(rates, free, 0.123, 1) == 8
    assert eagle.rule_depth(rates, free, 0.123, 512) < 8
    assert eagle.rule_depth(rates, free + 0.7 * np.arange(13), 0.123, 1) == 2


def test_break_even_is_past_the_last_load_that_pays():
    plain = np.ones(4)
    assert break_even(plain, np.array([0.5, 1.1, 0.9, 1.2]), 8) == 32
    assert break_even(plain, plain / 2, 8) is None
    assert break_even(plain, plain * 2, 8) == 8


def test_command_answers_at_the_asked_load(cli):
    result = json.loads(cli("speculate", "--tp", 4, "--n-gpus", 8, "--concurrency", 50, "--json").stdout)
    (row,) = (row for row in result["loads"] if row["concurrency"] == 50)
    assert row["requests_per_rank"] == 25 and result["best_draft_tokens"] == np.argmax(row["speedups"])
    assert all(row["greedy_speedup"] >= row["speedups"][-1] - 1e-6 for row in result["loads"])
    assert all(row["eagle"]["best_speedup"] >= row["eagle"]["speedup"] for row in result["loads"])


def test_drafts_that_are_never_accepted_never_pay():
    result = dsv41sim.speculate(rates=[0.0])
    assert (result.best_draft_tokens, result.break_even_concurrency) == (0, 1)
    assert "best left off" in str(result)


def test_logged_and_conditional_rates_agree():
    logged = dsv41sim.speculate(acceptance="80%; 40%", draft_tokens=2)
    assert logged.accept_lengths == pytest.approx([1, 1.8, 2.2])
    assert logged.speedup == pytest.approx(dsv41sim.speculate(rates="0.8,0.5", draft_tokens=2).speedup)


def test_a_serial_drafter_has_no_greedy():
    result = dsv41sim.speculate(model="deepseek-v3", tp=8)
    assert result.loads[0].greedy_speedup is None and "MTP drafter" in str(result)
    assert len(result.charts()[0].series) == 5


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--gpu", "h100", "--tp", 1], 1, "does not start"),
        (["--acceptance", "0.5,0.7"], 2, "cannot rise"),
        (["--acceptance", "thinkin"], 2, "Did you mean 'thinking'"),
        (["--rates", "80,60"], 2, "from 0 to 1"),
        (["--model", "deepseek-v1"], 2, "no drafter"),
        (["--role", "prefill"], 2, "does not speculate"),
    ],
)
def test_refusals(cli, arguments, status, message):
    run = cli("speculate", *arguments)
    assert run.exit_code == status and message in run.output


def test_each_drafter_has_its_own_acceptance():
    one = dsv41sim.estimate(model="deepseek-v4-pro", gpu="b300", tp=8, draft_tokens=3, concurrency=1)
    assert one.step_ms / one.tpot_ms == pytest.approx(2.49, rel=0.01)
