"""A snapshot narrowed by a chain of filters, each SQL, a Polars expression, a slice or a named subset."""

import builtins
import operator
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import xxhash

from audiolake.base.errors import UsageError
from audiolake.base.hashing import digest
from audiolake.sql import arrays, databases, engine, frames, functions, pruning, read_only
from audiolake.sql.filters import Condition, FilterFacts, Predicate, Slice, as_condition, examine, is_polars
from audiolake.sql.parameters import Parameters, Variables, bind, copied, set_variables
from audiolake.store import log, parquet, parquet_check, tags
from audiolake.store.snapshot import Part, Snapshot

if TYPE_CHECKING:
    import polars as pl
    from duckdb import DuckDBPyConnection as Connection

__all__ = ["POSITION", "Predicate", "Selection", "check_table_names", "condition", "open_rows"]

POSITION = "__position"  # the column that holds a row's number in the whole snapshot
CACHE_FORMAT = 3  # part of every key, so that arrays built by other rules are never read
CHUNK_ROWS = 1 << 20


class Selection:
    """Rows of one version, in the table's order. Nothing is scanned until it is needed."""

    _variables: Variables = MappingProxyType({})  # the parameters' values that `_conditions` read
    _known_numbers: Callable[[str], np.ndarray | None] | None = None  # see `set_rows`

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.parent: Selection | None = None
        self.predicate: Predicate | None = None
        self.is_random = False  # true if another process could resolve the same filters to other rows
        # Where these rows were chosen, if they have been followed here from another version.
        self.origin: Selection | None = None
        self._keeps_rows = False  # true if the rows, once found, are followed by id to other versions
        self._conditions: tuple[str, ...] | None = ()  # the whole chain, if a view can hold it as SQL
        self._needed = np.ones(len(snapshot.parts), bool)  # false for files known to hold none of the rows
        self._filtered_columns: set[str] = set()  # what the chain reads

    @cached_property
    def key(self) -> str | None:
        """Names these rows in the cache; None if the same filters could give other rows next time."""
        return digest(CACHE_FORMAT, functions.VERSION, databases.time_zone(), self.snapshot.key)

    def filter(
        self,
        predicate: Predicate,
        tables: Mapping[str, Any] | None = None,
        parameters: Parameters | None = None,
        *,
        keep_rows: bool = True,
    ) -> "Selection":
        """Narrow by a condition. A mistake in it is raised now, though none of these rows is read.

        Args:
            predicate: SQL, a Polars expression, or one of another selection's `filters`.
            tables, parameters: See `condition`.
            keep_rows: If False, `on` applies the condition again, whatever kind it is.
        """
        step = condition(predicate, tables, parameters)
        if step is None:
            raise UsageError("A filter is SQL text or a Polars expression, not NoneType.")
        return self.narrowed(step, examine(self.snapshot, step), keep_rows=keep_rows)

    def narrowed(self, step: Predicate, facts: FilterFacts, *, keep_rows: bool = True) -> "Selection":
        """Do the work of `filter`, given what `examine` says of the condition."""
        child = Selection(self.snapshot)
        child.parent, child.predicate, child._conditions = self, step, None
        sql = as_condition(step)
        if sql and facts.is_inline and self._conditions is not None:
            child._conditions = (*self._conditions, sql.sql)
            child._variables = {**self._variables, **sql.variables}
        child.key = digest(self.key, facts.name) if self.key and facts.name else None
        child.is_random = self.is_random or facts.is_random
        child._keeps_rows = keep_rows and not facts.is_row_wise
        child._needed = self._needed & facts.parts
        child._filtered_columns = self._filtered_columns | facts.columns
        if isinstance(step, Slice | tags.Subset):
            child.find_rows_now()
        return child

    def slice(self, rows: builtins.slice) -> "Selection":
        """Narrow to the rows that a slice would take from a list of them. Its step must be positive."""
        try:
            start, stop, step = (
                None if bound is None else operator.index(bound)
                for bound in (rows.start, rows.stop, rows.step)
            )
        except TypeError:
            raise UsageError(f"A dataset is sliced by whole numbers, as in ds[:100], not {rows}.") from None
        if step is not None and step < 1:
            raise UsageError("A slice's step must be 1 or more. For another order, use query with ORDER BY.")
        return self.filter(Slice(start, stop, step or 1))

    def set_rows(self, positions: np.ndarray, numbers: Callable[[str], np.ndarray | None]) -> None:
        """Take the result of these filters from a scan that served several selections at once.

        Args:
            positions: The rows that the filters choose.
            numbers: Gives what `numbers` would for an expression, or None if it cannot.
        """
        self.positions = positions
        self._known_numbers = numbers
        self.find_rows_now()

    def find_rows_now(self) -> None:
        """Fix the rows, so that a later commit cannot shift them, and forget the files that hold none."""
        assert self.positions is not None
        self._needed = np.diff(self.positions.searchsorted(self.snapshot.starts)) > 0

    def on(self, snapshot: Snapshot) -> "Selection":
        """Return these rows in another version.

        A condition on a row's own values is applied again. A slice, a sample, a subquery or a random choice
        would give other rows if it were, so once its rows are known they are followed by id, as a named
        subset's are. The exception is a version older than the one they were chosen in. There they are
        chosen again, so that a resumed run gets the rows that it had.
        """
        if self.parent is None or self.predicate is None:
            return Selection(snapshot)
        rows_are_known = "positions" in self.__dict__
        if self._keeps_rows and rows_are_known and snapshot.table_id == self.snapshot.table_id:
            origin = self.origin or self
            if snapshot == origin.snapshot:
                return origin
            if snapshot.version >= origin.snapshot.version or self.is_random:
                return self._follow(snapshot)
        if self.origin is not None:
            return self.origin.on(snapshot)
        return self.parent.on(snapshot).filter(self.predicate, keep_rows=self._keeps_rows)

    def check(self, columns: Collection[str] | None = None) -> None:
        """Raise DataError if the files that these rows need are damaged. It is cheap to repeat.

        Args:
            columns: What will be read, as "text" or "audio.size"; None means all. The filters' are added.
        """
        wanted = None if columns is None else self._filtered_columns | set(columns)
        parquet_check.check(self.snapshot, [self.snapshot.parts[i] for i in self._parts(None)], wanted)

    def check_query(self, connection: "Connection", query: str) -> None:
        """Like `check`, for the columns that a SELECT may read."""
        self.check(pruning.columns_read(pruning.parse(connection, query), self.snapshot.schema))

    @property
    def filters(self) -> list[Predicate]:
        """The chain of filters, from first to last."""
        if self.origin is not None:
            return self.origin.filters
        if self.parent is None or self.predicate is None:
            return []
        return [*self.parent.filters, self.predicate]

    def __len__(self) -> int:
        return self.snapshot.rows if self.positions is None else len(self.positions)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the rows as resolved, so that a worker needs no engine and sees the same ones."""
        return self.__dict__ | {"positions": self.positions, "_known_numbers": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "is_random" in state:
            return
        # Pickled under the first CACHE_FORMAT, whose positions could be out of order.
        self.__dict__.pop("fingerprint", None)
        self.key = self.key and digest(CACHE_FORMAT, self.key)
        self.is_random, self.origin, self._keeps_rows = False, None, self.key is None
        self._filtered_columns = set()
        if self.positions is not None:
            self.positions, self._conditions = np.sort(self.positions), None

    @cached_property
    def positions(self) -> np.ndarray | None:
        """The rows' ascending positions in the snapshot; None when there is no filter."""
        if self.parent is None:
            return None
        return arrays.shared(self.key and digest(self.key, "positions"), np.int64, self._find_positions)

    def positions_of(self, indices: np.ndarray) -> np.ndarray:
        """Turn indices among these rows into positions in the snapshot."""
        return indices if self.positions is None else self.positions[indices]

    @cached_property
    def fingerprint(self) -> str:
        """Equal for the same rows of the same files, however the filters were worded."""
        if self.positions is None or len(self) == self.snapshot.rows:
            return self.snapshot.key[:16]
        return digest(self.snapshot.key, xxhash.xxh3_128_hexdigest(self.positions.data))[:16]

    def numbers(self, expression: str) -> np.ndarray:
        """Return a repeatable SQL expression's value for each row, as shared float64. Null is NaN."""

        def build() -> Iterator[np.ndarray]:
            query = f"SELECT {POSITION}, (\n{expression}\n)::DOUBLE FROM manifest"
            with engine.connect(self.snapshot.schema, only_for=expression) as connection:
                tree = read_only.parse_expression(connection, query, expression)
                read_only.keep_database_after(connection, tree)
                self.check(pruning.columns_read(tree, self.snapshot.schema))
                self.attach(connection, "manifest", positions=True)
                yield from self._in_order(connection, query)

        known = self._known_numbers(expression) if self._known_numbers else None
        if known is not None:
            return known
        key = self.key and digest(self.key, "numbers", expression)
        return arrays.shared(key, np.float64, build, length=len(self))

    def distinct(self, expression: str) -> list[int]:
        """Return the sorted values of a whole-number expression that is never null, cached like `numbers`."""

        def build() -> Iterator[np.ndarray]:
            query = f"SELECT DISTINCT {expression} FROM manifest ORDER BY 1"
            with self.connect(query) as connection:
                self.check_query(connection, f"SELECT {expression}")
                rows = engine.run(connection, query)
            yield np.array([value for (value,) in rows])

        values = arrays.shared(self.key and digest(self.key, "distinct", expression), np.int64, build)
        return list(values.tolist())

    def by_part(self) -> Iterator[tuple[Part, np.ndarray | None]]:
        """Yield each file that holds selected rows, with their numbers in it; None stands for all."""
        starts, positions = self.snapshot.starts, self.positions
        bounds = starts if positions is None else positions.searchsorted(starts)
        for i, part in enumerate(self.snapshot.parts):
            low, high = bounds[i], bounds[i + 1]
            if high == low:
                continue
            if positions is None or high - low == part.rows:
                yield part, None
            else:
                yield part, positions[low:high] - starts[i]

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Stream the rows in order, with the snapshot's exact types, a row group at a time."""
        if self.snapshot.sources:  # a query's result has one checksum for the file, and none for its pages
            self.check(columns)
        for part, rows in self.by_part():
            start = 0
            for table in parquet.read(self.snapshot, part, columns):
                end = start + len(table)
                if rows is None:
                    yield table
                else:
                    in_group = rows[rows.searchsorted(start) : rows.searchsorted(end)]
                    if len(in_group):
                        yield table.take(in_group - start)
                    if end > rows[-1]:
                        break
                start = end

    @contextmanager
    def connect(self, query: str | None = None, variables: Variables | None = None) -> Iterator["Connection"]:
        """Open a database in which these rows are `manifest`.

        Args:
            query: The one query that will run, so that files which it cannot need are left out.
            variables: The values of that query's parameters, from `parameters.bind`.
        """
        with engine.connect(self.snapshot.schema, only_for=query) as connection:
            set_variables(connection, variables or {})
            needed = None
            if query:
                read_only.keep_database_after(connection, pruning.parse(connection, query))
                needed = pruning.parts_for_sql(connection, self.snapshot, query)
            self.attach(connection, "manifest", needed)
            yield connection

    def attach(
        self,
        connection: "Connection",
        name: str,
        needed: np.ndarray | None = None,
        *,
        positions: bool = False,
    ) -> None:
        """Make these rows a view.

        Args:
            name: The view's name.
            needed: For each file of the snapshot, whether to read it. By default all are read.
            positions: Whether to add the column POSITION.
        """
        select = self._select(connection, self._parts(needed), positions=positions)
        engine.create_view(connection, name, select)

    def lazy(self) -> "pl.LazyFrame":
        """Return these rows as a Polars query."""
        return self._lazy(self._parts(None), positions=False)

    def _parts(self, needed: np.ndarray | None) -> np.ndarray:
        """Return the numbers of the files to read."""
        return np.flatnonzero(self._needed if needed is None else self._needed & needed)

    def _mask(self, parts: np.ndarray) -> np.ndarray:
        """Mark the selected rows among those of `parts`."""
        assert self.positions is not None
        mask = np.zeros(self.snapshot.rows, bool)
        mask[self.positions] = True
        starts = self.snapshot.starts
        return np.concatenate([mask[:0], *(mask[starts[i] : starts[i + 1]] for i in parts)])

    def _select(self, connection: "Connection", parts: np.ndarray, *, positions: bool) -> str:
        """Return a SELECT of these rows, from the files numbered `parts`."""
        files = [self.snapshot.parts[i] for i in parts]
        needs_positions = positions or self._conditions is None
        select = engine.scan(connection, self.snapshot, files, POSITION if needs_positions else "")
        if self._conditions is not None:
            set_variables(connection, self._variables)
            for sql in self._conditions:
                select = f"SELECT * FROM ({select}) AS manifest WHERE (\n{sql}\n)"
            return select
        # A bitmap keeps the order and takes a bit a row, where a join would do neither.
        variable = f"rows_{uuid.uuid4().hex}"
        bits = np.packbits(self._mask(np.arange(len(self.snapshot.parts)))).tobytes() + b"\0"
        engine.run(connection, f"SET VARIABLE {variable} = ?::BLOB::BIT", [bits])
        columns = "*" if positions else f"* EXCLUDE ({POSITION})"
        is_selected = f"get_bit(getvariable('{variable}'), {POSITION}::INT) = 1"
        return f"SELECT {columns} FROM ({select}) WHERE {is_selected}"

    def _lazy(self, parts: np.ndarray, *, positions: bool) -> "pl.LazyFrame":
        import polars as pl

        frame = frames.scan(self.snapshot, [self.snapshot.parts[i] for i in parts])
        filters: list[Any] = self.filters
        if self.key and all(map(is_polars, filters)):
            frame = frame.with_row_index(POSITION) if positions else frame
            return frame.filter(*filters) if filters else frame
        chosen = pl.lit(pl.Series(self._mask(parts))).gather(pl.col(POSITION))
        frame = frame.with_row_index(POSITION).filter(chosen)
        return frame if positions else frame.drop(POSITION)

    def _in_order(self, connection: "Connection", query: str) -> Iterator[np.ndarray]:
        """Yield the values of a query of POSITION and a value. It is sorted only if it comes out of order."""
        done = 0
        with connection.sql(query).to_arrow_reader(engine.BATCH_ROWS) as batches:
            for batch in batches:
                expected = self.positions_of(np.arange(done, done + len(batch)))
                if not np.array_equal(batch.column(0).to_numpy(), expected):
                    break
                yield batch.column(1).to_numpy(zero_copy_only=False)
                done += len(batch)
            else:
                return
        rest = f"FROM ({query}) WHERE {POSITION} >= {expected[0]} ORDER BY {POSITION}"
        for batch in connection.sql(rest).to_arrow_reader(engine.BATCH_ROWS):
            yield batch.column(1).to_numpy(zero_copy_only=False)

    def _find_positions(self) -> Iterator[np.ndarray]:
        """Yield the positions in ascending order, in whatever order an engine finds them."""
        assert self.parent is not None
        if isinstance(self.predicate, Slice):
            indices = self.predicate.indices(len(self.parent))
            for start in range(0, len(indices), CHUNK_ROWS):
                chunk = indices[start : start + CHUNK_ROWS]
                yield self.parent.positions_of(np.arange(chunk.start, chunk.stop, chunk.step))
            return
        # A filter that is not repeatable may look at any of its parent's rows.
        rows_read = self if self.key else self.parent
        rows_read.check(self._filtered_columns)
        chosen = np.zeros(self.snapshot.rows, bool)
        for positions in self._match():
            chosen[positions] = True
        for start in range(0, len(chosen), CHUNK_ROWS):
            yield start + np.flatnonzero(chosen[start : start + CHUNK_ROWS])

    def _match(self) -> Iterator[np.ndarray]:
        """Yield the positions of the rows that pass the last filter, in any order."""
        if isinstance(self.predicate, tags.Subset):
            return self._match_subset(self.predicate)
        sql = as_condition(self.predicate)
        return self._match_sql(sql) if sql else self._match_polars(self.predicate)

    def _match_subset(self, subset: tags.Subset) -> Iterator[np.ndarray]:
        assert self.parent is not None
        with engine.connect() as connection:
            engine.run(connection, "CREATE TEMP TABLE subset (id VARCHAR)")  # which may spill to the disk
            for ids in tags.subset_ids(self.snapshot.root, subset):
                connection.register("ids", pa.table(ids))
                engine.run(connection, "INSERT INTO subset FROM ids")
            rows = self.parent._select(connection, self._parts(None), positions=True)
            query = f"SELECT {POSITION} FROM ({rows}) SEMI JOIN subset USING (id)"
            for batch in connection.sql(query).to_arrow_reader(engine.BATCH_ROWS):
                yield batch.column(0).to_numpy()

    def _match_sql(self, sql: Condition) -> Iterator[np.ndarray]:
        assert self.parent is not None
        with engine.connect(self.snapshot.schema, only_for=sql.sql) as connection:
            as_query = f"SELECT (\n{sql.sql}\n)"
            tree = pruning.parse(connection, as_query)
            read_only.keep_database_after(connection, tree)
            for table in sql.selections.values():
                table.check_query(connection, as_query)
            if self.key is None and pruning.depends_on_row_order(tree):
                engine.use_one_thread(connection)  # so that every rank finds the same rows
            sql.prepare(connection)
            if self.key is None:
                self.parent.attach(connection, "manifest")  # for subqueries
            rows = self.parent._select(connection, self._parts(None), positions=True)
            query = f"SELECT {POSITION} FROM ({rows}) AS manifest WHERE (\n{sql.sql}\n)"
            for batch in connection.sql(query).to_arrow_reader(engine.BATCH_ROWS):
                yield batch.column(0).to_numpy()

    def _match_polars(self, expression: Any) -> Iterator[np.ndarray]:
        assert self.parent is not None
        parts, starts = self._parts(None), self.snapshot.starts
        # Polars numbers only the rows of `parts`, so each file's numbers lack the rows skipped before it.
        ends = np.cumsum(np.diff(starts)[parts])
        skipped_rows = starts[parts + 1] - ends
        with frames.translated(self.snapshot.schema):
            frame = self.parent._lazy(parts, positions=True).filter(expression).select(POSITION)
            for batch in frame.collect_batches():
                numbers = batch.to_series().to_numpy().astype(np.int64)
                yield numbers + skipped_rows[ends.searchsorted(numbers, "right")]

    def _follow(self, snapshot: Snapshot) -> "Selection":
        """Return the rows of `snapshot` that have these rows' ids."""
        moved = Selection(snapshot)
        moved.parent = Selection(snapshot)
        moved.predicate = self.predicate
        moved.origin = self.origin or self
        moved.key = None
        moved.is_random = self.is_random
        moved.positions = np.flatnonzero(self._same_ids_in(snapshot))
        moved._conditions = None
        moved._keeps_rows = True
        return moved

    def _same_ids_in(self, snapshot: Snapshot) -> np.ndarray:
        """Mark the rows of `snapshot` that have these rows' ids. Only files that differ are read."""
        chosen = np.zeros(snapshot.rows, bool)
        starts = dict(zip(snapshot.parts, snapshot.starts.tolist(), strict=False))
        replaced = set()
        for part, rows in self.by_part():
            if part not in starts:
                replaced.add(part)
            elif rows is None:
                chosen[starts[part] : starts[part] + part.rows] = True
            else:
                chosen[starts[part] + rows] = True
        new_parts = list(starts.keys() - set(self.snapshot.parts))
        if replaced and new_parts:
            parquet_check.check(self.snapshot, list(replaced), ["id"])
            parquet_check.check(snapshot, new_parts, ["id"])
            with engine.connect() as connection:
                self.attach(connection, "old", np.array([part in replaced for part in self.snapshot.parts]))
                new_rows = engine.scan(connection, snapshot, new_parts, POSITION)
                query = f"SELECT {POSITION} FROM ({new_rows}) WHERE id IN (SELECT id FROM old)"
                for batch in connection.sql(query).to_arrow_reader(engine.BATCH_ROWS):
                    chosen[batch.column(0).to_numpy()] = True
        return chosen


