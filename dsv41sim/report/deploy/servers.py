"""What all three forms share: the processes to start, and their router."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.deploy import BLOCK_PORTS, Address, RouterCommand, Served
from dsv41sim.engines.flags import Settings
from dsv41sim.engines.launch import arguments, as_text
from dsv41sim.engines.routers import Pools, front_pool
from dsv41sim.memory.budget import memory
from dsv41sim.memory.host import host_need
from dsv41sim.planning.fleet import Fleet
from dsv41sim.readers.launch.server import LABEL_PREFIX, LABELLED_FIELDS
from dsv41sim.report.launch import EVERY_INTERFACE, launch_settings
from dsv41sim.spec.gpu import GIB, gpu_names

ROUTER_PORT, METRICS_PORT, FIRST_PORT = 8000, 8001, 8100
START_S = 3600  # allowed for a download, the weights, compiling and graph capture
ROUTER_IMAGE = "python:3.12.8-slim-bookworm"
CACHE_FOLDER = "/root/.cache"  # downloaded weights and compiled kernels
TOKEN_VARIABLE = "HF_TOKEN"
LEAST_SHM_GIB = 32  # it is a cap, and costs nothing until it is used
TOKEN_CHARACTERS, LEAST_TREE_CHARACTERS = 4, 2**26
LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Process:
    """One node's part of a replica."""

    deployment: Deployment
    replica: int
    node_rank: int
    machine: int
    gpu_ids: range
    port: int

    @property
    def name(self) -> str:
        return f"{pool_name(self.deployment)}-{self.replica}"


def processes(pools: Sequence[Deployment], fleet: Fleet) -> list[Process]:
    return [
        Process(pools[pool], replica, node_rank, machine, gpu_ids, FIRST_PORT + BLOCK_PORTS * place)
        for machine, slots in enumerate(fleet.slots)
        for place, (pool, replica, node_rank, gpu_ids) in enumerate(slots)
    ]


def pool_name(pool: Deployment) -> str:
    return "server" if pool.scenario.role == "both" else pool.scenario.role


def network_settings(pool: Deployment, head: Address, node_rank: int, own_host: str, bind: str) -> Settings:
    service = pool.engine.deploy
    return service.reachable(pool, own_host, bind) | service.ports(pool, head, node_rank)


def router_command(
    pools: Sequence[Deployment],
    addresses: Callable[[Deployment], Sequence[Address]],
    bind: str,
    host_cache_gb: float = 0,
) -> RouterCommand:
    served: Pools = {pool.scenario.role: Served(pool, addresses(pool)) for pool in pools}
    front = front_pool(served).deployment
    package, words = front.engine.deploy.router(served)
    workers = front.ranks if front.scenario.router == "prefix_aware" else front.replicas
    own = {
        "--max-tree-size": max(remembered_characters(pools, host_cache_gb) // workers, LEAST_TREE_CHARACTERS),
        "--host": bind,
        "--port": ROUTER_PORT,
        "--prometheus-host": LOOPBACK,
        "--prometheus-port": METRICS_PORT,
        "--worker-startup-timeout-secs": START_S,
    }
    return RouterCommand(package, [*words, *arguments(own)])


def remembered_characters(pools: Sequence[Deployment], host_cache_gb: float) -> int:
    """The prompts that the caches hold. By default a router forgets where they are long before that."""
    front = next(pool for pool in pools if pool.scenario.role in ("both", "prefill"))
    found = memory(front)
    tier_tokens = front.replicas * host_cache_gb * 1e9 / found.pool.bytes_per_position
    return round(TOKEN_CHARACTERS * (front.ranks * found.kv_tokens + tier_tokens))


def router_entrypoint(router: RouterCommand) -> list[str]:
    """It installs the router, then runs the words that follow as they stand."""
    return ["sh", "-c", f'pip install --no-cache-dir {router.package} && exec "$@"', "router"]


def health_check(port: int) -> list[str]:
    """Every image here has Python, and not every one has curl."""
    return ["python3", "-c", f"import urllib.request as r; r.urlopen('http://{LOOPBACK}:{port}/health')"]


def variables(settings: Settings) -> dict[str, str]:
    return {name: as_text(value) for name, value in settings.items() if not name.startswith("-")}


def weights_folder(pool: Deployment) -> str | None:
    """The checkpoint's folder, if it is not a name on Hugging Face. It is mounted at the same path."""
    name = launch_settings(pool)[model_flag(pool)]
    return os.path.abspath(name) if os.path.isdir(name) or os.path.isabs(name) else None


def model_flag(pool: Deployment) -> str:
    return next(flag.name for flag in pool.engine.flags if flag.field == "model")


def container_settings(
    pool: Deployment, head: Address, node_rank: int, own_host: str, host_cache_gb: float
) -> Settings:
    settings = launch_settings(pool, host_cache_gb)
    settings |= network_settings(pool, head, node_rank, own_host, EVERY_INTERFACE)
    return settings | ({model_flag(pool): folder} if (folder := weights_folder(pool)) else {})


def ram_gib(pool: Deployment, host_cache_gb: float) -> int:
    return ceil(host_need(pool, host_cache_gb).peak_bytes / GIB)


def shm_gib(pool: Deployment, host_cache_gb: float) -> int:
    return ceil(host_need(pool, host_cache_gb).shm_bytes / GIB) + LEAST_SHM_GIB


def needs_rdma(pool: Deployment) -> bool:
    return pool.nodes > 1 or pool.scenario.role != "both"


def planned_labels(pool: Deployment) -> dict[str, str]:
    """What the plan rests on and no flag says, so that `--command` can read it back."""
    values = {name: getattr(pool.scenario, name) for name in LABELLED_FIELDS}
    if pool.scenario.gpu not in gpu_names():
        del values["gpu"]
    return {LABEL_PREFIX + name: str(value) for name, value in values.items() if value}
