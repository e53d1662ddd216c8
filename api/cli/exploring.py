"""Commands for seeing and hearing a corpus."""

import typer

app = typer.Typer()
