"""Questions: SQL over a selection, and the summary that `info` prints."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from audiolake.base.files import storage
from audiolake.sql import engine, pruning, subqueries
from audiolake.sql.parameters import Parameters, bind
from audiolake.sql.selection import Selection, check_table_names
from audiolake.sql.statements import without_ending
from audiolake.store.schema import describe

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection
    from duckdb import DuckDBPyRelation as Relation

Result = TypeVar("Result")
SMALL_TABLE_FILES = 16  # whose durations are read sooner than DuckDB starts
logger = logging.getLogger("audiolake")


def attach(connection: "Connection", tables: Mapping[str, Any]) -> None:
    """Make selections and dataframes visible under their names."""
    check_table_names(tables)
    for name, table in tables.items():
        if isinstance(table, Selection):
            table.attach(connection, name)
        else:
            connection.register(name, table)


@contextmanager
def relation(
    selection: Selection,
    query: str,
    tables: Mapping[str, Any] | None = None,
    parameters: Parameters | None = None,
) -> Iterator["Relation"]:
    """Prepare a query, to be read inside the `with` block.

    Args:
        selection: The rows that the query knows as `manifest`.
        query: SQL statements, the last of which is a SELECT.
        tables: Further selections or dataframes, by name.
        parameters: A list of values for `?`, or a dict for `$name`.
    """
    (query,), variables = bind([query], parameters)
    with selection.connect(query, variables) as connection:
        attach(connection, tables or {})
        yield _last_result(connection, query, selection)


def answer(
    selection: Selection,
    query: str,
    tables: Mapping[str, Any],
    parameters: Parameters | None,
    read: Callable[["Relation"], Result],
) -> Result:
    """Run a query so that Ctrl-C stops it, and return what `read` makes of its rows. See `relation`."""
    (query,), variables = bind([query], parameters)
    with selection.connect(query, variables) as connection:
        attach(connection, tables)
        return engine.interruptibly(connection, lambda: read(_last_result(connection, query, selection)))


def _last_result(connection: "Connection", query: str, selection: Selection) -> "Relation":
    kinds = ["SELECT"]
    if pruning.parse(connection, query) is None:
        # A PIVOT is of the kind MULTI.
        kinds = [statement.type.name for statement in connection.extract_statements(query)]
    ends_in_a_question = bool(kinds) and kinds[-1] in ("SELECT", "EXPLAIN", "MULTI")
    result = rows_of(connection, query) if ends_in_a_question else None
    if result is None:
        raise engine.mistake(
            "The query must end in a SELECT. To change rows, use update, delete or merge.",
            selection.snapshot.schema,
        )
    if "SELECT" in kinds[:-1]:
        logger.warning(
            "Only the last SELECT is answered. Run each by itself, or pipe them to `audiolake sql`."
        )
    return result


def rows_of(connection: "Connection", query: str) -> "Relation | None":
    """Run SQL, and return its last statement's rows, unread. CREATE, SET and their like have none."""
    result = connection.sql(without_ending(query))
    if result is None:
        return None
    may_be_report = result.columns in (["Success"], ["Count"])  # DuckDB's, of a change
    if may_be_report and connection.extract_statements(query)[-1].type.name != "SELECT":
        result.fetchall()
        return None
    subqueries.check(connection, query)
    names = [engine.with_placeholders(name) for name in result.columns]
    if names == result.columns:
        return result
    renamed = [f"#{number} AS {engine.quote_name(name)}" for number, name in enumerate(names, 1)]
    return result.project(", ".join(renamed))


def summary(selection: Selection) -> dict[str, Any]:
    """Return how many rows and seconds there are, and how the table is laid out."""
    snapshot = selection.snapshot
    rows, seconds = _rows_and_seconds(selection)
    return {
        "path": snapshot.root,
        "version": snapshot.version,
        "rows": rows,
        "seconds": seconds,
        "columns": {field.name: describe(field.type) for field in snapshot.schema},
        "partition_by": list(snapshot.partition_by),
        "files": len(snapshot.parts),
    }


def _rows_and_seconds(selection: Selection) -> tuple[int, float]:
    snapshot = selection.snapshot
    is_small = len(snapshot.parts) <= SMALL_TABLE_FILES and not storage.is_remote(snapshot.root)
    if is_small and selection.parent is None and not snapshot.sources:
        chunks = (chunk for table in selection.tables(["duration"]) for chunk in table["duration"].chunks)
        known = (chunk.drop_null() if chunk.null_count else chunk for chunk in chunks)
        # Not `to_numpy`, which imports pandas.
        return snapshot.rows, math.fsum(np.from_dlpack(chunk).sum() for chunk in known)
    totals = "SELECT count(*), coalesce(fsum(duration), 0) FROM manifest"
    with selection.connect(totals) as connection:
        return engine.one_row(connection, totals)
