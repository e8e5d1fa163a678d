"""The closed form against the replay, and the mechanisms that it is built from."""

import runpy
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from dsv41sim import Scenario, estimate, simulate, sweep
from dsv41sim.memory.startup import runnable
from dsv41sim.queueing.predict import Predictor
from dsv41sim.spec.traffic import with_traffic

BENCHMARK = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/closed_form.py"))
AGENTS = {"gpu": "b200", "tp": 1, "dp": 4, "workload": "coding-agent", "concurrency": 48}


@pytest.mark.parametrize("whole_runs", [False, True])
def test_estimate_follows_the_replay_on_random_loads(whole_runs):
    loads = (load for load in BENCHMARK["random_loads"](11, whole_runs) if load["input_tokens"] < 100_000)
    rows = list(map(BENCHMARK["ratios"], islice(loads, 25)))
    for name in rows[0]:
        assert np.mean([abs(row[name] - 1) <= BENCHMARK["TOLERANCES"][name] for row in rows]) >= 0.8
    assert max(map(BENCHMARK["furthest"], rows)) < 2


@pytest.mark.parametrize(("input_tokens", "clients"), [(300_000, 16), (800_000, 16), (300_000, 40)])
def test_short_answers_behind_long_prompts_are_slow(input_tokens, clients):
    load = {"tp": 4, "input_tokens": input_tokens, "output_tokens": 16, "concurrency": clients}
    assert BENCHMARK["agrees"](BENCHMARK["ratios"](load | {"lengths": "varied"}))


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_random_arrivals_follow_the_replay(engine):
    load = {"engine": engine, "tp": 4, "input_tokens": 8000, "output_tokens": 400, "request_rate": 3}
    assert BENCHMARK["agrees"](BENCHMARK["ratios"](load))


def test_a_short_run_counts_its_opening_burst():
    load = {"tp": 4, "input_tokens": 32_000, "output_tokens": 256, "concurrency": 32}
    one, two, many = (estimate(**load, requests=32 * waves) for waves in (1, 2, 1000))
    lasting, burst = estimate(**load), estimate(**load, arrivals="burst")
    assert one.ttft_mean_ms > two.ttft_mean_ms > 1.5 * many.ttft_mean_ms
    assert two.ttft_mean_ms > two.ttft_ms
    for run, same in ((one, burst), (many, lasting)):
        assert (run.ttft_ms, run.output_tok_s) == pytest.approx((same.ttft_ms, same.output_tok_s), rel=0.02)
    assert two.intervals["ttft_mean_ms"][0] < two.ttft_mean_ms < two.intervals["ttft_mean_ms"][1]
    assert "Mean TTFT" in str(two) and "Mean TTFT" not in str(lasting)


def test_fewer_requests_than_clients_leave_clients_idle():
    load = {"tp": 4, "n_gpus": 8, "input_tokens": 4000, "requests": 6}
    assert estimate(**load, concurrency=64).output_tok_s == estimate(**load, concurrency=6).output_tok_s


def test_a_sweep_row_is_replayed_where_an_estimate_is():
    server = {"tp": 1, "dp": 4, "draft_tokens": 3, "output_tokens": 24}
    table = sweep(**server, input_tokens=[20_000, 90_000], concurrency=[3, 1200])
    for row in table.itertuples():
        result = estimate(**server, input_tokens=row.input_tokens, concurrency=row.concurrency)
        assert any("short replay" in note for note in result.notes) == (row.concurrency == 3)
        for name in ("ttft_ms", "tpot_ms", "ttft_mean_ms", "tpot_mean_ms", "output_tok_s"):
            assert getattr(row, name) == pytest.approx(getattr(result, name))


def test_figures_are_continuous_in_the_front_ends_cost():
    load = {"tp": 4, "input_tokens": 16_000, "output_tokens": 256, "concurrency": 32, "requests": 128}
    scenarios = [
        Scenario(**load, engine=engine, draft_tokens=drafts)
        for engine in ("vllm", "sglang")
        for drafts in (0, 5)
    ]
    predictor = Predictor([runnable(with_traffic(scenario)) for scenario in scenarios])
    constants = predictor.steps.constants
    ttft_ms = [
        predictor.figures(constants._replace(prompt_token_us=np.full(4, cost)))["ttft_ms"]
        for cost in np.geomspace(0.4, 4, 120)
    ]
    assert abs(np.diff(np.log(ttft_ms), axis=0)).max() < 0.04
    assert ttft_ms[-1][0] > 1.3 * ttft_ms[0][0]  # a slow front end keeps vLLM's waves together


