import json

import numpy as np
import pytest

import dsv41sim
from dsv41sim import InputError

PINNED = {"gpu": "b200", "engine": "vllm", "tp": 4, "draft_tokens": 0, "pools": "one", "margin": False}


def write_trace(path, times_s):
    path.write_text("time,input,output\n" + "".join(f"{time_s},8000,50\n" for time_s in times_s))
    return path


def test_bursts_that_the_means_hide_add_replicas(tmp_path):
    smooth = write_trace(tmp_path / "smooth.csv", np.arange(200))
    bursty = write_trace(tmp_path / "bursty.csv", np.repeat([0, 50, 100, 150, 199], 40))
    limit_ms = 8 * dsv41sim.simulate(smooth, tp=4).ttft_ms.p50
    easy, hard = (dsv41sim.plan(trace=path, max_ttft_ms=limit_ms, **PINNED) for path in (smooth, bursty))
    assert easy.options[0].n_gpus == 4 and not easy.finalists[0].outcome.reason
    assert hard.options[0].n_gpus > 4 and "TTFT" in hard.finalists[0].outcome.reason
    assert hard.options[0].usd_per_hour == pytest.approx(
        easy.options[0].usd_per_hour * hard.options[0].n_gpus / 4
    )
    assert (
        dsv41sim.simulate(bursty, pools=hard.options[0].pools).ttft_ms.p50
        == hard.options[0].ttft_ms
        <= limit_ms
    )
    capped = dsv41sim.plan(trace=bursty, max_ttft_ms=limit_ms, max_gpus=4, **PINNED)
    assert not capped.ok and "No finalist held" in str(capped)


@pytest.mark.parametrize("load", [(), ("--request-rate", 12), ("--concurrency", 9)])
def test_a_saved_plan_is_replayed(cli, tmp_path, load):
    trace = write_trace(tmp_path / "t.csv", np.arange(100) / 5)
    (tmp_path / "plan.json").write_text(
        cli("plan", "--trace", trace, "--gpu", "b200", "--json", *load).stdout
    )
    option = json.loads((tmp_path / "plan.json").read_text())["options"][1]
    run = json.loads(
        cli("simulate", trace, "--deployment", tmp_path / "plan.json", "--option", 2, "--json").stdout
    )
    assert (run["usd_per_hour"], run["tpot_ms"]["p50"]) == pytest.approx(
        (option["usd_per_hour"], option["tpot_ms"])
    )


def test_a_trace_and_lengths_exclude_each_other(tmp_path):
    with pytest.raises(InputError, match="Leave out input_tokens"):
        dsv41sim.plan(trace=write_trace(tmp_path / "t.csv", [0]), input_tokens=5)
