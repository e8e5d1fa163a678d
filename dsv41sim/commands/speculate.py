from typing import Annotated, Any

import typer

import dsv41sim
from dsv41sim.commands.options import Json, Plot, show, with_scenario


@with_scenario
def command(
    acceptance: Annotated[
        str | None,
        typer.Option(metavar="X", help="thinking, no-thinking, or vLLM's per-position rates: 0.8,0.6,0.4"),
    ] = None,
    rates: Annotated[
        str | None, typer.Option(metavar="X", help="Or each draft's chance given those before it: 0.8,0.75")
    ] = None,
    as_json: Json = False,
    plot: Plot = None,
    **fields: Any,
) -> None:
    """The best draft length at each load, and where speculation stops paying."""
    show(dsv41sim.speculate(acceptance=acceptance, rates=rates, **fields), as_json, plot)
