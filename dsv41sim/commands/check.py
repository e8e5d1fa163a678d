import json
from typing import Annotated

import typer

import dsv41sim
from dsv41sim.commands.options import Json, Overrides, output_file
from dsv41sim.errors import InputError, unknown
from dsv41sim.evidence.claims.claim import BadClaim
from dsv41sim.files import write_text

FORMATS = {
    "table": str,
    "json": lambda result: json.dumps(result.to_dict(), indent=2),
    "junit": lambda result: result.to_junit(),
    "markdown": lambda result: result.to_markdown(),
    "github": lambda result: result.to_github(),
}


def command(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE]...", help="Markdown, notebooks or claims files; the built-in claims if unset"
        ),
    ] = None,
    overrides: Overrides = None,
    every_row: Annotated[bool, typer.Option("--all", help="List the built-in claims that hold, too")] = False,
    allow_empty: Annotated[
        bool, typer.Option("--allow-empty", help="Pass even if no file has a claim")
    ] = False,
    form: Annotated[str, typer.Option("--format", metavar="X", help=", ".join(FORMATS))] = "table",
    output: Annotated[str | None, output_file("Write that format here, and print the table")] = None,
    as_json: Json = False,
) -> None:
    """Check published figures and launch commands against the ledger."""
    if form.lower() not in FORMATS:
        raise unknown("format", form, FORMATS)
    if as_json and not output and form.lower() not in ("table", "json"):
        raise InputError(f"--json and --format {form} both say what to print. Give one, or add --output.")
    try:
        result = dsv41sim.check(files or None, overrides, every_row, allow_empty)
    except BadClaim as error:
        if form.lower() == "github":
            from dsv41sim.report.verdicts import annotation

            typer.echo(annotation(error.location.file, error.location.line, str(error)), err=True)
        raise
    if output:
        write_text(output, FORMATS[form.lower()](result) + "\n")
    typer.echo(FORMATS["json" if as_json else "table" if output else form.lower()](result))
    if not result.ok:
        raise typer.Exit(1)
