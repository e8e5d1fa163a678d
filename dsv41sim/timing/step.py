"""The time of one engine step, from the ledger, the kernel constants and the layout."""

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.moe.load import ExpertLoad
from dsv41sim.timing import arrays
from dsv41sim.timing.batch import Batch, Rows, batch_rows, flattened
from dsv41sim.timing.constants import Constants, constants
from dsv41sim.timing.datasheet import DECODER, DRAFT, ENCODER, HEAD, SPLIT, WHOLE
from dsv41sim.timing.inputs import Drafting, Parallelism, Schedule, rig, take
from dsv41sim.timing.kernel import Kernel, kernel_us, smooth_max

DISPATCH_AND_COMBINE = 1.5  # rows of hidden width in BF16: out in FP8, back in BF16
VISION_EFFICIENCY = 0.45  # of the BF16 peak; no published timing exists to fit it to
LARGE_STEP_TOKENS = 5500.0  # mixing costs vLLM dearly in steps of 8K tokens, and little in those of 4K
LAUNCH_OVERLAP_POWER = 4  # how sharply a step turns from host-bound to GPU-bound


class _Demand(NamedTuple):
    """What a step asks of one kernel family, at datasheet rates; and multiples of its efficiencies."""

    family: str
    floors: Any
    memory_us: Any
    compute_us: Any
    memory_rate: Any = 1.0
    compute_rate: Any = 1.0


