"""Write reference.md from the code's own fields, options and signatures.

Run: python -m docs.reference
"""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, get_args

import typer

import dsv41sim
from dsv41sim.commands.app import app
from dsv41sim.files import write_text
from dsv41sim.readers.config import CONFIG_KEYS, model_names
from dsv41sim.report.result import Result
from dsv41sim.spec.gpu import gpu_names, load_gpu
from dsv41sim.spec.scenario import Scenario

PAGE = Path(__file__).with_name("reference.md")
SHARED = ("scenario", "command", "server", "log", "save")  # options that come with the scenario fields
INTRO = """# Reference

`python -m docs.reference` writes this page from the code.

Each command is also a function: `dsv41sim fit --n-gpus 8` is `dsv41sim.fit(n_gpus=8)`. A command exits \
with 0 for an answer, 1 where the answer is no, and 2 for bad input, where a function raises \
`dsv41sim.InputError`."""
SCENARIO_INTRO = """## Scenario fields

Each is a keyword, a YAML key, a CSV column and an option, where `_` is written `-`. An unset field takes \
the engine's default. Counts may be written like `128k` or `1Mi`."""


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join("| " + " | ".join(str(c).replace("|", r"\|") for c in line) + " |" for line in lines)


def names(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def option_row(option: Any) -> list[str]:
    if option.param_type_name == "argument":
        spelling = (option.metavar or option.name).upper()
    else:
        flags = " / ".join([*option.opts, *option.secondary_opts])
        spelling = flags if option.is_flag else f"{flags} {option.metavar or 'X'}"
    unset = option.default is None or option.default is False
    return [f"`{spelling}`", option.help or "", "" if unset else f"`{option.default}`"]


def python_lines(name: str) -> list[str]:
    """The function's call and docstring, and the fields of what it returns."""
    function = getattr(dsv41sim, name)
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    lines = [f"`dsv41sim.{name}{inspect.Signature(bare)}`", inspect.getdoc(function) or ""]
    for kind in get_args(signature.return_annotation) or [signature.return_annotation]:
        if is_dataclass(kind):
            public = [field.name for field in fields(kind) if not field.name.startswith("_")]
            lines.append(f"Fields of `{kind.__name__}`: {names(public)}.")  # type: ignore[union-attr]
    return lines


def command_section(name: str, command: Any) -> list[str]:
    options = {option.name: option for option in command.params}
    takes_scenario = all(shared in options for shared in SHARED)
    common = {*Scenario.model_fields, *SHARED} if takes_scenario else set()
    rows = [option_row(option) for key, option in options.items() if key not in common]
    return [
        f"### {name}",
        inspect.cleandoc(command.help),
        "It takes the [scenario fields](#scenario-fields), and:" if takes_scenario else "",
        table(["Option", "Meaning", "Default"], rows),
        *python_lines(name),
    ]


def scenario_section(command: Any) -> list[str]:
    options = {option.name: option for option in command.params}
    parts = [SCENARIO_INTRO]
    groups = groupby(Scenario.model_fields.items(), lambda item: item[1].json_schema_extra["group"])  # type: ignore[index]
    for group, members in groups:
        rows = [[f"`{name}`", option_row(options[name])[0], field.description] for name, field in members]
        parts.append(table([group, "Option", "Meaning"], rows))
    return [*parts, table(["With them", "Meaning"], [option_row(options[name])[:2] for name in SHARED])]


def preset_section() -> list[str]:
    rows = [
        [f"`{gpu.name}`", f"{gpu.memory_mib:,}", f"{gpu.hbm_gb_s:,g}", gpu.usd_per_hour, gpu.price_date]
        for gpu in map(load_gpu, gpu_names())
    ]
    return [
        "## Presets",
        table(["GPU", "MiB", "GB/s", "USD/hour", "Price of"], [[c or "-" for c in row] for row in rows]),
        f"Models: {names(model_names())}.",
        f"Config keys, for `--set`, `overrides` and `sweep`: {names(CONFIG_KEYS)}.",
    ]


def reference() -> str:
    group: Any = typer.main.get_command(app)
    commands = {name: group.get_command(None, name) for name in group.list_commands(None)}
    methods = ("ok", "to_dict", "to_frame", "plot", "to_html")
    parts = [
        INTRO,
        "Commands: "
        + ", ".join(f"[{name}](#{name})" for name in commands)
        + ". In Python only: [sweep](#sweep).",
        *scenario_section(commands["estimate"]),
        "## Results",
        "A result prints as text, and shows as tables in Jupyter. Its fields are the keys of `--json`.",
        table(
            ["On every result", "Gives"], [[f"`{m}`", inspect.getdoc(getattr(Result, m))] for m in methods]
        ),
        "## Commands",
        *(part for name, command in commands.items() for part in command_section(name, command)),
        "### sweep",
        *python_lines("sweep"),
        *preset_section(),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    write_text(PAGE, reference())
