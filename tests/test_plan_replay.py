"""Plans hold in `simulate`, and nothing narrower is cheaper."""

import json
import re
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from benchmarks.plans import cheapest_of_all, holds, is_cheaper, narrower_searches, random_case
from dsv41sim import InputError, plan, simulate
from dsv41sim.planning.goal import Goal
from dsv41sim.planning.space import Space
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.slo import Slo
from dsv41sim.spec.traffic import generated_traffic

SLO = {"max_ttft_ms": 3000, "max_tpot_ms": 20}
SMALL = {"gpu": "b200", "engine": "vllm", "pools": "one", "top": 1}
PINNED = SMALL | {"tp": 4, "draft_tokens": 0, "margin": False}


@pytest.fixture
def saved(tmp_path):
    def save(found):
        (tmp_path / "plan.json").write_text(json.dumps(found.to_dict()))
        return tmp_path / "plan.json"

    return save


def write_trace(path, times_s):
    path.write_text("time_s,input,output\n" + "".join(f"{time_s},8000,50\n" for time_s in times_s))
    return path


@pytest.mark.parametrize("seed", [3, 6, 9, 14, 20, 153])
def test_a_random_plan_holds_with_another_seed_and_nothing_narrower_is_cheaper(seed):
    fields, limits = random_case(seed)
    found = plan(top=1, **fields, **limits)
    assert holds(found, limits)
    for narrowing in narrower_searches(found, seed).values():
        assert not is_cheaper(plan(top=1, **fields, **limits, **narrowing), found)


@pytest.mark.parametrize("seed", [0, 1, 8])
def test_replaying_every_candidate_finds_none_cheaper(seed):
    searched, least, replayed = cheapest_of_all(seed, pools="one", max_batched_tokens=8192, engram="host")
    assert replayed >= 3 and searched <= 1.05 * least


def test_the_readme_plan_is_replayed_as_simulate_would_and_holds(saved):
    limits = {"max_ttft_ms": 2000, "max_tpot_ms": 20}
    found = plan(gpu="b200", workload="coding-agent", concurrency=256, top=1, **limits)
    again = simulate(deployment=saved(found), **limits)
    assert again.in_flight == pytest.approx(256, rel=0.02) and found.version == 2
    assert (again.ttft_ms, again.within_limits) == (
        found.options[0].replay.ttft_ms,
        found.options[0].replay.within_limits,
    )
    assert holds(found, limits)


def test_without_a_margin_another_seed_still_agrees():
    fields = {"concurrency": 200, "margin": False, "max_tpot_ms": 12}
    assert holds(plan(**SMALL, **fields), {"max_tpot_ms": 12})


def test_users_who_pause_need_less_than_requests_in_flight(saved):
    users, in_flight = (
        plan(workload="coding-agent", **SMALL, **SLO, **{load: 300}) for load in ("users", "concurrency")
    )
    assert users.options[0].usd_per_hour < in_flight.options[0].usd_per_hour
    replay = simulate(deployment=saved(users), requests=1000)
    assert replay.users == 300 and replay.in_flight < 250


def test_a_tighter_percentile_costs_more():
    fields = {"workload": "long-document", "request_rate": 0.5, **SMALL}
    limit_ms = 1.2 * plan(**fields, margin=False).options[0].replay.ttft_ms.p50
    loose, tight = (plan(**fields, margin=False, max_ttft_ms=limit_ms, ttft_percentile=p) for p in (50, 99))
    assert loose.options[0].usd_per_hour < tight.options[0].usd_per_hour


@pytest.mark.parametrize("engine", ["sglang", "vllm"])
def test_agents_at_a_rate_hold_a_tenth_more(saved, engine):
    """SGLang's default window tails collapse here, with memory to spare."""
    found = plan(workload="coding-agent", request_rate=40, **SMALL | {"engine": engine}, **SLO)
    replay = simulate(deployment=saved(found), request_rate=44, **SLO)
    assert replay.ok and replay.hit_rate > 0.9


def test_long_prompts_with_short_answers_get_the_tpot_that_was_promised(saved):
    limits = {"max_tpot_ms": 20, "max_ttft_ms": 60_000}
    found = plan(gpu="b200", input_tokens=131_072, output_tokens=16, concurrency=16, top=1, **limits)
    replay = simulate(deployment=saved(found), seed=1, **limits)
    assert replay.ok and replay.tpot_ms.p50 == pytest.approx(found.options[0].tpot_ms, rel=0.3)


