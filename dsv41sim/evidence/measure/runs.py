"""A test of the time model: fit it to operators timed alone, then predict whole runs.

Bytes and FLOPs come from the ledger and the formula from `cost.kernel`, as for a real deployment.
No whole run enters the fit, and none has the size of a pass that does.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import least_squares

from dsv41sim.evidence.measure.timer import Calls, time_us
from dsv41sim.evidence.validation.comparisons import Comparison, compare, fused, fused_name
from dsv41sim.ledger import flops
from dsv41sim.ledger.flops import Span
from dsv41sim.ledger.operators import Stage, operators
from dsv41sim.spec.model import Model
from dsv41sim.timing.kernel import Kernel, kernel_us
from dsv41sim.tiny import shapes
from dsv41sim.tiny.backends import Backend
from dsv41sim.tiny.generate import random_prompt
from dsv41sim.tiny.network import Network
from dsv41sim.tiny.probe import recording

# Steps with no FLOPs, and so no line in the ledger, go with the operator that they serve.
_SERVES = {"embedding": "mhc", "window slots": "mhc", "candidates": "top-k"}
SCORE_BYTES = 4
SEED_ROWS = 32
TARGET_ERROR = {"cpu": 0.15, "cuda": 0.10}

Demand = list[tuple[float, float, float]]  # calls, then the bytes and FLOPs of each


@dataclass(frozen=True)
class Run:
    """`rows` new positions for each of `batch` sequences, after `past` ones, `chunk` to a pass."""

    batch: int
    past: int
    rows: int
    chunk: int
    skip: bool = False  # encoder-only prefill
    candidates: bool = True

    @property
    def name(self) -> str:
        what = f"decode {self.rows} steps at {self.past}" if self.chunk == 1 else f"prefill {self.rows}"
        parts = [what, f"batch {self.batch}"]
        if self.skip:
            parts.append("encoder only")
        if not self.candidates:
            parts.append("no candidates")
        return ", ".join(parts)

    def passes(self) -> Iterator[tuple[int, int, bool]]:
        """Start, stop, and whether the pass ends in logits."""
        end = self.past + self.rows
        for start in range(self.past, end, self.chunk):
            yield start, min(start + self.chunk, end), self.chunk == 1 or start + self.chunk >= end

    def decoder_from(self, model: Model) -> int:
        return max(0, self.past + self.rows - model.sliding_window) if self.skip else 0


@dataclass(frozen=True)
class Experiment:
    """A model that keeps one kind of device busy, the passes to fit on, and the runs to predict."""

    model: Model
    fitted: list[Run]
    predicted: list[Run]
    speedups: dict[str, tuple[Run, Run]]  # without, and with


def experiment(model: Model, gpu: bool) -> Experiment:
    """A GPU gets the real entry widths, window and selection, and runs eight times as large."""
    sizes = {"hidden_size": 256, "moe_intermediate_size": 256, "q_lora_rank": 128, "o_lora_rank": 128}
    sizes |= {"n_routed_experts": 16, "vocab_size": 2048, "num_attention_heads": 8, "index_n_heads": 8}
    sizes |= {"head_dim": 128, "index_head_dim": 64, "sliding_window": 16, "index_topk": 32}
    sizes |= {"candidate_topk_blocks": 16, "candidate_block_size": 8, "hc_sinkhorn_iters": 3}
    sizes |= {"qk_rope_head_dim": 16, "o_groups": 2, "num_experts_per_tok": 2}
    if gpu:
        sizes = {key: getattr(model, key) for key in sizes} | {"n_routed_experts": 32, "vocab_size": 16384}
        sizes |= {"hidden_size": 2048, "moe_intermediate_size": 1024, "candidate_topk_blocks": 512}
    # Three Reindex layers, so that candidates matter about as much as in the real schedule.
    tiny = shapes.small(model, **sizes, index_source_layer_ids=(1, 3, 4, 5, 6, 7), num_nextn_predict_layers=0)
    x = 8 if gpu else 1
    decodes = [(1, 300), (3, 12000), (6, 600), (12, 3000), (24, 1500), (2, 24000)]
    prefills = [(1, 200, 24), (1, 1000, 96), (2, 400, 80), (1, 128, 192)]
    prompts = [Run(batch, 0, rows * x, 128 * x) for batch, rows in ((1, 384), (2, 256), (1, 768))]
    steps = [Run(batch, past * x, 4, 1) for batch, past in ((1, 1024), (4, 4096), (16, 512), (8, 16384))]
    return Experiment(
        tiny,
        [Run(batch, past * x, 2, 1) for batch, past in decodes]
        + [Run(batch, past * x, rows * x, rows * x) for batch, past, rows in prefills],
        [
            *prompts,
            *(replace(run, skip=True) for run in prompts),
            *steps,
            replace(steps[-1], candidates=False),
        ],
        {
            "encoder-only prefill": (prompts[-1], replace(prompts[-1], skip=True)),
            "candidate-only scoring": (replace(steps[-1], candidates=False), steps[-1]),
        },
    )


def _variant(model: Model, candidates: bool) -> Model:
    return model if candidates else shapes.resized(model, candidate_source_layer_id=None)


def demands(model: Model, run: Run) -> dict[str, Demand]:
    """What the ledger says that a run asks of each of the tiny model's operators."""
    ops, tail = operators(_variant(model, run.candidates)), run.decoder_from(model)
    found: dict[str, Demand] = defaultdict(list)
    for start, stop, sampled in run.passes():
        rows, first = Span(start, stop - start), max(start, tail)
        spans: dict[Stage, Span] = {"bank": rows, "encoder": rows}
        spans |= {"decoder": Span(first, stop - first, tail)} if first < stop else {}
        spans |= {"head": Span(stop - 1, 1)} if sampled else {}
        for work in flops.work(ops, spans):
            op, span = work.operator, spans[work.operator.stage]
            units, weight_bytes = run.batch * flops.units(op, span), op.weight_bytes
            if op.family == "moe":
                weight_bytes *= flops.uniform_distinct_experts(op.experts, op.top_k, units)
            row_bytes = run.batch * (work.cache_bytes + work.activation_bytes) / op.calls
            if units:
                found[fused_name(op)].append(
                    (op.calls, weight_bytes + row_bytes, run.batch * work.flops / op.calls)
                )
            if op.name == "index scan":
                found["top-k"].append((op.calls, SCORE_BYTES * units, 0))
    return found


