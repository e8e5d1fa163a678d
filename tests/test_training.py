import json

import pytest

import dsv41sim
from dsv41sim import InputError


def test_the_reported_run(cli):
    result = json.loads(cli("training", "--json").stdout)
    assert round(result["steps"]) == 447_316
    assert [stage["from_tokens"] for stage in result["stages"]] == [0, 201.2e9, 28e12, 34e12]
    assert [stage["context"] for stage in result["stages"]] == [2**16] * 3 + [2**20]
    assert {"utilisation", "n_gpus"} <= result["assumptions"].keys()
    assert "tokens" not in result["assumptions"]


def test_short_documents_cost_six_flops_for_each_active_weight():
    result = dsv41sim.training(document_tokens=8, gpu="h100", utilisation=0.5)
    assert result.flops == pytest.approx(6 * dsv41sim.model().active_params_decode * 45e12, rel=0.01)
    assert result.gpu_hours == pytest.approx(result.flops / (0.5 * 989e12) / 3600)
    assert "utilisation" not in result.assumptions


def test_families_cover_the_model_but_for_its_drafter():
    described, families = dsv41sim.model(), dsv41sim.training().families
    assert (
        sum(each.params for each in families) == described.total_params - described.params_by_group["drafter"]
    )
    optimizers = {each.name: each.optimizer for each in families}
    assert optimizers["Engram tables"] == optimizers["embedding and head"] == "sinkhorn"
    assert (optimizers["routed experts"], optimizers["norms and biases"]) == ("muon", "adamw")


@pytest.mark.parametrize(
    ("zero", "bytes_each"), [(0, (2, 4, 8)), (1, (2, 4, 1)), (2, (2, 0.5, 1)), (3, (0.25, 0.5, 1))]
)
def test_each_stage_shards_one_more_thing_over_eight_replicas(zero, bytes_each):
    experts = dsv41sim.training(zero=zero, n_gpus=256, pp=4, ep=8).families[0]
    found = (experts.weight_bytes, experts.gradient_bytes, experts.optimizer_bytes)
    assert found == pytest.approx([size * experts.params / 32 for size in bytes_each])


def test_loading_hides_when_a_token_loads_sooner_than_it_trains():
    result = dsv41sim.training(tokens="1T")
    seconds_a_token = 3600 * result.gpu_hours / 1e12
    even_gb_s = result.image_loading.bytes_per_token / seconds_a_token / 1e9
    for factor in (0.99, 1.01):
        assert dsv41sim.training(storage_gb_s=factor * even_gb_s).image_loading.hidden == (factor > 1)
    assert dsv41sim.training("deepseek-v3").image_loading is None


def test_an_unset_layout_suits_the_gpus_and_too_few_are_a_no(cli):
    run = cli("training", "--n-gpus", 8, "--json")
    assumed = json.loads(run.stdout)["assumptions"]
    assert run.exit_code == 1 and [assumed[key] for key in ("pp", "ep", "engram_ranks")] == [1, 8, 8]


@pytest.mark.parametrize(
    "fields",
    [{"utilisation": 35}, {"n_gpus": 100, "ep": 8}, {"ep": 256}, {"pp": 64}, {"zero": 4}, {"token": 1}],
)
def test_refusals(fields):
    with pytest.raises(InputError, match=next(iter(fields))):
        dsv41sim.training(**fields)
