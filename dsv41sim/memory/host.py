"""The RAM that a replica takes on each of its nodes, and whether a node has it."""

from math import ceil, inf, log2
from typing import NamedTuple

from dsv41sim.engines.base import Deployment
from dsv41sim.memory.offload import placed_weights
from dsv41sim.memory.weights import engram_table_bytes, host_copies
from dsv41sim.spec.gpu import GIB, Gpu

# Allowances, not measurements.
SYSTEM_BYTES = 8 * GIB  # of a node: its kernel, its daemons and the router
WORKER_BYTES = 4 * GIB  # of each GPU's process: Python, the CUDA libraries and staging buffers
SHM_BYTES = 1 * GIB  # of /dev/shm, for each GPU's message queues and collectives
STREAMED_BYTES = 4 * GIB  # of the checkpoint, that a worker holds while it loads one file after another


class HostNeed(NamedTuple):
    """Bytes of one replica on the fullest of its nodes."""

    engram_bytes: int  # as allocated, which can be more than the tables' size
    offloaded_bytes: int
    kv_tier_bytes: int
    process_bytes: int
    loading_bytes: int  # given back before the KV tier is allocated
    shm_bytes: int  # the part of the above that may lie in /dev/shm

    @property
    def serving_bytes(self) -> int:
        return self.engram_bytes + self.offloaded_bytes + self.kv_tier_bytes + self.process_bytes

    @property
    def peak_bytes(self) -> int:
        return self.serving_bytes + max(0, self.loading_bytes - self.kv_tier_bytes)


def host_need(deployment: Deployment, host_cache_gb: float = 0) -> HostNeed:
    """`host_cache_gb` is the replica's KV tier, which a pool that never prefills does without."""
    weights, offloaded_bytes = placed_weights(deployment)
    gpus, nodes = deployment.gpus_on_node, deployment.nodes
    engram_bytes, is_shared = _engram(deployment)
    loading_bytes: float = gpus * STREAMED_BYTES
    if deployment.engine.holds_weights_while_loading and deployment.model.architecture == "v4.1":
        tables_bytes = engram_table_bytes(deployment.model) if engram_bytes else 0
        loading_bytes = gpus * sum(weights.values()) + tables_bytes
    tier_bytes = round(host_cache_gb * 1e9 * kv_tier_copies(deployment) / nodes) if host_cache_gb else 0
    return HostNeed(
        engram_bytes=engram_bytes,
        offloaded_bytes=round(gpus * offloaded_bytes),
        kv_tier_bytes=tier_bytes,
        process_bytes=gpus * (WORKER_BYTES + SHM_BYTES),
        loading_bytes=round(loading_bytes),
        shm_bytes=gpus * SHM_BYTES + (engram_bytes if is_shared else 0) + tier_bytes,
    )


def kv_tier_copies(deployment: Deployment) -> int:
    """Bytes of RAM for each byte of prefixes in the tier."""
    if deployment.scenario.role not in ("both", "prefill"):
        return 0
    return deployment.engine.deploy.kv_tier_copies(deployment) if deployment.engine.has_server else 1


def _engram(deployment: Deployment) -> tuple[int, bool]:
    """The bytes on one node, and whether its attention ranks share them through /dev/shm."""
    model, layout, engine = deployment.model, deployment.layout, deployment.engine
    copies = host_copies(deployment)
    if not copies or not model.engram_layer_ids:
        return 0, False
    size = copies * engram_table_bytes(model) / ceil(deployment.nodes / layout.pp)  # one stage may have all
    is_shared = engine.engram_in_shm and copies < layout.dp
    if not is_shared and deployment.gpu.generation in engine.rounds_pinned_tables:
        shards = [rows * model.engram_head_dim / layout.tp for rows in model.engram_num_embeddings]
        size *= sum(2 ** ceil(log2(values)) for values in shards) / sum(shards)
    return round(size), is_shared


def room_bytes(gpu: Gpu, gpus: int | None = None) -> float:
    """RAM for servers on a node, or on a machine with `gpus` of its GPUs and their share of its RAM.

    Only a `host_gb` that was given is a limit.
    """
    return expected_room_bytes(gpu, gpus) if gpu.host_gb else inf


def expected_room_bytes(gpu: Gpu, gpus: int | None = None) -> float:
    """The same, with a usual node's RAM where none was given."""
    if gpu.expected_host_gb is None or gpu.unified_memory:
        return inf
    return gpu.expected_host_gb * GIB * (gpus or gpu.node_gpus) / gpu.node_gpus - SYSTEM_BYTES


def replicas_on_node(deployment: Deployment) -> int:
    """On the fullest node, where the deployment's GPUs fill one node after another."""
    return min(deployment.replicas, max(1, deployment.gpu.node_gpus // deployment.layout.gpus))


def host_warning(deployment: Deployment, host_cache_gb: float = 0) -> str | None:
    """How the fullest node could still run out, where `host_failure` lets its replicas start in turn."""
    gpu, need = deployment.gpu, host_need(deployment, host_cache_gb)
    peak_bytes = replicas_on_node(deployment) * need.peak_bytes
    if peak_bytes <= expected_room_bytes(gpu):
        return None
    if gpu.host_gb:
        return "A node's replicas would run out of host RAM if they loaded at once. Start them one at a time."
    return (
        f"A node needs up to {(peak_bytes + SYSTEM_BYTES) / GIB:,.0f} GiB of host RAM, and a usual one has "
        f"{gpu.usual_host_gb:,.0f}. Give host_gb to check yours."
    )


def host_failure(
    deployment: Deployment, replicas: int = 1, host_cache_gb: float = 0, in_turn: bool = False
) -> str | None:
    """Why a node cannot start so many replicas, loading all at once or `in_turn`."""
    need, room = host_need(deployment, host_cache_gb), room_bytes(deployment.gpu)
    loading_bytes = (1 if in_turn else replicas) * (need.peak_bytes - need.serving_bytes)
    if replicas * need.serving_bytes + loading_bytes <= room:
        return None
    parts = {
        "pinned for Engram": replicas * need.engram_bytes,
        "of offloaded weights": replicas * need.offloaded_bytes,
        "of KV tier": replicas * need.kv_tier_bytes,
        "more while loading": loading_bytes,
        "for the processes and the system": replicas * need.process_bytes + SYSTEM_BYTES,
    }
    listed = ", ".join(f"{size / GIB:,.0f} {name}" for name, size in parts.items() if size)
    held = int(max(room, 0) // need.peak_bytes)
    way_out = f"Put at most {held} on a node, or give" if held else "Give"
    subject = f"A node with {replicas} replicas" if replicas > 1 else "A node"
    return (
        f"{subject} needs {sum(parts.values()) / GIB:,.0f} GiB of host RAM ({listed}), and has "
        f"{deployment.gpu.host_gb:,.0f}. {way_out} host_gb if yours has more."
    )
