from typing import Annotated

import typer

import dsv41sim
from dsv41sim.commands.options import ConfigKeys, Json, Plot, show


def command(
    models: Annotated[list[str] | None, typer.Argument(help="Models; every preset if none is named")] = None,
    context: Annotated[str, typer.Option(metavar="N", help="Tokens")] = "128Ki",
    overrides: ConfigKeys = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Models side by side. With --set, the first beside a changed copy."""
    show(dsv41sim.compare(*(models or ()), context=context, overrides=overrides), as_json, plot)
