from typing import Annotated, Any

import typer

import dsv41sim
from dsv41sim.commands.options import Json, Plot, show, with_options, with_scenario
from dsv41sim.spec.task import Task


@with_scenario
@with_options(Task)
def command(
    team: Annotated[
        str | None, typer.Option(metavar="FILE", help="A team of agents, and who waits for whom")
    ] = None,
    as_json: Json = False,
    plot: Plot = None,
    **fields: Any,
) -> None:
    """Time and dollars of one agent task, and what each mechanism gains."""
    show(dsv41sim.session(team=team, **fields), as_json, plot)
