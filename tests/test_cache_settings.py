"""Prefix caching off, caps on the cache, and offloaded weights, in every command."""

import pytest

from dsv41sim import InputError, estimate, fit, plan, session, simulate, speculate, sweep

GIB = 2**30
AGENTS = {"workload": "coding-agent", "concurrency": 8}
RTX_SGLANG = {
    "gpu": "rtx-pro-6000",
    "engine": "sglang",
    "tp": 4,
    "ep": 4,
    "engram": "host",
    "max_context": 409_600,
    "mem_fraction": 0.92,
    "max_requests": 16,
    "max_batched_tokens": 4096,
    "draft_tokens": 5,
}
ONE_GB300 = {"gpu": "gb300", "tp": 1, "draft_tokens": 5, "max_requests": 24, "max_batched_tokens": 8192}


@pytest.mark.parametrize(("engine", "gain"), [("vllm", 4), ("sglang", 2)])
def test_without_prefix_caching_a_cached_prompt_takes_as_long_as_a_new_one(engine, gain):
    """A hit saves no tokenising, which is over half of SGLang's TTFT here."""
    server = {"engine": engine, "tp": 8, **AGENTS}
    off, new = estimate(**server, prefix_caching=False), estimate(**server, cached_tokens=0)
    assert off.ttft_ms == pytest.approx(new.ttft_ms)
    assert off.ttft_ms > gain * estimate(**server).ttft_ms
    assert sweep(**server, prefix_caching=[False]).ttft_ms[0] == pytest.approx(off.ttft_ms)
    assert off.api == estimate(**server).api  # the API's own cache still hits


@pytest.mark.parametrize("traffic", [AGENTS, {"input_tokens": 9000, "cached_tokens": 8000}])
@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_replay_without_prefix_caching_has_no_hits_in_any_tier(engine, traffic):
    fields = {"engine": engine, "tp": 8, "requests": 100, "host_cache_gb": 500, **traffic}
    assert simulate(**fields).hit_rate > 0.8
    assert simulate(**fields, prefix_caching=False).hit_rate == 0


def test_a_session_without_prefix_caching_loses_what_the_cache_gains():
    on, off = session(tp=4), session(tp=4, prefix_caching=False)
    gain = next(gain for gain in on.gains if gain.mechanism == "prefix cache")
    assert off.total_s == pytest.approx(on.total_s * gain.total)
    assert (off.hit_rate, {turn.cached_tokens for turn in off.turns}) == (0, {0})
    assert off.api_usd == on.api_usd


def test_a_plan_without_prefix_caching_is_one_for_new_prompts():
    asked = {"gpu": "b200", "engine": "vllm", "max_ttft_ms": 20_000, "max_tpot_ms": 30, "top": 1}
    asked |= {"input_tokens": 77_000, "output_tokens": 600, "concurrency": 8}
    off, new = (
        plan(**asked, **each).options[0] for each in ({"prefix_caching": False, "cached_tokens": 70_000}, {})
    )
    assert (off.label, off.ttft_ms) == (new.label, pytest.approx(new.ttft_ms))
    assert "--no-enable-prefix-caching" in off.commands[0]


def test_sglang_keeps_no_tails_without_prefix_caching():
    on, off = (fit(engine="sglang", tp=8, prefix_caching=each) for each in (True, False))
    assert off.scenario.swa_prefix_tails == 0
    assert off.kv_tokens > on.kv_tokens


def test_vllm_turns_replay_off_under_cp_without_prefix_caching():
    assert fit(tp=1, dp=4, cp=4).scenario.bounded_replay
    assert not fit(tp=1, dp=4, cp=4, prefix_caching=False).scenario.bounded_replay


def test_a_token_cap_is_cut_to_whole_pages_and_only_lowers_the_cache():
    free, capped = fit(**RTX_SGLANG), fit(**RTX_SGLANG, max_kv_tokens=4_200_000)
    assert capped.kv_tokens == capped.logged_kv_tokens == 4_199_936
    assert sum(capped.breakdown.values()) == pytest.approx(sum(free.breakdown.values()))
    assert fit(**RTX_SGLANG, max_kv_tokens="1B").kv_tokens == free.kv_tokens
    assert fit(**RTX_SGLANG, max_kv_tokens=100).cause == "cap"
    assert [fix.changes for fix in capped.fixes] == [{"max_kv_tokens": None}]