def open_rows(root: str, version: int | str | None) -> Selection:
    """Return the rows that a user names: a version by number or tag, a named subset, or else the latest."""
    target = tags.meaning(root, version) if version is not None and log.exists(root) else None
    if not isinstance(target, tags.Subset):
        return Selection(log.load_pinned(root, target))
    rows = Selection(log.load_pinned(root, target.version)).filter(target)
    if rows.fingerprint != target.fingerprint:
        raise tags.damaged_subset(root, target.name)
    return rows


def condition(
    predicate: Predicate | None, tables: Mapping[str, Any] | None = None, parameters: Parameters | None = None
) -> Predicate | None:
    """Join a SQL condition with its side tables and parameters, so that it can be applied many times.

    Args:
        predicate: The condition. With no tables or parameters, it is returned as it is.
        tables: Selections, dataframes or Arrow streams, by the names that its subqueries use. All but
            selections are read now, so a later change to a dataframe has no effect.
        parameters: A list of values for `?`, or a dict for `$name`.
    """
    if not isinstance(predicate, str):
        if tables or copied(parameters):
            raise UsageError(
                "`tables` and `parameters` go with a condition in SQL. Give one, or leave them out."
            )
        return predicate
    bound = bind([predicate], parameters)
    if not tables and not bound.variables:
        return predicate
    tables = tables or {}
    check_table_names(tables)
    selections = {name: table for name, table in tables.items() if isinstance(table, Selection)}
    return Condition(
        text=predicate,
        sql=bound.texts[0],
        parameters=copied(parameters),
        variables=bound.variables,
        dataframes={name: _read_whole(table) for name, table in tables.items() if name not in selections},
        selections=selections,
    )


def check_table_names(names: Collection[str]) -> None:
    """Refuse names of side tables that would hide one another, or the store's own table."""
    lowered = {name.lower() for name in names}
    if "manifest" in lowered:
        raise UsageError("`manifest` is the store's own table. Give the other table another name.")
    if len(lowered) < len(names):
        raise UsageError("Two tables have names that differ only by case, which SQL ignores. Rename one.")


def _read_whole(table: Any) -> pa.Table:
    if isinstance(table, pa.Table):
        return table
    with engine.connect() as connection:
        connection.register("given", table)
        return connection.sql("FROM given").to_arrow_table()
