from typing import Annotated, Any

import typer

import dsv41sim
from dsv41sim.commands.options import Cases, Json, Plot, Vary, show, varied, with_scenario


@with_scenario
def command(
    log: Annotated[str | None, typer.Option(metavar="FILE", help="A start-up log of vLLM or SGLang")] = None,
    cases: Cases = None,
    vary: Vary = None,
    as_json: Json = False,
    plot: Plot = None,
    **fields: Any,
) -> None:
    """Does the server start, what does it hold, and what fixes it."""
    show(dsv41sim.fit(log=log, cases=cases, vary=varied(vary), **fields), as_json, plot)
