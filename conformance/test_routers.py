"""The real routers take our arguments, and keep conversations together as often as our model of them."""

import asyncio
from random import Random

import pytest

from conformance.stubs import LOOPBACK, Stubs, free_port, router
from dsv41sim import Scenario
from dsv41sim.engines.deploy import Address
from dsv41sim.memory.resolve import resolve
from dsv41sim.report.deploy.servers import router_command
from dsv41sim.simulation.routing import Router
from dsv41sim.simulation.scheduler.request import Request

POINTS = 5
TURNS = 6
WAIT_S = 10
# Conversations, then the words of the shared system prompt, of a first turn, and of each later one.
TRAFFIC = {"agents": (64, 200, 600, 80), "chat": (64, 20, 60, 90), "crowd": (160, 400, 40, 30)}
CASES = [
    ("vllm", 4, 2, "prefix_aware", "agents"),
    ("vllm", 4, 2, "prefix_aware", "chat"),
    ("vllm", 4, 1, "prefix_aware", "crowd"),
    ("vllm", 1, 4, "engine", "agents"),
    ("vllm", 4, 2, "least_loaded", "crowd"),  # it breaks ties at random, so this needs many turns
    ("vllm", 4, 2, "round_robin", "chat"),
    ("sglang", 4, 2, "prefix_aware", "agents"),
    ("sglang", 1, 8, "prefix_aware", "agents"),
    ("sglang", 1, 8, "engine", "chat"),
    ("sglang", 1, 4, "engine", "crowd"),
    ("sglang", 1, 8, "least_loaded", "chat"),
    ("sglang", 1, 8, "round_robin", "chat"),
]


def pool(engine, dp, replicas, **fields):
    tp = 1 if dp > 1 else 4
    return resolve(Scenario(engine=engine, tp=tp, dp=dp, n_gpus=tp * dp * replicas, **fields))


def our_words(pools, stubs):
    """The plan's router command, with nothing changed but its own two ports."""
    ports = iter(stubs.ports)
    addresses = {
        each.scenario.role: [Address(LOOPBACK, next(ports)) for _ in range(each.replicas)] for each in pools
    }
    words = router_command(pools, lambda each: addresses[each.scenario.role], LOOPBACK).words
    for flag in ("--port", "--prometheus-port"):
        words[words.index(flag) + 1] = str(free_port())
    return words


def events(conversations):
    """Each turn's start and then its end, as (conversation, turn, starts), in the order of time."""
    random, found = Random(0), []
    for conversation in range(conversations):
        now_s = random.uniform(0, 30)
        for turn in range(TURNS):
            end_s = now_s + random.expovariate(1 / 8)
            found += [(now_s, conversation, turn, True), (end_s, conversation, turn, False)]
            now_s = end_s + random.expovariate(1 / 3)
    return [event[1:] for event in sorted(found)]


def path(conversation, turn, sizes):
    system, first, later = sizes
    return ((0, system), (1 + conversation, first + turn * later))


def prompt(branches):
    """One word for each token. They have one length, so that characters and tokens match alike."""
    words = []
    for branch, tokens in branches:
        random = Random(branch)
        words += ["".join(random.choices("abcdefghijklmnopqrstuvwxyz", k=4)) for _ in range(tokens)]
    return " ".join(words)


def chat(text):
    return {"model": "stub", "messages": [{"role": "user", "content": text}]}


async def answer(session, text):
    async with session.post("/v1/chat/completions", json=chat(text)) as response:
        assert response.status == 200, await response.text()
        await response.read()


async def real_places(deployment, workers, traffic, folder):
    """One event at a time, so that the router sees exactly the loads that the model does."""
    stubs, places, running = Stubs(deployment.replicas, holds=True), {}, {}
    async with stubs.serving(), router(our_words([deployment], stubs), workers, folder) as session:
        for conversation, turn, starts in events(traffic[0]):
            if starts:
                task = asyncio.create_task(answer(session, prompt(path(conversation, turn, traffic[1:]))))
                call = await asyncio.wait_for(stubs.calls.get(), WAIT_S)
                places[conversation, turn], running[conversation] = (call.server, call.rank), (call, task)
            else:
                call, task = running.pop(conversation)
                call.finish.set()
                await task
    return places


