"""The parser of the command line, made from the commands of this folder's modules."""

from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import audiolake as al
from audiolake.cli.exits import exit_for_closed_pipe

# The headings of --help, each with the commands of one module.
TASKS = {
    "Make a store": "importing",
    "Ask about it": "asking",
    "See and hear it": "exploring",
    "Curate it": "curating",
    "Cut long recordings": "cutting",
    "Train on it": "planning",
    "Take data out": "exporting",
    "Look after versions and files": "upkeep",
}


class CommandsByTask(TyperGroup):
    """Lists the commands under the headings of TASKS, each with the whole first paragraph of its help."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # Typer would exit with 1, which means bad data
            exit_for_closed_pipe()

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        name_width = max(map(len, self.commands))
        for task, module in TASKS.items():
            lines = []
            for name, command in typer.main.get_group(_commands_of(module)).commands.items():
                first_paragraph = (command.help or "").partition("\n\n")[0]
                lines.append((name.ljust(name_width), first_paragraph))
            with formatter.section(task):
                formatter.write_dl(lines)


def _commands_of(module: str) -> typer.Typer:
    commands: typer.Typer = import_module(f"audiolake.cli.{module}").app
    return commands


def make_app(wanted: str | None = None) -> typer.Typer:
    """Return the program. If `wanted` names a command, it stops importing others once it has that one."""
    app = typer.Typer(
        cls=CommandsByTask,
        callback=_options,
        help="A speech corpus as a table: SQL over Parquet, audio in tar shards, "
        "torch batches from any filter.",
        epilog="Start with `audiolake demo`. Each command has its own --help, with an example.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for module in sorted(TASKS.values()):  # so `asking` is first, whose commands are the shortest
        commands = _commands_of(module)
        app.add_typer(commands)
        functions = [command.callback for command in commands.registered_commands]
        if any(function and function.__name__ == wanted for function in functions):
            break
    return app


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from audiolake.audio import native

        typer.echo(f"audiolake {al.__version__}")
        if native.core is None:
            typer.echo(
                "The native core is not built, so FLAC, WAV and arrays load more slowly. "
                "Install a C compiler and Python's headers, then reinstall with pip's --no-cache-dir."
            )
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    pass