def test_hits_follow_the_routing():
    blind, routed = estimate(**AGENTS), estimate(**AGENTS, router="prefix_aware")
    assert blind.output_tok_s < 0.8 * routed.output_tok_s
    assert blind.output_tok_s == pytest.approx(simulate(**AGENTS, requests=2000).output_tok_s, rel=0.25)
    assert any("--router prefix_aware" in note for note in blind.notes)
    assert any("vllm-router" in note for note in routed.notes)
    assert sweep(**AGENTS | {"concurrency": [48]}).output_tok_s[0] == pytest.approx(blind.output_tok_s)


def test_conversations_that_outgrow_the_cache_lose_their_hits():
    server = {"gpu": "b200", "tp": 2, "workload": "coding-agent"}
    kept, lost = (estimate(**server, concurrency=clients) for clients in (32, 2000))
    assert lost.output_tok_s < kept.output_tok_s / 2
    assert [any("cannot keep" in note for note in each.notes) for each in (kept, lost)] == [False, True]


def test_a_saturated_tokeniser_caps_the_rate_and_is_named():
    load = {
        "tp": 4,
        "input_tokens": 200_000,
        "cached_tokens": 199_900,
        "output_tokens": 64,
        "concurrency": 48,
    }
    result = estimate(**load, lengths="varied")
    assert result.output_tok_s == pytest.approx(simulate(**load, lengths="varied").output_tok_s, rel=0.1)
    assert any("Tokenising" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    "load",
    [
        {"dp": 8, "draft_tokens": 5, "input_tokens": 66_469, "cached_tokens": 66_234, "concurrency": 157},
        {"dp": 4, "draft_tokens": 3, "input_tokens": 20_000, "concurrency": 40},
    ],
    ids=["busy tokeniser", "stalled answers"],
)
def test_a_crowd_with_short_answers_is_replayed(load):
    fields = load | {"engine": "sglang", "tp": 1, "output_tokens": 17}
    result = estimate(**fields)
    assert any("short replay" in note for note in result.notes)
    assert result.tpot_ms == pytest.approx(simulate(**fields).tpot_ms.p50, rel=0.3)


def test_shared_acceptance_keeps_requests_in_waves():
    load = {"engine": "sglang", "tp": 4, "draft_tokens": 5, "accept_length": 5.4, "concurrency": 64}
    load |= {"input_tokens": 4096, "output_tokens": 1024}
    shared = estimate(**load, shared_acceptance=True).output_tok_s
    assert shared > 1.3 * estimate(**load).output_tok_s
    assert shared == pytest.approx(simulate(**load, shared_acceptance=True).output_tok_s, rel=0.1)


@pytest.mark.parametrize("clients", [2, 8, 40])
def test_sglang_hands_out_first_tokens_after_the_next_prefill_step(clients):
    load = {"engine": "sglang", "tp": 4, "input_tokens": 2100, "output_tokens": 64, "arrivals": "burst"}
    rows = simulate(**load, concurrency=clients).to_frame()
    assert rows.ttft_ms.min() > 1.5 * simulate(**load, concurrency=1).ttft_ms.p50
    result = estimate(**load, concurrency=clients)
    assert result.ttft_ms == pytest.approx(rows.ttft_ms.median(), rel=0.05)
    assert result.tpot_ms == pytest.approx(rows.tpot_ms.median(), rel=0.05)


@pytest.mark.parametrize(
    "load",
    [
        {"gpu": "h200", "dp": 8, "input_tokens": 248_513, "output_tokens": 142, "concurrency": 10},
        {"dp": 4, "input_tokens": 2801, "output_tokens": 8, "concurrency": 26},
        {"engine": "sglang", "tp": 8, "input_tokens": 350_896, "output_tokens": 326, "concurrency": 45},
        {"engine": "sglang", "dp": 4, "input_tokens": 8334, "output_tokens": 8, "request_rate": 2.7},
    ],
    ids=["few on each rank", "very short answers", "few groups", "random arrivals"],
)
def test_answers_that_meet_few_heavy_prompts_follow_the_replay(load):
    assert BENCHMARK["agrees"](BENCHMARK["ratios"](load | {"lengths": "varied"}))


def test_a_large_sweep_keeps_to_the_closed_form_where_that_is_near():
    server = {"dp": 4, "draft_tokens": 3, "input_tokens": 200_000, "output_tokens": 400}
    replayed = estimate(**server, concurrency=8)
    small, large = (sweep(**server, concurrency=list(range(8, most))).tpot_ms[0] for most in (10, 3000))
    assert small == pytest.approx(replayed.tpot_ms) and small != large
    assert 0.5 < large / small < 2


def test_a_rate_that_a_full_queue_carries_is_no_overload():
    load = {"engine": "sglang", "tp": 8, "draft_tokens": 3, "input_tokens": 1330, "output_tokens": 28}
    rate = 0.8 * estimate(**load, lengths="varied", concurrency=256).requests_s
    assert estimate(**load, request_rate=rate).requests_s == pytest.approx(rate, rel=0.1)
    assert sweep(**load, request_rate=np.linspace(rate, 1, 3000)).ttft_ms.max() < 2000


