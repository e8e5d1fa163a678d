"""Kubernetes manifests of any size, made of built-in resources only.

A pool is one StatefulSet for each node rank, so pod N of each forms replica N, and each has a fixed name.
"""

import re
from collections.abc import Sequence
from math import ceil
from typing import Any

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.deploy import Address
from dsv41sim.engines.launch import Template, arguments
from dsv41sim.report.deploy import servers
from dsv41sim.report.deploy.servers import FIRST_PORT, ROUTER_PORT, pool_name
from dsv41sim.report.launch import EVERY_INTERFACE
from dsv41sim.spec.gpu import GIB

Manifest = dict[str, Any]

APP = "dsv41sim"
RDMA_RESOURCE = "rdma/ib"
HEADER = f"""\
# Start with: kubectl apply --filename kubernetes.yaml
# The router asks for no key, and answers inside the cluster at http://{APP}-router:{ROUTER_PORT}.
# If the cluster has several kinds of GPU, add a nodeSelector. If the pods ask for {RDMA_RESOURCE}, change
# that to your cluster's name for its RDMA devices.
"""
PROBE_PERIOD_S = 15
ROUTER_GIB = 2  # beside the prompts that it remembers
_POD_FIELDS = {"POD_IP": "status.podIP", "REPLICA": "metadata.labels['apps.kubernetes.io/pod-index']"}
_POD_IP, _REPLICA = Template("${POD_IP}"), "${REPLICA}"


def kubernetes(pools: Sequence[Deployment], host_cache_gb: float) -> list[Manifest]:
    manifests = [_only_from_own_pods()]
    for pool in sorted(pools, key=lambda pool: -pool.gpus_on_node):  # the largest pods find room first
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True}
        manifests.append(_service(_set_name(pool, 0), FIRST_PORT, spec))
        manifests += [_stateful_set(pool, node_rank, host_cache_gb) for node_rank in range(pool.nodes)]
    return [
        *manifests,
        _router(pools, host_cache_gb),
        _service(f"{APP}-router", ROUTER_PORT, {"type": "ClusterIP"}),
    ]


def _set_name(pool: Deployment, node_rank: int) -> str:
    return f"{APP}-{pool_name(pool)}" + (f"-node{node_rank}" if node_rank else "")


def _head_host(pool: Deployment, replica: object) -> str:
    return f"{_set_name(pool, 0)}-{replica}.{_set_name(pool, 0)}"


def _manifest(version: str, kind: str, name: str, spec: Manifest) -> Manifest:
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name, "labels": {"app": APP}},
        "spec": spec,
    }


def _service(name: str, port: int, spec: Manifest) -> Manifest:
    return _manifest("v1", "Service", name, spec | {"selector": {"set": name}, "ports": [{"port": port}]})


def _only_from_own_pods() -> Manifest:
    spec = {
        "podSelector": {"matchLabels": {"app": APP, "tier": "server"}},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [{"podSelector": {"matchLabels": {"app": APP}}}]}],
    }
    return _manifest("networking.k8s.io/v1", "NetworkPolicy", f"{APP}-servers", spec)


def _pods(name: str, count: int, labels: dict[str, str], pod: Manifest) -> Manifest:
    # A Service's links would set variables that the engines read as their own.
    pod = {"enableServiceLinks": False, "automountServiceAccountToken": False} | pod
    return {
        "replicas": count,
        "selector": {"matchLabels": {"set": name}},
        "template": {"metadata": {"labels": {"app": APP, "set": name} | labels}, "spec": pod},
    }


