"""Commands that take data out."""

import typer

app = typer.Typer()
