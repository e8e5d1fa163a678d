"""The command line. A command's module loads only when it is run or listed."""

import gc
import os
import pkgutil
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from dsv41sim import commands
from dsv41sim.errors import InputError, unknown

_NOT_COMMANDS = ("app", "options")


class Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return [
            module.name
            for module in pkgutil.iter_modules(commands.__path__)
            if module.name not in _NOT_COMMANDS
        ]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in self.list_commands(ctx):
            raise unknown("command", cmd_name, self.list_commands(ctx))
        single = typer.Typer(add_completion=False, rich_markup_mode=None)
        single.command(cmd_name)(import_module(f"dsv41sim.commands.{cmd_name}").command)
        return typer.main.get_command(single)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(2) from None


app = typer.Typer(
    cls=Commands,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


@app.callback()
def _root() -> None:
    """What DeepSeek-V4.1-Flash costs before you rent a GPU.

    Exit status: 0 answered; 1 the answer is no; 2 bad input.
    """


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads cost more than our matrices do
    gc.set_threshold(100_000)  # imports make many objects and little garbage
    try:
        app(prog_name="dsv41sim")
    finally:
        gc.freeze()  # spares the collection at exit
