"""The engines accept every server in our deployment files, with the settings that were planned."""

import shlex

import pytest
import yaml

from conformance import client
from conformance.pools import random_pools
from dsv41sim.memory.budget import memory
from dsv41sim.report.deploy.files import deployment_files

SEEDS = range(6)
_SETTINGS = ("mem_fraction", "max_context", "max_batched_tokens", "max_requests", "draft_tokens")


def commands(pools, host_cache_gb):
    """Each kind of pod's role and command. All their addresses become loopback."""
    for manifest in yaml.safe_load_all(deployment_files(pools, host_cache_gb)["kubernetes.yaml"]):
        if manifest["kind"] == "StatefulSet":
            name = manifest["spec"]["serviceName"]
            container = manifest["spec"]["template"]["spec"]["containers"][0]
            variables = [f"{each['name']}={each['value']}" for each in container["env"] if "value" in each]
            line = shlex.join([*variables, *container["command"], *container["args"]])
            for host in ("$(POD_IP)", f"{name}-$(REPLICA).{name}", "0.0.0.0"):
                line = line.replace(host, "127.0.0.1")
            yield name.partition("-")[2].replace("server", "both"), line


@pytest.mark.parametrize("host_cache_gb", [0, 64])
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_deployed_servers_start_as_planned(engine, seed, host_cache_gb):
    pools = {pool.scenario.role: pool for pool in random_pools(seed, engine, "b200")}
    for role, line in commands(list(pools.values()), host_cache_gb):
        found = memory(pools[role])
        answer = client.start(engine, "b200", line, found.kv_bytes)
        assert "refused" not in answer, f"{line}\n{answer['refused']}"
        assert {name: answer[name] for name in _SETTINGS} == pools[role].scenario.model_dump(
            include=set(_SETTINGS)
        )
        assert answer["kv_tokens"] == found.kv_tokens
