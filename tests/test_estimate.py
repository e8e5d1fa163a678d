import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dsv41sim
from dsv41sim import InputError, estimate, sweep

SERVERS = st.sampled_from(
    [
        {"tp": 4},
        {"tp": 2, "n_gpus": 6, "draft_tokens": 5},
        {"dp": 4, "draft_tokens": 3},
        {"dp": 8, "lengths": "varied"},
        {"engine": "sglang", "tp": 4},
        {"engine": "sglang", "dp": 8, "draft_tokens": 5},
        {"engine": "deepinfer", "dp": 4},
        {"tp": 2, "pp": 2},
        {"gpu": "h100", "tp": 8},
    ]
)
LENGTHS = st.fixed_dictionaries(
    {
        "input_tokens": st.sampled_from([1, 100, 3000, 70_000, 500_000]),
        "output_tokens": st.sampled_from([1, 2, 300, 8000]),
    }
)


@given(SERVERS, LENGTHS, st.integers(1, 3000), st.sampled_from(["closed", "burst"]))
def test_figures_are_consistent(server, lengths, users, arrivals):
    result = estimate(**server, **lengths, concurrency=users, arrivals=arrivals)
    assert sum(result.breakdown.values()) == pytest.approx(result.step_ms)
    assert sum(result.time_shares.values()) == pytest.approx(1)
    for name, (low, high) in result.intervals.items():
        assert 0 < low < getattr(result, name) < high
    billed = (
        result.usd_per_million_input * result.input_tok_s
        + result.usd_per_million_output * result.output_tok_s
    )
    assert billed * 3600 / 1e6 == pytest.approx(result.usd_per_hour)
    assert result.usd_per_million_input > 0 <= result.usd_per_million_output
    if arrivals == "closed":  # Little's law. The busiest replica sets the latencies
        life_s = (result.ttft_mean_ms + (lengths["output_tokens"] - 1) * result.tpot_mean_ms) / 1e3
        assert 0.8 < result.requests_s * life_s / users < 1.2


@given(SERVERS, LENGTHS)
def test_more_users_never_get_quicker_answers(server, lengths):
    table = sweep(**server, **lengths, concurrency=[1, 2, 5, 16, 33, 64, 200, 1000, 5000])
    life_s = (table.concurrency / table.requests_s).to_numpy()
    slack = np.where(table.concurrency[:-1].between(2, 16), 0.3, 0.02)  # a few clients may fall into step
    assert (np.diff(life_s) > -slack * life_s[1:]).all()


@given(SERVERS, LENGTHS)
def test_poisson_load_is_served_until_capacity(server, lengths):
    table = sweep(**server, **lengths, request_rate=np.geomspace(1e-5, 1e6, 45))
    calm = table[~table.saturated]
    assert 0 < len(calm) < len(table)
    assert table.saturated.is_monotonic_increasing
    assert calm.requests_s.to_numpy() == pytest.approx(calm.request_rate.to_numpy())
    alone = estimate(**server, **lengths, concurrency=1)
    assert calm.ttft_ms.iloc[0] == pytest.approx(alone.ttft_ms, rel=0.05)
    assert (calm.ttft_ms > 0.9 * alone.ttft_ms).all()


def test_a_burst_of_one_is_one_user():
    fields = {"tp": 4, "input_tokens": 50_000, "output_tokens": 500, "concurrency": 1}
    burst, closed = estimate(arrivals="burst", **fields), estimate(**fields)
    assert (burst.ttft_ms, burst.output_tok_s) == pytest.approx(
        (closed.ttft_ms, closed.output_tok_s), rel=0.01
    )


def test_replicas_multiply_throughput_and_cost():
    one, three = (estimate(tp=4, n_gpus=4 * n, concurrency=32 * n) for n in (1, 3))
    assert (three.output_tok_s, three.usd_per_hour) == pytest.approx(
        (3 * one.output_tok_s, 3 * one.usd_per_hour)
    )
    assert three.tpot_ms == pytest.approx(one.tpot_ms)


def test_cached_prefixes_and_images_move_ttft():
    cold = estimate(tp=4, input_tokens="128k").ttft_ms
    assert estimate(tp=4, input_tokens="128k", cached_tokens="127k").ttft_ms < cold / 5
    assert estimate(tp=4, input_tokens="128k", images=40).ttft_ms > cold + 100


def test_requests_queue_when_the_cache_is_full():
    result = estimate(tp=2, input_tokens="900k", cached_tokens="899k", concurrency=200)
    assert result.saturated and result.running_requests < 50
    assert any("the KV cache" in note for note in result.warnings)


