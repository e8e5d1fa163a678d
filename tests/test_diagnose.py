"""Diagnoses of stated, benchmarked and replayed servers."""

import json
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import diagnosis as benchmark
from dsv41sim import InputError, diagnose, estimate, fit
from tests.test_metrics import saved, vllm_page

SERVER = {"gpu": "b200", "engine": "vllm", "tp": 4}
COMMAND = "vllm serve deepseek-ai/DeepSeek-V4.1-Flash -tp 4"
COUNTERS = re.findall(r"vllm:(\w+)", vllm_page())
SCREEN_LINES = 36


def causes(result):
    return [finding.cause for finding in result.findings]


def test_the_sample_log_needs_a_higher_cap(shared):
    log = shared / "users/samples/vllm_startup_v41_b200_tp2.log"
    result = diagnose(log=log, concurrency=64)
    assert causes(result)[0] == "request cap"
    assert result.changes[0].changes == {"max_requests": 64}
    assert "--max-num-seqs 64" in result.changes[0].command
    assert any("max_requests" in fix.changes for fix in fit(log=log, concurrency=64).fixes)
    assert "max_requests" in diagnose(log=log, workload="coding-agent", users=64).changes[0].changes
    assert diagnose(log=log, concurrency=8).healthy


def test_each_change_starts_and_gives_what_estimate_says():
    result = diagnose(command=f"{COMMAND} --max-num-seqs 8 --enforce-eager", gpu="b200", concurrency=64)
    assert {"request cap", "host"} == set(causes(result))
    gains = [change.gain for change in result.changes]
    assert gains == sorted(gains, reverse=True)
    for change in result.changes:
        after = estimate(command=change.command, gpu="b200", concurrency=64)
        assert after.output_tok_s == pytest.approx(change.output_tok_s, rel=0.01)


def test_settings_alone_show_a_small_pool_and_lost_prefixes():
    pool = diagnose(**SERVER, kv_cache_bytes=2**31, max_context=2**17, input_tokens=100_000, concurrency=64)
    assert "kv pool" in causes(pool)
    agents = {"workload": "coding-agent", "users": 64}
    scattered = diagnose(**SERVER | {"tp": 1, "dp": 4}, **agents)
    assert causes(scattered)[0] == "lost prefixes"
    routed = next(change for change in scattered.changes if "router" in change.changes)
    assert routed.router_command.startswith("vllm-router")
    assert diagnose(**SERVER, **agents, prefix_caching=False).changes[0].changes == {"prefix_caching": True}


def test_a_rate_that_the_cap_cannot_meet_gets_a_modest_cap():
    result = diagnose(**SERVER, max_requests=2, input_tokens=1024, output_tokens=512, request_rate=4)
    assert "too few for the rate" in result.findings[0].text
    assert result.changes[0].changes["max_requests"] <= 64
    assert result.changes[0].output_tok_s == pytest.approx(4 * 512)


def test_a_server_that_does_not_start_gets_its_fixes():
    result = diagnose(command=f"{COMMAND} --gpu-memory-utilization 0.4", gpu="b200")
    assert (causes(result), result.ok) == (["start-up"], False)
    assert fit(command=result.changes[0].command, gpu="b200").fits
    assert str(result).startswith("It does not start.")


@pytest.mark.parametrize(("slower", "status"), [(1.05, 0), (2.5, 1)])
def test_a_gap_in_a_benchmark_is_reported(tmp_path, cli, slower, status):
    rows = ["input_tokens,output_tokens,concurrency,tpot_ms"]
    for clients, factor in ((4, slower), (32, 1)):
        expected = estimate(**SERVER, input_tokens=1024, output_tokens=256, concurrency=clients)
        rows.append(f"1024,256,{clients},{factor * expected.tpot_ms}")
    (path := tmp_path / "runs.csv").write_text("\n".join(rows))
    run = cli("diagnose", path, "--command", COMMAND, "--gpu", "b200", "--json")
    result = json.loads(run.stdout)
    assert (run.exit_code, result["as_expected"]) == (status, not status)
    assert [finding["cause"] for finding in result["findings"]] == ["unexplained"] * status
    assert len(result["comparisons"]) == 2


