"""A compose file for one machine. Its servers share a private network, and only the router has a port."""

from collections.abc import Sequence
from typing import Any

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.deploy import Address
from dsv41sim.engines.launch import arguments
from dsv41sim.planning.fleet import Fleet
from dsv41sim.report.deploy import servers
from dsv41sim.report.deploy.servers import ROUTER_PORT, Process
from dsv41sim.report.launch import EVERY_INTERFACE

HEADER = f"""\
# Start with: docker compose up --detach
# The router asks for no key, and answers on 127.0.0.1:{ROUTER_PORT}. ROUTER_ADDRESS sets another address.
"""
SUBNET = "172.30.41"  # KV transfer binds to an address, and takes no name for one
FIRST_HOST = 10


def compose(pools: Sequence[Deployment], fleet: Fleet, host_cache_gb: float) -> dict[str, Any]:
    found = servers.processes(pools, fleet)
    is_split = len(pools) > 1
    hosts = {
        each.name: f"{SUBNET}.{FIRST_HOST + number}" if is_split else each.name
        for number, each in enumerate(found)
    }
    router = servers.router_command(
        pools,
        lambda pool: [Address(hosts[each.name], each.port) for each in found if each.deployment is pool],
        EVERY_INTERFACE,
        host_cache_gb,
    )
    services = {each.name: _service(each, hosts[each.name], host_cache_gb) for each in found}
    services["router"] = {
        "image": servers.ROUTER_IMAGE,
        "entrypoint": _literal(servers.router_entrypoint(router)),
        "command": _literal(router.words),
        "ports": [f"${{ROUTER_ADDRESS:-{servers.LOOPBACK}}}:{ROUTER_PORT}:{ROUTER_PORT}"],
        "depends_on": {name: {"condition": "service_healthy"} for name in hosts},
        "healthcheck": _health_check(ROUTER_PORT),
        "ulimits": {"nofile": 65536},
        "restart": "unless-stopped",
    }
    document: dict[str, Any] = {"name": "dsv41sim", "services": services, "volumes": {"cache": {}}}
    if is_split:
        document["networks"] = {"default": {"ipam": {"config": [{"subnet": f"{SUBNET}.0/24"}]}}}
    return document


def _service(process: Process, host: str, host_cache_gb: float) -> dict[str, Any]:
    pool = process.deployment
    settings = servers.container_settings(pool, Address(host, process.port), 0, host, host_cache_gb)
    gpu_ids = list(map(str, process.gpu_ids))
    service: dict[str, Any] = {
        "image": pool.engine.deploy.image(pool),
        "labels": servers.planned_labels(pool),
        "entrypoint": pool.engine.launch.syntax.program.split(),
        "command": _literal(arguments(settings)),
        "environment": servers.variables(settings) | {servers.TOKEN_VARIABLE: None},  # passed on, if set
        "volumes": [f"cache:{servers.CACHE_FOLDER}"],
        "shm_size": f"{servers.shm_gib(pool, host_cache_gb)}g",
        "ulimits": {"memlock": -1, "nofile": 65536},
        "deploy": {"resources": {"reservations": {"memory": f"{servers.ram_gib(pool, host_cache_gb)}g"}}},
        "healthcheck": _health_check(process.port),
        "restart": "unless-stopped",
    }
    if folder := servers.weights_folder(pool):
        path = _literal([folder])[0]
        service["volumes"].append({"type": "bind", "source": path, "target": path, "read_only": True})
    if pool.gpu.is_amd:
        service |= {"devices": ["/dev/kfd", "/dev/dri"], "group_add": ["video"]}
        service["environment"]["HIP_VISIBLE_DEVICES"] = ",".join(gpu_ids)
    else:
        devices = [{"driver": "nvidia", "device_ids": gpu_ids, "capabilities": ["gpu"]}]
        service["deploy"]["resources"]["reservations"]["devices"] = devices
    if servers.needs_rdma(pool):
        service["devices"] = [*service.get("devices", []), "/dev/infiniband"]
        service["networks"] = {"default": {"ipv4_address": host}}
    return service


def _health_check(port: int) -> dict[str, Any]:
    test = ["CMD", *servers.health_check(port)]
    return {"test": test, "interval": "15s", "timeout": "30s", "start_period": f"{servers.START_S}s"}


def _literal(words: Sequence[str]) -> list[str]:
    """Compose would fill in variables after a single `$`."""
    return [word.replace("$", "$$") for word in words]
