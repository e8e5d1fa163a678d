"""`model`: sizes, banks and FLOPs of one model."""

from typing import Any

from dsv41sim.api.inputs import merged
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.ledger.summary import summarise
from dsv41sim.readers.config import load_model
from dsv41sim.report.results.model import ModelResult
from dsv41sim.spec.model import Model
from dsv41sim.spec.record import parse_count
from dsv41sim.spec.scenario import DEFAULT_MODEL
from dsv41sim.spec.traffic import DEFAULT_CONTEXT


def model(
    model: PathLike = DEFAULT_MODEL,
    context: int | str | None = None,
    overrides: Any = None,
    expert_dtype: str | None = None,
) -> ModelResult:
    """Sizes, banks and FLOPs at a context length (128Ki, or the model's limit, if unset)."""
    spec = model_from(model, overrides, expert_dtype)
    limit = spec.max_position_embeddings
    tokens = min(DEFAULT_CONTEXT, limit) if context is None else parse_count(context)
    if not 1 <= tokens <= limit:
        raise InputError(f"context {tokens:,} is outside the range of {spec.name}. Use 1 to {limit}.")
    return ModelResult(**vars(summarise(spec, tokens)))


def model_from(name: PathLike, overrides: Any = None, expert_dtype: str | None = None) -> Model:
    given = merged(None, {"model": name, "overrides": overrides, "expert_dtype": expert_dtype})
    experts = {"expert_dtype": given.expert_dtype} if given.expert_dtype else {}
    return load_model(given.model, given.overrides | experts)
