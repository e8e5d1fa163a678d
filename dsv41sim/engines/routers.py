"""The commands of the two released routers. Either may stand before more than one engine."""

import json
from collections.abc import Mapping
from dataclasses import replace

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.deploy import BOOTSTRAP, IMAGE_TRANSFER, RouterCommand, Served
from dsv41sim.engines.launch import Template
from dsv41sim.engines.scheduling import CacheAwareRouter

Pools = Mapping[str, Served[Deployment]]  # by role

VLLM_ROUTER, SGLANG_ROUTER = "vllm-router==0.2.0", "sglang-router==0.3.2"


def front_pool(pools: Pools) -> Served[Deployment]:
    """The pool that takes the prompts. Its `router` field is the deployment's."""
    return pools.get("both") or pools["prefill"]


def vllm_router(pools: Pools) -> RouterCommand:
    """It names an attention rank in the header X-Data-Parallel-Rank."""
    name, router = _assumed(pools)
    words = replace(router, program="vllm-router").replica_command.split()
    if policy := {"round_robin": "round_robin", "least_loaded": "least_load"}.get(name):
        words = [words[0], "--policy", policy]
    ranks = 1 if name == "engine" else max(map(_schedulers, pools.values()))
    if ranks > 1:
        words += ["--intra-node-data-parallel-size", str(ranks)]
    if "both" in pools:
        words += ["--worker-urls", *_urls(pools["both"], ranks)]
    else:
        words.append("--vllm-pd-disaggregation")
        if name != "engine":
            words += ["--decode-policy", "least_load"]
        for role in ("prefill", "decode"):
            words += [word for url in _urls(pools[role], ranks) for word in (f"--{role}", url)]
    if "vision" in pools:
        words += ["--epd-config", _encoders(pools, ranks)]
    return RouterCommand(VLLM_ROUTER, words)


def sglang_router(pools: Pools) -> RouterCommand:
    """It picks the replica, and leaves the rank to the engine."""
    name, router = _assumed(pools)
    if name == "least_loaded":  # it has no such policy, but takes that worker where no match is enough
        router = replace(router, min_match_share=1.0)
    words = router.replica_command.split()
    if name == "round_robin":
        words = [*router.program.split(), "--policy", "round_robin"]
    if "both" in pools:
        return RouterCommand(SGLANG_ROUTER, [*words, "--worker-urls", *_urls(pools["both"], 1)])
    words.append("--pd-disaggregation")
    if name != "engine":  # its nearest to the least loaded, which takes two workers or more
        words += ["--decode-policy", "power_of_two" if pools["decode"].addresses[1:] else "round_robin"]
    for address in pools["prefill"].addresses:
        words += ["--prefill", address.url, str(address.port + BOOTSTRAP)]
    words += [word for url in _urls(pools["decode"], 1) for word in ("--decode", url)]
    return RouterCommand(SGLANG_ROUTER, words)


def _assumed(pools: Pools) -> tuple[str, CacheAwareRouter]:
    """The routing that a replay takes, and the thresholds."""
    front = front_pool(pools).deployment
    return front.scenario.router or "engine", front.engine.scheduling(front).router


def _schedulers(pool: Served[Deployment]) -> int:
    """Attention ranks that share each prompt count as one."""
    return max(1, pool.deployment.layout.dp // pool.deployment.layout.cp)


def _urls(pool: Served[Deployment], ranks: int) -> list[str]:
    """The router takes each address for `ranks` ranks, so those of a narrower pool are listed one by one."""
    if _schedulers(pool) >= ranks:
        return [address.url for address in pool.addresses]
    own = range(_schedulers(pool))
    return [address.at(0, "http://", f"@{rank}") for address in pool.addresses for rank in own]


def _encoders(pools: Pools, ranks: int) -> str:
    """The vision servers, and where each prefill worker takes their output."""
    front = front_pool(pools)
    suffixes = [f"@{rank}" for rank in range(_schedulers(front))] if ranks > 1 else [""]
    consumers = {
        address.url + suffix: address.at(IMAGE_TRANSFER + rank * front.deployment.layout.tp, "tcp://")
        for address in front.addresses
        for rank, suffix in enumerate(suffixes)
    }
    config = {"encoder_urls": _urls(pools["vision"], 1), "consumer_zmq_addrs": consumers}
    text = json.dumps(config, separators=(",", ":"))
    return Template(text) if isinstance(front.addresses[0].host, Template) else text
