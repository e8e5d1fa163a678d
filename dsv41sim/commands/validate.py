from typing import Annotated

import typer

import dsv41sim
from dsv41sim.commands.options import Json, show


def command(
    random_shapes: Annotated[int, typer.Option(metavar="N", help="Random architectures to add")] = 2,
    seed: Annotated[int, typer.Option(metavar="N", help="The first random architecture's number")] = 0,
    details: Annotated[bool, typer.Option("--details", help="List every comparison")] = False,
    as_json: Json = False,
) -> None:
    """Check the ledger against a real torch model."""
    show(dsv41sim.validate(random_shapes, seed, details), as_json)
