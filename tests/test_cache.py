import json

import pytest
from test_simulate import conversations

import dsv41sim


def test_the_command_needs_no_arguments(cli):
    result = json.loads(cli("cache", "--json").stdout)
    rates = [point["hit_rate"] for point in result["curve"]]
    assert rates == sorted(rates) and rates[-1] == result["hit_tokens"] / result["input_tokens"]
    assert result["hit_rate"] == pytest.approx(0.96, abs=0.01)


def test_a_target_is_spread_over_the_tiers():
    trace = conversations(400, turns=2, tokens=200_000)
    result = dsv41sim.cache(trace, tp=2, host_cache_gb=50, target_hit_rate=0.49)
    gpu, host, store = result.target.tiers
    assert gpu.capacity_bytes == pytest.approx(dsv41sim.fit(tp=2).kv_tokens * result.bytes_per_token)
    assert (host.capacity_bytes, store.capacity_bytes) == (50e9, result.target.capacity_bytes)
    assert result.target.capacity_tokens == pytest.approx(400 * 200_500, rel=0.01)
    assert (gpu.hit_rate, host.hit_rate, store.hit_rate) == pytest.approx((0, 0, 0.49))
    read_bytes = 0.49 * result.input_tokens * result.bytes_per_token
    assert store.read_gb_s == pytest.approx(read_bytes / trace.duration_s / 1e9)
    assert gpu.break_even_s < host.break_even_s < store.break_even_s
    assert result.target.lifetime_s == pytest.approx(1000)
    assert "store" in str(result) and len(result.plot().axes) == 2


def test_v41_keeps_a_quarter_of_v4_and_an_eighth_where_turns_are_short():
    ours, earlier = dsv41sim.cache(conversations(2, turns=50, tokens=44_000)).footprints
    assert earlier.global_bytes / ours.global_bytes == pytest.approx(4, rel=0.05)
    assert earlier.persistent_bytes / ours.persistent_bytes == pytest.approx(8, rel=0.05)


def test_an_unreachable_target_is_a_no():
    result = dsv41sim.cache(conversations(2, turns=2), target_hit_rate=0.9)
    assert not result.ok and "No cache reaches" in str(result)


def test_a_trace_without_block_ids_says_so(cli, tmp_path):
    (tmp_path / "t.csv").write_text("time,input,output\n0,500,20\n")
    run = cli("cache", tmp_path / "t.csv")
    assert run.exit_code == 0 and "does not say which prompts share" in run.stdout
