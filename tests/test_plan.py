import json
import re
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsv41sim import InputError, Scenario, estimate, fit, plan, simulate
from dsv41sim.memory.resolve import resolve
from dsv41sim.readers.launch.command import parse_command
from dsv41sim.spec.workload import load_workload

AGENTS = {"workload": "coding-agent", "gpu": "b200", "max_gpus": 32, "max_ttft_ms": 2000, "max_tpot_ms": 20}


@pytest.fixture(scope="module")
def agents():
    return plan(concurrency=512, **AGENTS)


@settings(max_examples=4)
@given(
    st.sampled_from([{"concurrency": 40}, {"concurrency": 900}, {"request_rate": 25}]),
    st.sampled_from([5, 12, 40]),
    st.sampled_from([300, 5000]),
)
def test_the_search_misses_no_cheaper_option(load, tpot_ms, ttft_ms):
    fixed = {
        "gpu": "b200",
        "engine": "vllm",
        "workload": "chat",
        "engram": "host",
        "max_batched_tokens": 8192,
        **load,
    }
    found = plan(max_gpus=24, max_tpot_ms=tpot_ms, max_ttft_ms=ttft_ms, pools="one", margin=False, **fixed)
    layouts = [
        (2, 1, 1),
        (2, 1, 2),
        (1, 2, 2),
        (4, 1, 1),
        (4, 1, 4),
        (1, 4, 4),
        (2, 2, 4),
        (8, 1, 8),
        (1, 8, 8),
    ]
    prices = []
    for (tp, dp, ep), drafts in product(layouts, (0, 3, 5)):
        for n_gpus in range(tp * dp, 25, tp * dp):
            one = estimate(tp=tp, dp=dp, ep=ep, n_gpus=n_gpus, draft_tokens=drafts, **fixed)
            if one.ok and not one.saturated and one.tpot_ms <= tpot_ms and one.ttft_ms <= ttft_ms:
                prices.append(one.usd_per_hour)
                break
    assert found.ok == bool(prices)
    assert not prices or found.options[0].usd_per_hour <= min(prices)


def test_options_are_ranked_and_keep_their_margin(agents):
    prices = [option.usd_per_hour for option in agents.options]
    assert prices == sorted(prices)
    for option in agents.options:
        assert option.n_gpus == sum(pool.n_gpus for pool in option.pools) <= 32
        assert option.intervals["ttft_ms"][1] <= 2000 and option.intervals["tpot_ms"][1] <= 20


def test_every_pool_starts_and_its_command_reads_back(agents):
    options = [*agents.options, *agents.frontier]
    assert {len(option.pools) for option in options} == {1, 2}
    for option in options:
        for pool, command in zip(option.pools, option.commands, strict=True):
            assert fit(pool).fits
            read = resolve(Scenario.parse(parse_command(command).fields | {"gpu": pool.gpu})).scenario
            for name in (
                "tp",
                "dp",
                "ep",
                "role",
                "engram",
                "draft_tokens",
                "max_batched_tokens",
                "max_requests",
            ):
                assert getattr(read, name) == getattr(pool, name)


def test_estimate_repeats_a_one_pool_option():
    for load in ({"concurrency": 100}, {"request_rate": 12}):
        for option in plan(pools="one", top=3, **AGENTS, **load).options:
            again = estimate(option.pools[0])
            assert (again.ttft_ms, again.tpot_ms, again.output_tok_s, again.usd_per_hour) == pytest.approx(
                (option.ttft_ms, option.tpot_ms, option.output_tok_s, option.usd_per_hour)
            )


def test_the_frontier_buys_speed(agents):
    assert len(agents.frontier) > 2
    for slower, quicker in zip(agents.frontier, agents.frontier[1:], strict=False):
        assert quicker.usd_per_hour > slower.usd_per_hour and quicker.tpot_ms < slower.tpot_ms


def test_fixed_fields_are_not_searched():
    found = plan(gpu="b200", engine="sglang", tp=4, draft_tokens=0, n_gpus=16)
    assert {(pool.engine, pool.tp, pool.draft_tokens) for o in found.options for pool in o.pools} == {
        ("sglang", 4, 0)
    }
    assert {option.n_gpus for option in found.options} == {16}


