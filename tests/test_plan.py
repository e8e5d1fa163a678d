"""The search and its answer. Whether plans hold is in test_plan_replay.py."""

import json
import pickle
import re

import pytest

from dsv41sim import InputError, Scenario, estimate, fit, plan
from dsv41sim.memory.resolve import resolve
from dsv41sim.readers.launch.command import parse_command
from dsv41sim.report.view import as_text

AGENTS = {"workload": "coding-agent", "gpu": "b200", "max_gpus": 32, "max_ttft_ms": 2000, "max_tpot_ms": 20}
SMALL = {"gpu": "b200", "engine": "vllm", "pools": "one", "top": 1}


@pytest.fixture(scope="module")
def agents():
    return plan(concurrency=128, **AGENTS)


def test_options_are_ranked_and_have_held_with_their_margin(agents):
    prices = [option.usd_per_hour for option in agents.options]
    assert len(prices) == 3 and prices == sorted(prices)
    for option in agents.options:
        assert option.n_gpus == sum(pool.n_gpus for pool in option.pools) <= 32
        assert option.intervals["ttft_ms"][1] <= 2000 and option.intervals["tpot_ms"][1] <= 20
        assert option.headroom.load >= 128
    assert all(option.replay.ok for option in (*agents.options, *agents.unproven, *agents.frontier))


def test_every_pool_starts_and_its_command_reads_back():
    options = plan(concurrency=128, pools="split", top=2, **AGENTS).options
    for option in (*options, *plan(concurrency=128, pools="one", top=2, **AGENTS).options):
        for pool, command in zip(option.pools, option.commands, strict=True):
            assert fit(pool).fits
            command = command.replace("${NODE_ADDRESS}", "127.0.0.1")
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


def test_estimate_takes_a_one_pool_option():
    option = plan(concurrency=100, **SMALL).options[0]
    assert estimate(option.pools[0]).tpot_ms == pytest.approx(option.tpot_ms, rel=0.15)


def test_the_frontier_buys_speed(agents):
    assert len(agents.frontier) > 1
    for slower, quicker in zip(agents.frontier, agents.frontier[1:], strict=False):
        assert quicker.usd_per_hour > slower.usd_per_hour and quicker.tpot_ms < slower.tpot_ms


def test_the_frontier_is_replayed_only_when_it_is_read():
    found = plan(concurrency=64, **SMALL)
    assert str(found) and "frontier" not in vars(found)
    saved = pickle.loads(pickle.dumps(found)).to_dict()["frontier"]
    assert len(saved) > 1 and [each["label"] for each in saved] == [each.label for each in found.frontier]


def test_the_answer_has_the_bill_the_percentiles_and_the_headroom():
    found = plan(concurrency=64, max_ttft_ms=3000, ttft_percentile=99, max_tpot_ms=20, **SMALL)
    text = str(found)
    for part in ("a month", "1 machine of", "TTFT p99", "TPOT p90", "Headroom", "of warm-up", "vllm serve"):
        assert part in text
    limits = "TTFT within 3,000 ms for 99% of requests; TPOT within 20 ms for 90% of requests"
    assert limits in " ".join(text.split())


@pytest.mark.parametrize(
    "fields",
    [
        {"tp": 4, "concurrency": 8, "top": 3},
        {"tp": 2, "n_gpus": 8, "concurrency": 8},
        {"tp": 2, "n_gpus": 40, "concurrency": 8, "top": 2},
        {"n_gpus": 8, "concurrency": 8, "pools": "split"},
    ],
)
def test_the_answer_fits_one_screen_and_the_page_has_the_rest(fields):
    found = plan(**SMALL | fields, max_tpot_ms=30)
    text, best = as_text(found.view(), 80), found.options[0]
    assert len(text.splitlines()) <= (30 if len(best.pools) == 1 else 34)
    assert len(re.findall(r"vllm[\s\\]+serve", text)) == len(best.pools) and "0.0.0.0" not in text
    assert "vllm-router" in text or "script in --json" in text
    page = found._repr_html_()
    assert "vllm-router" in page and all(option.label in page for option in found.options)


def test_the_terminal_and_the_saved_plan_have_one_headline(cli):
    line = ["plan", "--gpu", "b200", "--engine", "vllm", "--concurrency", 150, "--max-tpot-ms", 20]
    options = json.loads(cli(*line, "--json").stdout)["options"]
    assert len(options) == 3 and options[0]["label"] in " ".join(cli(*line).stdout.split("$")[0].split())


