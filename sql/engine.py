"""DuckDB as audiolake runs it: bounded in memory, offline, and with users' text quoted."""

import os
import re
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pyarrow as pa

from audiolake.store import storage
from audiolake.store.errors import AudiolakeError, DataError, QueryError
from audiolake.store.pool import cores
from audiolake.store.schema import describe
from audiolake.store.snapshot import Part, Snapshot
from audiolake.store.units import parse_size

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

BATCH_ROWS = 65_536
MEMORY_PER_THREAD = 128 << 20
MIN_MEMORY = 400 << 20


def name(text: str) -> str:
    """Quote a column or table name."""
    return '"' + text.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@contextmanager
def connect(schema: pa.Schema | None = None, *, memory: int | None = None) -> Iterator["Connection"]:
    """Open a private database that spills to the temporary folder.

    DuckDB's errors leave as ours. With `schema`, a mistake's message lists those columns.
    """
    import duckdb

    threads = min(cores(), 16)
    limit = memory or max(MIN_MEMORY, threads * MEMORY_PER_THREAD)
    if chosen := os.environ.get("AUDIOLAKE_SQL_MEMORY"):
        limit = parse_size(chosen)
    spill = os.path.join(tempfile.gettempdir(), f"audiolake-{uuid.uuid4().hex}")
    connection = duckdb.connect(
        config={
            "memory_limit": f"{limit}B",
            "threads": max(min(threads, limit // MEMORY_PER_THREAD), 1),
            "temp_directory": spill,
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
        }
    )
    try:
        connection.execute("SET enable_progress_bar = false").fetchall()
        yield connection
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except duckdb.Error as error:
        raise _translate(error, schema) from None
    except (OSError, RuntimeError) as error:
        # How errors arrive through an Arrow stream, and how Ctrl-C arrives.
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        if not isinstance(error, AudiolakeError) and re.match(r"[A-Z][\w ]* Error: ", str(error)):
            raise _translate(error, schema) from None
        raise
    finally:
        connection.close()
        storage.remove_tree(spill)


def _translate(error: Exception, schema: pa.Schema | None) -> AudiolakeError:
    message = str(error).strip()
    if message.startswith("Out of Memory"):
        return DataError(f"{message.splitlines()[0]}\nAllow more with, say, AUDIOLAKE_SQL_MEMORY=8GB.")
    if message.startswith("IO Error") or (".parquet" in message and message.startswith("Invalid Input")):
        return DataError(f"{message}\nCheck that the file is there and whole.")
    return mistake(message, schema)


def mistake(message: str, schema: pa.Schema | None) -> QueryError:
    if schema is None:
        return QueryError(message)
    columns = ", ".join(f"{field.name} ({describe(field.type)})" for field in schema)
    return QueryError(f"{message}\nThe table is `manifest`, with the columns: {columns}.")


def run(connection: "Connection", statement: str, parameters: Sequence[object] = ()) -> list[tuple]:
    """Run a statement to its end. DuckDB allows nothing else on a connection while a result is open."""
    return connection.execute(statement, parameters).fetchall()


def empty(connection: "Connection", schema: pa.Schema) -> str:
    """Return a table expression with these columns and no rows."""
    table = f"empty_{uuid.uuid4().hex}"
    connection.register(table, pa.Table.from_batches([], schema))
    return table


def _pattern(path: str) -> str:
    """DuckDB expands patterns even in a list of files."""
    return re.sub(r"([*?\[])", r"[\1]", path)


def scan(connection: "Connection", snapshot: Snapshot, parts: Sequence[Part], position: str = "") -> str:
    """Return a SELECT of the rows of `parts`, in order, with the snapshot's columns.

    With `position`, a column of that name counts the rows of `parts` from 0.
    """
    columns = ", ".join(map(name, snapshot.schema.names))
    blank = f"SELECT *{f', 0::BIGINT AS {name(position)}' if position else ''} FROM "
    blank += empty(connection, snapshot.schema)
    if not parts:
        return blank
    paths = ", ".join(literal(_pattern(snapshot.locate(part))) for part in parts)
    files = f"read_parquet([{paths}], union_by_name = true, hive_partitioning = false)"
    counter = ""
    if position:
        if {"file_index", "file_row_number"} & {column.lower() for column in snapshot.schema.names}:
            counter = "row_number() OVER () - 1"  # the table's own columns hide DuckDB's
        else:
            starts = [0]
            for part in parts[:-1]:
                starts.append(starts[-1] + part.rows)
            counter = f"({starts}::BIGINT[])[file_index::BIGINT + 1] + file_row_number"
        counter = f", {counter} AS {name(position)}"
        columns += f", {name(position)}"
    # The empty table brings the columns and struct fields that none of these files has yet.
    return f"SELECT {columns} FROM ({blank} UNION ALL BY NAME SELECT *{counter} FROM {files})"
