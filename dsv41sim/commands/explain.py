from typing import Annotated, Any

import typer

import dsv41sim
from dsv41sim.commands.options import Json, show, with_scenario
from dsv41sim.errors import InputError


@with_scenario
def command(
    quantity: Annotated[
        str | None,
        typer.Argument(
            metavar="[QUANTITY]", help="A name, or an expression as in a claim; lists them if unset"
        ),
    ] = None,
    context: Annotated[str | None, typer.Option(metavar="N", help="Tokens; 128Ki if unset")] = None,
    symbolic: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Leave a key, length or argument free; repeatable"),
    ] = None,
    solve: Annotated[
        str | None, typer.Option(metavar="NAME", help="Find where the expression first changes sign")
    ] = None,
    latex: Annotated[bool, typer.Option("--latex", help="Print LaTeX")] = False,
    as_json: Json = False,
    **fields: Any,
) -> None:
    """The formula behind a figure: bytes, FLOPs, time or dollars."""
    if latex and quantity is None:
        raise InputError("--latex needs a quantity. Run `dsv41sim explain` for the list.")
    result = dsv41sim.explain(
        quantity, symbolic=",".join(symbolic or ()), solve=solve, context=context, **fields
    )
    if latex and not as_json:
        typer.echo(result.to_latex())
    else:
        show(result, as_json)
