"""The replay's mechanics, on made-up step times so that answers can be worked out on paper."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsv41sim.engines.scheduling import PrefixRefresh, WindowTails
from dsv41sim.readers.traces.prefixes import pack_ids, prompt_paths
from dsv41sim.readers.traces.trace import build_trace
from dsv41sim.simulation.cache.tiers import CacheTiers
from dsv41sim.simulation.cluster import build_cluster
from dsv41sim.simulation.replay import replay
from dsv41sim.simulation.scheduler.config import SchedulerConfig
from dsv41sim.simulation.scheduler.replica import Replica
from dsv41sim.simulation.scheduler.request import Request
from dsv41sim.simulation.scheduler.scheduler import Scheduler
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing.batch import Batch

# One second a step, plus one for every hundred prompt tokens.
TIMES = SimpleNamespace(decode_s=lambda *_: 1.0, step_s=lambda batches: 1 + max(b[2] for b in batches) / 100)
ROOMY = SchedulerConfig(kv_tokens=10**6, max_requests=100, max_batched_tokens=100)


def serve(config, requests, dp=1, multi_step=True, check=lambda replica: None):
    """Requests are (arrival, prompt, output, steps, path, tail); gives them back with their finish times."""
    ends, ranks = {}, [Scheduler(number, config, []) for number in range(dp)]
    replica = Replica(
        ranks, config, TIMES, lambda request, now_s: ends.update({request.index: now_s}), multi_step
    )
    sent = [Request(i, *fields[:5], 0, *fields[5:]) for i, fields in enumerate(requests)]
    for request in [*sent, None]:
        while replica.end_s < (request.arrival_s if request else np.inf):
            replica.advance()
            check(replica)
        if request:
            replica.submit(ranks[request.index % dp], request, request.arrival_s)
    return sent, [ends[request.index] for request in sent], ranks


def test_a_long_prompt_is_cut_into_chunks():
    (request,), ends, _ = serve(ROOMY, [(0, 250, 5, 4, ())])
    assert (request.first_token_s, ends) == (2 + 2 + 1.5, [9.5])


@pytest.mark.parametrize(("mixes", "end_s"), [(True, 12.5), (False, 13.5)])
def test_a_prompt_shares_a_step_with_decoding_or_stalls_it(mixes, end_s):
    (_, late), ends, _ = serve(replace(ROOMY, mixes=mixes), [(0, 100, 11, 10, ()), (3.5, 50, 1, 0, ())])
    assert late.admitted_s == 5  # the step from 4 to 5 had been scheduled at 3
    assert ends == [end_s, 6.5]


def test_prefill_waits_for_its_turn():
    config = replace(ROOMY, mixes=False, prefill_wait_steps=10)
    (_, late), _, _ = serve(config, [(0, 100, 31, 30, ()), (3.5, 100, 1, 0, ())])
    assert late.admitted_s == 12


def test_ranks_step_together():
    (short, _), _, _ = serve(ROOMY, [(0, 10, 1, 0, ()), (0, 100, 1, 0, ())], dp=2)
    assert short.first_token_s == 2


def test_running_requests_hold_a_shared_prefix_once():
    requests = [(0, 100, 5, 4, ((0, 90), (branch, 10))) for branch in (1, 2, 3)]
    sent, _, (rank,) = serve(replace(ROOMY, kv_tokens=140), requests)
    assert [request.hit for request in sent] == [0, 90, 90]
    assert max(request.admitted_s for request in sent) == 2 and rank.prefilled_tokens == 120


def test_the_newest_request_is_preempted_and_computed_again():
    sent, ends, (rank,) = serve(replace(ROOMY, kv_tokens=100), [(0, 40, 31, 30, ())] * 2)
    assert [request.preemptions for request in sent] == [0, 1]
    assert ends[0] < ends[1] and rank.prefilled_tokens == 40 + 40 + 51 - 30  # 30 tokens were still cached


def test_of_two_requests_that_end_in_one_step_the_first_started_is_evicted_first():
    first, second = ((0, 50),), ((1, 50),)
    config = replace(ROOMY, kv_tokens=160, replay_tokens=0)
    (rank,) = ranks = [Scheduler(0, config, [])]
    replica = Replica(ranks, config, TIMES, lambda *_: None)
    for index, path in ((1, first), (0, second)):
        replica.submit(rank, Request(index, 0, 50, 2, 1, path, 0), 0)
    while replica.end_s < np.inf:
        replica.advance()
    rank.cache.trim(51, 9)
    assert [rank.cache.match(path, 9)[0] for path in (first, second)] == [0, 50]


def test_a_last_page_that_is_not_full_is_not_kept():
    _, _, (rank,) = serve(replace(ROOMY, page_tokens=16), [(0, 50, 21, 20, ((0, 50),))])
    assert rank.cache.cached_tokens == 64


def test_a_request_is_preempted_when_pages_run_out_and_not_when_tokens_do():
    config = replace(ROOMY, kv_tokens=96, page_tokens=16, request_tokens=8)
    assert [r.preemptions for r in serve(config, [(0, 33, 16, 15, ())] * 2)[0]] == [0, 0]
    sent, _, _ = serve(replace(config, kv_tokens=88), [(0, 20, 15, 14, ())] * 2)
    assert [r.preemptions for r in sent] == [0, 1]


def test_a_freed_place_is_taken_a_step_late():
    requests = [(0, 10, 4, 3, ()), (0, 10, 21, 20, ()), (0, 10, 1, 0, ())]
    (_, _, third), ends, _ = serve(replace(ROOMY, max_requests=2), requests)
    assert third.admitted_s == ends[0] + 1


def test_prompts_take_whole_pages_of_a_step_and_hit_whole_pages():
    config = replace(ROOMY, mixes=False, chunk_multiple_tokens=25, page_tokens=25)
    sent, _, _ = serve(config, [(0, 30, 1, 0, ((0, 30),))] * 3)
    assert [(request.first_token_s > 2, request.hit) for request in sent] == [
        (False, 0),
        (False, 25),
        (False, 25),
    ]
    sent, _, _ = serve(config, [(0, 30, 1, 0, ())] * 3)
    assert [request.first_token_s > 2 for request in sent] == [False, False, True]


def test_reserving_output_delays_a_request_that_would_be_preempted():
    config = replace(ROOMY, kv_tokens=100, mixes=False, reserves_output=True)
    (_, second), ends, _ = serve(config, [(0, 40, 31, 30, ())] * 2)
    assert second.preemptions == 0 and second.admitted_s >= ends[0]


def test_the_windows_of_other_prompts_in_flight_evict_a_cached_prefix():
    short = [(10, 20, 1, 0, ((branch, 20),)) for branch in range(1, 11)]
    requests = [(0, 100, 1, 0, ((0, 100),)), *short, (50, 110, 1, 0, ((0, 110),))]
    config = replace(ROOMY, kv_tokens=1050, prefill_tokens_ratio=4, replay_tokens=0)
    assert serve(config, requests)[0][-1].hit == 1050 - 200 - 4 * 200


@pytest.mark.parametrize(
    ("windows", "hit", "computed"),
    [
        ({"replay_tokens": 8}, 40, 8 + 20),
        ({"snapshot_tokens": 5}, 0, 60),
        ({"window_tails": WindowTails(10**4, 0, 0), "max_batched_tokens": 30}, 30, 30),
    ],
)
def test_a_hit_replays_its_window_or_ends_where_one_was_kept(windows, hit, computed):
    requests = [
        (0, 50, 1, 0, ((0, 50),)),
        (9, 60, 1, 0, ((0, 40), (1, 20))),
        (19, 60, 1, 0, ((0, 40), (2, 20))),
    ]
    (_, second), _, (rank,) = serve(replace(ROOMY, **windows), requests[:2])
    assert (second.hit, rank.prefilled_tokens - 50) == (hit, computed)
    assert serve(replace(ROOMY, **windows), requests)[0][2].hit == 40  # one is kept where prompts part


@pytest.mark.parametrize(
    "pool",
    [
        {"kv_tokens": 350},
        {"window_tails": WindowTails(225, 0, 0), "window_tokens": 10, "page_tokens": 10},
    ],
)
@pytest.mark.parametrize(
    ("refresh", "hit"),
    [(None, 0), (PrefixRefresh(1, 128), 100), (PrefixRefresh(1, 1), 0), (PrefixRefresh(32, 128), 0)],
)
def test_a_waiting_request_keeps_its_prefix_if_it_is_refreshed_in_time(pool, refresh, hit):
    others = [(9, 100, 1, 0, ((branch, 100),)) for branch in range(1, 7)]
    requests = [(0, 100, 1, 0, ((0, 100),)), *others, (9, 110, 1, 0, ((0, 110),))]
    assert serve(replace(ROOMY, prefix_refresh=refresh, **pool), requests)[0][-1].hit == hit


@pytest.mark.parametrize(("release", "refreshes"), [("0.5.20", False), ("0.5.21", False), ("0.5.22", True)])
def test_sglang_refreshes_waiting_prefixes_since_0_5_22(release, refreshes):
    cluster, _ = cluster_and_trace({"engine": "sglang", "tp": 4, "engine_version": release})
    assert bool(cluster.front.config.prefix_refresh) == refreshes


@pytest.mark.parametrize(("slots", "hit"), [(129, 0), (130, 100)])
def test_a_decode_step_evicts_tails_for_a_new_page_of_every_request(slots, hit):
    """The old tail's last page must fit beside a chunk of 80, and a new page for each of four requests."""
    config = replace(
        ROOMY, window_tails=WindowTails(slots, 0, 0), window_tokens=10, page_tokens=10, mixes=False
    )
    decoding = [(9, 20, 50, 49, ((branch, 20),)) for branch in range(1, 5)]
    requests = [(0, 100, 1, 0, ((0, 100),)), *decoding, (99, 110, 1, 0, ((0, 110),))]
    assert serve(config, requests)[0][-1].hit == hit


