"""A pre-training run stage by stage: its compute, GPU-hours, memory and image loading."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from dsv41sim.ledger import training as ledger
from dsv41sim.ledger import vision
from dsv41sim.ledger.training import Family
from dsv41sim.spec.gpu import load_gpu
from dsv41sim.spec.model import Model
from dsv41sim.spec.training import Run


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
class TrainingBudget:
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


def training_budget(spec: Model, given: Run) -> TrainingBudget:
    run = given.laid_out(spec)
    gpu = load_gpu(run.gpu)
    gpu_flops_s = run.utilisation * gpu.peak_flops("bf16")
    stages, families = _stages(spec, run, gpu_flops_s), ledger.families(spec, run)
    gpu_hours = sum(stage.gpu_hours for stage in stages)
    return TrainingBudget(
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
