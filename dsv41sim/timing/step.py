"""The time of one engine step, from the ledger, the kernel constants and the layout."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.ledger.numeric import minimum
from dsv41sim.timing import operators
from dsv41sim.timing.arrays import stack, take
from dsv41sim.timing.batch import Batch, Rows, batch_rows, flattened
from dsv41sim.timing.collectives import collectives_us
from dsv41sim.timing.constants import Constants, constants
from dsv41sim.timing.datasheet import DRAFT, HEAD
from dsv41sim.timing.host import host_us
from dsv41sim.timing.inputs import Drafting, Parallelism, expert_loads, schedule, step_inputs

VISION_EFFICIENCY = 0.45  # of the BF16 peak; no published timing exists to fit it to


class StepModel:
    """Step times of one deployment, or of many at once (then a batch holds one point for each).

    A pool of one role is timed as a benchmark's fixed batch. A `live` one serves users, as a pool of both
    roles always does, and pays for scheduling and streaming. `mhc_passes` multiplies mHC's memory traffic.
    """

    def __init__(
        self, deployments: Deployment | Sequence[Deployment], live: bool = False, mhc_passes: float = 1
    ) -> None:
        self._single = isinstance(deployments, Deployment)
        listed = [deployments] if isinstance(deployments, Deployment) else deployments
        self.inputs = stack([step_inputs(deployment, live) for deployment in listed])
        self.inputs.datasheet.mhc.traffic_us[...] *= mhc_passes
        self.scheduling = stack([schedule(deployment) for deployment in listed])
        self.constants = constants(listed)
        loads = [expert_loads(deployment) for deployment in listed]
        places = {pair: place for place, pair in enumerate(dict.fromkeys(loads))}
        self._loads, self._load_places = list(places), np.array([places[pair] for pair in loads])

    def take(self, indexes: Any) -> Self:
        indexes = np.arange(len(self._load_places))[indexes]
        part = self.with_constants(take(self.constants, indexes))
        part.inputs, part._load_places = take(self.inputs, indexes), self._load_places[indexes]
        part.scheduling, part._single = take(self.scheduling, indexes), False
        return part

    def with_constants(self, values: Constants) -> Self:
        changed = copy(self)
        changed.constants = values
        return changed

    @property
    def layout(self) -> Parallelism:
        return self.inputs.layout

    @property
    def drafting(self) -> Drafting:
        return self.inputs.drafting

    @property
    def prompt_graph_tokens(self) -> Any:
        """The time of a step with prompts jumps past this size."""
        return self.inputs.host.prompt_graph_tokens

    @property
    def accept_length(self) -> Any:
        return self._shaped(self.drafting.accept_length, ())

    @property
    def image_ms(self) -> Any:
        """The largest square image, on the GPUs of one attention rank."""
        return self._shaped(1e-3 * self.inputs.datasheet.image_us / VISION_EFFICIENCY / self.layout.tp, ())

    def host_ms(self, input_tokens: Any) -> Any:
        """The part of TTFT spent outside the steps."""
        tokenising_ms = 1e-3 * self.constants.prompt_token_us * np.ravel(input_tokens)
        host_ms = (self.constants.request_ms + tokenising_ms) / self.inputs.host.speed
        return self._shaped(host_ms, np.shape(input_tokens))

    def step_ms(self, batch: Batch) -> Any:
        flat, shape = flattened(batch)
        return self._shaped(1e-3 * sum(self._parts_us(flat).values()), shape)

    def breakdown_ms(self, batch: Batch) -> dict[str, Any]:
        """The step's time by operator. The drafter's operators are together under `draft`."""
        flat, shape = flattened(batch)
        return {name: self._shaped(1e-3 * time_us, shape) for name, time_us in self._parts_us(flat).items()}

    def datasheet_ms(self, batch: Batch) -> dict[str, tuple[float, float]]:
        """For one point: each operator's time for its bytes, and for its FLOPs with tile padding."""
        rows = batch_rows(flattened(batch)[0], self.inputs, self.constants)
        stages = np.array([[1e-3]] * DRAFT + [[0]])
        return {
            name: (float(np.sum(stages * demand.memory_us)), float(np.sum(stages * demand.compute_us)))
            for name, demand in operators.demands(
                rows, self._routed(rows), self.inputs, self.constants
            ).items()
        }

    def _shaped(self, values: Any, shape: tuple[int, ...]) -> Any:
        return values.reshape(shape)[()] if self._single else values

    def _parts_us(self, batch: Batch) -> dict[str, Any]:
        inputs, constants = self.inputs, self.constants
        rows = batch_rows(batch, inputs, constants)
        staged = {
            name: operators.kernel_time_us(demand, rows, constants)
            for name, demand in operators.demands(rows, self._routed(rows), inputs, constants).items()
        }
        staged["mhc"] = staged["mhc"] + operators.serial_mhc_us(rows, inputs, constants)
        staged["norms"] = operators.norms_us(rows, inputs, constants)
        staged["exchange"] = collectives_us(rows, staged["experts"], inputs, constants)
        staged["engram"] = operators.engram_us(rows, inputs, constants)
        parts = {name: time_us[:DRAFT].sum(axis=0) for name, time_us in staged.items()}
        judging_us = 1e3 * constants.draft_ms * minimum(rows.passes[DRAFT], 1)
        parts["draft"] = sum(time_us[DRAFT] for time_us in staged.values()) + judging_us
        parts["sampling"] = operators.sampling_us(rows.rank[HEAD] + rows.rank[DRAFT], inputs)
        if inputs.weights.offload_copy_us.any():
            parts["offload"] = inputs.weights.offload_copy_us + np.zeros_like(parts["draft"])
        parts["host"] = host_us(batch, rows, sum(parts.values()), inputs, constants)
        return parts

    def _routed(self, rows: Rows) -> operators.Routed:
        """Each point by its own deployment's tables. A request's verified rows choose like experts."""
        per_pass = rows.replica / np.maximum(rows.passes, 1)
        experts, pairs = np.empty_like(per_pass), np.empty_like(per_pass)
        related = np.broadcast_to(rows.rows_per_request, per_pass.shape[1:])
        places = np.broadcast_to(self._load_places, related.shape)
        for place, (model, drafter) in enumerate(self._loads):
            at = slice(None) if len(self._loads) == 1 else np.flatnonzero(places == place)
            for stages, load, alike in ((slice(DRAFT), model, related[at]), (slice(DRAFT, None), drafter, 1)):
                own = per_pass[stages, at]
                experts[stages, at] = load.distinct(own, alike)
                pairs[stages, at] = own * load.top_k * load.busiest_share(own)
        return operators.Routed(experts, pairs)
