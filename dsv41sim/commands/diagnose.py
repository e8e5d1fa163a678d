from typing import Annotated, Any

import typer

import dsv41sim
from dsv41sim.commands.options import Json, Plot, show, with_scenario


@with_scenario
def command(
    results: Annotated[
        list[str] | None, typer.Argument(help="Benchmark results, in any format that calibrate reads")
    ] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A saved /metrics page; give two for the time between them"),
    ] = None,
    as_json: Json = False,
    plot: Plot = None,
    **fields: Any,
) -> None:
    """Does a running server perform as it should, what binds, and what to change."""
    show(dsv41sim.diagnose(*results or (), metrics=metrics, **fields), as_json, plot)
