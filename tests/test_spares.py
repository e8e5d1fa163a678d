from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dsv41sim
from dsv41sim.memory.resolve import resolve
from dsv41sim.planning.fleet import pack
from dsv41sim.simulation.experiment import Experiment
from dsv41sim.simulation.failure import Failure, replay_failure
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import generated_traffic

SMALL = {"gpu": "b200", "engine": "vllm", "pools": "one", "top": 1, "tp": 2, "draft_tokens": 0}
CHAT = {"request_rate": 10, "max_ttft_ms": 2000, "max_tpot_ms": 50}


def agents(pools, users=40, **more):
    traffic = generated_traffic(Scenario(workload="coding-agent", users=users))
    return Experiment(tuple(Scenario(gpu="b200", **pool) for pool in pools), traffic, requests=900, **more)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    router=st.sampled_from(["engine", "prefix_aware", "least_loaded", "round_robin"]),
    dp=st.sampled_from([1, 2]),
    down=st.lists(st.integers(0, 2), min_size=1, max_size=2, unique=True),
    after=st.integers(50, 500),
)
def test_failed_replicas_serve_nothing_more_and_no_request_is_lost(router, dp, down, after):
    experiment = agents([{"tp": 4 // dp, "dp": dp, "n_gpus": 12}], router=router)
    failed = replay_failure(experiment, Failure(after, {"both": down}))
    columns = failed.outcome.columns
    later = columns["finish_s"] > failed.at_s
    assert failed.outcome.served.all() and len(failed.outcome.trace) == 900
    assert set(columns["rank"][later] // dp) <= set(range(3)) - set(down)


def test_a_failure_costs_the_caches_and_restarts_are_timed_from_the_first_try():
    experiment = agents([{"tp": 4, "n_gpus": 8}], users=100)
    whole, failed = experiment.run(), replay_failure(experiment, Failure(400, {"both": [0]}))
    columns = failed.outcome.columns
    restarted = (columns["arrival_s"] < failed.at_s - 1) & (columns["admitted_s"] >= failed.at_s)
    assert 0 < restarted.sum() <= failed.interrupted
    assert failed.outcome.ttft_ms[restarted].min() > 1000
    assert failed.outcome.hit_rate < whole.hit_rate - 0.02


@pytest.mark.parametrize("role", ["prefill", "decode"])
def test_either_of_split_pools_may_fail(role):
    experiment = agents([{"tp": 4, "n_gpus": 8, "role": each} for each in ("prefill", "decode")], users=100)
    failed = replay_failure(experiment, Failure(400, {role: [1]}))
    assert failed.outcome.served.all()
    assert failed.interrupted or role == "prefill"


def test_without_a_failure_the_replay_is_the_usual_one():
    experiment = replace(agents([{"tp": 4, "n_gpus": 8}]), seed=3)
    outcome = replay_failure(experiment, Failure(100, {})).outcome
    assert np.array_equal(outcome.ttft_ms, experiment.run().ttft_ms)


@pytest.mark.parametrize(("spares", "machine"), [(1, None), (2, None), (1, 8)])
def test_what_remains_of_a_plan_holds_the_load(spares, machine):
    alone = dsv41sim.plan(**SMALL, **CHAT, gpus_per_node=machine).options[0]
    best = dsv41sim.plan(**SMALL, **CHAT, gpus_per_node=machine, spare_nodes=spares).options[0]
    machine_gpus = alone.nodes[0].gpus
    assert [node.gpus for node in best.nodes] == [machine_gpus] * (1 + spares)
    assert best.usd_per_hour == pytest.approx((1 + spares) * alone.usd_per_hour)
    assert len(best.failover.nodes) == spares and best.failover.interrupted_requests
    assert all(check.share >= check.min_share for check in best.failover.checks)
    (lost,) = pack([resolve(best.pools[0])]).lost_replicas(spares)
    assert dsv41sim.simulate(scenario=best.pools[0], n_gpus=best.n_gpus - 2 * lost, **CHAT).ok


def test_owned_gpus_include_their_spares():
    limits = {"max_ttft_ms": 2000, "max_tpot_ms": 50, "gpus_per_node": 2}
    spared = dsv41sim.plan(**SMALL, **limits, n_gpus=4, spare_nodes=1).options[0]
    assert spared.n_gpus == 4
    assert spared.requests_s <= dsv41sim.plan(**SMALL, **limits, n_gpus=2).options[0].requests_s


def test_spares_count_towards_max_gpus():
    plan = dsv41sim.plan(**SMALL, **CHAT, gpus_per_node=8, max_gpus=8, spare_nodes=1)
    assert not plan.ok and plan.binding == "max_gpus" and "spare_nodes 1" in plan.reason


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"spare_nodes": -1}, "spare_nodes"),
        ({"spare_nodes": 1, "n_gpus": 8}, "leaves none of 8 GPUs"),
        ({"spare_nodes": 1, "concurrency": 8, "requests": 100}, "lasting load"),
    ],
)
def test_bad_spares_are_refused(fields, message):
    with pytest.raises(dsv41sim.InputError, match=message):
        dsv41sim.plan(gpu="b200", **fields)
