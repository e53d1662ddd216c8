"""Commands that ask about a store."""

from json import dumps
from typing import Annotated

import typer
from typer import Argument, Option

import audiolake as al
from audiolake.base.errors import check_choice
from audiolake.cli import output
from audiolake.cli.answers import print_answer, print_summary
from audiolake.cli.options import (
    Json,
    Parameters,
    Store,
    Tables,
    Version,
    Where,
    parameter_values,
    selected,
    table_paths,
)
from audiolake.cli.tables import print_result

app = typer.Typer()
PRINTERS = {
    "table": print_result,
    "csv": output.print_csv,
    "spreadsheet": output.print_spreadsheet,
    "jsonl": output.print_jsonl,
}


@app.command()
def info(
    store: Store,
    json: Json = False,
    where: Where = None,
    table: Tables = None,
    parameter: Parameters = None,
    version: Version = None,
) -> None:
    """Show a store's rows, hours, version and columns.

    Example: audiolake info corpus --json
    """
    summary = selected(store, version=version, where=where, table=table, parameter=parameter).info()
    if json:
        typer.echo(dumps(summary, ensure_ascii=False, indent=2))
    else:
        print_summary(store, summary)


@app.command()
def sql(
    store: Store,
    query: Annotated[
        str | None, Argument(metavar="[QUERY]", help="DuckDB SQL. The table is `manifest`.")
    ] = None,
    format: Annotated[
        str, Option(metavar="table|csv|spreadsheet|jsonl", help="How to print the result.")
    ] = "table",
    table: Tables = None,
    parameter: Parameters = None,
    version: Version = None,
) -> None:
    """Answer a SQL query, or open a SQL prompt. No audio is read.

    With no QUERY, a terminal gets a prompt, and SQL that is piped in runs as a script.

    Example: audiolake sql corpus "select speaker, sum(duration) from manifest group by 1"
    """
    check_choice("--format", format, PRINTERS)
    rows = al.open(store, version).selection
    paths, parameters = table_paths(table), parameter_values(parameter)
    if query is None:
        from audiolake.cli import prompt

        prompt.run(rows, paths, parameters, PRINTERS[format])
        return
    print_answer(rows, query, paths, parameters, PRINTERS[format])


@app.command()
def files(
    store: Store,
    where: Where = None,
    table: Tables = None,
    parameter: Parameters = None,
    version: Version = None,
) -> None:
    """List the Parquet files of one version, for any Parquet reader.

    Example: audiolake files corpus --version 1
    """
    for path in selected(store, version=version, where=where, table=table, parameter=parameter).files():
        typer.echo(path)
