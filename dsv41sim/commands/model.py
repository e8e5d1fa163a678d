from typing import Annotated

import typer

import dsv41sim
from dsv41sim.commands.options import ConfigKeys, Json, Plot, show
from dsv41sim.errors import InputError
from dsv41sim.spec.scenario import DEFAULT_MODEL


def command(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[MODEL]", help="Preset, Hugging Face id, or a config.json or its folder"),
    ] = None,
    model: Annotated[
        str | None, typer.Option(help=f"The same, as an option; {DEFAULT_MODEL} if unset")
    ] = None,
    context: Annotated[str | None, typer.Option(metavar="N", help="Tokens; 128Ki if unset")] = None,
    overrides: ConfigKeys = None,
    expert_dtype: Annotated[
        str | None, typer.Option(help="mxfp4, nvfp4, fp8, bf16, or like int4-g32 or exl3-2.9")
    ] = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Sizes, banks and FLOPs of a model."""
    if name and model not in (None, name):
        raise InputError(f"Two models are given, {name} and {model}. Give one, or use compare.")
    show(dsv41sim.model(name or model or DEFAULT_MODEL, context, overrides, expert_dtype), as_json, plot)
