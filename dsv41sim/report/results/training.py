"""The result of `training`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dsv41sim.ledger.training_budget import TrainingBudget
from dsv41sim.report.charts import Bars, Chart
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table, gb, number, percent

METHOD = (
    "Assumed too: the backward pass costs twice the forward one; BF16 weights (Engram as stored); dense FP32 "
    "gradients, master weights and buffers. Left out: activations, recomputation, the vision tower's FLOPs, "
    "the drafter, restarts and post-training."
)


@dataclass(frozen=True)
class TrainingResult(TrainingBudget, Result):
    @property
    def ok(self) -> bool:
        return self.state_bytes <= self.gpu_memory_bytes

    def records(self) -> Sequence[Any]:
        return self.families

    def view(self) -> Sequence[Block]:
        run = self.run
        schedule = [
            [s.name, s.from_tokens / 1e12, round(s.steps), s.context, s.flops_per_token / 1e9, s.gpu_hours]
            for s in self.stages
        ]
        memory = [
            [f.name, f.optimizer, f.params, gb(f.weight_bytes), gb(f.gradient_bytes), gb(f.optimizer_bytes)]
            for f in self.families
        ]
        rent = f" (${self.usd:,.0f} rented)" if self.usd else ""
        room = "within" if self.ok else "MORE THAN"
        assumed = ", ".join(f"{name} {value}" for name, value in self.assumptions.items())
        return [
            f"{self.model}, {number(run.tokens / 1e12)}T tokens: {self.steps:,.0f} steps, "
            f"{self.flops:.3g} FLOP.\n"
            f"At {percent(run.utilisation)} of the BF16 peak of {run.gpu}: {self.gpu_hours:,.0f} GPU-hours"
            f"{rent}, {number(self.days)} days on {run.n_gpus:,} GPUs.\n"
            f"Each GPU holds {gb(self.state_bytes)} before activations, "
            f"{room} its {gb(self.gpu_memory_bytes)}.",
            Table(
                ["Stage", "From T tokens", "Steps", "Document tokens", "GFLOP/token", "GPU-hours"], schedule
            ),
            Table(["Family", "Optimizer", "Parameters", "Weights/GPU", "Gradients/GPU", "State/GPU"], memory),
            self._loading(),
            f"Assumed, as DeepSeek does not report them: {assumed}." if assumed else "",
            METHOD,
        ]

    def _loading(self) -> str:
        if self.image_loading is None:
            return ""
        return (
            f"Image loading {'hides' if self.image_loading.hidden else 'does NOT hide'} behind compute: at "
            f"{self.image_loading.bytes_per_token:,.0f} B a token it needs "
            f"{number(self.image_loading.needed_gb_s)} GB/s per GPU, and has {self.run.storage_gb_s:g}."
        )

    def charts(self) -> Sequence[Chart]:
        sizes = {
            f"{f.name} ({f.optimizer})": (f.weight_bytes + f.gradient_bytes + f.optimizer_bytes) / 1e9
            for f in self.families
        }
        return [
            Bars(
                "Compute by stage",
                "GPU-hours",
                {f"{i}. {s.name}": s.gpu_hours for i, s in enumerate(self.stages, 1)},
            ),
            Bars("Weights, gradients and optimizer state", "GB per GPU", sizes),
        ]
