"""Commands for versions and upkeep."""

import typer

app = typer.Typer()
