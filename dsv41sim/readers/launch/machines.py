"""The machines that a launch file asks its scheduler for."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dsv41sim.readers.launch.documents import mapping, sequence, word
from dsv41sim.readers.launch.server import Place
from dsv41sim.spec.gpu import gpu_names

_GPU_LABELS = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "gpu.nvidia.com/model",
    "karpenter.k8s.aws/instance-gpu-name",
    "gpu_type",
    "accelerators",
)
_INSTANCE_LABEL = "node.kubernetes.io/instance-type"
# Clouds' machine families whose names do not hold the GPU's.
_FAMILIES = {
    "p5.": "h100",
    "p5e": "h200",
    "a3-high": "h100",
    "a3-mega": "h100",
    "a3-ultra": "h200",
    "a4-": "b200",
    "a4x-highgpu": "gb200",
}


def with_slurm_job(script: str, place: Place) -> Place:
    """The variables and the GPU that a script's `#SBATCH` lines give it."""
    options = " ".join(re.findall(r"(?m)^#SBATCH([^#\n]*)", script))
    values: dict[str, str] = {}
    if nodes := re.search(r" (?:--nodes[= ]|-N ?)(\d{1,6})(?![\d-])", options):
        values |= {"SLURM_NNODES": nodes[1], "SLURM_JOB_NUM_NODES": nodes[1]}
    if gpus := re.search(r" (?:--gpus-per-node[= ]|--gres[= ]gpu:)(?:[\w-]{1,60}:)?(\d{1,3})\b", options):
        values |= {"SLURM_GPUS_ON_NODE": gpus[1]}
        if re.search(r" --gpus-per-node[= ]\d", options):
            values |= {"SLURM_GPUS_PER_NODE": gpus[1]}
    wishes = re.findall(r" (?:--gres|--gpus[a-z-]{0,9}|--constraint|-C|--partition|-p)[= ](\S+)", options)
    return replace(place, environment=values | place.environment, gpu=_gpu_in(" ".join(wishes)) or place.gpu)


def with_node(node: dict[str, Any], place: Place) -> Place:
    """The GPU that a pod or a SkyPilot task asks for. Several are joined by `or`, which names no preset."""
    labels = [*mapping(node, "nodeSelector").items(), *mapping(node, "resources").items(), *_required(node)]
    gpus = [word(value).partition(":")[0] for key, value in labels if key in _GPU_LABELS]
    gpus += [_gpu_of_instance(word(value)) for key, value in labels if key == _INSTANCE_LABEL and not gpus]
    count = word(mapping(node, "resources").get("accelerators")).partition(":")[2]
    if count.isdecimal():
        sizes = {"SKYPILOT_NUM_GPUS_PER_NODE": count, "SKYPILOT_NUM_NODES": word(node.get("num_nodes", 1))}
        place = place.with_environment(sizes)
    return replace(place, gpu=" or ".join(dict.fromkeys(gpus)) or place.gpu)


def _required(pod: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    """The labels that a pod's node affinity accepts."""
    required = mapping(pod, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    for term in sequence(required.get("nodeSelectorTerms")):
        for rule in map(mapping, sequence(mapping(term).get("matchExpressions"))):
            if rule.get("operator") == "In":
                yield from ((rule.get("key"), value) for value in sequence(rule.get("values")))


def _gpu_of_instance(name: str) -> str:
    family = next((gpu for start, gpu in _FAMILIES.items() if name.startswith(start)), "")
    return family or _gpu_in(name) or name


def _gpu_in(text: str) -> str:
    words = re.split(r"[^a-z0-9]+", text.lower())
    return " or ".join(name for name in gpu_names() if name in words)