def test_deepinfer_only_when_asked(agents):
    assert all(pool.engine != "deepinfer" for option in agents.options for pool in option.pools)
    assert "LLM(" in plan(gpu="b200", engine="deepinfer", max_gpus=8).options[0].commands[0]


def test_images_get_a_vision_pool():
    option = plan(
        gpu="b200", images=4, input_tokens=6000, request_rate=20, pools="split", max_gpus=32
    ).options[0]
    assert [pool.role for pool in option.pools] == ["prefill", "decode", "vision"]
    assert all(fit(pool).fits for pool in option.pools)


def test_a_guess_leads_only_when_cheaper_by_more_than_its_error():
    found = plan(workload="coding-agent", concurrency=128, max_tpot_ms=30, max_gpus=8, engine="vllm", top=30)
    known = min(option.usd_per_hour for option in found.options if option.evidence.level != "guess")
    for option in found.options:
        if option.usd_per_hour < known:
            assert option.usd_per_hour * option.evidence.factor("output_tok_s") <= known
    assert all(option.usd_per_hour < known for option in found.unproven)


@pytest.mark.parametrize(
    ("arguments", "binding"),
    [
        ("--max-tpot-ms 0.3 --max-ttft-ms 9000", "max_tpot_ms"),
        ("--max-ttft-ms 2 --max-tpot-ms 90", "max_ttft_ms"),
        ("--request-rate 90000", "max_gpus"),
    ],
)
def test_no_plan_names_the_limit_that_binds(cli, arguments, binding):
    result = cli("plan", "--gpu", "b200", "--max-gpus", 8, "--json", *arguments.split())
    answer = json.loads(result.stdout)
    assert (result.exit_code, answer["options"], answer["binding"]) == (1, [], binding)
    assert answer["nearest"]["n_gpus"] <= 8


def test_nothing_starts():
    found = plan(gpu="h100", max_gpus=2)
    assert not found.ok and "Nothing starts" in str(found)


@pytest.mark.parametrize(
    "fields",
    [
        {"tp": 3},
        {"gpu": "h20"},
        {"max_tpot_ms": -1},
        {"input_tokens": "2M"},
        {"images": 1, "vision": False},
        {"role": "both", "pools": "split"},
    ],
)
def test_bad_input(fields):
    with pytest.raises(InputError):
        plan(**{"gpu": "b200", **fields})


def test_a_config_file_plans_like_its_preset(shared, agents):
    found = plan(model=shared / "model/configs/DeepSeek-V4.1-Flash.json", concurrency=512, **AGENTS)
    assert [option.label for option in found.options] == [option.label for option in agents.options]


@pytest.mark.parametrize("load", [{"concurrency": 512}, {"request_rate": 30}])
def test_a_prefill_pool_has_room_for_the_prefixes_that_it_is_taken_to_hit(load):
    traffic = {"input_tokens": 400_000, "cached_tokens": 399_500, "output_tokens": 2000}
    found = plan(gpu="b200", engine="sglang", pools="split", **traffic, **load)
    assert found.ok
    for option in found.options:
        prefill, decode = option.pools
        kept = fit(prefill, input_tokens=399_500, output_tokens=1).resident_requests
        assert kept >= decode.concurrency


def test_no_option_sits_at_the_cache_cliff():
    """With 16,384 batched tokens, 4 x TP2 is the published deployment whose hits collapsed."""
    server = {"gpu": "mi355x", "engine": "vllm", "engine_version": "0.29.1", "mem_fraction": 0.9, "n_gpus": 8}
    traffic = {"workload": "coding-agent", "concurrency": 256, "input_tokens": 134_000}
    found = plan(pools="one", max_batched_tokens=16384, **server, **traffic)
    assert found.ok and not any(fit(option.pools[0]).warnings for option in found.options)


def test_a_decode_pool_pays_for_streaming_as_one_pool_does():
    load = {"gpu": "b200", "engine": "vllm", "dp": 8, "draft_tokens": 5, "concurrency": 1024}
    load |= {"input_tokens": 16, "output_tokens": 4000}
    one, split = (
        plan(pools=pools, max_gpus=gpus, **load).options[0] for pools, gpus in (("one", 8), ("split", 16))
    )
    assert split.tpot_ms == pytest.approx(one.tpot_ms, rel=0.15)
    assert split.tpot_ms > 1.2 * estimate(split.pools[1]).tpot_ms


