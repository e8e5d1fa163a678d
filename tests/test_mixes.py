import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsv41sim import InputError, estimate, plan, simulate
from dsv41sim.simulation.experiment import Experiment
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import generated_traffic
from dsv41sim.spec.workload import workload_parts

MIX = "chat:0.7,long-document:0.3"


@settings(max_examples=10)
@given(st.floats(0.1, 0.9), st.sampled_from([{"request_rate": 5}, {"concurrency": 40}, {"users": 40}]))
def test_shares_are_of_requests_all_through_the_run(share, load):
    traffic = generated_traffic(Scenario(workload=f"chat:{share},coding-agent:{1 - share}", **load))
    trace = Experiment((), traffic, requests=4000).trace
    for half in np.array_split(trace.workload, 2):
        assert (half == 0).mean() == pytest.approx(share, abs=0.06)
    assert (
        trace.input_tokens[trace.workload == 0].max() < 3000 < trace.input_tokens[trace.workload == 1].min()
    )


@pytest.mark.parametrize("text", ["chat:7,long-document:3", " Chat: 70% , Long_Document: 30% "])
def test_a_mix_as_people_write_it(text):
    assert workload_parts(text) == pytest.approx(workload_parts(MIX))


def test_each_workload_has_its_own_limits_and_results():
    fields = {"workload": MIX, "tp": 4, "request_rate": 0.5, "requests": 500}
    parts = simulate(**fields).by_workload
    chat_ms, document_ms = (1.5 * parts[name].ttft_ms.p90 for name in ("chat", "long-document"))
    assert parts["chat"].ttft_ms.p50 < parts["long-document"].ttft_ms.p50 / 5
    assert simulate(**fields, max_ttft_ms={"chat": chat_ms, "long-document": document_ms}).ok
    missed = simulate(
        **fields, max_ttft_ms=f"{document_ms},long-document:{parts['long-document'].ttft_ms.p50}"
    )
    assert not missed.ok and missed.by_workload["chat"].within_limits > 0.9
    assert missed.by_workload["long-document"].within_limits == pytest.approx(0.5, abs=0.02)
    assert "% of long-document requests" in str(missed)


def test_a_tight_limit_on_one_workload_makes_a_dearer_plan():
    fields = {"gpu": "b200", "engine": "vllm", "workload": MIX, "request_rate": 1, "top": 1, "margin": False}
    loose = plan(**fields, max_ttft_ms=60_000).options[0]
    limit_ms = loose.replay.by_workload["chat"].ttft_ms.p90 / 3
    tight = plan(**fields, max_ttft_ms=f"chat:{limit_ms},60000").options[0]
    assert tight.usd_per_hour > loose.usd_per_hour
    assert tight.replay.by_workload["chat"].ttft_ms.p90 <= limit_ms


def test_estimate_takes_the_mean_request():
    assert estimate(workload=MIX).scenario.input_tokens == round(0.7 * 2048 + 0.3 * 131_072)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"workload": "chat,reasoning"}, "no positive number"),
        ({"workload": "chat:1,chat:2"}, "twice"),
        ({"workload": "chat:1,2"}, "without a name"),
        ({"workload": "chat:1,nonesuch:1"}, "nonesuch"),
        ({"workload": MIX, "input_tokens": 5000}, "from its workloads"),
        ({"workload": MIX, "max_ttft_ms": "reasoning:100"}, "no part of a mix"),
        ({"workload": "chat", "max_ttft_ms": "chat:100"}, "no part of a mix"),
    ],
)
def test_bad_mixes(fields, message):
    with pytest.raises(InputError, match=message):
        simulate(**fields)
