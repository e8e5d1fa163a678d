from typing import Annotated, Any

import typer

import dsv41sim
from dsv41sim.commands.options import Json, Plot, show, with_scenario


@with_scenario
def command(
    factor: Annotated[float, typer.Option(metavar="X", help="How many-fold each key is changed")] = 2,
    as_json: Json = False,
    plot: Plot = None,
    **fields: Any,
) -> None:
    """Which one change to the GPU or the model saves the most."""
    show(dsv41sim.sensitivity(factor=factor, **fields), as_json, plot)
