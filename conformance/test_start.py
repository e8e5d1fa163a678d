"""What we say of a server's start is what the engine does, on seeded random scenarios."""

from contextlib import suppress

import pytest

import dsv41sim
from conformance import client
from conformance.scenarios import PAIRS, PER_PAIR, scenarios, typed_command
from conformance.starts import AMPLE_KV_BYTES, CHECKS, Start


@pytest.fixture(scope="module", params=PAIRS, ids="-".join)
def starts(request):
    return [Start(fields) for fields in scenarios(*request.param)]


def test_the_scenarios_are_worth_checking(starts):
    """SGLang starts only one in five on the two GPUs with least memory."""
    assert sum(start.starts for start in starts) >= len(starts) / 6


def test_a_thousand_commands_start():
    count = 0
    for fields in (fields for pair in PAIRS for fields in scenarios(*pair)):
        with suppress(dsv41sim.InputError):
            count += dsv41sim.fit(**fields).fits
    assert count >= 1000 or PER_PAIR < 120


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_we_agree(starts, check):
    reports = []
    for start in starts:
        if found := list(check(start)):
            words = " ".join(f"{name}={value}" for name, value in start.fields.items())
            reports.append("\n    ".join([words, start.command, *found]))
    if reports:
        pytest.fail(
            "\n".join([f"{len(reports)} of {len(starts)} scenarios disagree", *reports]), pytrace=False
        )


@pytest.mark.parametrize("redundant", [0, 6])
@pytest.mark.parametrize("drafts", [0, 5])
@pytest.mark.parametrize("backend", ["flashinfer_trtllm", "deep_gemm_mega_moe"])
def test_uneven_shares_of_experts(backend, drafts, redundant):
    """Six ranks divide the model's experts and not the drafter's. Random scenarios seldom come here."""
    fields = {"moe_backend": backend, "draft_tokens": drafts, "redundant_experts": redundant}
    start = Start({"engine": "vllm", "gpu": "b200", "dp": 6, "ep": 6} | fields)
    assert not [found for check in CHECKS for found in check(start)]


@pytest.mark.parametrize(("tp", "dp"), [(1, 9), (1, 20), (4, 3), (4, 5), (2, 10)])
def test_replicas_that_do_not_fill_their_nodes(tp, dp):
    command = dsv41sim.fit(gpu="b200", tp=tp, dp=dp).command
    assert "refused" not in client.start("vllm", "b200", command, AMPLE_KV_BYTES)
    fewest = typed_command({"engine": "vllm", "gpu": "b200", "tp": tp, "dp": dp, "ep": tp * dp})
    assert "nnodes" in client.start("vllm", "b200", fewest, AMPLE_KV_BYTES)["refused"]


@pytest.mark.parametrize("gpu", ["h200", "b200"])
@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_planned_commands_start(engine, gpu):
    commands = set()
    for workload, load in [("chat", 2000), ("coding-agent", 512), ("long-document", 64)]:
        plan = dsv41sim.plan(engine=engine, gpu=gpu, workload=workload, concurrency=load, max_tpot_ms=30)
        commands |= {command for option in plan.to_dict()["options"] for command in option["commands"]}
    servers = sorted(command for command in commands if f"{engine} serve " in command)
    answers = {command: client.start(engine, gpu, command, AMPLE_KV_BYTES) for command in servers}
    assert answers
    assert not {command: answer["refused"] for command, answer in answers.items() if "refused" in answer}