def test_sglang_pairs_only_equal_tp_under_dspark():
    found = plan(gpu="b200", engine="sglang", concurrency=32, max_tpot_ms=4, pools="split", draft_tokens=5)
    assert found.ok and all(o.pools[0].tp == o.pools[1].tp for o in (*found.options, *found.frontier))


def test_sglang_encodes_images_in_its_prefill_pool():
    fields = {
        "gpu": "b200",
        "engine": "sglang",
        "dp": 2,
        "input_tokens": 6000,
        "concurrency": 8,
        "pools": "split",
    }
    text, images = (plan(images=count, **fields).options[0] for count in (0, 4))
    assert len(images.pools) == 2 and images.ttft_ms > text.ttft_ms


def test_a_tpot_limit_is_not_met_by_starving_prefill():
    found = plan(gpu="b200", engine="vllm", concurrency=512, max_tpot_ms=30, pools="one")
    assert max(option.ttft_ms for option in (*found.options, *found.frontier)) < 3000


def test_sessions_that_wait_for_tools_keep_their_cache():
    option = plan(request_rate=50, **AGENTS).options[0]
    assert fit(option.pools[0]).resident_requests > 2 * 50 * load_workload("coding-agent").tool_s


def test_a_count_that_no_replica_divides():
    assert "divides 3 GPUs" in plan(gpu="b200", n_gpus=3).reason


@pytest.mark.parametrize(
    "fields",
    [
        {"gpu": "h200", "engine": "sglang", "engine_version": "0.5.20"},
        {"gpu": "b200", "request_rate": 50, "max_tpot_ms": 20, "max_context": 2**20},
    ],
)
def test_every_pool_serves_its_whole_context(fields):
    found = plan(workload="chat", **fields)
    assert found.ok
    for pool in (pool for option in found.options for pool in option.pools):
        started = fit(pool)
        assert started.kv_tokens >= pool.max_context == fields.get("max_context", pool.max_context)
        assert (started.longest_prompt_tokens or pool.max_context) >= pool.max_context - 1


def test_a_stated_ttft_limit_allows_a_queue():
    fields = {"gpu": "b200", "workload": "chat", "concurrency": 256, "max_requests": 16}
    assert plan(max_ttft_ms=60_000, **fields).options[0].n_gpus < plan(**fields).options[0].n_gpus


def test_the_advice_of_no_plan_can_be_followed():
    assert "Raise n_gpus" in plan(gpu="b200", n_gpus=8, pools="split", request_rate=500).reason
    fields = {"gpu": "b200", "workload": "long-document", "request_rate": 5}
    needed_ms = re.search(r"needs max_ttft_ms ([\d.,]+),", plan(max_ttft_ms=300, **fields).reason)[1]
    assert plan(max_ttft_ms=needed_ms, **fields).ok


@pytest.mark.parametrize(
    "traffic",
    [
        {"workload": "coding-agent", "concurrency": 4, "max_tpot_ms": 50},
        {"input_tokens": 60_000, "output_tokens": 500, "concurrency": 2},
    ],
)
def test_a_plan_takes_the_tail_of_its_traffic(traffic):
    result = plan(gpu="h100", max_gpus=8, **traffic)
    for option in result.options[:2]:
        replay = simulate(scenario=result.scenario, pools=option.pools, requests=1000)
        assert replay.rejected <= 2
    assert result.rejected_share <= 0.001


def test_a_stated_context_that_cuts_the_tail_is_said_and_fails_the_replay(cli):
    fields = {"gpu": "b200", "engine": "vllm", "workload": "coding-agent", "concurrency": 4}
    result = plan(**fields, max_context=80_000, max_gpus=4)
    assert 0.3 < result.rejected_share < 0.6
    assert "It rejects" in str(result)
    run = cli("simulate", "--workload", "coding-agent", "--max-context", "80k", "--requests", 500)
    assert run.exit_code == 1
    assert run.stdout.startswith("Does not serve this traffic")
