"""Options that commands share, and how a result is printed."""

import inspect
import json
from collections.abc import Callable
from functools import cache, wraps
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dsv41sim.errors import InputError
from dsv41sim.spec.record import Record, plain_key
from dsv41sim.spec.scenario import Scenario

if TYPE_CHECKING:
    from dsv41sim.api.result import Result

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else")]
Plot = Annotated[str | None, typer.Option(metavar="FILE", help="Save the picture as .png, .svg or .pdf")]
Html = Annotated[str | None, typer.Option(metavar="FILE", help="Save one self-contained page to send on")]
Cases = Annotated[str | None, typer.Option(metavar="FILE", help="A CSV file with one scenario a row")]
Vary = Annotated[
    list[str] | None, typer.Option(metavar="FIELD=A,B", help="Compare several values of a field; repeatable")
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a config key; repeatable")
]
ScenarioFile = Annotated[str | None, typer.Option(metavar="FILE", help="Start from a saved scenario")]
Command = Annotated[
    str | None, typer.Option(metavar="LINE", help="Take settings from a vLLM or SGLang launch command")
]
Save = Annotated[str | None, typer.Option(metavar="FILE", help="Save the scenario as YAML")]


def show(result: "Result", as_json: bool = False, plot: str | None = None, html: str | None = None) -> None:
    """Print a result, and exit with 1 where its answer is no."""
    if plot and result.charts():
        result.plot(plot)
    elif plot:
        typer.echo(f"This answer has no picture, so {plot} was not written.", err=True)
    if html:
        result.to_html(html)
    typer.echo(json.dumps(result.to_dict(), indent=2) if as_json else str(result))
    if not result.ok:
        raise typer.Exit(1)


def varied(texts: list[str] | None) -> dict[str, list[str]]:
    """The values of `--vary`, by field."""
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
    annotations |= {"scenario": ScenarioFile, "command": Command, "save": Save}
    return [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in annotations.items()
    ]


def with_scenario(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's `**fields` into an option per scenario field. Only those given are passed on."""
    own = {name: p for name, p in inspect.signature(command).parameters.items() if p.kind != p.VAR_KEYWORD}
    added = [parameter for parameter in _scenario_parameters() if parameter.name not in own]

    @wraps(command)
    def run(save: str | None, **values: Any) -> None:
        fields = {name: value for name, value in values.items() if name not in own and value is not None}
        if save:
            from dsv41sim.api.inputs import merged

            merged(fields.get("scenario"), {k: v for k, v in fields.items() if k != "scenario"}).save(save)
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