def test_long_documents_try_a_4096_chunk_and_cp():
    limits = {"max_ttft_ms": 20_000, "max_tpot_ms": 25}
    fields = {"gpu": "h100", "workload": "long-document", "request_rate": 0.2, "top": 1, **limits}
    assert not is_cheaper(plan(max_batched_tokens=4096, **fields), plan(**fields))
    goal = Goal(generated_traffic(Scenario(workload="long-document")), Slo(), None, 8, with_margin=True)
    space = Space(goal, "b200", "sglang", allow_patches=False)
    space.curves("both", 4)
    assert {each.layout.cp for each, _ in space.started["both"]} > {1}


def test_a_plan_takes_the_tail_of_its_traffic():
    assert holds(
        plan(gpu="h100", workload="coding-agent", concurrency=4, max_tpot_ms=50, top=1), {"max_tpot_ms": 50}
    )


def test_headroom_is_held_and_the_next_step_is_not(saved):
    found = plan(request_rate=10, max_tpot_ms=15, **SMALL)
    room = found.options[0].headroom
    assert room.load == pytest.approx(10 * (1 + room.more_load)) and room.gives_way == "tpot"
    verdicts = [
        simulate(deployment=saved(found), request_rate=rate, max_tpot_ms=15, seed=1).ok
        for rate in (room.load, 2 * room.load)
    ]
    assert verdicts == [True, False]


@pytest.mark.parametrize(
    ("engine", "flag"), [("vllm", "--kv-offloading-size"), ("sglang", "--hicache-ratio")]
)
def test_a_host_tier_keeps_the_sessions_that_the_gpus_cannot(saved, tmp_path, engine, flag):
    idle = tmp_path / "idle.yaml"
    idle.write_text(
        "{input_tokens: 100000, cached_tokens: 99000, output_tokens: 50, first_prompt_tokens: 80000,"
        " growth_tokens: 1000, tool_s: 300, spread: 0.2}"
    )
    fields = SMALL | SLO | {"engine": engine, "workload": idle, "users": 500, "tp": 2, "dp": 1}
    tiered, bare = plan(**fields), plan(**fields, host_cache_gb=0)
    best = tiered.options[0]
    assert best.tiers.host_cache_gb and flag in best.commands[0] and flag in str(tiered)
    assert not bare.ok or best.usd_per_hour < bare.options[0].usd_per_hour
    assert simulate(deployment=saved(tiered), requests=1000).tiers == best.tiers


def test_with_gpus_and_no_load_the_most_load_is_found(saved):
    found = plan(gpu="b200", n_gpus=4, top=2, workload="chat", **SLO)
    rates = [option.requests_s for option in found.options]
    assert rates == sorted(rates, reverse=True) and str(found).startswith("Most load")
    assert {option.n_gpus for option in found.options} == {4}
    for number, rate in enumerate(rates, 1):
        replay = simulate(deployment=saved(found), option=number, seed=1, **SLO)
        assert replay.ok and replay.request_rate == rate
    assert not plan(gpu="b200", n_gpus=4, workload="chat", request_rate=1.15 * rates[0], top=1, **SLO).ok


def test_a_large_fleet_is_replayed_in_part_and_holds_whole():
    found = plan(concurrency=3000, max_gpus=256, tp=2, dp=1, **SMALL, **SLO)
    assert found.options[0].replayed_share < 0.5 and holds(found, SLO)


def test_an_executor_runs_the_search_ahead_and_gives_the_same_plan():
    fields, submitted = SMALL | {"top": 2, "concurrency": 400, "max_tpot_ms": 12}, []

    class Recording(ProcessPoolExecutor):
        def submit(self, function, *arguments):
            submitted.append(function.__name__)
            return super().submit(function, *arguments)

    with Recording(2) as executor:
        spread = plan(**fields, executor=executor)
    assert spread.to_dict() == plan(**fields).to_dict()
    assert submitted[:2] == ["trial", "trial"] and submitted.count("confirmed") == 2


def test_bursts_that_the_means_hide_add_replicas(tmp_path):
    smooth = write_trace(tmp_path / "smooth.csv", np.arange(200))
    bursty = write_trace(tmp_path / "bursty.csv", np.repeat([0, 50, 100, 150, 199], 40))
    limit_ms = 10 * simulate(smooth, tp=4).ttft_ms.p50
    easy, hard = (plan(trace=path, max_ttft_ms=limit_ms, **PINNED).options[0] for path in (smooth, bursty))
    assert easy.n_gpus == 4 < hard.n_gpus
    assert simulate(bursty, pools=hard.pools).ttft_ms.p90 == hard.replay.ttft_ms.p90 <= limit_ms
    assert plan(trace=bursty, max_ttft_ms=limit_ms, max_gpus=4, **PINNED).binding == "max_ttft_ms"


