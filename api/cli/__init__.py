"""The `audiolake` command. Each subcommand parses its arguments, calls its Python twin and prints."""

import atexit
import gc
import io
import logging
import signal
import sys
from typing import TYPE_CHECKING

import audiolake as al
from audiolake.base.lazy import LazyModule
from audiolake.cli.exits import KILLED_BY_SIGNAL, exit_for_closed_pipe

if TYPE_CHECKING:
    import typer
else:
    typer = LazyModule("typer")

OBJECTS_BETWEEN_COLLECTIONS = 100_000


def __getattr__(name: str) -> "typer.Typer":
    """Make `app`, the program with all its commands, only when it is asked for."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from audiolake.cli.program import make_app

    return make_app()


def _run(arguments: list[str]) -> None:
    """Run a command. A question without options needs no parser, which would take a third of its time."""
    has_options = any(argument.startswith("-") for argument in arguments)
    match arguments:
        case ["info", store] if not has_options:
            from audiolake.cli.answers import print_summary

            print_summary(store, al.open(store).info())
        case ["sql", store, query] if not has_options:
            from audiolake.cli.answers import print_answer

            print_answer(al.open(store).selection, query)
        case _:
            from audiolake.cli.program import make_app

            make_app(arguments[0] if arguments else None)(prog_name="audiolake")
    sys.exit(0)  # as the parser does


def main() -> None:
    """Run a command. Exit with 0 for success, 1 for bad data and 2 for bad usage."""
    # Python's searches for garbage among the imported libraries took a quarter of a short command's time.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    logger = logging.getLogger("audiolake")
    warnings = logging.StreamHandler()
    sys.stdout = sys.stdout or io.TextIOWrapper(io.BytesIO())  # it is None after a shell's `>&-`
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may not have every letter
        sys.stdout.reconfigure(errors="backslashreplace")
    logger.addHandler(warnings)
    try:
        try:
            _run(sys.argv[1:])
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        exit_for_closed_pipe()
    except KeyboardInterrupt:
        sys.exit(KILLED_BY_SIGNAL + signal.SIGINT)
    except al.AudiolakeError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(error.status)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        cause = error.strerror or error
        typer.echo(f"Error: {place}{cause}. Check the path, permissions and free space.", err=True)
        sys.exit(1)
    finally:
        logger.removeHandler(warnings)
