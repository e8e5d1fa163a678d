"""The fitted constants of the time model.

A deployment's value is the product over its scopes: `all`, its engine, its GPU generation, and so on.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.errors import unknown
from dsv41sim.files import DATA, read_yaml
from dsv41sim.spec.calibration import Calibration

TIMING_FILE = DATA / "hardware/timing.yaml"
Scoped = Mapping[str, Mapping[str, float]]


class Constants(NamedTuple):
    """Each field holds one value per deployment. The defaults are the guesses that a fit starts from."""

    # Multiples of the floors in hardware/operators.yaml. Engines fuse and overlap kernels.
    launch: Any = 0.7
    small_batch_gain: Any = 0.5  # floors fall by 1 + this where a few rows take fused kernels
    small_batch_rows: Any = 10.0
    few_cores_power: Any = 0.5  # floors rise as this power of how few cores a GPU has
    allreduce_launch: Any = 1.0
    alltoall_launch: Any = 1.7
    # Multiples of the efficiencies there. No product may pass 1.
    memory: Any = 1.0
    compute: Any = 1.0
    gemm_memory: Any = 1.0
    gemm_compute: Any = 1.0
    moe_memory: Any = 1.0
    moe_compute: Any = 1.5
    attention_rate: Any = 1.0
    indexer_rate: Any = 1.0
    allreduce_rate: Any = 1.0
    alltoall_rate: Any = 1.5
    live_prefill: Any = 1.2  # a prompt row in a pool that serves users, over one in a benchmark's fixed batch
    launch_overlap: Any = 0.3  # how far a long kernel hides its floor; 0 adds the two
    moe_overlap: Any = 0.5  # the same, for the exchange inside a fused expert kernel
    alltoall_growth: Any = 0.15  # its floor grows as the ranks to this power
    # Shapes
    tile_rows: Any = 64.0  # a product takes as long as one of about this many rows, or more
    expert_tile_rows: Any = 16.0
    expert_tile_width: Any = 200.0  # an expert cut to this width runs at half speed
    tile_heads: Any = 32.0  # attention pads a rank's heads
    elementwise_passes: Any = 12.0  # over a row of hidden width, per layer: norms, RoPE, quantisation
    sampling_passes: Any = 6.0  # over a row of FP32 logits
    adaptive_rows: Any = 150.0  # drafted rows on a rank at which adaptive verification drops a sixth
    scan_tile_rows: Any = 16.0
    # Host
    step_ms: Any = 0.3  # between steps
    request_step_us: Any = 20.0  # scheduling one request of a rank, in a pool that serves users
    stream_row_us: Any = 3.0  # handling and streaming one decoded row on a host that serves users
    stream_rows: Any = 800.0  # where that levels off: wide EP in production keeps 80% of its offline rate
    draft_ms: Any = 0.4  # sampling drafts and judging them
    engram_fetch_us: Any = 50.0  # per table in host memory, beyond what prefetching hides
    rdma_read_us: Any = 0.025  # one Engram row, where it is fetched over the network
    eager_layer_us: Any = 1200.0  # launching one layer without a graph
    piecewise_share: Any = 0.5  # of that, left in a graph with prompts: attention runs outside it
    eager_tp: Any = 0.5  # added to that, as a share, by tensor parallelism
    mixed_step_ms: Any = 60.0  # more launching in a large step that both prefills and decodes

    request_ms: Any = 15.0
    prompt_token_us: Any = 0.4  # tokenising and hashing, cached or not
    # Scheduling
    inflight_steps: Any = 1.5  # already under way when a request arrives
    wave_share: Any = 0.5  # of a wave of prompts, done when its median request sees a token
    wave_steps: Any = 1.0  # the most that a repeated wave waits, once mixing has staggered it
    acceptance_spread: Any = 0.1  # mean over median decode time, less 1, under speculation


@cache
def fitted() -> dict[str, Any]:
    return read_yaml(TIMING_FILE)


def scopes(deployment: Deployment) -> tuple[str, ...]:
    gpu, earlier = deployment.gpu, deployment.model.architecture != "v4.1"
    return (
        "all",
        deployment.engine.name,
        # Hopper's kernels for earlier models are mature; those for V4.1 are not.
        "earlier models on hopper" if earlier and gpu.generation == "hopper" else gpu.generation,
        *["amd"] * gpu.generation.startswith("cdna"),
        *["grace"] * (gpu.scale_up_domain > 8),  # the host CPU of the NVL72 racks
        *["earlier models"] * earlier,
    )


def constants(deployments: Sequence[Deployment], scoped: Scoped | None = None) -> Constants:
    """The constants of each deployment, with its calibration file applied."""
    scoped = fitted()["constants"] if scoped is None else scoped
    keys = [(scopes(d), d.scenario.calibration, d.gpu.name, d.engine.name) for d in deployments]
    values = {}
    for key, deployment in dict(zip(keys, deployments, strict=True)).items():
        tables = [*(scoped.get(scope, {}) for scope in key[0]), calibration_factors(deployment)]
        values[key] = np.prod(
            [[table.get(name, 1.0) for name in Constants._fields] for table in tables], axis=0
        )
    return Constants(*np.array([values[key] for key in keys]).T)


def calibration_factors(deployment: Deployment) -> Mapping[str, float]:
    """Empty unless the scenario names a file that was fitted on this GPU and engine."""
    if deployment.scenario.calibration is None:
        return {}
    calibration = Calibration.load(deployment.scenario.calibration)
    for name in calibration.factors.keys() - Constants._fields:
        raise unknown(f"constant in {deployment.scenario.calibration}:", name, Constants._fields)
    fitted_on = calibration.gpu.lower(), calibration.engine.lower()
    matches = fitted_on == (deployment.gpu.name.lower(), deployment.engine.name)
    return calibration.factors if matches else {}
