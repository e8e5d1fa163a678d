"""Answers side by side: a row never depends on its neighbours, and unset limits make no jumps."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsv41sim import InputError, estimate, sweep

FIGURES = ("step_ms", "ttft_ms", "tpot_ms", "output_tok_s", "usd_per_hour", "usd_per_million_output")
CROWDED_H100 = {"gpu": "h100", "engine": "sglang", "tp": 8, "draft_tokens": 3, "output_tokens": 512}

# Most of these do not start on their defaults, or not for every length.
SERVERS = st.sampled_from(
    [
        {"gpu": "b200", "engine": "sglang", "tp": 2},
        {"gpu": "b200", "engine": "sglang", "tp": 4, "draft_tokens": 5},
        {"gpu": "h100", "engine": "sglang", "tp": 8, "draft_tokens": 3},
        {"gpu": "h100", "engine": "sglang", "tp": 4},
        {"gpu": "h100", "tp": 8, "engine_version": "0.29.1", "draft_tokens": 5},
        {"gpu": "h200", "engine": "sglang", "engine_version": "0.5.20", "tp": 8},
        {"gpu": "h200", "engine": "sglang", "tp": 1, "dp": 4},
        {"gpu": "rtx-pro-6000", "tp": 4, "draft_tokens": 5},
        {"gpu": "b200", "tp": 4, "prefix_caching": False},
    ]
)
UNPLACED = st.sampled_from([{"gpu": "h200", "engine": "sglang"}, {"gpu": "b200", "vision": False}])
LENGTHS = st.floats(1, 6.1).map(lambda power: int(10**power))


def some(values):
    return st.lists(values, min_size=1, max_size=3, unique=True)


TRAFFIC = st.fixed_dictionaries(
    {},
    optional={
        "input_tokens": some(LENGTHS),
        "output_tokens": some(st.sampled_from([1, 300, 20_000])),
        "cached_tokens": some(st.sampled_from([0, 900, 60_000])),
        "images": st.just([0, 1]),
    },
)
USERS = some(st.integers(1, 3000))
LOADS = st.one_of(
    st.fixed_dictionaries({}, optional={"concurrency": USERS, "workload": st.just("coding-agent")}),
    st.fixed_dictionaries({"concurrency": USERS, "role": st.sampled_from(["prefill", "decode"])}),
    st.fixed_dictionaries({"concurrency": USERS, "arrivals": st.just("burst")}),
    st.fixed_dictionaries({"request_rate": some(st.floats(0.01, 100))}),
)


def assert_equals_estimate(row, fields):
    try:
        alone = estimate(**{name: row.get(name, value) for name, value in fields.items()})
    except InputError:
        assert not row["fits"]
        return
    assert row["fits"] == alone.fits
    for name in FIGURES if alone.fits else ():
        expected = getattr(alone, name)
        assert row[name] == pytest.approx(float("nan") if expected is None else expected, nan_ok=True), name


@given(SERVERS | UNPLACED, TRAFFIC, LOADS)
def test_a_row_equals_estimate_whatever_rows_are_beside_it(server, traffic, load):
    fields = server | traffic | load
    rows = sweep(**fields).to_dict("records")
    for row in rows[:: 1 + len(rows) // 7]:
        assert_equals_estimate(row, fields)


def test_a_higher_load_in_the_next_row_changes_nothing():
    fields = {"gpu": "b200", "engine": "sglang", "tp": 2, "input_tokens": 4000, "output_tokens": 500}
    beside, alone = sweep(**fields, concurrency=[64, 256]), estimate(**fields, concurrency=64)
    assert beside.ttft_ms[0] == pytest.approx(alone.ttft_ms)
    assert alone.chosen
    assert all(field in beside.chosen[0] for field in alone.chosen)


def test_every_length_of_a_long_axis_meets_its_own_server():
    server = {"gpu": "h200", "engine": "sglang", "engine_version": "0.5.20", "tp": 4, "draft_tokens": 3}
    fields = server | {"concurrency": 300, "input_tokens": range(2000, 1_100_000, 23_000)}
    table = sweep(**fields)
    assert table.chosen.nunique() > 2
    for row in table.to_dict("records"):
        assert_equals_estimate(row, fields)


def test_a_longer_prompt_does_not_meet_a_better_server():
    table = sweep(**CROWDED_H100, concurrency=200, input_tokens=[2**power for power in range(10, 20)])
    assert table.chosen.nunique() == 1
    assert table.ttft_ms.is_monotonic_increasing


def test_more_gpus_do_not_slow_the_first_token_and_the_table_shows_what_was_chosen():
    traffic = {"input_tokens": 64_000, "cached_tokens": 32_000, "concurrency": 200}
    result = estimate(**CROWDED_H100, **traffic, vary={"n_gpus": [24, 32]})
    fewer, more = (case.result for case in result.cases)
    assert more.ttft_ms <= fewer.ttft_ms < 2000
    assert fewer.chosen == more.chosen and more.chosen["engram"] == "host"
    assert "Chosen" in str(result)
    assert "engram host" in str(result)


@given(SERVERS, LENGTHS.filter(lambda length: length < 10**6), st.integers(1, 1000))
def test_more_replicas_meet_the_same_server_and_are_no_slower(server, input_tokens, concurrency):
    gpus = server["tp"] * server.get("dp", 1)
    traffic = {"input_tokens": input_tokens, "output_tokens": 500, "lengths": "varied"}
    results = [
        estimate(**server, **traffic, concurrency=concurrency, n_gpus=n * gpus) for n in (1, 2, 3, 4, 6)
    ]
    for fewer, more in pairwise(results):
        assert (more.fits, more.chosen, more.kv_tokens) == (fewer.fits, fewer.chosen, fewer.kv_tokens)
        if more.fits:
            assert more.ttft_ms < 1.1 * fewer.ttft_ms
            assert more.output_tok_s > 0.9 * fewer.output_tok_s