def _stateful_set(pool: Deployment, node_rank: int, host_cache_gb: float) -> Manifest:
    volumes = {
        "shm": (
            "/dev/shm",
            {"emptyDir": {"medium": "Memory", "sizeLimit": f"{servers.shm_gib(pool, host_cache_gb)}Gi"}},
        ),
        "cache": (
            servers.CACHE_FOLDER,
            {"hostPath": {"path": f"/var/cache/{APP}", "type": "DirectoryOrCreate"}},
        ),
    }
    if folder := servers.weights_folder(pool):
        volumes["weights"] = folder, {"hostPath": {"path": folder, "type": "Directory"}}
    mounts = [
        {"name": name, "mountPath": path, "readOnly": name == "weights"}
        for name, (path, _) in volumes.items()
    ]
    pod = {
        "containers": [_container(pool, node_rank, host_cache_gb) | {"volumeMounts": mounts}],
        "volumes": [{"name": name, **source} for name, (_, source) in volumes.items()],
        "tolerations": [{"key": _gpu_resource(pool), "operator": "Exists", "effect": "NoSchedule"}],
    }
    name, labels = _set_name(pool, node_rank), {"tier": "server"} | servers.planned_labels(pool)
    spec = {"serviceName": _set_name(pool, 0), "podManagementPolicy": "Parallel"}
    return _manifest("apps/v1", "StatefulSet", name, spec | _pods(name, pool.replicas, labels, pod))


def _gpu_resource(pool: Deployment) -> str:
    return "amd.com/gpu" if pool.gpu.is_amd else "nvidia.com/gpu"


def _container(pool: Deployment, node_rank: int, host_cache_gb: float) -> Manifest:
    head = Address(Template(_head_host(pool, _REPLICA)) if node_rank else _POD_IP, FIRST_PORT)
    settings = servers.container_settings(pool, head, node_rank, _POD_IP, host_cache_gb)
    token = {"secretKeyRef": {"name": "huggingface", "key": "token", "optional": True}}
    limits = {_gpu_resource(pool): pool.gpus_on_node} | (
        {RDMA_RESOURCE: 1} if servers.needs_rdma(pool) else {}
    )
    container = {
        "name": "server",
        "image": pool.engine.deploy.image(pool),
        "command": pool.engine.launch.syntax.program.split(),
        "args": list(map(_word, arguments(settings))),
        "env": [
            *(
                {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
                for name, path in _POD_FIELDS.items()
            ),
            *({"name": name, "value": _word(value)} for name, value in servers.variables(settings).items()),
            {"name": servers.TOKEN_VARIABLE, "valueFrom": token},
        ],
        "resources": {"requests": {"memory": f"{servers.ram_gib(pool, host_cache_gb)}Gi"}, "limits": limits},
        "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}},
    }
    return container | (_probes(FIRST_PORT) if pool.engine.deploy.answers_http(node_rank) else {})


def _probes(port: int) -> Manifest:
    def probe(patience_s: int) -> Manifest:
        return {
            "httpGet": {"path": "/health", "port": port},
            "periodSeconds": PROBE_PERIOD_S,
            "timeoutSeconds": PROBE_PERIOD_S,
            "failureThreshold": patience_s // PROBE_PERIOD_S,
        }

    return {
        "ports": [{"containerPort": port}],
        "startupProbe": probe(servers.START_S),
        "readinessProbe": probe(45),
        "livenessProbe": probe(300),
    }


def _router(pools: Sequence[Deployment], host_cache_gb: float) -> Manifest:
    router = servers.router_command(
        pools,
        lambda pool: [Address(_head_host(pool, replica), FIRST_PORT) for replica in range(pool.replicas)],
        EVERY_INTERFACE,
        host_cache_gb,
    )
    ram_gib = ROUTER_GIB + ceil(servers.remembered_characters(pools, host_cache_gb) / GIB)
    container = {
        "name": "router",
        "image": servers.ROUTER_IMAGE,
        "command": list(map(_word, servers.router_entrypoint(router))),
        "args": list(map(_word, router.words)),
        "resources": {"requests": {"cpu": 2, "memory": f"{ram_gib}Gi"}},
    }
    # One pod: a second would not know where the first has sent each conversation.
    spec = _pods(f"{APP}-router", 1, {"tier": "router"}, {"containers": [container | _probes(ROUTER_PORT)]})
    return _manifest("apps/v1", "Deployment", f"{APP}-router", spec)


def _word(text: str) -> str:
    """Kubernetes fills in `$(NAME)`, and reads `$$` as `$`."""
    if isinstance(text, Template):
        return re.sub(r"\$\{(\w+)\}", r"$(\1)", str(text))
    return re.sub(r"\$(?=[$(])", "$$", text)