def test_the_answer_says_when_idle_gpus_are_paid_for():
    assert "2 idle GPUs" in str(plan(n_gpus=6, tp=2, concurrency=8, **SMALL))
    assert "idle" not in str(plan(n_gpus=4, tp=2, concurrency=8, **SMALL))


def test_fixed_fields_are_not_searched():
    found = plan(gpu="b200", engine="sglang", tp=4, draft_tokens=0, n_gpus=16, concurrency=64)
    pools = [pool for option in found.options for pool in option.pools]
    assert {(pool.engine, pool.tp, pool.draft_tokens) for pool in pools} == {("sglang", 4, 0)}
    assert {option.n_gpus for option in found.options} == {16}


def test_without_limits_the_quickest_of_the_cheapest_leads():
    assert plan(concurrency=4, **SMALL).options[0].pools[0].draft_tokens > 0


def test_deepinfer_only_when_asked(agents):
    assert all(pool.engine != "deepinfer" for option in agents.options for pool in option.pools)
    assert "LLM(" in plan(gpu="b200", engine="deepinfer", max_gpus=8, top=1).options[0].commands[0]


def test_images_get_a_vision_pool_where_the_engine_has_one():
    fields = {"gpu": "b200", "images": 4, "input_tokens": 6000, "request_rate": 5, "pools": "split", "top": 1}
    vllm, sglang = (plan(engine=engine, **fields).options[0] for engine in ("vllm", "sglang"))
    assert [pool.role for pool in vllm.pools] == ["prefill", "decode", "vision"]
    assert all(fit(pool).fits for pool in vllm.pools) and len(sglang.pools) == 2


def test_the_headline_has_evidence_and_a_cheaper_guess_stands_under_it():
    found = plan(top=1)
    assert found.options[0].evidence.level != "guess"
    (guess,) = found.unproven
    assert guess.evidence.level == "guess" and guess.usd_per_hour < found.options[0].usd_per_hour
    assert f"Cheaper, but a guess: {guess.label}" in str(found)


def test_each_gpu_of_a_shortlist_gets_its_best(cli):
    answer = json.loads(cli("plan", "--gpu", "b200, h200", "--engine", "vllm", "--top", 2, "--json").stdout)
    assert {each["pools"][0]["gpu"] for each in answer["options"] + answer["unproven"]} == {"b200", "h200"}


def test_owned_gpus_need_no_price():
    for fields in ({"n_gpus": 8, "max_tpot_ms": 60}, {}):
        found = plan(**SMALL | {"gpu": "h20"}, **fields)
        assert found.ok and found.options[0].usd_per_hour is None
        assert "$" not in str(found).splitlines()[0] and found.to_html()


@pytest.mark.parametrize(
    ("arguments", "binding"),
    [
        ("--max-tpot-ms 0.3 --max-ttft-ms 9000", "max_tpot_ms"),
        ("--max-ttft-ms 2 --max-tpot-ms 90", "max_ttft_ms"),
        ("--request-rate 9000", "max_gpus"),
        ("--workload coding-agent --max-context 80k --concurrency 4", "max_context"),
    ],
)
def test_no_plan_names_the_limit_that_binds(cli, arguments, binding):
    result = cli("plan", "--gpu", "b200", "--max-gpus", 4, "--json", *arguments.split())
    answer = json.loads(result.stdout)
    assert (result.exit_code, answer["options"], answer["binding"]) == (1, [], binding)
    assert binding == "max_context" or answer["nearest"]["n_gpus"] <= 4


def test_no_plan_does_not_blame_a_limit_that_was_given_up_for_the_other():
    found = plan(gpu="h200", workload="chat", users=1626, max_ttft_ms=500, max_tpot_ms=12, min_share=0.95)
    assert found.binding == "max_tpot_ms" and found.nearest.ttft_ms < 1000


def test_no_plan_names_what_was_not_searched():
    text = str(plan(max_tpot_ms=0.3, max_gpus=4, draft_tokens=0, **SMALL))
    assert re.search(r"Not searched: GPU counts above 4; .*draft_tokens; split pools; pp; cp", text)


def test_the_advice_of_no_plan_can_be_followed():
    assert "Raise n_gpus" in plan(gpu="b200", n_gpus=8, pools="split", request_rate=2000).reason
    fields = {"workload": "long-document", "request_rate": 1, "max_gpus": 8, **SMALL}
    needed_ms = re.search(r"Try max_ttft_ms ([\d.]+),", plan(max_ttft_ms=100, **fields).reason)[1]
    assert plan(max_ttft_ms=needed_ms, **fields).ok