@pytest.mark.parametrize(("slots", "hit"), [(189, 0), (190, 100)])
def test_the_tails_of_decoding_requests_cannot_all_be_evicted(slots, hit):
    """Four answers take a locked and a new page each, beside a chunk of 100 and the wanted tail's page."""
    config = replace(
        ROOMY, window_tails=WindowTails(slots, 0, 0), window_tokens=10, page_tokens=10, mixes=False
    )
    decoding = [(0, 20, 500, 499, ((branch, 20),)) for branch in range(1, 5)]
    prompts = [(9, 100, 1, 0, ((0, 100),)), (19, 100, 1, 0, ((5, 100),)), (29, 110, 1, 0, ((0, 110),))]
    assert serve(config, decoding + prompts)[0][-1].hit == hit


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.lists(st.integers(0, 1), min_size=1, max_size=5), st.integers(1, 50)),
        min_size=1,
        max_size=25,
    ),
    st.builds(
        SchedulerConfig,
        kv_tokens=st.integers(110, 300),
        max_requests=st.integers(1, 8),
        max_batched_tokens=st.integers(8, 80),
        request_tokens=st.sampled_from([1, 2.5]),
        page_tokens=st.sampled_from([1, 2]),
        window_tails=st.sampled_from([None, WindowTails(100, 0, 2)]),
        prefix_refresh=st.sampled_from([None, PrefixRefresh(1, 2), PrefixRefresh(3, 128)]),
        snapshot_tokens=st.sampled_from([0, 5]),
        rows_per_decode=st.sampled_from([1, 4]),
        mixes=st.booleans(),
        reserves_output=st.booleans(),
        resumes_first=st.booleans(),
        prefill_tokens_ratio=st.sampled_from([0, 0.5]),
        prefill_wait_steps=st.sampled_from([1, 7]),
        keeps_prefixes=st.booleans(),
    ),
    st.integers(1, 3),
)
def test_tokens_are_conserved_within_the_pool_and_multi_steps_change_nothing(drawn, config, dp):
    gaps, prompts, outputs = zip(*drawn, strict=True)
    inputs, count = [10 * len(prompt) for prompt in prompts], len(drawn)
    paths = prompt_paths([pack_ids(prompt) for prompt in prompts], inputs, [10] * count, [0] * count)
    steps = [-(-(output - 1) // min(3, config.rows_per_decode)) for output in outputs]
    arrivals = np.cumsum(np.array(gaps) * np.pi).tolist()
    requests = list(zip(arrivals, inputs, outputs, steps, paths, strict=True))

    def check(replica):
        for rank in replica.ranks:
            assert rank.running <= config.max_requests and rank.free_tokens(replica.step) >= 0

    sent, ends, ranks = serve(config, requests, dp, check=check)
    assert [r.prompt + r.output for r in sent] == [i + o for i, o in zip(inputs, outputs, strict=True)]
    assert all(
        r.arrival_s <= r.admitted_s < r.first_token_s <= end for r, end in zip(sent, ends, strict=True)
    )
    assert all(rank.peak_tokens <= config.kv_tokens + 1e-6 and not rank.cache.pinned_tokens for rank in ranks)
    needed = sum(max(1, tokens - r.hit) for tokens, r in zip(inputs, sent, strict=True))
    computed = sum(rank.prefilled_tokens for rank in ranks)
    assert computed > needed if any(r.preemptions for r in sent) else computed == needed
    assert serve(config, requests, dp, multi_step=False)[1] == pytest.approx(ends)
    shared, tails = paths.split_tails()
    without_tails = list(zip(arrivals, inputs, outputs, steps, shared, tails.tolist(), strict=True))
    assert serve(config, without_tails, dp, check=check)[1] == pytest.approx(ends)


LAYOUTS = [{"tp": 4, "draft_tokens": 5}, {"dp": 4, "ep": 4}, {"engine": "sglang", "tp": 4, "ep": 4}]


def cluster_and_trace(layout):
    rng = np.random.default_rng(0)
    trace = build_trace(
        "t", rng.exponential(0.3, 150).cumsum(), *rng.integers([10, 2], [9000, 900], (150, 2)).T
    )
    return build_cluster([Scenario(**layout)], trace, CacheTiers(), "round_robin"), trace


@pytest.mark.parametrize("layout", LAYOUTS)
def test_multi_steps_agree_with_single_steps_on_real_step_times(layout):
    cluster, trace = cluster_and_trace(layout)
    quick, slow = replay(trace, cluster), replay(trace, cluster, multi_step=False)
    assert quick.duration_s == pytest.approx(slow.duration_s, rel=0.01)
    assert quick.tpot_ms.mean() == pytest.approx(slow.tpot_ms.mean(), rel=0.01)
    assert quick.latency_ms.mean() == pytest.approx(slow.latency_ms.mean(), rel=0.01)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_table_follows_the_step_model(layout):
    pool, rng = cluster_and_trace(layout)[0].front, np.random.default_rng(1)
    largest = [128, 500_000, pool.config.max_batched_tokens, 500_000, 4]
    points = np.exp(rng.uniform(0, np.log(largest), (60, 5))).astype(int)
    points[:, 0] *= pool.config.mixes
    mixed = [pool.times.step_s([tuple(point)] * pool.dp) for point in points.tolist()]
    assert np.abs(1e3 * np.array(mixed) / pool.steps.step_ms(Batch(*points.T)) - 1).mean() < 0.01
    decode = [pool.times.decode_s(n + 1, context, (n + 1) * pool.dp) for n, context in points[:, :2].tolist()]
    exact_ms = pool.steps.step_ms(Batch(points[:, 0] + 1, points[:, 1]))
    assert 1e3 * np.array(decode) == pytest.approx(exact_ms, rel=0.01)


@pytest.mark.parametrize("decodes", [0, 1, 37, 150])
@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_a_full_step_stays_in_its_graph(layout, decodes):
    pool = cluster_and_trace(layout)[0].front
    tokens = pool.config.max_batched_tokens - decodes * pool.config.rows_per_decode
    exact_ms = pool.steps.step_ms(Batch(decodes, 4000, tokens, 0, 1))
    assert 1e3 * pool.times.step_s([(decodes, 4000, tokens, 0, 1)] * pool.dp) == pytest.approx(
        exact_ms, rel=0.01
    )