def modelled_places(deployment, workers, traffic):
    policy = deployment.engine.scheduling(deployment).router
    model, places = Router(deployment.scenario.router, workers, policy), {}
    for conversation, turn, starts in events(traffic[0]):
        if starts:
            branches = path(conversation, turn, traffic[1:])
            request = Request(0, 0.0, sum(tokens for _, tokens in branches), 1, 0, branches, 0)
            places[conversation, turn] = model.route(request)
        else:
            model.leaves(places[conversation, turn])
    return places


def kept_percent(places):
    """Of the later turns, those that went where the turn before them did."""
    kept = [place == places[name, turn - 1] for (name, turn), place in places.items() if turn]
    return 100 * sum(kept) / len(kept)


@pytest.mark.parametrize(("engine", "dp", "replicas", "name", "traffic"), CASES)
def test_conversations_stay_on_one_rank_as_often(engine, dp, replicas, name, traffic, tmp_path):
    deployment, workers = pool(engine, dp, replicas, router=name), dp * replicas
    real = asyncio.run(real_places(deployment, workers, TRAFFIC[traffic], tmp_path))
    modelled = modelled_places(deployment, workers, TRAFFIC[traffic])
    print(f"kept: {kept_percent(real):.1f}% by the router, {kept_percent(modelled):.1f}% by the model")
    assert kept_percent(real) == pytest.approx(kept_percent(modelled), abs=POINTS)
    assert len(set(real.values())) == len(set(modelled.values())) == workers


async def split_calls(pools, workers, folder):
    stubs = Stubs(sum(each.replicas for each in pools), holds=False)
    async with stubs.serving(), router(our_words(pools, stubs), workers, folder) as session:
        for number in range(24):
            await answer(session, prompt([(number, 50)]))
        calls = [await asyncio.wait_for(stubs.calls.get(), WAIT_S) for _ in range(48)]
    return calls, stubs.ports


@pytest.mark.parametrize("name", ["engine", "prefix_aware", "round_robin"])
@pytest.mark.parametrize(("prefill_dp", "decode_dp"), [(1, 4), (4, 2)])
def test_vllm_router_names_only_ranks_that_split_pools_have(name, prefill_dp, decode_dp, tmp_path):
    pools = [
        pool("vllm", prefill_dp, 1, role="prefill", router=name),
        pool("vllm", decode_dp, 1, role="decode"),
    ]
    workers = 2 if name == "engine" else prefill_dp + decode_dp
    calls, _ = asyncio.run(split_calls(pools, workers, tmp_path))
    assert [call.server for call in calls] == [0, 1] * 24
    for call in calls:
        assert call.rank is None if name == "engine" else call.rank < (prefill_dp, decode_dp)[call.server]
        assert "kv_transfer_params" in call.body


def test_vllm_router_takes_a_vision_pool(tmp_path):
    roles = {"prefill": 4, "decode": 2}
    pools = [pool("vllm", dp, 1, role=role, images=1, router="prefix_aware") for role, dp in roles.items()]
    vision = resolve(Scenario(role="vision", tp=1, images=1))
    assert len(asyncio.run(split_calls([*pools, vision], 6, tmp_path))[0]) == 48


@pytest.mark.parametrize(("name", "decoders"), [("engine", 2), ("prefix_aware", 2), ("least_loaded", 1)])
def test_sglang_router_tells_both_pools_the_bootstrap_port(name, decoders, tmp_path):
    pools = [pool("sglang", 1, 1, role="prefill", router=name), pool("sglang", 4, decoders, role="decode")]
    calls, ports = asyncio.run(split_calls(pools, 1 + decoders, tmp_path))
    assert sum(call.server == 0 for call in calls) == 24
    assert {call.body["bootstrap_port"] for call in calls} == {ports[0] + 1}
