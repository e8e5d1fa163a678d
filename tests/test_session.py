import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dsv41sim
from dsv41sim import InputError
from dsv41sim.ledger.agents import critical_path, effort_growth

SGLANG = {"engine": "sglang", "tp": 4, "ep": 4}


def test_parts_add_up_and_the_transcript_grows(cli):
    result = json.loads(cli("session", "--turns", 3, "--tool-tokens", "2k", "--json").stdout)
    assert [turn["input_tokens"] for turn in result["turns"]] == [211_000, 214_000, 217_000]
    assert [turn["cached_tokens"] for turn in result["turns"]] == [200_000, 212_000, 215_000]
    assert sum(result["seconds"].values()) == pytest.approx(result["total_s"])
    assert sum(result["usd_by_part"].values()) == pytest.approx(result["usd"])
    assert min(result["seconds"].values()) > 0
    assert result["api_usd"]["peak"] == pytest.approx((627_000 * 0.006 + 15_000 * 0.3 + 3000 * 1.2) / 1e6)


def test_one_turn_is_what_estimate_gives():
    fields = {"tp": 4, "input_tokens": 50_000, "output_tokens": 501, "concurrency": 8, "draft_tokens": 5}
    one, estimate = dsv41sim.session(turns=1, **fields), dsv41sim.estimate(lengths="varied", **fields)
    assert one.seconds["prefill"] == pytest.approx(estimate.ttft_ms / 1e3)
    assert one.seconds["decode"] == pytest.approx(estimate.tpot_ms / 2)


@pytest.mark.parametrize(
    ("tool_s", "hit", "fetched", "replay_rows"),
    [(1, True, False, 0), (100, True, True, 0), (1000, True, True, 128), (10**6, False, False, 0)],
)
def test_a_cache_expires_in_stages(tool_s, hit, fetched, replay_rows):
    turn = dsv41sim.session(turns=2, pauses=0, tool_s=tool_s, **SGLANG).turns[1]
    assert (turn.cached_tokens > 0, turn.transfer_bytes > 0, turn.replay_rows) == (hit, fetched, replay_rows)


def test_pauses_fall_between_turns():
    for turns, pauses in [(1, 1), (2, 1), (5, 2), (5, 4), (5, 9)]:
        result = dsv41sim.session(turns=turns, pauses=pauses, pause_s=100)
        assert result.away_s == 100 * min(pauses, turns - 1)


def test_gains_obey_amdahls_law():
    result = dsv41sim.session(tp=4, concurrency=16)
    share = 1 - result.seconds["tools"] / result.total_s
    assert len(result.gains) == 10
    for gain in result.gains:
        assert gain.model_time > 1, gain.mechanism
        assert gain.total == pytest.approx(1 - share + share * gain.model_time)


def test_waiting_for_a_slot_is_a_part_of_its_own():
    fields = {"tp": 4, "input_tokens": 5000, "max_requests": 8, "draft_tokens": 5}
    full, crowded = (dsv41sim.session(turns=1, concurrency=n, **fields).seconds for n in (8, 80))
    first_s = dsv41sim.estimate(concurrency=80, output_tokens=1000, lengths="varied", **fields).ttft_ms / 1e3
    assert "queue" not in full and crowded["prefill"] <= full["prefill"]  # the queue hides the front end
    assert crowded["queue"] + crowded["prefill"] == pytest.approx(first_s)


def test_effort_follows_the_reported_growth():
    low, high = (dsv41sim.session(effort=effort, turns=1).turns[0].output_tokens for effort in (25, "max"))
    assert high / low == pytest.approx(2.5, rel=0.01)
    assert all(0 < effort_growth(effort) < effort_growth(effort + 1) for effort in range(1, 100))


def test_a_team_takes_its_critical_path(cli, tmp_path):
    path = tmp_path / "team.yaml"
    path.write_text(
        "version: 1\nmembers:\n  a: {turns: 2}\n  b: {turns: 9}\n  merge: {turns: 1, after: [a, b]}"
    )
    team = json.loads(cli("session", "--team", path, "--json").stdout)["team"]
    assert team["critical_path"] == ["b", "merge"]
    assert team["critical_path_s"] == pytest.approx(team["serial_s"] - team["seconds"]["a"])


@given(st.lists(st.tuples(st.integers(1, 9), st.sets(st.integers(0, 5))), min_size=1, max_size=6))
def test_no_chain_is_longer_than_the_critical_path(tasks):
    times = {str(i): time for i, (time, _) in enumerate(tasks)}
    after = {str(i): [str(j) for j in before if j < i] for i, (_, before) in enumerate(tasks)}

    def end(name):
        return times[name] + max(map(end, after[name]), default=0)

    assert sum(times[name] for name in critical_path(times, after)) == max(map(end, times))


def test_a_deployment_that_does_not_fit_is_a_no(cli):
    run = cli("session", "--gpu", "h100", "--tp", 1)
    assert run.exit_code == 1
    assert "cannot serve" in run.stdout


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"effort": 101}, "effort"),
        ({"effort": "medium"}, "low, high, max"),
        ({"turns": 500}, "fewer turns"),
        ({"request_rate": 2}, "closed load"),
        ({"team": {"a": {"after": "b"}, "b": {"after": "a"}}}, "wait for each other"),
        ({"team": {"a": {"after": "z"}}}, "Unknown team member"),
    ],
)
def test_refusals(fields, message):
    with pytest.raises(InputError, match=message):
        dsv41sim.session(**fields)


@pytest.mark.parametrize("command", ["session", "speculate"])
def test_users_are_not_mistaken_for_one_request(command):
    with pytest.raises(dsv41sim.InputError, match="concurrency in place of users"):
        getattr(dsv41sim, command)(users=64)
