import json
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas
import pytest

import dsv41sim
from dsv41sim import InputError, Scenario
from dsv41sim.readers.traces.prefixes import Paths
from dsv41sim.readers.traces.trace import build_trace
from dsv41sim.simulation.cache.reuse import measure_reuse
from dsv41sim.simulation.cache.tiers import CacheTiers
from dsv41sim.simulation.pool import start_pool
from dsv41sim.simulation.scheduler.drafting import decode_steps
from dsv41sim.simulation.traffic import with_conversations

SMALL = {"tp": 4, "input_tokens": 2000, "output_tokens": 50}
SPLIT = [{"role": "prefill", "tp": 4}, {"role": "decode", "tp": 4}]


def conversations(count, turns=4, tokens=50_000, gap_s=1000.0, **columns):
    """Conversations that take turns, each growing by 1,000 tokens."""
    session, turn = np.tile(np.arange(count), turns), np.repeat(np.arange(turns), count)
    prompts = tokens + 1000 * turn
    paths = Paths(np.column_stack([session, prompts]), [1] * len(prompts))
    return build_trace(
        "t", (turn + session / count) * gap_s, prompts, 5, session=session, paths=paths, **columns
    )


def test_the_command_needs_no_arguments_and_repeats_itself(cli):
    first, again, other = (json.loads(cli("simulate", "--json", "--seed", seed).stdout) for seed in (0, 0, 1))
    assert first == again and first["ttft_ms"] != other["ttft_ms"]
    assert first["completed"] == first["requests"] and first["rejected"] == 0
    assert first["hit_rate"] == pytest.approx(0.96, abs=0.01)
    assert first["input_tokens"] / first["requests"] == pytest.approx(77_000, rel=0.1)


def test_every_request_is_completed_or_rejected_with_a_reason(cli, tmp_path):
    (tmp_path / "t.csv").write_text("time,input,output\n3,100,0\n1,9000,10\n\n2,0,5\n0,500,20\n")
    run = cli(
        "simulate", tmp_path / "t.csv", "--max-context", 8192, "--per-request", tmp_path / "r.csv", "--json"
    )
    result, rows = json.loads(run.stdout), pandas.read_csv(tmp_path / "r.csv")
    assert (result["completed"], result["rejected"], result["output_tokens"]) == (2, 2, 20)
    assert rows.rejected.fillna("").str[:12].tolist() == ["", "longer than ", "the prompt i", ""]
    assert rows.ttft_ms.notna().tolist() == [True, False, False, True]
    assert rows.tpot_ms.notna().tolist() == [True, False, False, False]


@pytest.mark.parametrize("load", [{"concurrency": 32}, {"request_rate": 4}])
@pytest.mark.parametrize("layout", [{"tp": 4}, {"dp": 4, "ep": 4}])
def test_steady_load_agrees_with_estimate(layout, load):
    fields = layout | load | {"input_tokens": 1024, "output_tokens": 1024}
    replayed, estimated = dsv41sim.simulate(requests=4000, **fields), dsv41sim.estimate(**fields)
    assert replayed.output_tok_s == pytest.approx(estimated.output_tok_s, rel=0.05)
    assert replayed.tpot_ms.p50 == pytest.approx(estimated.tpot_ms, rel=0.05)


def test_random_arrivals_have_varied_lengths_as_in_estimate():
    rows = dsv41sim.simulate(request_rate=1, requests=50, **SMALL).to_frame()
    assert rows.input_tokens.nunique() > 25


def test_hard_answers_raise_the_mean_steps_and_none_piles_up_at_the_least():
    outputs = np.full(4000, 1001)
    pool = start_pool(Scenario(tp=4, draft_tokens=5, accept_length=4), conversations(1), CacheTiers())
    steps = decode_steps(pool, outputs, None, seed=0)
    assert np.median(steps) == pytest.approx(250, rel=0.01) and (steps == 167).mean() < 0.02
    assert steps.mean() / 250 == pytest.approx(1 + pool.steps.constants.acceptance_spread[0], rel=0.01)


