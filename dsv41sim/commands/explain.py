from typing import Annotated

import typer

import dsv41sim
from dsv41sim.commands.options import Json, Overrides, show
from dsv41sim.errors import InputError
from dsv41sim.spec.scenario import DEFAULT_MODEL


def command(
    quantity: Annotated[
        str | None,
        typer.Argument(
            metavar="[QUANTITY]", help="A name, or an expression as in a claim; lists them if unset"
        ),
    ] = None,
    model: Annotated[
        str, typer.Option(help="Preset, Hugging Face id, or a config.json or its folder")
    ] = DEFAULT_MODEL,
    overrides: Overrides = None,
    context: Annotated[str | None, typer.Option(metavar="N", help="Tokens; 128Ki if unset")] = None,
    symbolic: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Leave a config key or argument free; repeatable")
    ] = None,
    solve: Annotated[
        str | None, typer.Option(metavar="NAME", help="Find where the expression first changes sign")
    ] = None,
    latex: Annotated[bool, typer.Option("--latex", help="Print LaTeX")] = False,
    as_json: Json = False,
) -> None:
    """The formula behind a figure."""
    if latex and quantity is None:
        raise InputError("--latex needs a quantity. Run `dsv41sim explain` for the list.")
    result = dsv41sim.explain(quantity, model, overrides, ",".join(symbolic or ()), solve, context=context)
    if latex and not as_json:
        typer.echo(result.to_latex())
    else:
        show(result, as_json)
