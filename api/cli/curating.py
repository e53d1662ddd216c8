"""Commands that change rows and columns."""

import typer

app = typer.Typer()
