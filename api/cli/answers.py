"""Printing what `info` and `sql` find. This module does without Typer."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from audiolake import side_tables
from audiolake.base.units import format_seconds
from audiolake.cli.tables import print_result, visible
from audiolake.sql.query import answer
from audiolake.sql.selection import Selection

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation as Relation


def print_summary(store: str, summary: Mapping[str, Any]) -> None:
    """Print what `Dataset.info` gave, under the store's name as it was typed."""
    duration = format_seconds(summary["seconds"])
    print(visible(f"{store}: {summary['rows']:,} rows, {duration}, version {summary['version']}"))
    width = max(map(len, summary["columns"]))
    for name, kind in summary["columns"].items():
        note = " (partitions the table)" if name in summary["partition_by"] else ""
        print(visible(f"  {name:{width}}  {kind}{note}"))


def print_answer(
    rows: Selection,
    query: str,
    paths: Mapping[str, str] | None = None,
    parameters: Mapping[str, str] | None = None,
    printer: Callable[["Relation"], None] = print_result,
) -> None:
    """Run a query and print its result.

    Args:
        rows: What the query knows as `manifest`.
        query: The SQL.
        paths: Further stores or files, by name.
        parameters: The text for each `$name`.
        printer: Prints in one of the formats.
    """
    answer(rows, query, side_tables.for_sql(rows, paths, [query]), parameters or {}, printer)
