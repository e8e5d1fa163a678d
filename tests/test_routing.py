"""Routers and the engines' own balancing of ranks."""

import pytest

import dsv41sim
from dsv41sim import Scenario
from dsv41sim.engines.scheduling import CacheAwareRouter, follows_prefix
from dsv41sim.memory.resolve import resolve
from dsv41sim.simulation.routing import Router
from dsv41sim.simulation.scheduler.request import Request

AGENTS = {"dp": 4, "ep": 4, "workload": "coding-agent", "users": 32, "requests": 400}


def routed(router, paths):
    return [router.route(Request(0, 0.0, sum(n for _, n in path), 1, 0, path, 0)) for path in paths]


def test_the_router_does_what_sglang_router_was_seen_to_do():
    """sglang-router 0.3.2 with --balance-abs-threshold 4, before four workers that never answer."""
    router = Router("prefix_aware", 4, CacheAwareRouter("", "", spreads_ties=False, max_gap_requests=4))
    assert routed(router, [((0, 100), (10 + i, 900)) for i in range(8)]) == [0, 1, 2, 3] * 2
    assert routed(router, [((20 + i, 900),) for i in range(8)]) == [0, 1, 2, 3] * 2
    alike = routed(router, [((1, 900), (30 + i, 100)) for i in range(30)])
    assert alike == [0] * 5 + [1, 2, 3, 0] * 6 + [0]


def test_vllm_router_takes_the_least_loaded_of_equal_matches():
    router = Router("prefix_aware", 4, CacheAwareRouter("", "", spreads_ties=True, max_gap_requests=4))
    alike = routed(router, [((1, 900), (30 + i, 100)) for i in range(20)])
    assert alike[:5] == [0] * 5 and sorted(alike[5:]) == [1] * 5 + [2] * 5 + [3] * 5


@pytest.mark.parametrize(("engine", "rule"), [("vllm", "by load"), ("sglang", "in turn")])
def test_the_engine_scatters_conversations_unless_a_router_names_ranks(engine, rule):
    own, named = (dsv41sim.simulate(engine=engine, router=name, **AGENTS) for name in (None, "prefix-aware"))
    assert own.router == "engine" and rule in own.routing and "Routing" in str(own)
    assert own.hit_rate < 0.85 and named.hit_rate > 0.93
    assert "--router prefix_aware" in own.notes[0] and any("cache_aware" in note for note in named.notes)
    assert not follows_prefix(None, 4, 1) and follows_prefix("prefix_aware", 4, 1)


def test_sglang_gives_its_ranks_requests_in_turn():
    fields = {"engine": "sglang", "dp": 4, "ep": 4, "input_tokens": 100, "request_rate": 1, "requests": 12}
    assert dsv41sim.simulate(**fields).to_frame()["rank"].tolist() == [0, 1, 2, 3] * 3


def test_replicas_keep_their_conversations_by_default():
    assert dsv41sim.simulate(**AGENTS | {"dp": 1, "ep": 1, "tp": 4, "n_gpus": 16}).hit_rate > 0.93


@pytest.mark.parametrize(("drafts", "mixes"), [(0, True), (5, False)])
def test_sglang_ranks_with_drafts_stop_decoding_while_one_prefills(drafts, mixes):
    deployment = resolve(Scenario(engine="sglang", tp=1, dp=4, ep=4, draft_tokens=drafts))
    assert deployment.engine.scheduling(deployment).mixes_prefill is mixes


@pytest.mark.parametrize(("rust_frontend", "even"), [(True, True), (False, False)])
def test_only_several_api_servers_pick_one_rank_twice(rust_frontend, even):
    burst = {"dp": 8, "input_tokens": 200_000, "output_tokens": 2, "arrivals": "burst"}
    burst |= {"rust_frontend": rust_frontend}
    assert (dsv41sim.simulate(**burst, concurrency=8).to_frame()["rank"].nunique() == 8) == even
    one, eight = (dsv41sim.estimate(**burst, concurrency=clients).output_tok_s for clients in (1, 8))
    assert (eight > 4.5 * one) == even
