from typing import Annotated

import typer

import dsv41sim
from dsv41sim.commands.options import Json, Plot, show
from dsv41sim.outputs import check_output


def command(
    out: Annotated[str | None, typer.Option(metavar="FILE", help="measured-DEVICE.yaml if unset")] = None,
    device: Annotated[str | None, typer.Option(help="cpu or cuda; cuda if there is one")] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Try each kind of step once; times are rough")
    ] = False,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Time operators and the tiny model on this device."""
    if out is not None:  # not held back like other outputs: a run that is cut short keeps what it has timed
        check_output(out)
    show(dsv41sim.measure(out, device, quick), as_json, plot)