def test_a_byte_cap_replaces_the_fraction_and_a_block_count_replaces_both():
    sizes = {fit(tp=4, kv_cache_bytes="20Gi", mem_fraction=each).kv_bytes for each in (0.3, 0.9)}
    assert sizes == {20 * GIB}
    small, large = (fit(tp=4, kv_cache_bytes="20Gi", kv_cache_blocks=n).kv_tokens for n in (40_000, 80_000))
    assert large == 2 * small
    assert small % 40_000 == 0


@pytest.mark.parametrize(("field", "value"), [("kv_cache_bytes", "150Gi"), ("kv_cache_blocks", "100M")])
def test_a_cap_past_the_free_memory_does_not_start(field, value):
    result = fit(tp=4, **{field: value})
    assert (result.fits, result.cause) == (False, "cap")
    assert result.kv_bytes < 0
    assert {field: None} in [fix.changes for fix in result.fixes]
    assert not estimate(tp=4, **{field: value}).fits


def test_a_cap_too_small_for_the_context_is_named():
    result = fit(tp=4, kv_cache_bytes="500Mi")
    assert (result.cause, "kv_cache_bytes" in result.reason) == ("context", True)


def test_a_cap_limits_the_running_requests_everywhere():
    fields = {
        "engine": "sglang",
        "tp": 8,
        "max_kv_tokens": 100_000,
        "input_tokens": 19_000,
        "output_tokens": 500,
    }
    assert estimate(**fields, concurrency=50).running_requests == 5
    assert simulate(**fields, concurrency=50, requests=100).timeline["running"].max() == 5
    assert speculate(**fields).loads[-1].concurrency == 5


def test_a_plan_under_a_cap_takes_the_engine_that_has_it():
    options = plan(gpu="b200", max_kv_tokens="1M", max_gpus=8).options
    assert {pool.engine for option in options for pool in option.pools} == {"sglang"}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"max_kv_tokens": "1M"}, "vLLM has no setting for max_kv_tokens. Use kv_cache_"),
        ({"engine": "sglang", "kv_cache_bytes": "1Gi"}, "Use max_kv_tokens"),
        ({"engine": "sglang", "kv_cache_blocks": 9}, "no setting for kv_cache_blocks"),
        ({"engine": "deepinfer", "cpu_offload_gb": 9}, "no setting for cpu_offload_gb"),
        ({"engine": "sglang", "cpu_offload_gb": 0.5}, "whole GiB"),
        ({"gpu": "dgx-spark", "cpu_offload_gb": 9}, "shares its memory"),
    ],
)
def test_a_setting_that_the_engine_lacks_is_refused(fields, cause):
    with pytest.raises(InputError, match=cause):
        fit(**fields)


def test_offloaded_weights_move_from_the_gpu_to_the_host():
    whole, moved = fit(**ONE_GB300), fit(**ONE_GB300, cpu_offload_gb=60)
    assert (whole.fits, moved.fits) == (False, True)
    assert whole.weights_bytes - moved.weights_bytes == moved.host_bytes - whole.host_bytes == 60 * GIB
    assert moved.weights_bytes / GIB == pytest.approx(226.77, rel=0.03)  # a published log


def test_a_plan_counts_the_room_that_offloading_makes():
    assert plan(gpu="gb200", cpu_offload_gb=150, concurrency=1, max_gpus=1).options[0].n_gpus == 1


def test_only_the_layers_can_be_offloaded():
    assert 0 < fit(tp=4, cpu_offload_gb=1000).weights_bytes < 5 * GIB


def test_vllm_reads_offloaded_weights_in_use_and_sglang_copies_them_all():
    def added_ms(engine, concurrency):
        fields = {"engine": engine, "tp": 8, "concurrency": concurrency}
        return estimate(**fields, cpu_offload_gb=10).step_ms - estimate(**fields).step_ms

    copy_ms = 1e3 * 10 * GIB / 64e9
    assert added_ms("sglang", 1) == pytest.approx(copy_ms, rel=0.05)
    assert 1 < added_ms("vllm", 1) < copy_ms / 5 < added_ms("vllm", 200)
    assert estimate(tp=4, cpu_offload_gb=10).evidence.level == "guess"


def test_memory_that_a_log_shows_in_use_leaves_the_cache_in_every_command():
    whole, less = fit(tp=4), fit(tp=4, unexplained_bytes="20Gi")
    assert whole.kv_bytes - less.kv_bytes == 20 * GIB
    assert estimate(tp=4, unexplained_bytes="20Gi").kv_tokens == less.kv_tokens
