"""Options that commands share, and how a result is printed."""

import inspect
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dsv41sim.commands.terminal import print_message
from dsv41sim.errors import InputError
from dsv41sim.outputs import claim_output, has_outputs, note_input
from dsv41sim.spec.record import Record, plain_key
from dsv41sim.spec.scenario import Scenario

if TYPE_CHECKING:
    from dsv41sim.report.result import Result


def output_file(description: str, *flags: str) -> Any:
    """An option that names a file to write. It is checked before the work, and written after it."""
    return typer.Option(*flags, metavar="FILE", help=description, callback=_claimed)


def _claimed(path: str | None) -> str | None:
    if path is not None:
        claim_output(path)
    return path


def _claimed_picture(path: str | None) -> str | None:
    if path is not None:
        from dsv41sim.report.charts import picture_format

        picture_format(path)
    return _claimed(path)


Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else")]
Plot = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Save the picture as .png, .svg or .pdf", callback=_claimed_picture),
]
Html = Annotated[str | None, output_file("Save one self-contained page to send on")]
Cases = Annotated[str | None, typer.Option(metavar="FILE", help="A CSV file with one scenario a row")]
Vary = Annotated[
    list[str] | None, typer.Option(metavar="FIELD=A,B", help="Compare several values of a field; repeatable")
]
ConfigKeys = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a config key; repeatable")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a config or GPU key; repeatable"),
]
ScenarioFile = Annotated[str | None, typer.Option(metavar="FILE", help="Start from a saved scenario")]
Command = Annotated[
    str | None,
    typer.Option(metavar="LINE|FILE", help="Take settings from a launch command, script or manifest"),
]
Server = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Which server of a launch file with several: its name, role or number"),
]
Log = Annotated[
    str | None, typer.Option(metavar="FILE", help="Take settings from a start-up log of vLLM or SGLang")
]
Save = Annotated[str | None, output_file("Save the scenario as YAML")]


def show(result: "Result", as_json: bool = False, plot: str | None = None, html: str | None = None) -> None:
    """Print a result, and exit with 1 where its answer is no."""
    if plot and result.charts():
        result.plot(plot)
    elif plot:
        print_message(f"This answer has no picture, so {plot} was not written.")
    if html:
        result.to_html(html)
    typer.echo(json.dumps(result.to_dict(), indent=2) if as_json else str(result))
    if not result.ok:
        raise typer.Exit(1)


def varied(texts: list[str] | None, fields: dict[str, Any]) -> dict[str, list[str]]:
    """The values of `--vary`, by field. One of the other `fields` may not be lost to them."""
    found: dict[str, list[str]] = {}
    for text in texts or ():
        name, _, listed = text.partition("=")
        values = [value.strip() for value in listed.split(",")]
        if not all(values) or any(
            value.isdigit() and value[0] == "0" and len(value) == 3 for value in values
        ):
            raise InputError(
                f"Cannot read --vary {text}. Write it like input_tokens=4096,128k: commas part values."
            )
        found.setdefault(plain_key(name), []).extend(values)
    for name, values in found.items():
        if name in fields and name != "overrides":
            given, *listed_values = (Scenario.parse_field(name, value) for value in (fields[name], *values))
            if given not in listed_values:
                raise InputError(
                    f"{name} is both set and varied. Add {fields[name]} to --vary, or leave it out."
                )
    return found


@cache
def _scenario_parameters() -> list[inspect.Parameter]:
    annotations: dict[str, Any] = {}
    for name, field in Scenario.model_fields.items():
        flag = name.replace("_", "-")
        if name == "overrides":
            annotations[name] = Overrides
        elif field.annotation == bool | None:
            annotations[name] = Annotated[
                bool | None, typer.Option(f"--{flag}/--no-{flag}", help=field.description)
            ]
        else:
            annotations[name] = Annotated[
                str | None, typer.Option(f"--{flag}", metavar="X", help=field.description)
            ]
    annotations |= {"scenario": ScenarioFile, "command": Command, "server": Server, "log": Log, "save": Save}
    return [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in annotations.items()
    ]


def _described(fields: dict[str, Any]) -> Scenario:
    """The scenario of the options. The files that it names are inputs, even if this command opens none."""
    from dsv41sim.api.inputs import merged

    logging.disable()  # the command reads the same files again, and gives their notes
    try:
        scenario = merged(fields.get("scenario"), {k: v for k, v in fields.items() if k != "scenario"})
    finally:
        logging.disable(logging.NOTSET)
    for value in scenario.set_fields().values():
        if isinstance(value, str):
            note_input(value)
    return scenario


def _refuse_pool_files(values: dict[str, Any]) -> None:
    pools = values.get("pools")  # files in `simulate`, but one word in `plan`
    if values.get("deployment") or (pools and not isinstance(pools, str)):
        raise InputError(
            "--save writes one scenario, which cannot hold --deployment or --pool. Leave it out: "
            "their files already describe the servers."
        )


def with_scenario(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's `**fields` into an option per scenario field. Only those given are passed on."""
    own = {name: p for name, p in inspect.signature(command).parameters.items() if p.kind != p.VAR_KEYWORD}
    added = [parameter for parameter in _scenario_parameters() if parameter.name not in own]

    @wraps(command)
    def run(save: str | None, **values: Any) -> None:
        fields = {name: value for name, value in values.items() if name not in own and value is not None}
        if save:
            _refuse_pool_files(values)
            _described(fields).save(save)
        elif has_outputs():
            with suppress(InputError):  # the command says so itself, or takes more than a scenario
                _described(fields)
        command(**{name: values[name] for name in own}, **fields)

    run.__signature__ = inspect.Signature([*own.values(), *added])  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in (*own.values(), *added)}
    return run


def with_options(record: type[Record]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command that takes `**fields` an option per field of a record. Unset ones pass as None."""

    def add(command: Callable[..., None]) -> Callable[..., None]:
        parameters = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        for name, field in record.model_fields.items():
            default = "" if field.default is None else f"; {field.default} if unset"
            option = typer.Option(
                f"--{name.replace('_', '-')}", metavar="X", help=f"{field.description}{default}"
            )
            kind, annotation = inspect.Parameter.KEYWORD_ONLY, Annotated[str | None, option]
            parameters.append(inspect.Parameter(name, kind, default=None, annotation=annotation))
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return add
