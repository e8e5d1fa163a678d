import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsv41sim.ledger import flops
from dsv41sim.ledger.operators import operators
from dsv41sim.memory.resolve import resolve
from dsv41sim.readers.config import model_names
from dsv41sim.spec.gpu import gpu_names
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing.batch import Batch
from dsv41sim.timing.step import StepModel

LAYOUTS = [
    {"tp": 1},
    {"tp": 4},
    {"tp": 8, "ep": 8},
    {"tp": 1, "dp": 8},
    {"tp": 2, "dp": 16},
    {"tp": 2, "pp": 2},
]


@st.composite
def deployments(draw):
    model = draw(st.sampled_from(model_names()))
    dense = model == "deepseek-v1"
    return resolve(
        Scenario(
            model=model,
            gpu=draw(st.sampled_from(gpu_names())),
            draft_tokens=0 if dense else draw(st.sampled_from([0, 1, 5])),
            verify=draw(st.sampled_from(["fixed", "adaptive"])),
            routing=draw(st.sampled_from(["real", "uniform"])),
            **draw(st.sampled_from(LAYOUTS[:2] if dense else LAYOUTS)),
        )
    )


def steps_of(**fields):
    return StepModel(resolve(Scenario(**fields)))


@given(deployments())
def test_step_time_never_falls_with_more_context_or_requests(deployment):
    requests, contexts = np.geomspace(1, 2048, 60)[:, None], np.geomspace(1, 2**20, 30)
    steps = StepModel(deployment)
    for batch in (
        Batch(requests, contexts),
        Batch(prefill_tokens=16 * requests, prefill_past_tokens=contexts),
    ):
        times_ms = steps.step_ms(batch)
        assert (np.diff(times_ms, axis=0) >= -1e-9).all()
        assert (np.diff(times_ms, axis=1) >= -1e-9).all()


@given(deployments(), st.integers(1, 512), st.integers(1, 4000))
def test_no_step_beats_the_datasheet(deployment, requests, tokens):
    model, gpu, layout = deployment.model, deployment.gpu, deployment.layout
    ops, steps = operators(model, deployment.formats), StepModel(deployment)
    for batch, spans, count in (
        (Batch(requests, tokens), flops.decode_spans(model, tokens), requests),
        (Batch(prefill_tokens=tokens), flops.prefill_spans(model, tokens), 1),
    ):
        work = flops.work(ops, spans)
        compute_s = count * sum(item.flops / gpu.peak_flops(item.operator.precision) for item in work)
        weights_s = sum(item.weight_bytes for item in work if item.operator.family != "moe") / (
            1e9 * gpu.hbm_gb_s
        )
        assert steps.step_ms(batch) >= 1e3 * max(compute_s, weights_s) / (layout.tp * layout.pp)


def test_many_deployments_at_once_equal_each_alone():
    fields = [{"tp": 4}, {"dp": 8, "draft_tokens": 5}, {"model": "v3", "tp": 8}, {"model": "v4-pro", "tp": 8}]
    together = StepModel([resolve(Scenario(**each)) for each in fields])
    batch = Batch(24, 9000, prefill_tokens=700)
    assert together.step_ms(batch) == pytest.approx([steps_of(**each).step_ms(batch) for each in fields])


def test_tp_replicates_the_indexer():
    batch = Batch(prefill_tokens=8192, prefill_past_tokens=900_000)
    narrow, wide = (steps_of(tp=tp).breakdown_ms(batch) for tp in (2, 8))
    assert wide["indexer"] == pytest.approx(narrow["indexer"])
    assert wide["experts"] < 0.75 * narrow["experts"]


def test_real_routing_reads_fewer_experts_than_uniform():
    real, uniform = (
        steps_of(tp=4, routing=routing).breakdown_ms(Batch(64, 1000)) for routing in ("real", "uniform")
    )
    assert real["experts"] < 0.9 * uniform["experts"]


@pytest.mark.parametrize(
    "slower",
    [
        {"overrides": {"index_topk": 4096}},
        {"overrides": {"moe_intermediate_size": 4608}},
        {"overrides": {"candidate_source_layer_id": -1}},
        {"expert_dtype": "fp8"},
        {"engram": "disk"},
        {"max_graph_tokens": 0},
    ],
)
def test_settings_reach_the_step_time(slower):
    batch = Batch(64, 200_000)
    assert steps_of(tp=8, **slower).step_ms(batch) > 1.01 * steps_of(tp=8).step_ms(batch)


def test_bounded_replay_nearly_halves_prefill():
    on, off = (
        steps_of(dp=4, bounded_replay=flag).step_ms(Batch(prefill_tokens=16384)) for flag in (True, False)
    )
    assert 1.7 < off / on < 2.1
