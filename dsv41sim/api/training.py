"""`training`: the schedule, compute, memory and image loading of a pre-training run."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from dsv41sim.api.model import model_from
from dsv41sim.files import PathLike
from dsv41sim.ledger import training as ledger
from dsv41sim.ledger import vision
from dsv41sim.ledger.training import Family
from dsv41sim.report.charts import Bars, Chart
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Table, gb, number, percent
from dsv41sim.spec.gpu import load_gpu
from dsv41sim.spec.model import Model
from dsv41sim.spec.scenario import DEFAULT_MODEL
from dsv41sim.spec.training import Run

METHOD = (
    "Assumed too: the backward pass costs twice the forward one; BF16 weights (Engram as stored); dense FP32 "
    "gradients, master weights and buffers. Left out: activations, recomputation, the vision tower's FLOPs, "
    "the drafter, restarts and post-training."
)


@dataclass(frozen=True)
class Stage:
    name: str
    from_tokens: int
    tokens: int
    steps: float
    context: int
    flops_per_token: float
    flops: float
    gpu_hours: float


@dataclass(frozen=True)
class ImageLoading:
    """For a sequence of nothing but images, spread evenly over the GPUs."""

    bytes_per_token: float
    needed_gb_s: float  # per GPU, in the stage that trains fastest
    hidden: bool


@dataclass(frozen=True)
class TrainingResult(Result):
    model: str
    run: Run
    steps: float
    flops: float
    gpu_hours: float
    days: float
    usd: float | None
    multimodal_tokens: float
    stages: list[Stage]
    families: list[Family]
    state_bytes: float  # weights, gradients and optimizer state on one GPU
    gpu_memory_bytes: int
    image_loading: ImageLoading | None
    assumptions: dict[str, Any]  # the defaults in use that DeepSeek does not report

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


def training(model: PathLike = DEFAULT_MODEL, overrides: Any = None, **fields: Any) -> TrainingResult:
    """The arithmetic of a pre-training run. `fields` are those of `spec.training.Run`."""
    spec = model_from(model, overrides)
    given = Run.parse({name: value for name, value in fields.items() if value is not None})
    run = given.laid_out(spec)
    gpu = load_gpu(run.gpu)
    gpu_flops_s = run.utilisation * gpu.peak_flops("bf16")
    stages, families = _stages(spec, run, gpu_flops_s), ledger.families(spec, run)
    gpu_hours = sum(stage.gpu_hours for stage in stages)
    return TrainingResult(
        model=spec.name,
        run=run,
        steps=ledger.steps(run.tokens, run.batch_tokens),
        flops=sum(stage.flops for stage in stages),
        gpu_hours=gpu_hours,
        days=gpu_hours / run.n_gpus / 24,
        usd=gpu.usd_per_hour and gpu.usd_per_hour * gpu_hours,
        multimodal_tokens=ledger.multimodal_tokens(run.tokens, run.text_per_multimodal),
        stages=stages,
        families=families,
        state_bytes=sum(f.weight_bytes + f.gradient_bytes + f.optimizer_bytes for f in families),
        gpu_memory_bytes=gpu.memory_bytes,
        image_loading=_image_loading(spec, run, stages, gpu_flops_s),
        assumptions={
            name: "a whole sequence" if field.default is None else getattr(run, name)
            for name, field in Run.model_fields.items()
            if not field.json_schema_extra and name not in given.model_fields_set
        },
    )


def _stages(model: Model, run: Run, gpu_flops_s: float) -> list[Stage]:
    marks = (0, run.warmup_tokens, run.decay_from_tokens, run.long_from_tokens, run.tokens)
    stages = []
    for start, end in pairwise(sorted({mark for mark in marks if mark <= run.tokens})):
        rate = (
            "warm-up" if start < run.warmup_tokens else "steady" if start < run.decay_from_tokens else "decay"
        )
        long = start >= run.long_from_tokens
        sequence = run.long_context if long else run.short_context
        context = min(sequence, run.document_tokens or sequence)
        each = ledger.flops_per_token(model, context)
        tokens = end - start
        steps, hours = ledger.steps(tokens, run.batch_tokens), tokens * each / gpu_flops_s / 3600
        stages.append(
            Stage(
                "long sequences" if long else rate, start, tokens, steps, context, each, tokens * each, hours
            )
        )
    return stages


def _image_loading(model: Model, run: Run, stages: list[Stage], gpu_flops_s: float) -> ImageLoading | None:
    if not model.vision_num_hidden_layers:
        return None
    side = vision.largest_square_patches(model)
    bytes_per_token = run.image_bytes / vision.image_positions(model, side, side)
    least_flops = min(stage.flops_per_token for stage in stages)
    needed_gb_s = ledger.storage_needed_bytes_s(bytes_per_token, least_flops, gpu_flops_s) / 1e9
    return ImageLoading(bytes_per_token, needed_gb_s, needed_gb_s < run.storage_gb_s)