class StepModel:
    """Step times of one deployment, or of many at once (then a batch holds one point for each).

    A pool of one role is timed as a benchmark's fixed batch. A `live` one serves users, as a pool of both
    roles always does, and pays for scheduling and streaming.
    """

    def __init__(
        self, deployments: Deployment | Sequence[Deployment], live: bool = False, mhc_passes: float = 1
    ) -> None:
        self._single = isinstance(deployments, Deployment)
        listed = [deployments] if isinstance(deployments, Deployment) else deployments
        self.rig = rig(listed, live)
        self.constants = constants(listed)
        rigged = self.rig
        rigged.mhc_traffic_us = rigged.mhc_traffic_us * mhc_passes
        self.scheduling = Schedule(
            rigged.chunk_tokens,
            rigged.mixes,
            rigged.wait_steps,
            rigged.replay_rows,
            rigged.tokenisers,
            rigged.round_robin,
            rigged.chunk_multiple_tokens,
        )

    @property
    def layout(self) -> Parallelism:
        return Parallelism(self.rig.tp, self.rig.pp, self.rig.dp)

    @property
    def drafting(self) -> Drafting:
        return Drafting(self.rig.drafts, self.rig.accept_length, self.rig.overshoot_tokens)

    @property
    def prompt_graph_tokens(self) -> Any:
        return self.rig.prefill_graph_tokens

    def take(self, indexes: Any) -> Self:
        part = self.with_constants(Constants(*(values[indexes] for values in self.constants)))
        part.rig, part._single = take(self.rig, indexes), False
        part.scheduling = arrays.take(self.scheduling, indexes)
        return part

    def with_constants(self, values: Constants) -> Self:
        changed = copy(self)
        changed.constants = values
        return changed

    @property
    def accept_length(self) -> Any:
        return self._shaped(self.rig.accept_length, ())

    @property
    def image_ms(self) -> Any:
        """The largest square image, on the GPUs of one attention rank."""
        return self._shaped(1e-3 * self.rig.image_us / VISION_EFFICIENCY / self.rig.tp, ())

    def host_ms(self, input_tokens: Any) -> Any:
        """The part of TTFT spent outside the steps."""
        k = self.constants
        return self._shaped(
            k.request_ms + 1e-3 * k.prompt_token_us * np.ravel(input_tokens), np.shape(input_tokens)
        )

    def step_ms(self, batch: Batch) -> Any:
        return sum(self.breakdown_ms(batch).values())

    def breakdown_ms(self, batch: Batch) -> dict[str, Any]:
        """The step's time by operator. The drafter's operators are together under `draft`."""
        flat, shape = flattened(batch)
        return {name: self._shaped(1e-3 * time_us, shape) for name, time_us in self._parts_us(flat).items()}

    def datasheet_ms(self, batch: Batch) -> dict[str, tuple[float, float]]:
        """For one point: each operator's time for its bytes, and for its FLOPs with tile padding."""
        demands = self._demands(batch_rows(flattened(batch)[0], self.rig, self.constants))
        stages = np.array([[1e-3]] * DRAFT + [[0]])
        return {
            name: (float(np.sum(stages * demand.memory_us)), float(np.sum(stages * demand.compute_us)))
            for name, demand in demands.items()
        }

    def _shaped(self, values: Any, shape: tuple[int, ...]) -> Any:
        return values.reshape(shape)[()] if self._single else values

    def _parts_us(self, batch: Batch) -> dict[str, Any]:
        x, k = self.rig, self.constants
        rows = batch_rows(batch, x, k)
        staged = {name: self._kernel_us(demand, rows) for name, demand in self._demands(rows).items()}
        staged |= {
            "norms": x.layers * rows.both / x.cp_in_rank * k.elementwise_passes * x.row_us,
            "exchange": self._exchange_us(rows, staged["experts"]),
            "engram": x.engram_tables * x.engram_remote * k.engram_fetch_us * rows.runs
            + (x.engram_bytes * x.engram_byte_us + x.engram_tables * x.rdma_reads * k.rdma_read_us)
            * rows.both,
        }
        parts = {name: time_us[:DRAFT].sum(axis=0) for name, time_us in staged.items()}
        drafting = 1e3 * k.draft_ms * (rows.runs[DRAFT] > 0)
        parts["draft"] = sum(time_us[DRAFT] for time_us in staged.values()) + drafting
        parts["sampling"] = k.sampling_passes * x.logits_us * (rows.both[HEAD] + rows.both[DRAFT])
        if x.copy_us.any():
            parts["offload"] = x.copy_us + np.zeros_like(parts["draft"])
        streamed_rows = rows.host_rows / np.hypot(1, rows.host_rows / k.stream_rows)
        parts["host"] = (
            1e3 * k.step_ms
            + x.live * (k.request_step_us * rows.requests + k.stream_row_us * streamed_rows)
            + self._launch_wait_us(batch, rows, sum(parts.values()))
        )
        return parts

    def _demands(self, rows: Rows) -> dict[str, _Demand]:
        scan, select = self._indexer(rows)
        return {
            "experts": self._experts(rows),
            "dense": self._dense(rows),
            "attention": self._attention(rows),
            "indexer": scan,
            "top-k": select,
            "mhc": self._mhc(rows),
        }

    def _kernel_us(self, demand: _Demand, rows: Rows) -> Any:
        floor_us, memory_efficiency, compute_efficiency = getattr(self.rig, f"{demand.family}_kernel")
        k = self.constants
        kernel = Kernel(
            0.0,
            np.minimum(memory_efficiency * demand.memory_rate * k.memory, 1),
            np.minimum(compute_efficiency * demand.compute_rate * k.compute, 1),
        )
        work_us = kernel_us(kernel, demand.memory_us, demand.compute_us)
        floor_us = floor_us * k.launch * self.rig.fewer_cores**k.few_cores_power
        floor_us = floor_us / (1 + k.small_batch_gain / (1 + (rows.both[ENCODER] / k.small_batch_rows) ** 2))
        return smooth_max(demand.floors * floor_us, work_us, 1 + k.launch_overlap)

    def _dense(self, rows: Rows) -> _Demand:
        x, k = self.rig, self.constants

        def per_gpu(times_us: Any) -> Any:
            return times_us[WHOLE] + times_us[SPLIT] / x.attention_tp

        memory_us = per_gpu(x.gemm_read_us) * rows.runs + per_gpu(x.gemm_traffic_us) * rows.own
        compute_us = per_gpu(x.gemm_compute_us) * _padded(rows.own, k.tile_rows * rows.runs)
        floors = x.gemm_calls * rows.runs
        return _Demand("gemm", floors, memory_us, compute_us, k.gemm_memory, k.gemm_compute)

    def _experts(self, rows: Rows) -> _Demand:
        x, k = self.rig, self.constants
        group = rows.group / np.maximum(rows.runs, 1)
        distinct, pairs = np.empty_like(group), np.empty_like(group)
        for stages, loads, kinds, related in (
            (slice(DRAFT), x.experts, x.experts_kind, rows.rows_per_request),
            (slice(DRAFT, None), x.draft_experts, x.draft_experts_kind, np.ones_like(x.tp)),
        ):
            distinct[stages], pairs[stages] = _busiest(loads, kinds, group[stages], related)
        passes = np.maximum(rows.runs, 1)
        memory_us = passes * (x.expert_read_us * x.expert_share * distinct + x.pair_traffic_us * pairs)
        compute_us = x.pair_compute_us * x.expert_share * (1 + k.expert_tile_width / x.expert_width)
        compute_us = passes * compute_us * _padded(pairs, k.expert_tile_rows * distinct)
        floors = x.moe_layers * rows.runs
        return _Demand("moe", floors, memory_us, compute_us, k.moe_memory, k.moe_compute)

    def _keys_us(self, family: str, rows: Rows, tile_rows: Any = 0.0) -> tuple[Any, Any, Any]:
        """Reading keys, multiplying by them, and writing their scores."""

        def table(name: str) -> Any:
            return getattr(self.rig, f"{family}_{name}")

        def part(count: Any, sequences: Any, context: Any, compute_us: Any) -> tuple[Any, Any, Any]:
            if not count.any():
                return 0.0, 0.0, 0.0
            keys = np.minimum(context / table("ratio"), table("limit"))

            def total(time_us: Any) -> Any:
                return np.einsum("tsn,tsn->sn", keys, np.broadcast_to(time_us, keys.shape))

            tiled = _padded(count, tile_rows * np.minimum(count, 1))
            # Rows that see a whole bank share one pass over it; a row with a limit gathers its own.
            shared_us = table("read_us") * table("shared")
            read_us = total(table("read_us") - shared_us) * count + total(shared_us) * sequences * rows.runs
            return read_us, total(compute_us) * tiled, total(table("score_us")) * tiled

        decode = part(rows.decode, rows.requests, rows.context, table("compute_us"))
        own_rows = rows.prefill / self.rig.cp_in_rank
        prefill = part(own_rows, rows.prompts, rows.prompt_context, table("prompt_compute_us"))
        return decode[0] + prefill[0], decode[1] + prefill[1], decode[2] + prefill[2]

    def _attention(self, rows: Rows) -> _Demand:
        x, k = self.rig, self.constants
        read_us, compute_us, _ = self._keys_us("attention", rows)
        memory_us = read_us / x.kv_cuts + x.query_traffic_us / x.attention_tp * rows.own
        padding = np.where(x.kv_cuts > 1, 1, _padded(x.heads, k.tile_heads) / x.heads)
        compute_us = compute_us * padding / x.attention_tp
        rate = k.attention_rate
        return _Demand("attention", x.layers * rows.runs, memory_us, compute_us, rate, rate)

    def _indexer(self, rows: Rows) -> tuple[_Demand, _Demand]:
        floors, rate = self.rig.scan_calls * rows.runs, self.constants.indexer_rate
        read_us, compute_us, score_us = self._keys_us("scan", rows, self.constants.scan_tile_rows)
        return _Demand("indexer", floors, read_us, compute_us, rate, rate), _Demand(
            "topk", floors, score_us, 0.0, rate
        )

    def _mhc(self, rows: Rows) -> _Demand:
        x = self.rig
        memory_us = x.mhc_read_us * rows.runs + x.mhc_traffic_us * rows.own
        return _Demand("mhc", x.mhc_calls * rows.runs, memory_us, x.mhc_compute_us * rows.own)

    def _exchange_us(self, rows: Rows, experts_us: Any) -> Any:
        x, k = self.rig, self.constants
        sent_bytes = rows.both * x.row_bytes

        def collective_us(family: str, calls: Any, floors: Any, wire_us: Any, rate: Any) -> Any:
            floor_us, efficiency, _ = getattr(x, f"{family}_kernel")
            work_us = wire_us / np.minimum(efficiency * rate, 1)
            return calls * smooth_max(floors * floor_us * rows.runs, work_us, 1 + k.launch_overlap)

        wire_us = sent_bytes * x.allreduce_byte_us
        floors = x.allreduce_floors * k.allreduce_launch
        allreduce_us = collective_us("allreduce", 2 * x.layers, floors, wire_us, k.allreduce_rate)
        # Dispatch and combine. A row goes to each of its experts, and its TP ranks share the sending.
        copies = x.top_k / x.tp
        wire_us = sent_bytes * DISPATCH_AND_COMBINE * copies * x.alltoall_byte_us
        floors = 2 * x.alltoall_floors * k.alltoall_launch * (x.tp * x.dp / 8) ** k.alltoall_growth
        alltoall_us = collective_us("alltoall", x.moe_layers, floors, wire_us, k.alltoall_rate)
        # Where one kernel dispatches, multiplies and combines, only what outlasts the experts counts.
        total_us = (
            allreduce_us + smooth_max(alltoall_us, experts_us, 1 + x.fused_moe * k.moe_overlap) - experts_us
        )
        total_us[ENCODER] += sent_bytes[ENCODER] * x.hop_byte_us + (x.pp - 1) * x.alltoall_kernel[0]
        return total_us

    def _launch_wait_us(self, batch: Batch, rows: Rows, gpu_us: Any) -> Any:
        """Outside a captured graph the host launches each kernel, and the GPU may have to wait for it."""
        x, k, tokens = self.rig, self.constants, batch.prefill_tokens
        prefills = tokens > 0
        prompt_share = np.where(tokens > x.prefill_graph_tokens, 1, np.minimum(k.piecewise_share, 1))
        eager = np.where(
            prefills, prompt_share * x.prefill_waits, rows.decode[ENCODER] > x.decode_graph_tokens
        )
        layers = x.layers[ENCODER] + x.layers[DECODER] * ~(prefills & (x.graphs_decoder > 0))
        launch_us = layers * k.eager_layer_us * (1 + k.eager_tp * (x.tp > 1))
        large = 1 / (1 + (LARGE_STEP_TOKENS / np.maximum(tokens, 1)) ** 6)
        launch_us += 1e3 * k.mixed_step_ms * large * np.minimum(rows.requests, 1)
        return smooth_max(gpu_us, eager * launch_us / x.pp, LAUNCH_OVERLAP_POWER) - gpu_us


def _padded(size: Any, tile: Any) -> Any:
    """A smooth stand-in for rounding a size up to whole tiles."""
    return np.sqrt(size * size + tile * tile)


def _busiest(loads: Sequence[ExpertLoad], kinds: Any, rows: Any, related: Any) -> tuple[Any, Any]:
    """Distinct experts and routed pairs on the busiest rank, each point by its own deployment's load."""
    distinct, pairs = np.empty_like(rows), np.empty_like(rows)
    related = np.broadcast_to(related, rows.shape[1:])
    for kind, load in enumerate(loads):
        at = slice(None) if len(loads) == 1 else np.flatnonzero(np.broadcast_to(kinds, related.shape) == kind)
        own = rows[:, at]
        distinct[:, at] = load.distinct(own, related[at])
        pairs[:, at] = own * load.top_k * load.busiest_share(own)
    return distinct, pairs
