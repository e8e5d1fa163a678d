"""The time that a step spends moving rows between GPUs. Values are (stage, point)."""

from typing import Any

import numpy as np

from dsv41sim.ledger.numeric import maximum
from dsv41sim.timing.arithmetic import exceeds, smooth_max
from dsv41sim.timing.batch import Rows
from dsv41sim.timing.constants import Constants
from dsv41sim.timing.inputs import StepInputs, Timed

DISPATCH_AND_COMBINE = 1.5  # rows of hidden width in BF16: out in FP8, back in BF16
FUSED_OVERLAP = 0.5  # assumed: how far a fused expert kernel hides its transfers; 0 adds the two
_ONCE = np.array([[1], [0], [0], [0]])  # counted with the first stage


def collectives_us(rows: Rows, experts_us: Any, inputs: StepInputs, constants: Constants) -> Any:
    sheet, links, layout, timed = inputs.datasheet, inputs.links, inputs.layout, inputs.timed

    def layer_us(kernel: Timed, launch: Any, leaves_domain: Any, wire_us: Any, calls: Any = 2) -> Any:
        floor_us = (
            calls * (kernel.floor_us * launch + leaves_domain * constants.network_call_us) * rows.passes
        )
        work_us = wire_us * (1 + kernel.memory_overhead * constants.link_overhead)
        return smooth_max(floor_us, work_us, 1 + constants.launch_overlap)

    # TP sums its shards after attention and after the experts.
    rank_bytes = rows.rank * sheet.row_bytes
    allreduce_us = (sheet.layers * exceeds(layout.tp, 1)) * layer_us(
        timed.allreduce,
        constants.allreduce_launch,
        links.tp_leaves_domain,
        2 * rank_bytes * links.allreduce_byte_us,
    )
    # Where one rank has all the rows, they all pass its link.
    ring_rows = maximum(rows.replica, rows.rank * (layout.dp / maximum(layout.dp - 1, 1)))
    # Either every GPU gathers the rows of all ranks and the results are reduced and scattered,
    allgather_us = (sheet.moe_layers * (links.allgather_byte_us != 0)) * layer_us(
        timed.nccl,
        constants.allgather_launch,
        links.dp_leaves_domain,
        2 * ring_rows * sheet.row_bytes * links.allgather_byte_us,
        links.allgather_calls,
    )
    # or a row goes to each of its experts, and the GPUs of its rank share the sending.
    copies = DISPATCH_AND_COMBINE * inputs.weights.top_k / layout.tp
    alltoall_us = (sheet.moe_layers * (links.alltoall_byte_us != 0)) * layer_us(
        timed.alltoall,
        constants.alltoall_launch,
        links.dp_leaves_domain,
        rank_bytes * (copies * links.alltoall_byte_us),
    )
    exposed_us = smooth_max(alltoall_us, experts_us, 1 + links.fused * FUSED_OVERLAP) - experts_us
    pipeline_us = _ONCE * (rank_bytes * links.pipeline_byte_us + (layout.pp - 1) * timed.alltoall.floor_us)
    return allreduce_us + allgather_us + exposed_us + pipeline_us
