from typing import Annotated, Any

import typer

import dsv41sim
from dsv41sim.commands.options import ConfigKeys, Json, Plot, show, with_options
from dsv41sim.spec.scenario import DEFAULT_MODEL
from dsv41sim.spec.training import Run


@with_options(Run)
def command(
    model: Annotated[
        str, typer.Option(help="Preset, Hugging Face id, or a config.json or its folder")
    ] = DEFAULT_MODEL,
    overrides: ConfigKeys = None,
    as_json: Json = False,
    plot: Plot = None,
    **fields: Any,
) -> None:
    """Steps, GPU-hours and memory of a pre-training run."""
    show(dsv41sim.training(model, overrides, **fields), as_json, plot)