def test_overload_and_a_server_that_cannot_start_are_answers_of_no(cli):
    overloaded = cli("estimate", "--tp", 4, "--request-rate", 5000)
    assert overloaded.exit_code == 1 and overloaded.stdout.startswith("Overloaded")
    small = cli("estimate", "--gpu", "h100", "--tp", 2, "--json")
    assert small.exit_code == 1 and json.loads(small.stdout)["fits"] is False


def test_rent_against_the_api():
    requests_s, input_tokens = 18_800 / 3600, round(2.52e9 / 18_800)
    traffic = {
        "input_tokens": input_tokens,
        "cached_tokens": round(0.988 * input_tokens),
        "output_tokens": 178,
    }
    result = estimate(gpu="mi355x", n_gpus=8, request_rate=requests_s, **traffic)
    bill = result.api
    dollars = (result.usd_per_hour, bill.peak_usd_per_hour, bill.off_peak_usd_per_hour, bill.usd_per_hour)
    assert dollars == pytest.approx((23.20, 28.03, 14.01, 16.93), abs=0.01)
    assert bill.break_even_requests_s == pytest.approx(requests_s * 23.20 / 16.93, rel=0.001)


def test_intervals_widen_with_less_evidence():
    results = [
        estimate(gpu=gpu, tp=4, engine_version=release, input_tokens=8192, concurrency=8)
        for gpu, release in (("b200", "0.32.0"), ("b200", "0.36.0"), ("rtx-pro-6000", "0.36.0"))
    ]
    assert [result.evidence.level for result in results] == ["measured", "related", "guess"]
    widths = [result.intervals["output_tok_s"][1] / result.output_tok_s for result in results]
    assert widths == sorted(set(widths))
    assert results[0].nearest_run.scenario["gpu"] == "b200"


@pytest.mark.parametrize(
    ("arguments", "way_out"),
    [
        ("--input-tokens 100 --cached-tokens 200", "at most 100"),
        ("--input-tokens 2M", "1048576"),
        ("--draft-tokens 3 --accept-length 5", "at most 4"),
        ("--tp 4 --n-gpus 9", "n_gpus 8"),
        ("--gpu b2000", "'b200'"),
        ("--workload codng-agent", "'coding-agent'"),
        ("--arrivals poisson", "request_rate"),
        ("--concurrency many", "128k"),
    ],
)
def test_impossible_input(cli, arguments, way_out):
    result = cli("estimate", *arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert way_out in result.stderr and result.stderr.count("\n") == 1


def test_every_published_run_gets_an_answer(shared):
    rows = estimate(cases=shared / "measurements/serving.csv").to_dict()
    scored = [row for row in rows if row["input"]["scored"]]
    assert len(scored) > 300
    assert [row["input"]["id"] for row in scored if not row.get("step_ms")] == []


def test_sweep_rows_equal_estimates():
    axes = {"tp": [2, 4], "index_topk": [512, 2048], "concurrency": [1, 48], "input_tokens": ["1k", "90k"]}
    table = sweep(workload="coding-agent", **axes)
    assert len(table) == 16
    for row in table.itertuples():
        fields = {name: getattr(row, name) for name in ("tp", "concurrency", "input_tokens")}
        alone = estimate(workload="coding-agent", overrides={"index_topk": row.index_topk}, **fields)
        figures = (alone.ttft_ms, alone.output_tok_s, alone.usd_per_million_output)
        assert (row.ttft_ms, row.output_tok_s, row.usd_per_million_output) == pytest.approx(figures)


def test_sweep_marks_rows_that_cannot_run():
    table = sweep(tp=[3, 4], input_tokens=[100, 5000, 2_000_000], cached_tokens=1000)
    assert table.fits.tolist() == [False] * 4 + [True, False]
    assert table.error.notna().tolist() == table.tpot_ms.isna().tolist() == (~table.fits).tolist()
    with pytest.raises(InputError, match="concurrency"):
        dsv41sim.sweep(concurency=[1])


def test_a_sweep_over_rates_equals_estimates():
    table = sweep(tp=4, request_rate=[0.5, 0.51, 9, 400], input_tokens=[900, 30_000], output_tokens=[50, 700])
    for row in table.itertuples():
        alone = estimate(
            tp=4,
            request_rate=row.request_rate,
            input_tokens=row.input_tokens,
            output_tokens=row.output_tokens,
        )
        assert (row.ttft_ms, row.tpot_ms, row.saturated) == pytest.approx(
            (alone.ttft_ms, alone.tpot_ms, alone.saturated)
        )


def test_a_calibration_applies_in_any_letter_case(tmp_path):
    path = tmp_path / "calibration.yaml"
    path.write_text("gpu: B200\nengine: vLLM\nfactors: {launch: 2}\n", encoding="utf-8")
    assert estimate(tp=4, calibration=path).step_ms > estimate(tp=4).step_ms
