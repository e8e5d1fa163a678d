"""`compare`: models side by side."""

from typing import Any

from dsv41sim.api.model import model_from
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.ledger.summary import summarise
from dsv41sim.readers.config import model_names
from dsv41sim.report.results.compare import Comparison
from dsv41sim.report.results.model import ModelResult
from dsv41sim.spec.record import parse_count
from dsv41sim.spec.scenario import DEFAULT_MODEL
from dsv41sim.spec.traffic import DEFAULT_CONTEXT


def compare(*models: PathLike, context: int | str = DEFAULT_CONTEXT, overrides: Any = None) -> Comparison:
    """Models side by side; all presets if none is named. `overrides` adds a changed copy of the first."""
    tokens = parse_count(context)
    if tokens < 1:
        raise InputError(f"context is {tokens}. Use at least 1.")
    names = models or ([DEFAULT_MODEL] if overrides else model_names())
    specs = [model_from(name) for name in names]
    if overrides:
        specs.append(model_from(names[0], overrides).model_copy(update={"name": f"{specs[0].name}, changed"}))
    return Comparison(tokens, [ModelResult(**vars(summarise(spec, tokens))) for spec in specs], specs)
