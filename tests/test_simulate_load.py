"""What a replay's figures are taken over, the limits that judge them, and the load of saved plans."""

import json

import numpy as np
import pytest

import dsv41sim
from dsv41sim import Scenario
from dsv41sim.readers.traces.trace import build_trace
from dsv41sim.simulation.experiment import Experiment

WAVES = {"tp": 4, "input_tokens": 8000, "output_tokens": 100, "concurrency": 32}


def test_the_steady_state_leaves_out_the_opening_burst_and_says_so():
    result = dsv41sim.simulate(**WAVES)
    rows = result.to_frame()
    assert result.ttft_ms.p99 < rows.ttft_ms.quantile(0.99) / 2
    assert result.warm_up_requests == (rows.arrival_s < result.warm_up_s).sum() >= 32
    assert any("leave out a warm-up" in note for note in result.notes)


def test_a_benchmark_counts_every_request_and_its_whole_duration():
    result = dsv41sim.simulate(requests=96, **WAVES)
    assert (result.measured_requests, result.warm_up_s) == (96, 0)
    assert result.ttft_ms.mean == pytest.approx(result.to_frame().ttft_ms.mean())
    assert result.output_tok_s == pytest.approx(96 * 100 / result.duration_s)


def test_a_limit_with_its_own_percentile_is_judged_alone(cli):
    fields = WAVES | {"requests": 96}
    seen = dsv41sim.simulate(**fields)
    limits = {"max_ttft_ms": 1.01 * seen.ttft_ms.p50, "max_tpot_ms": 2 * seen.tpot_ms.p99}
    assert not dsv41sim.simulate(**fields, **limits).ok
    assert not dsv41sim.simulate(**fields, **limits, ttft_percentile=99).ok
    median = dsv41sim.simulate(**fields, **limits, ttft_percentile=50)
    assert median.ok and [check.min_share for check in median.checks] == [0.5, 0.9]
    run = cli("simulate", "--workload", "chat", "--max-tpot-ms", 0.1, "--tpot-percentile", 99)
    assert run.exit_code == 1 and "Misses TPOT within 0.1 ms for 99% of requests" in run.stdout


@pytest.mark.parametrize(("version", "load"), [({}, (None, 2)), ({"version": 2}, (2, None))])
def test_a_plan_for_a_trace_replays_at_the_load_that_it_was_made_for(tmp_path, version, load):
    """Plans without a version counted clients who pause as `concurrency`."""
    trace = build_trace("t", np.arange(8), 100, 10, session=[0, 1] * 4, pause_s=1.0)
    plan = {"options": [{"pools": [{"tp": 4}]}], "scenario": {"concurrency": 2}, "trace": "t"}
    (tmp_path / "plan.json").write_text(json.dumps(plan | version))
    result = dsv41sim.simulate(trace, deployment=tmp_path / "plan.json")
    assert (result.concurrency, result.users) == load


def test_users_replace_a_saved_concurrency(tmp_path):
    Scenario(tp=4, workload="chat", concurrency=64).save(tmp_path / "s.yaml")
    result = dsv41sim.simulate(None, tmp_path / "s.yaml", users=4, requests=20)
    assert (result.concurrency, result.users) == (None, 4)


@pytest.mark.parametrize("load", [{"concurrency": 8}, {"request_rate": 20}])
def test_a_replay_stopped_early_has_the_start_of_the_whole_one(load):
    traffic = Scenario(input_tokens=500, output_tokens=20, **load)
    experiment, seen = Experiment((Scenario(tp=4),), traffic, requests=3000), []
    early = experiment.run(stop=lambda so_far: seen.append(len(so_far.trace)) or len(seen) == 2)
    assert seen == [512, 640] and 640 <= len(early.trace) < 672 and early.served.all()
    assert early.ttft_ms[:600] == pytest.approx(experiment.run().ttft_ms[:600])


def test_an_option_of_a_plan_brings_its_tiers_and_load(tmp_path):
    option = {"pools": [{"tp": 4}], "tiers": {"host_cache_gb": 50}, "load": {"request_rate": 3}}
    plan = {"version": 2, "options": [option], "scenario": {"workload": "chat", "concurrency": 2}}
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    result = dsv41sim.simulate(deployment=tmp_path / "plan.json", requests=10)
    assert (result.request_rate, result.concurrency, result.tiers.host_cache_gb) == (3, None, 50)