def test_metrics_alone_show_the_cap_but_do_not_judge_speed(tmp_path):
    result = diagnose(metrics=saved(tmp_path, vllm_page(queue_s=9, num_requests_waiting=48))[0])
    assert (causes(result), result.as_expected) == (["request cap"], None)
    assert result.scenario.concurrency == 64  # 16 decode for 3 s of each 12.08
    assert result.changes[0].changes["max_requests"] >= 64
    assert "Speed is not judged" in result.notes[0]


def test_a_load_that_the_metrics_do_not_show_is_asked_for(tmp_path):
    paths = saved(tmp_path, vllm_page(running=0, iteration_tokens_total_count=0))
    with pytest.raises(InputError, match="Give --concurrency"):
        diagnose(**SERVER, metrics=paths)
    assert diagnose(**SERVER, metrics=paths, concurrency=24).scenario.concurrency == 24


def test_hits_that_fell_between_scrapes_are_lost(tmp_path):
    later = vllm_page(200, prompt_tokens_cached_total=2000 * (90 + 10))
    result = diagnose(**SERVER, metrics=saved(tmp_path, later, vllm_page(100, hit_rate=0.9)))
    lost = next(finding for finding in result.findings if finding.cause == "lost prefixes")
    assert lost.text.startswith("10% of prompt tokens hit, where 90% could. No setting explains it")


@pytest.mark.parametrize(
    ("page", "fields", "message"),
    [
        (None, {}, "Give the server's --command or --log"),
        (None, {"command": COMMAND}, "Give --gpu"),
        (vllm_page(0), SERVER, "no finished request"),
        (vllm_page(), SERVER | {"engine": "sglang"}, "are from vllm"),
        (vllm_page(ranks=4), {"command": COMMAND, "gpu": "b200"}, "4 attention ranks"),
        (vllm_page(), SERVER | {"role": "decode"}, "decode pool"),
        (vllm_page(), SERVER | {"gpu": "h100", "tp": 2, "tune_limits": False}, "would not serve"),
    ],
)
def test_refusals_name_the_way_out(tmp_path, page, fields, message):
    with pytest.raises(InputError, match=message):
        diagnose(metrics=page and saved(tmp_path, page), **fields)


def test_a_bad_day_fits_one_screen(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    (path,) = saved(tmp_path, vllm_page(queue_s=9, inter_token_latency_seconds_sum=9000))
    command = f"{COMMAND} --max-num-seqs 16 --max-num-batched-tokens 512 --no-enable-prefix-caching"
    run = cli("diagnose", "--command", command, "--gpu", "b200", "--metrics", path, "--cached-tokens", 1900)
    lines = run.stdout.splitlines()
    assert run.exit_code == 1
    assert max(map(len, lines)) <= 80
    assert len(lines) <= SCREEN_LINES


def test_a_replayed_server_is_as_slow_as_it_was_made():
    fields = SERVER | {"draft_tokens": 0}, {"input_tokens": 512, "concurrency": 8}, {}
    usual, slow = (benchmark.Setup(*fields, benchmark.Slowness(k, k, k)).replayed(0) for k in (1, 2))
    assert slow.latency_ms == pytest.approx(2 * usual.latency_ms, rel=0.01)


@pytest.mark.parametrize("faults", [[None] * 7, benchmark.FAULTS], ids=["healthy", "faulty"])
def test_a_sample_of_replayed_servers(faults):
    servers = (benchmark.drawn(seed, fault) for seed, fault in enumerate(faults, 500))
    named = [benchmark.first_cause(benchmark.diagnosed(*server)) for server in servers]
    assert sum(cause != (fault or "healthy") for cause, fault in zip(named, faults, strict=True)) <= 1


@settings(max_examples=25)
@given(
    st.dictionaries(st.sampled_from(COUNTERS), st.sampled_from([0, 1e-9, 0.5, 1, 7, 1e6, 1e17]), max_size=4)
)
def test_any_counters_give_an_answer_or_a_message(tmp_path_factory, values):
    paths = saved(tmp_path_factory.mktemp("scrape"), vllm_page(**values))
    with suppress(InputError):
        result = diagnose(**SERVER, metrics=paths)
        assert result.healthy == (not result.findings)
        assert "nan" not in str(result)