@pytest.mark.parametrize("fields", [{"host_gb": 20}, {"host_gb": 500, "host_cache_gb": 2000}])
def test_no_plan_names_a_lack_of_host_ram(fields):
    found = plan(gpu="b200", max_gpus=8, workload="coding-agent", users=4, **fields)
    assert found.binding == "host_gb" and f"and has {fields['host_gb']}." in found.reason


def test_nothing_starts():
    assert "Nothing starts" in str(plan(gpu="h100", max_gpus=2))
    assert "divides 3 GPUs" in plan(gpu="b200", n_gpus=3).reason


@pytest.mark.parametrize(
    "fields",
    [
        {"tp": 3},
        {"gpu": "b200,h20"},
        {"gpu": "b200,nonesuch"},
        {"gpu": "b200,h200", "usd_per_gpu_hour": 2},
        {"max_tpot_ms": -1},
        {"max_tpot_ms": "soon"},
        {"ttft_percentile": 99},
        {"min_share": 90},
        {"input_tokens": "2M"},
        {"images": 1, "vision": False},
        {"role": "both", "pools": "split"},
        {"host_cache_gb": -1},
    ],
)
def test_bad_input(fields):
    with pytest.raises(InputError):
        plan(**{"gpu": "b200", "max_gpus": 8, **fields})


def test_a_config_file_plans_like_its_preset(shared):
    found, preset = (
        plan(**SMALL, **each) for each in ({"model": shared / "model/configs/DeepSeek-V4.1-Flash.json"}, {})
    )
    assert found.options[0].label == preset.options[0].label


def test_stated_hits_need_room_for_their_prefixes():
    traffic = {"input_tokens": 400_000, "cached_tokens": 399_500, "output_tokens": 200, "concurrency": 256}
    for pools in ("one", "split"):
        front = plan(**SMALL | {"pools": pools}, **traffic).options[0].pools[0]
        assert fit(front, input_tokens=400_000, output_tokens=200).resident_requests >= 2 * 256


def test_sglang_pairs_only_equal_tp_under_dspark():
    found = plan(gpu="b200", engine="sglang", concurrency=32, max_tpot_ms=8, pools="split", draft_tokens=5)
    assert found.ok and all(o.pools[0].tp == o.pools[1].tp for o in (*found.options, *found.frontier))


def test_only_a_stated_ttft_limit_allows_a_queue():
    fields = {"workload": "chat", "concurrency": 128, "max_requests": 16, **SMALL}
    queued, prompt = (plan(**fields, **each).options[0] for each in ({"max_ttft_ms": 60_000}, {}))
    assert queued.n_gpus < prompt.n_gpus and prompt.ttft_ms < 1000 < queued.ttft_ms


@pytest.mark.parametrize(
    "fields",
    [
        {"gpu": "h200", "engine": "sglang", "engine_version": "0.5.20"},
        {"gpu": "b200", "request_rate": 10, "max_tpot_ms": 20, "max_context": 2**20},
    ],
)
def test_every_pool_serves_its_whole_context(fields):
    found = plan(workload="chat", top=2, **fields)
    assert found.ok
    for pool in (pool for option in found.options for pool in option.pools):
        started = fit(pool)
        assert started.kv_tokens >= pool.max_context == fields.get("max_context", pool.max_context)
        assert (started.longest_prompt_tokens or pool.max_context) >= pool.max_context - 1


def test_a_kernel_that_is_best_only_in_small_steps_is_tried():
    traffic = {"gpu": "gb300", "workload": "chat", "users": 1264, "top": 1}
    limits = {"max_ttft_ms": 2000, "max_tpot_ms": 50, "min_share": 0.95}
    wide, narrow = (plan(**traffic, **limits, max_batched_tokens=chunk) for chunk in (None, 2048))
    assert wide.options[0].usd_per_hour <= narrow.options[0].usd_per_hour


def test_a_lower_request_cap_trades_a_loose_ttft_limit_for_gpus():
    fields = {"workload": "chat", "concurrency": 512, "max_ttft_ms": 60_000, "max_tpot_ms": 10, **SMALL}
    capped, usual = (plan(**fields, **each).options[0] for each in ({}, {"max_requests": 1024}))
    assert capped.pools[0].max_requests < 256 and capped.usd_per_hour < usual.usd_per_hour


def test_graphs_grow_to_hold_the_batch():
    fields = {"gpu": "h200", "tp": 8, "n_gpus": 8, "draft_tokens": 5, "concurrency": 160}
    best = plan(**SMALL | fields, input_tokens=1000, output_tokens=4000).options[0]
    assert best.pools[0].max_graph_tokens >= 6 * 160
    assert parse_command(best.commands[0]).fields["max_graph_tokens"] == best.pools[0].max_graph_tokens