@pytest.mark.parametrize("layout", [{"tp": 4}, {"dp": 8}])
def test_prompts_that_wait_for_slots_start_together(layout):
    load = {"engine": "sglang", "draft_tokens": 3, "input_tokens": 1000, "output_tokens": 300}
    load |= layout | {"concurrency": 300, "max_requests": 128 // layout.get("dp", 1), "lengths": "varied"}
    assert BENCHMARK["agrees"](BENCHMARK["ratios"](load))


def test_a_wave_that_just_outlasts_its_first_answer_has_no_spike():
    load = {"tp": 4, "input_tokens": 86_520, "concurrency": 15}
    ttft_ms = sweep(**load, output_tokens=list(range(70, 90))).ttft_ms
    assert ttft_ms.max() < 1.05 * ttft_ms.iloc[-1]


def test_the_median_of_two_waves_follows_the_replay():
    load = {"tp": 4, "input_tokens": 318_403, "output_tokens": 1672, "concurrency": 63, "requests": 126}
    assert BENCHMARK["agrees"](BENCHMARK["ratios"](load))


def test_scattered_turns_lose_their_window_tails_in_sglang():
    server = AGENTS | {"engine": "sglang", "dp": 8, "concurrency": 32}
    few = estimate(**server).output_tok_s
    assert few == pytest.approx(simulate(**server, requests=1500).output_tok_s, rel=0.25)
    assert estimate(**server, swa_prefix_tails=1024).output_tok_s > 1.3 * few


def test_a_slow_server_just_past_its_capacity_waits_less_than_its_horizon():
    fields = {"engine": "sglang", "tp": 1, "dp": 8, "input_tokens": 400_000, "output_tokens": 500}
    capacity = estimate(**fields, request_rate=100).requests_s
    waits_s = [estimate(**fields, request_rate=use * capacity).ttft_ms / 1e3 for use in (1, 1.02, 2)]
    assert waits_s == sorted(waits_s) and waits_s[1] < 600


HOPPER = {"gpu": "h200", "tp": 8, "input_tokens": 1024, "output_tokens": 1024}


def solved_over_replayed(**fields):
    """Throughput, TPOT and TTFT of the closed form alone."""
    solved, found = Predictor([runnable(with_traffic(Scenario(**fields)))]).figures(), simulate(**fields)
    replayed = {
        "output_tok_s": found.output_tok_s,
        "tpot_ms": found.tpot_ms.p50,
        "ttft_ms": found.ttft_ms.p50,
    }
    return [solved[name][0] / value for name, value in replayed.items()]


@pytest.mark.parametrize(("rate", "requests"), [(10, 10), (10, 200), (16, 1000)])
def test_a_short_run_at_a_high_rate_ends_before_the_server_fills(rate, requests):
    fields = HOPPER | {"request_rate": rate, "requests": requests}
    assert solved_over_replayed(**fields) == pytest.approx([1, 1, 1], abs=0.25)
    found = estimate(**fields)
    assert found.ok and found.output_tok_s == pytest.approx(simulate(**fields).output_tok_s, rel=0.02)


@pytest.mark.parametrize("fields", [{"request_rate": 6}, {"request_rate": 5, "max_requests": 600}])
def test_random_arrivals_settle_inside_the_graphs_where_they_can(fields):
    assert solved_over_replayed(**HOPPER | fields) == pytest.approx([1, 1, 1], abs=0.15)


@pytest.mark.parametrize("requests", [33, 48, 70])
def test_a_last_wave_that_is_not_full_takes_its_time(requests):
    assert solved_over_replayed(**HOPPER, concurrency=32, requests=requests)[0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_replica_with_one_client_fewer_keeps_its_own_pace(engine):
    fields = {"engine": engine, "tp": 4, "n_gpus": 16, "input_tokens": 131_072, "output_tokens": 64}
    assert solved_over_replayed(**fields, concurrency=5)[0] == pytest.approx(1, abs=0.05)


def test_ranks_that_are_served_in_turn_are_replayed():
    fields = {"engine": "sglang", "tp": 1, "dp": 4, "input_tokens": 32_000, "cached_tokens": 28_800}
    fields |= {"output_tokens": 1600, "concurrency": 64}
    assert estimate(**fields).ttft_ms == pytest.approx(simulate(**fields).ttft_ms.p50, rel=0.1)


def test_a_batch_past_the_graphs_names_the_flag_that_helps():
    fields = HOPPER | {"draft_tokens": 3, "concurrency": 140}
    slow, quick = estimate(**fields), estimate(**fields, max_graph_tokens=1024)
    assert "--max-graph-tokens 1024" in str(slow.warnings) and "graph" not in str(quick.warnings)
    assert quick.output_tok_s > 2 * slow.output_tok_s
