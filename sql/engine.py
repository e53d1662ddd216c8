"""DuckDB as audiolake runs it: bounded in memory, offline, and with users' text quoted."""

import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import pyarrow as pa

from audiolake.base.errors import AudiolakeError, DataError, QueryError
from audiolake.base.files import storage
from audiolake.base.tasks import background
from audiolake.base.tasks.pool import cores
from audiolake.base.units import parse_size
from audiolake.sql import databases, functions
from audiolake.store.schema import describe
from audiolake.store.snapshot import Part, Snapshot

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection
    from duckdb import DuckDBPyRelation as Relation

    from audiolake.sql.files import Served

Result = TypeVar("Result")
BATCH_ROWS = 65_536
MAX_THREADS = 16
MEMORY_PER_THREAD = 128 << 20
MIN_MEMORY = 400 << 20
POLL_SECONDS = 0.1  # how soon Ctrl-C is noticed
_ORDER_KEEPING = {"PROJECTION", "FILTER", "UNION"}  # of the steps of a plan, besides scans
_INTERRUPTED_FUNCTION = re.compile(r"Invalid Input Error: [\w ]* executing the UDF: KeyboardInterrupt")
_databases: dict["Connection", databases.Database] = {}
_served: dict["Connection", "Served"] = {}
# Is entered around each connection that this thread opens, so that another thread can interrupt it.
watcher: ContextVar[Callable[["Connection"], AbstractContextManager[object]]] = ContextVar(
    "watcher", default=nullcontext
)


def quote_name(text: str) -> str:
    """Quote a column or table name."""
    return '"' + text.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    """Quote a constant.

    >>> print(quote_text("it's"))
    'it''s'
    """
    return "'" + text.replace("'", "''") + "'"