def _demand_us(kernel: Kernel, demand: Demand) -> float:
    """With no datasheet to refer to, a kernel's two efficiencies are its GB/s and GFLOP/s."""
    calls, size_bytes, work_flops = np.array(demand, dtype=float).T
    return float(calls @ kernel_us(kernel, size_bytes / 1e3, work_flops / 1e3))


def fit_kernel(timed: list[tuple[Demand, float]]) -> Kernel:
    """The three constants with the least squared log error."""

    def errors(logs: np.ndarray) -> list[float]:
        return [np.log(_demand_us(Kernel(*np.exp(logs)), demand) / us) for demand, us in timed]

    # Start where each term alone would explain half of the time that it explains best.
    totals = np.array(
        [np.array(demand)[:, 0] @ [(1, b, f) for _, b, f in demand] / us for demand, us in timed]
    )
    calls_per_us, bytes_per_us, flops_per_us = np.maximum(totals.max(0), 1e-9)
    start = np.log([0.5 / calls_per_us, bytes_per_us / 500, flops_per_us / 500])
    return Kernel(*map(float, np.exp(least_squares(errors, start, bounds=(start - 7, start + 7)).x)))


def predicted_us(model: Model, run: Run, kernels: dict[str, Kernel]) -> float:
    return sum(_demand_us(kernels[name], demand) for name, demand in demands(model, run).items())


def networks(model: Model, device: str, dtype: torch.dtype, backend: Backend) -> dict[bool, Network]:
    """The same weights with candidate blocks, and without."""
    return {on: Network(_variant(model, on), 0, dtype, device, backend) for on in (True, False)}


def prepared(network: Network, run: Run) -> Callable[[], None]:
    """A function that does the run, from the same state each time."""
    state = network.new_state(run.past + run.rows, run.batch)
    tokens = random_prompt(network, run.past + run.rows, run.batch)
    if run.past:
        # The past repeats a short real prompt: time does not depend on what a bank holds.
        network.forward(state, tokens[:, :SEED_ROWS])
        for bank in state.banks.values():
            again = torch.arange(bank.keys.shape[1], device=network.device) % (SEED_ROWS // bank.ratio)
            for packed in (bank.entries, bank.keys):
                packed.copy_(packed[:, again])

    def go() -> None:
        state.length, state.decoder_from = run.past, run.decoder_from(network.model)
        for start, stop, sampled in run.passes():
            network.forward(state, tokens[:, start:stop], int(sampled))

    return go


def _operator_calls(go: Callable[[], None]) -> dict[str, Calls]:
    """A run's calls by operator, to be repeated away from the model."""
    groups = defaultdict(list)
    with recording() as calls:
        go()
    for call in calls:
        groups[_SERVES.get(call.name, fused(call.name))].append(call.repeat)
    return dict(groups)


def fit_and_predict(
    plan: Experiment, device: str, dtype: torch.dtype, backend: Backend, repeats: int
) -> tuple[dict[str, Kernel], list[Comparison]]:
    """The fitted constants, and the predicted runs and speed-ups beside the measured ones."""
    built = networks(plan.model, device, dtype, backend)
    jobs = [_operator_calls(prepared(built[run.candidates], run)) for run in plan.fitted]
    jobs += [{"whole": [prepared(built[run.candidates], run)]} for run in plan.predicted]
    times_us = time_us(jobs, device, repeats)

    timed = defaultdict(list)
    for run, alone_us in zip(plan.fitted, times_us, strict=False):
        for name, demand in demands(plan.model, run).items():
            timed[name].append((demand, alone_us[name]))
    kernels = {name: fit_kernel(points) for name, points in timed.items()}

    run_ms = {
        run: np.array([predicted_us(plan.model, run, kernels), whole_us["whole"]]) / 1e3
        for run, whole_us in zip(plan.predicted, times_us[len(plan.fitted) :], strict=True)
    }
    pairs = {f"{run.name} (ms)": pair for run, pair in run_ms.items()}
    pairs |= {
        f"speed-up from {name}": run_ms[slow] / run_ms[fast] for name, (slow, fast) in plan.speedups.items()
    }
    return kernels, [
        compare(name, float(predicted), float(observed), TARGET_ERROR[device] * float(observed))
        for name, (predicted, observed) in pairs.items()
    ]