@pytest.mark.parametrize("load", [(), ("--request-rate", 12), ("--concurrency", 9), ("--users", 9)])
def test_a_saved_plan_for_a_trace_is_replayed_at_its_load(cli, tmp_path, load):
    trace, path = write_trace(tmp_path / "t.csv", np.arange(100) / 5), tmp_path / "plan.json"
    path.write_text(cli("plan", "--trace", trace, "--gpu", "b200", "--top", 2, "--json", *load).stdout)
    option = json.loads(path.read_text())["options"][1]
    run = json.loads(cli("simulate", trace, "--deployment", path, "--option", 2, "--json").stdout)
    assert run["tpot_ms"]["p50"] == pytest.approx(option["tpot_ms"], rel=0.01)
    assert [run[name] for name in option["load"]] == pytest.approx(list(option["load"].values()))


def test_two_thousand_agents_on_the_weka_trace_need_no_more_than_a_narrower_search_finds(shared):
    fields = {"trace": shared / "traces/weka", "users": 2000, **SMALL, **SLO}
    found = plan(**fields)
    assert found.ok and not is_cheaper(plan(max_gpus=found.options[0].n_gpus - 1, **fields), found)


def test_a_trace_and_lengths_exclude_each_other(tmp_path):
    with pytest.raises(InputError, match="Leave out input_tokens"):
        plan(trace=write_trace(tmp_path / "t.csv", [0]), input_tokens=5)


def test_a_saved_burst_is_replayed_as_a_burst(saved):
    burst = {"input_tokens": 8000, "output_tokens": 500, "arrivals": "burst", "concurrency": 200}
    limits = {"max_ttft_ms": 10_000, "max_tpot_ms": 40}
    found = simulate(deployment=saved(plan(gpu="h200", top=1, **burst, **limits)), seed=1, **limits)
    assert found.ok and found.requests == 200


def test_a_plan_for_a_trace_is_not_replayed_on_other_traffic_unasked(saved, tmp_path):
    trace = write_trace(tmp_path / "day.csv", range(100))
    file = saved(plan(gpu="b200", engine="vllm", tp=4, trace=trace, top=1))
    with pytest.raises(InputError, match="made for the trace day"):
        simulate(deployment=file)
    assert simulate(deployment=file, workload="chat", requests=50).completed == 50


def test_without_a_margin_a_rate_holds_on_every_seed(saved):
    limits = {"max_ttft_ms": 1600, "max_tpot_ms": 22}
    file = saved(plan(gpu="h200", workload="chat", request_rate=46, margin=False, top=1, **limits))
    assert all(simulate(deployment=file, seed=seed, **limits).ok for seed in (1, 2, 9, 10))


def test_headroom_of_a_benchmark_has_as_many_waves(saved):
    limits = {"max_ttft_ms": 2500, "max_tpot_ms": 12}
    found = plan(gpu="b200", workload="chat", concurrency=64, requests=64, margin=False, top=1, **limits)
    clients = int(found.options[0].headroom.load)
    assert simulate(deployment=saved(found), concurrency=clients, requests=clients, **limits).ok


def test_at_one_price_a_roomy_option_leads_a_tight_one():
    traffic = {"input_tokens": 2000, "output_tokens": 200, "lengths": "fixed", "concurrency": 300}
    found = plan(gpu="b200", margin=False, top=1, max_ttft_ms=1000, max_tpot_ms=15, **traffic)
    assert found.options[0].headroom.more_load >= 0.1


def test_no_plan_for_a_mix_names_the_workload_whose_limit_binds():
    fields = {"gpu": "b200", "workload": "chat:0.7,long-document:0.3", "request_rate": 2, "top": 1}
    advice = re.search(r"Try max_ttft_ms (chat:\S+),", plan(**fields, max_ttft_ms="chat:30,20000").reason)[1]
    assert plan(**fields, max_ttft_ms=advice).ok


def test_the_reverse_question_names_a_count_that_divides():
    assert "Try n_gpus 6." in plan(gpu="b200", workload="chat", n_gpus=7).reason
