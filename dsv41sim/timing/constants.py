"""The fitted constants of the time model.

A deployment's value is the product over its scopes: `all`, its GPU generation, its host, its kernels,
and so on.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.errors import unknown
from dsv41sim.files import DATA, read_yaml
from dsv41sim.spec.calibration import Calibration, CalibrationFile

TIMING_FILE = DATA / "hardware/timing.yaml"
Scoped = Mapping[str, Mapping[str, float]]


class Constants(NamedTuple):
    """Each field holds one value per deployment. The defaults are the priors of the fit."""

    # Multiples of the kernel floors in hardware/operators.yaml. Engines fuse and overlap kernels.
    launch: Any = 0.7
    small_batch_gain: Any = 0.5  # floors fall by 1 + this where a few rows take fused kernels
    launch_overlap: Any = 0.5  # how far a long kernel hides its floor; 0 adds the two
    # Multiples of the time that those kernels take beyond the datasheet's, so none can beat the datasheet.
    memory_overhead: Any = 1.0
    compute_overhead: Any = 1.0
    attention_overhead: Any = 1.0
    indexer_overhead: Any = 1.0
    link_overhead: Any = 1.0
    # Kernels that convert weights as they multiply: GB/s on one SM, and the rows that share a conversion.
    expert_unpack_gb_s: Any = 17.0
    expert_unpack_rows: Any = 53.0
    dense_unpack_gb_s: Any = 34.0
    expert_tile_width: Any = 200.0  # an expert sharded to this width runs at half speed
    torch_score_passes: Any = 2.0  # over each head's scores, where the indexer writes them out
    torch_slot_bytes: Any = 200.0  # moved for each decoded row and key, where torch builds the slots
    elementwise_passes: Any = 12.0  # over a row of hidden width, per layer: norms, RoPE, quantisation
    serial_mhc_us: Any = 40.0  # one sublayer's projection and Sinkhorn, where nothing runs beside them
    draft_ms: Any = 0.4  # sampling drafts and judging them
    adaptive_rows: Any = 150.0  # drafted rows on a rank at which adaptive verification drops a sixth
    engram_read_us: Any = 0.1  # one Engram row from a table on small pages of host memory
    # Multiples of the collectives' floors.
    allreduce_launch: Any = 1.0
    allgather_launch: Any = 1.0
    alltoall_launch: Any = 1.7
    network_call_us: Any = 50.0  # added to a collective that leaves the NVLink domain
    # Host
    eager_layer_us: Any = 1500.0  # launching one layer without a graph
    eager_tp: Any = 0.5  # added to that, as a share, by tensor parallelism
    piecewise_share: Any = 0.3  # of that, left in a graph with prompts: attention runs outside it
    step_ms: Any = 0.3  # between steps
    request_step_us: Any = 20.0  # scheduling one request of a rank, in a pool that serves users
    stream_row_us: Any = 5.0  # handling and streaming one decoded row on a host that serves users
    # Front end and traffic
    request_ms: Any = 15.0  # HTTP, the chat template and the hand-over to the scheduler
    prompt_token_us: Any = 0.35  # tokenising and hashing, cached or not
    acceptance_spread: Any = 0.1  # mean over median decode time, less 1, under speculation


@cache
def fitted() -> dict[str, Any]:
    return read_yaml(TIMING_FILE)


@cache
def fit_id() -> str:
    """Names the fitted constants, which a calibration's factors are relative to."""
    return sha256(repr(fitted()["constants"]).encode()).hexdigest()[:12]


def scopes(deployment: Deployment) -> tuple[str, ...]:
    gpu, engine, kernels = deployment.gpu, deployment.engine.name, deployment.engine.kernels(deployment)
    earlier = deployment.model.architecture != "v4.1"
    found = ["all", engine, gpu.host, f"{kernels.experts} experts", f"{kernels.dense} dense"]
    found.append(f"{kernels.collective} collectives")
    # Hopper's kernels for earlier models are mature; those for V4.1 are not.
    if not earlier or gpu.generation != "hopper":
        found.append(gpu.generation)
    if gpu.is_amd:
        found.append("amd")
    if earlier:
        found.append("earlier models")
    if not kernels.fast_tokeniser:
        found.append("python tokeniser")
    if kernels.launch_week:
        found += ["launch week", "launch week on amd"] if gpu.is_amd else ["launch week"]
    return tuple(found)


def constants(deployments: Sequence[Deployment], scoped: Scoped | None = None) -> Constants:
    """The constants of each deployment, with its calibration file applied."""
    scoped = fitted()["constants"] if scoped is None else scoped
    keys = [(scopes(d), d.scenario.calibration, d.gpu.name) for d in deployments]
    values = {}
    for key, deployment in dict(zip(keys, deployments, strict=True)).items():
        tables = [*(scoped.get(scope, {}) for scope in key[0]), calibration_factors(deployment)]
        values[key] = np.prod(
            [[table.get(name, 1.0) for name in Constants._fields] for table in tables], axis=0
        )
    return Constants(*np.array([values[key] for key in keys]).T)


def calibration_of(deployment: Deployment) -> Calibration | None:
    """The scenario's calibration, if it was fitted on this GPU and engine."""
    if (path := deployment.scenario.calibration) is None:
        return None
    calibration = path.load() if isinstance(path, CalibrationFile) else Calibration.load(path)
    for name in calibration.current_factors().keys() - Constants._fields:
        raise unknown(f"constant in {path}:", name, Constants._fields)
    return calibration if calibration.covers(deployment.gpu, deployment.engine.name) else None


def calibration_factors(deployment: Deployment) -> Mapping[str, float]:
    calibration = calibration_of(deployment)
    return calibration.current_factors() if calibration else {}