@contextmanager
def connect(
    schema: pa.Schema | None = None, *, memory: int | None = None, only_for: str | None = None
) -> Iterator["Connection"]:
    """Connect to a database that nobody else is using, and that has audiolake's functions.

    DuckDB's errors leave the `with` block as ours.

    Args:
        schema: The columns to list in the message about a mistake.
        memory: The limit in bytes, unless AUDIOLAKE_SQL_MEMORY sets one. By default it follows the cores.
        only_for: All of the user's SQL that will run, if that is known. If it calls none of the
            functions they are left out, and a database that was kept can serve. See `keep_database`.
    """
    threads = min(cores(), MAX_THREADS)
    limit = memory or max(MIN_MEMORY, threads * MEMORY_PER_THREAD)
    setting = os.environ.get("AUDIOLAKE_SQL_MEMORY")
    if setting:
        limit = parse_size(setting)
    limits = databases.Limits(limit, threads=max(min(threads, limit // MEMORY_PER_THREAD), 1))
    needs_functions = only_for is None or functions.may_be_called_by(only_for)
    with databases.opened(limits, may_be_used=not needs_functions) as database:
        connection = database.connect()
        _databases[connection] = database
        try:
            if _is_duckdb_1():
                # It hands a join's filters to the scan of an Arrow table, which then fails or loses rows.
                run(connection, "SET disabled_optimizers = 'join_filter_pushdown'")
            if needs_functions:
                database.is_altered = True
                functions.register(connection)
            with translated_errors(connection, schema), watcher.get()(connection):
                yield connection
        finally:
            connection.close()
            del _databases[connection]
            if _served.pop(connection, None) is not None:
                database.is_altered = True


def keep_database(connection: "Connection") -> None:
    """Vouch that a connection's SQL only reads, so that its database may serve the next `connect`.

    Call this before any view is made.
    """
    _databases[connection].is_vouched_for = True


def create_view(connection: "Connection", name: str, select: str) -> None:
    """Make a view. In a database that may be kept, it ends with the connection."""
    is_temporary = connection in _databases and _databases[connection].is_vouched_for
    kind = "TEMP VIEW" if is_temporary else "VIEW"
    run(connection, f"CREATE OR REPLACE {kind} {quote_name(name)} AS {select}")


def _is_duckdb_1() -> bool:
    import duckdb

    return duckdb.__version__.startswith("1.")


@contextmanager
def translated_errors(connection: "Connection", schema: pa.Schema | None) -> Iterator[None]:
    """Turn DuckDB's errors into ours. `connect` does this for its whole block."""
    import duckdb

    try:
        yield
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except duckdb.Error as error:
        if _INTERRUPTED_FUNCTION.match(str(error)):
            raise KeyboardInterrupt from None
        raise _translate(error, schema, _served.get(connection)) from None
    except (OSError, RuntimeError) as error:
        # How errors arrive through an Arrow stream, and how Ctrl-C arrives.
        if str(error) == "Query interrupted" or _INTERRUPTED_FUNCTION.match(str(error)):
            raise KeyboardInterrupt from None
        if not isinstance(error, AudiolakeError) and re.match(r"([A-Z][\w ]* )?Error: ", str(error)):
            raise _translate(error, schema, _served.get(connection)) from None
        raise


def _translate(error: Exception, schema: pa.Schema | None, served: "Served | None") -> AudiolakeError:
    if served and served.error:
        return served.error
    message = served.reveal(str(error).strip()) if served else str(error).strip()
    if message.startswith("Out of Memory"):
        return DataError(f"{message.splitlines()[0]}\nAllow more with, say, AUDIOLAKE_SQL_MEMORY=8GB.")
    if "TProtocolException" in message:  # DuckDB does not say which file it was reading
        return DataError(f"A Parquet file is damaged ({message}).\nIf it is the store's, `verify` names it.")
    is_unreadable = ".parquet" in message and message.startswith("Invalid Input")
    if message.startswith("IO Error") or is_unreadable or "file is likely corrupted" in message:
        return DataError(f"{message}\nCheck that the file is there and whole.")
    return mistake(with_placeholders(message), schema)


def with_placeholders(text: str) -> str:
    """Show `?` in a column's name or a message, where `parameters.bind` has put a variable.

    >>> with_placeholders("(n + getvariable('parameter_0af3'))")
    '(n + ?)'
    """
    # A message may cut a long line short.
    return re.sub(r"getvariable\('parameter_[0-9a-f]*('\))?", "?", text)


def mistake(message: str, schema: pa.Schema | None) -> QueryError:
    """Return the error for a mistake in the user's SQL, which lists the columns that there are."""
    if schema is None:
        return QueryError(message)
    columns = ", ".join(f"{field.name} ({describe(field.type)})" for field in schema)
    return QueryError(f"{message}\nThe table is `manifest`, with the columns: {columns}.")


def run(connection: "Connection", statement: str, parameters: Sequence[object] = ()) -> list[tuple]:
    """Run a statement to its end. DuckDB allows nothing else on a connection while a result is open."""
    return connection.execute(statement, parameters).fetchall()


def interruptibly(connection: "Connection", work: Callable[[], Result]) -> Result:
    """Do `work` on another thread, and stop it on Ctrl-C, which a thread inside DuckDB may not see."""
    # Not an executor, whose future would be lost if Ctrl-C came while its thread was starting.
    future: Future[Result] = Future()

    def do_work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    try:
        background.start(do_work)
        while not future.done():
            wait([future], timeout=POLL_SECONDS)
    finally:
        future.cancel()  # if it has not started
        while not future.done():  # again and again, since `work` may be between two statements
            connection.interrupt()
            wait([future], timeout=POLL_SECONDS)
    return future.result()


def use_one_thread(connection: "Connection") -> None:
    """Make rows reach every step of a query in the same order each time, which threads do not."""
    _databases[connection].is_altered = True
    run(connection, "SET threads = 1")


def one_row(connection: "Connection", query: str) -> tuple:
    """Return the only row of a query, such as one of totals."""
    (row,) = run(connection, query)
    return row


def one_value(connection: "Connection", query: str, parameters: Sequence[object] = ()) -> Any:
    """Return the only value of a query, such as a count."""
    ((value,),) = run(connection, query, parameters)
    return value


def schema_of(relation: "Relation") -> pa.Schema:
    """Return a result's Arrow schema, without reading a row."""
    return relation.limit(0).to_arrow_table().schema


def keeps_order(connection: "Connection", query: str) -> bool:
    """Tell from DuckDB's plan whether rows leave in the order in which they are scanned.

    The text of a query cannot tell: a long IN list, for one, becomes a join.
    """
    steps = json.loads(run(connection, f"EXPLAIN (FORMAT json) {query}")[0][1])
    while steps:
        step = steps.pop()
        if step["children"] and step["name"].strip() not in _ORDER_KEEPING:
            return False
        steps += step["children"]
    return True


def empty(connection: "Connection", schema: pa.Schema) -> str:
    """Return a table expression with these columns and no rows."""
    table = f"empty_{uuid.uuid4().hex}"
    connection.register(table, pa.Table.from_batches([], schema))
    return table


def file_name(connection: "Connection", path: str, size: int) -> str:
    """Spell a path for DuckDB, which expands patterns even in a list, and cuts them at backslashes."""
    if not storage.is_remote(path) and "\\" not in path:
        if connection in _databases:
            _databases[connection].note_file(path)
        return re.sub(r"([*?\[])", r"[\1]", path)
    from audiolake.sql.files import Served

    if connection not in _served:
        _served[connection] = Served()
        connection.register_filesystem(_served[connection])
        if _is_duckdb_1():
            # It holds the GIL while it waits for its other threads, which need the GIL to read these files.
            run(connection, "SET threads = 1")
    return _served[connection].add(path, size)


def scan(connection: "Connection", snapshot: Snapshot, parts: Sequence[Part], position: str = "") -> str:
    """Return a SELECT of the rows of `parts`, in order, with the snapshot's columns.

    Args:
        position: If given, the name of a further column that has each row's number in the whole snapshot.
    """
    names = [*snapshot.schema.names, position] if position else snapshot.schema.names
    if not parts:
        return _no_rows(connection, snapshot.schema, position)
    from_log = {}  # the SQL types of partition columns that some file lacks, so that only the log has them
    are_ours = all(part.has_partition_columns for part in parts)
    if not are_ours:
        relation = connection.sql(_no_rows(connection, snapshot.schema))
        from_log = {name: str(relation.select(quote_name(name)).types[0]) for name in snapshot.partition_by}
    starts = dict(zip(snapshot.parts, snapshot.starts.tolist(), strict=False))
    files = [
        _File(part, file_name(connection, snapshot.locate(part), part.size), starts[part]) for part in parts
    ]
    hides_duckdbs_columns = {"file_index", "file_row_number"} & {name.lower() for name in names}
    if hides_duckdbs_columns and (position or from_log):  # so each file is read and counted by itself
        row_number = "row_number() OVER () - 1"
        selects = [_select([file], from_log, position, index="0", row=row_number) for file in files]
    else:
        selects = [_select(files, from_log, position, index="file_index::BIGINT", row="file_row_number")]
    given = _schema_given_by(connection, selects[0]) if are_ours and len(selects) == 1 else pa.schema([])
    types = dict(zip(given.names, given.types, strict=True))
    if any(types.get(field.name) != field.type for field in snapshot.schema):
        # An empty table brings the columns and struct fields that none of these files has yet.
        selects.insert(0, _no_rows(connection, snapshot.schema, position))
    elif given.names == names:
        return selects[0]
    return f"SELECT {', '.join(map(quote_name, names))} FROM ({' UNION ALL BY NAME '.join(selects)})"


def _no_rows(connection: "Connection", schema: pa.Schema, position: str = "") -> str:
    further = f", 0::BIGINT AS {quote_name(position)}" if position else ""
    return f"SELECT *{further} FROM {empty(connection, schema)}"


def _schema_given_by(connection: "Connection", select: str) -> pa.Schema:
    """Return the columns of a SELECT of the table's files. A database that is kept remembers them."""
    known = _databases[connection].schemas if connection in _databases else {}
    if select not in known:
        known[select] = schema_of(connection.sql(select))
    return known[select]


class _File(NamedTuple):
    part: Part
    name: str  # as DuckDB must be given it
    start: int  # the position of its first row


def _select(
    files: Sequence[_File], from_log: Mapping[str, str], position: str, *, index: str, row: str
) -> str:
    """Return a SELECT of some files. `index` and `row` are SQL for a row's file and its number in it."""
    values = ["*"]
    if from_log:
        values = [f"COLUMNS(lambda c: c NOT IN ({', '.join(map(quote_text, from_log))}))"]
    for i, (column, kind) in enumerate(from_log.items()):
        logged = [file.part.partition[i] for file in files]
        constants = ", ".join("NULL" if value is None else quote_text(str(value)) for value in logged)
        values.append(f"([{constants}]::{kind}[])[{index} + 1] AS {quote_name(column)}")
    if position:
        starts = [file.start for file in files]
        values.append(f"({starts}::BIGINT[])[{index} + 1] + {row} AS {quote_name(position)}")
    paths = ", ".join(quote_text(file.name) for file in files)
    # A footer's least and greatest value leave NaN out. Trusting them, `x < 9` would keep a row with NaN.
    source = f"read_parquet([{paths}], union_by_name = true, hive_partitioning = false, can_have_nan = true)"
    return f"SELECT {', '.join(values)} FROM {source}"
