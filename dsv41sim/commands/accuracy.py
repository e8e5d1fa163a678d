from typing import Annotated

import typer

import dsv41sim
from dsv41sim.commands.options import Json, Plot, show


def command(
    refit: Annotated[
        bool, typer.Option("--refit", help="Make every left-out fit again; takes a minute")
    ] = False,
    rows: Annotated[bool, typer.Option("--rows", help="Print every figure, not each series")] = False,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Predicted against published, on runs left out of the fit."""
    show(dsv41sim.accuracy(refit, rows), as_json, plot)