def test_hits_collapse_past_the_pool_and_a_host_tier_brings_them_back():
    agents = {"tp": 2, "workload": "coding-agent", "input_tokens": 134_000, "output_tokens": 178}
    room = dsv41sim.fit(tp=2).kv_tokens // 134_000
    below, above = (dsv41sim.simulate(users=clients, **agents) for clients in (room // 2, 2 * room))
    assert below.hit_rate > 0.95 and above.hit_rate < 0.3
    assert above.ttft_ms.p50 > 20 * below.ttft_ms.p50 and "unlimited cache" in above.notes[0]
    tiered = dsv41sim.simulate(users=2 * room, host_cache_gb=500, **agents)
    assert tiered.hit_rate > 0.95 and tiered.hit_tokens["host"] > 0 and tiered.peak_memory_share <= 1


def test_the_published_cliff_is_found_within_a_factor_of_one_and_a_half(cli):
    """InferenceX, 2 x MI355X: hits held at 32 agents and had collapsed at 64."""
    line = (
        "simulate --cliff --workload coding-agent --input-tokens 134k --output-tokens 178 --gpu mi355x "
        "--tp 2 --engine-version 0.29.1 --mem-fraction 0.9 --max-batched-tokens 16384 --draft-tokens 5 "
        "--no-vision --no-bounded-replay --requests 8000"
    )
    lines = cli(*line.split()).stdout.splitlines()
    assert 64 / 1.5 < int(re.match(r"The prefix cache collapses past (\d+) agents", lines[0])[1]) < 64 * 1.5
    assert len(lines) <= 24


def test_pausing_clients_are_not_in_flight():
    assert dsv41sim.simulate(concurrency=8, **SMALL).in_flight == pytest.approx(8)
    paused = dsv41sim.simulate(conversations(8, turns=20, pause_s=10.0), users=8, tp=4)
    assert paused.in_flight < 1 and (paused.users, paused.concurrency) == (8, None)
    busy = dsv41sim.simulate(conversations(8, turns=20, pause_s=10.0), concurrency=8, tp=4)
    assert busy.in_flight == pytest.approx(8) and (busy.users, busy.concurrency) == (None, 8)


def test_the_quiet_end_of_a_closed_loop_is_left_out_of_latencies():
    session = [*np.repeat(range(16), 5), *[16] * 500]  # one client goes on long after the rest
    trace = build_trace("t", np.zeros(len(session)), 8000, 200, session=session, pause_s=[0] * 80 + [9] * 500)
    result = dsv41sim.simulate(trace, users=17, tp=4)
    assert result.tpot_ms.p50 > 1.5 * result.to_frame().tpot_ms.median() and result.busy_share[0] > 0.9
    assert "ran out of conversations" in result.notes[0]


@pytest.mark.parametrize("part", ["cached_tokens", "first_prompt_tokens", "shared_tokens"])
def test_a_workload_whose_part_is_above_its_whole_is_refused(cli, tmp_path, part):
    (tmp_path / "w.yaml").write_text(f"input_tokens: 100\noutput_tokens: 5\n{part}: 101\n")
    run = cli("simulate", "--workload", tmp_path / "w.yaml", "--cached-tokens", 0)
    assert run.exit_code == 2 and f"{part} (101) is above input_tokens" in " ".join(run.stderr.split())


def test_routing_by_prefix_keeps_the_hits_that_round_robin_scatters():
    trace = conversations(5)
    rates = {
        router: dsv41sim.simulate(trace, tp=4, n_gpus=16, router=router).hit_rate
        for router in ("prefix_aware", "round_robin", "least_loaded")
    }
    assert rates["prefix_aware"] == pytest.approx(
        measure_reuse(trace).hit_tokens / trace.input_tokens.sum(), rel=0.005
    )
    assert rates["round_robin"] == rates["least_loaded"] == 0


def test_a_store_has_a_capacity_a_lifetime_and_a_bandwidth():
    def run(**tiers):
        return dsv41sim.simulate(conversations(4), tp=4, gpu_cache=False, **{"store_gb": 100} | tiers)

    kept, slow = run(), run(store_gb_s=0.01)
    assert kept.hit_tokens == {
        "gpu": 0,
        "host": 0,
        "store": 4 * sum(n - n % 128 for n in (50_000, 51_000, 52_000)),
    }
    assert run(store_lifetime_s=900).hit_rate == run(store_gb=0.1).hit_rate == 0
    assert slow.ttft_ms.p50 > 50_000 * 890 / 0.01e9 * 1e3 > kept.ttft_ms.p50
    assert kept.replayed_tokens == run(window_cache_gb=1, window_lifetime_s=60).replayed_tokens == 12 * 128
    assert run(window_cache_gb=1).replayed_tokens == 0


def test_sglang_loses_prefixes_for_lack_of_window_tails():
    def hit_rate(tails):
        fields = {"engine": "sglang", "tp": 4, "ep": 4, "max_requests": 4, "max_batched_tokens": 2048}
        return dsv41sim.simulate(conversations(60, tokens=2000), swa_prefix_tails=tails, **fields).hit_rate

    assert hit_rate(4) == 0 < hit_rate(100)


def test_split_pools_keep_prompts_out_of_decode_steps():
    traffic = {"input_tokens": 30_000, "output_tokens": 200, "request_rate": 3, "requests": 100}
    traffic["lengths"] = "fixed"
    split, mixed = dsv41sim.simulate(pools=SPLIT, **traffic), dsv41sim.simulate(tp=4, n_gpus=8, **traffic)
    assert split.output_tokens == mixed.output_tokens == 100 * 200
    assert split.tpot_ms.p90 < mixed.tpot_ms.p90


def test_a_vision_pool_takes_images_off_the_decoding_gpus():
    traffic = SMALL | {"images": 2, "request_rate": 8, "requests": 200}
    del traffic["tp"]
    apart = dsv41sim.simulate(pools=[{"tp": 4}, {"role": "vision", "tp": 1, "n_gpus": 2}], **traffic)
    assert apart.tpot_ms.mean < dsv41sim.simulate(tp=4, **traffic).tpot_ms.mean
    assert dsv41sim.simulate(conversations(1, images=1), tp=4, vision=False).rejected == 4


def test_the_deepseek_preset_serves_hits_from_its_store():
    result = dsv41sim.simulate(conversations(6), deployment="deepseek")
    assert [(pool.role, pool.n_gpus) for pool in result.pools] == [("prefill", 64), ("decode", 64)]
    assert result.completed == 24 and result.hit_tokens["store"] > 0 == result.hit_tokens["gpu"]


def test_a_trace_scales_in_rate_conversations_and_clients():
    trace = conversations(4, pause_s=1.0)
    tripled = with_conversations(trace, 12, seed=0)
    assert measure_reuse(tripled).hit_tokens == 3 * measure_reuse(trace).hit_tokens
    assert dsv41sim.simulate(trace, conversations=2).requests == 8
    assert dsv41sim.simulate(trace, rate_scale=10).duration_s == pytest.approx(trace.duration_s / 10, abs=1)
    rows = dsv41sim.simulate(trace, users=1).to_frame().sort_values("arrival_s")
    assert rows.session.tolist() == np.repeat(range(4), 4).tolist()
    assert np.diff(rows.arrival_s) == pytest.approx(1 + rows.latency_ms.to_numpy()[:-1] / 1e3)


def test_a_saved_scenario_is_replayed_with_the_traces_own_times(tmp_path):
    Scenario(tp=4, concurrency=64).save(tmp_path / "s.yaml")
    result = dsv41sim.simulate(conversations(2), tmp_path / "s.yaml")
    assert result.pools[0].tp == 4 and result.concurrency is None and "concurrency" in result.notes[0]


def sweep(**options):
    limit_ms = 1.5 * dsv41sim.simulate(concurrency=1, requests=5, **SMALL).tpot_ms.p50
    return dsv41sim.simulate(
        sweep=True, max_tpot_ms=limit_ms, request_rate=1, requests=150, **SMALL, **options
    )


def test_a_sweep_brackets_the_limit_on_any_executor():
    result = sweep()
    failing = min(point.load for point in result.sweep if point.load > result.max_load)
    assert result.ok and result.request_rate == result.max_load and failing < 1.05 * result.max_load
    with ThreadPoolExecutor(1) as threads:
        assert sweep(executor=threads).to_dict() == result.to_dict()
    assert len(result.plot().axes) == 3


def test_a_dask_cluster_gives_the_same_sweep():
    distributed = pytest.importorskip("distributed")
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, **options) as cluster:
        assert sweep(scheduler=cluster.scheduler_address).to_dict() == sweep().to_dict()


def test_missed_limits_exit_with_one(cli):
    run = cli("simulate", "--input-tokens", 100, "--concurrency", 2, "--max-ttft-ms", 0.1, "--sweep")
    assert run.exit_code == 1 and "No load keeps" in run.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ctrl_c_leaves_no_file_and_no_worker(tmp_path):
    arguments = ["simulate", "--sweep", "--max-ttft-ms", "999", "--input-tokens", "99", "--requests", "1M"]
    command = [sys.executable, Path(__file__).parents[1] / "cli.py", *arguments, "--per-request", "r.csv"]
    process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, start_new_session=True)
    while process.poll() is None and not Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text():
        time.sleep(0.05)
    time.sleep(0.5)
    os.killpg(process.pid, signal.SIGINT)
    assert b"Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == 130 and not list(tmp_path.iterdir())
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"router": "nearest"}, "Unknown router"),
        ({"role": "decode"}, "a prefill and a decode pool"),
        ({"sweep": True}, "needs a limit"),
        ({"cliff": True, "workload": "chat"}, "needs conversations"),
        ({"cliff": True, "max_ttft_ms": 500}, "hits alone"),
        ({"gpu": "h100", "tp": 1}, "does not start"),
        ({"rate_scale": 2}, "scale a trace"),
        ({"store_gb": -1}, "store_gb"),
        ({"requests": "1B"}, "requests"),
        ({"deployment": "deepseak"}, "deepseek"),
        ({"min_share": 90}, "min_share"),
        ({"ttft_percentile": 99}, "Set max_ttft_ms"),
        ({"max_tpot_ms": 20, "tpot_percentile": 0.99}, "like 99"),
        ({"users": 4, "concurrency": 4}, "Give one"),
        ({"pools": [SPLIT[0], SPLIT[1] | {"engine": "sglang"}]}, "one engine"),
        ({"pools": [SPLIT[0], SPLIT[1] | {"tp": 8}], "engine": "sglang", "draft_tokens": 5}, "SGLang"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(InputError, match=message):
        dsv41sim.simulate(**options)


@pytest.mark.parametrize("engine", ["vllm", "sglang", "deepinfer"])
def test_a_prefill_pool_keeps_prefixes_on_its_gpus(engine):
    pools = [{"role": role, "dp": 4, "engram": "host", "engine": engine} for role in ("prefill", "decode")]
    result = dsv41sim.simulate(
        pools=pools, workload="coding-agent", users=16, requests=400, router="prefix_aware"
    )
    assert result.completed == result.requests and result.hit_rate > 0.7
    assert result.router == ("engine" if engine == "sglang" else "prefix_aware")  # no router names its ranks


def test_a_launch_file_with_two_roles_gives_the_pools():
    serve = "sglang serve --model-path deepseek-ai/DeepSeek-V4.1-Flash --disaggregation-mode"
    command = f"{serve} prefill --tp 4 &\n{serve} decode --tp 8 --port 30001\n"
    result = dsv41sim.simulate(command=command, workload="chat", requests=50)
    assert [(pool.role, pool.n_gpus) for pool in result.pools] == [("prefill", 4), ("decode", 8)]
    with pytest.raises(InputError, match="describes the servers"):
        dsv41sim.simulate(command=command, pools=[{"tp": 4}])
