"""Commands for seeing and hearing a corpus."""

from typing import Annotated

import typer
from typer import Argument, Option

from audiolake import demonstration

app = typer.Typer()


@app.command()
def demo(
    folder: Annotated[str, Argument(metavar="[FOLDER]", help="A new folder to work in.")] = "audiolake-demo",
    quiet: Annotated[bool, Option("--quiet", help="Only make the corpus.")] = False,
) -> None:
    """Make a small corpus, ingest it, run SQL and draw batches.

    Example: audiolake demo
    """
    demonstration.demo(folder, quiet=quiet)
