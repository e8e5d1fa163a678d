"""The command line. A command's module loads only when it is run or listed."""

import gc
import os
import pkgutil
import signal
import sys
from contextlib import redirect_stdout
from copy import copy
from importlib import import_module
from io import StringIO
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import dsv41sim
from dsv41sim import commands
from dsv41sim.commands.terminal import print_answer, print_message, printing_notes
from dsv41sim.errors import InputError, unknown
from dsv41sim.outputs import all_or_nothing, note_input
from dsv41sim.progress import working

_NOT_COMMANDS = ("app", "options", "terminal")
_ANSWERED = (0, 1)


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuses two values for one option, of which the parser would silently keep the last."""
        single = [p for p in self.params if p.param_type_name == "option" and not p.multiple]
        collector = copy(self)
        collector.params = [copy(parameter) for parameter in self.params]
        for parameter in collector.params:
            parameter.multiple = True
        given = collector.make_parser(ctx).parse_args(list(args))[0]
        for option in single:
            if len(set(given.get(option.name or "", ()))) < 2:
                continue
            if option.secondary_opts:
                raise InputError(f"{option.opts[0]} and {option.secondary_opts[0]} are both given. Give one.")
            raise InputError(f"{option.opts[0]} is given more than once. {self._way_out(option.name)}")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """A file that the line names is an input, unless an `output_file` option has claimed it."""
        if ctx.params.get("overrides"):
            _refuse_keys_set_twice(ctx.params["overrides"], ctx.params.get("expert_dtype"))
        for parameter in self.params:
            given = ctx.params.get(parameter.name)
            for value in given if isinstance(given, list | tuple) else [given]:
                if isinstance(value, str) and parameter.callback is None:
                    note_input(value)
        return super().invoke(ctx)

    def _way_out(self, name: str | None) -> str:
        if name in dsv41sim.Scenario.model_fields and any(p.name == "vary" for p in self.params):
            return f"Give one value, or compare several with --vary {name}=A,B."
        return "Give one value, and run the command again for another."


def _refuse_keys_set_twice(overrides: list[str], expert_dtype: str | None) -> None:
    """A config key has several spellings, and one key has an option of its own."""
    from dsv41sim.readers.config import config_key

    values = {"expert_dtype": expert_dtype} if expert_dtype else {}
    for typed, value in dsv41sim.Scenario.parse({"overrides": overrides}).overrides.items():
        if values.setdefault(config_key(typed), value).lower() != value.lower():
            raise InputError(f"{config_key(typed)} is given twice. Give it one value.")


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
        function = import_module(f"dsv41sim.commands.{cmd_name}").command
        summary = function.__doc__.partition("\n")[0]  # left unset, it would be cut to one line of the list
        single.command(cmd_name, cls=Command, short_help=summary)(function)
        return typer.main.get_command(single)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:  # the parser's own, which it would not wrap
            hint = f"See `dsv41sim {ctx.invoked_subcommand or 'COMMAND'} --help`."
            raise InputError(f"{error.format_message().rstrip('.')}. {hint}") from None

    def main(self, *args: Any, **options: Any) -> Any:
        """Files are put in place last, once the answer is printed."""
        status: Any = 0
        try:
            with all_or_nothing(), printing_notes():
                try:
                    with redirect_stdout(StringIO()) as answer, working("Working"):
                        super().main(*args, **options)
                except SystemExit as stop:
                    if (status := stop.code) not in _ANSWERED:
                        raise
                print_answer(answer.getvalue())
        except InputError as error:
            print_message(f"Error: {error}")
            status = 2
        except KeyboardInterrupt:
            status = 128 + signal.SIGINT
        sys.exit(status)


app = typer.Typer(
    cls=Commands,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"dsv41sim {dsv41sim.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """What DeepSeek-V4.1-Flash costs before you rent a GPU.

    Exit status: 0 answered; 1 the answer is no; 2 bad input.
    """


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads cost more than our matrices do
    gc.set_threshold(100_000)  # imports make many objects and little garbage
    for stop in signal.Signals:  # Windows has no SIGHUP, and nohup ignores it
        if stop.name in ("SIGTERM", "SIGHUP") and signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, lambda number, _: sys.exit(128 + number))  # so workers and drafts go too
    try:
        app(prog_name="dsv41sim")
    finally:
        if "torch" not in sys.modules:  # its bindings report what is not collected as leaks
            gc.freeze()  # spares the collection at exit
