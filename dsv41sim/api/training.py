"""`training`: the schedule, compute, memory and image loading of a pre-training run."""

from typing import Any

from dsv41sim.api.model import model_from
from dsv41sim.files import PathLike
from dsv41sim.ledger.training_budget import training_budget
from dsv41sim.report.results.training import TrainingResult
from dsv41sim.spec.scenario import DEFAULT_MODEL
from dsv41sim.spec.training import Run


def training(model: PathLike = DEFAULT_MODEL, overrides: Any = None, **fields: Any) -> TrainingResult:
    """The arithmetic of a pre-training run. `fields` are those of `spec.training.Run`."""
    spec = model_from(model, overrides)
    given = Run.parse({name: value for name, value in fields.items() if value is not None})
    return TrainingResult(**vars(training_budget(spec, given)))
