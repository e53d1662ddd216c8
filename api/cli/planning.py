"""The command that previews a loader."""

import typer

app = typer.Typer()
