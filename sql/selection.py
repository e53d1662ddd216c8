"""A snapshot narrowed by a chain of filters, each SQL text or a Polars expression."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Union

import numpy as np
import pyarrow as pa
import xxhash

from audiolake.sql import arrays, engine, frames, pruning
from audiolake.store import parquet
from audiolake.store.errors import UsageError
from audiolake.store.snapshot import Part, Snapshot, digest

if TYPE_CHECKING:
    import polars as pl
    from duckdb import DuckDBPyConnection as Connection

Predicate = Union[str, "pl.Expr"]
POSITION = "__position"


class Selection:
    """Rows of one version, in the table's order. Nothing is scanned until it is needed."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.parent: Selection | None = None
        self.predicate: Predicate | None = None
        # Names these rows in the cache; None if the same filters could give other rows next time.
        self.key: str | None = snapshot.key
        self._conditions: tuple[str, ...] | None = ()  # the whole chain, if it is all repeatable SQL
        self._needed = np.ones(len(snapshot.parts), bool)  # false for files known to hold none of the rows

    def filter(self, predicate: Predicate) -> "Selection":
        """Narrow by a condition. A mistake in it is raised now, though no row is read."""
        child = Selection(self.snapshot)
        child.parent, child.predicate, child._conditions = self, predicate, None
        if isinstance(predicate, str):
            repeatable, needed = self._study_sql(predicate)
            text = predicate if repeatable else None
            if repeatable and self._conditions is not None:
                child._conditions = (*self._conditions, predicate)
        else:
            text, needed = self._study_polars(predicate)
        child.key = digest(self.key, text) if self.key and text else None
        child._needed = self._needed & needed
        return child

    def on(self, snapshot: Snapshot) -> "Selection":
        """Apply the same filters to another version."""
        if self.parent is None or self.predicate is None:
            return Selection(snapshot)
        return self.parent.on(snapshot).filter(self.predicate)

    @property
    def filters(self) -> list[Predicate]:
        return [] if self.parent is None or self.predicate is None else [*self.parent.filters, self.predicate]

    def __len__(self) -> int:
        return self.snapshot.rows if self.positions is None else len(self.positions)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the rows as resolved, so that a worker needs no engine and sees the same ones."""
        return self.__dict__ | {"positions": self.positions}

    @cached_property
    def positions(self) -> np.ndarray | None:
        """The rows' ascending positions in the snapshot; None when there is no filter."""
        if self.parent is None:
            return None
        return arrays.shared(self.key and digest(self.key, "positions"), np.int64, self._find_positions)

    def positions_of(self, indices: np.ndarray) -> np.ndarray:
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
            with self.connect() as connection:
                query = f"SELECT (\n{expression}\n)::DOUBLE FROM manifest"
                for batch in connection.sql(query).to_arrow_reader(engine.BATCH_ROWS):
                    yield batch.column(0).to_numpy(zero_copy_only=False)

        return arrays.shared(self.key and digest(self.key, "numbers", expression), np.float64, build)

    def distinct(self, expression: str) -> list[int]:
        """Return the sorted values of a whole-number expression that is never null, cached like `numbers`."""

        def build() -> Iterator[np.ndarray]:
            with self.connect() as connection:
                rows = engine.run(connection, f"SELECT DISTINCT {expression} FROM manifest ORDER BY 1")
            yield np.array([value for (value,) in rows])

        found = arrays.shared(self.key and digest(self.key, "distinct", expression), np.int64, build)
        return list(found.tolist())

    def by_part(self) -> Iterator[tuple[Part, np.ndarray | None]]:
        """Yield each file that holds selected rows, with their numbers in it; None stands for all."""
        starts, positions = self.snapshot.starts, self.positions
        bounds = starts if positions is None else positions.searchsorted(starts)
        for i, part in enumerate(self.snapshot.parts):
            low, high = bounds[i], bounds[i + 1]
            if high > low:
                yield (
                    part,
                    None if positions is None or high - low == part.rows else positions[low:high] - starts[i],
                )

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Stream the rows in order, with the snapshot's exact types, a row group at a time."""
        for part, rows in self.by_part():
            start = 0
            for table in parquet.read(self.snapshot, part, columns):
                end = start + len(table)
                if rows is None:
                    yield table
                elif len(chosen := rows[rows.searchsorted(start) : rows.searchsorted(end)]):
                    yield table.take(chosen - start)
                start = end

    @contextmanager
    def connect(self, query: str | None = None) -> Iterator["Connection"]:
        """Open a database in which these rows are `manifest`; with `query`, only the files that it needs."""
        with engine.connect(self.snapshot.schema) as connection:
            needed = pruning.parts_for_sql(connection, self.snapshot, query) if query else None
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
        """Make these rows a view. With `positions`, the column POSITION has their places in the snapshot."""
        select = self._select(connection, self._parts(needed), positions=positions)
        engine.run(connection, f"CREATE OR REPLACE VIEW {engine.name(name)} AS {select}")

    def lazy(self) -> "pl.LazyFrame":
        return self._lazy(self._parts(None), positions=False)

    def _parts(self, needed: np.ndarray | None) -> np.ndarray:
        return np.flatnonzero(self._needed if needed is None else self._needed & needed)

    def _mask(self, parts: np.ndarray) -> np.ndarray:
        """Mark the selected rows among those of `parts`."""
        assert self.positions is not None
        mask = np.zeros(self.snapshot.rows, bool)
        mask[self.positions] = True
        starts = self.snapshot.starts
        return np.concatenate([mask[:0], *(mask[starts[i] : starts[i + 1]] for i in parts)])

    def _select(self, connection: "Connection", parts: np.ndarray, *, positions: bool) -> str:
        files = [self.snapshot.parts[i] for i in parts]
        counted = positions or self._conditions is None
        select = engine.scan(connection, self.snapshot, files, POSITION if counted else "")
        if self._conditions is not None:
            for condition in self._conditions:
                select = f"SELECT * FROM ({select}) AS manifest WHERE (\n{condition}\n)"
            return select
        # A bitmap keeps the order and takes a bit a row, where a join would do neither.
        variable = f"rows_{uuid.uuid4().hex}"
        bits = np.packbits(self._mask(np.arange(len(self.snapshot.parts)))).tobytes() + b"\0"
        engine.run(connection, f"SET VARIABLE {variable} = ?::BLOB::BIT", [bits])
        columns = "*" if positions else f"* EXCLUDE ({POSITION})"
        return (
            f"SELECT {columns} FROM ({select}) WHERE get_bit(getvariable('{variable}'), {POSITION}::INT) = 1"
        )

    def _lazy(self, parts: np.ndarray, *, positions: bool) -> "pl.LazyFrame":
        import polars as pl

        frame = frames.scan(self.snapshot, [self.snapshot.parts[i] for i in parts])
        filters = self.filters
        if self.key and not any(isinstance(predicate, str) for predicate in filters):
            frame = frame.with_row_index(POSITION) if positions else frame
            return frame.filter(*filters) if filters else frame
        chosen = pl.lit(pl.Series(self._mask(parts))).gather(pl.col(POSITION))
        frame = frame.with_row_index(POSITION).filter(chosen)
        return frame if positions else frame.drop(POSITION)

    def _find_positions(self) -> Iterator[np.ndarray]:
        assert self.parent is not None and self.predicate is not None
        parts = self._parts(None)
        if not isinstance(self.predicate, str):
            starts = self.snapshot.starts
            ends = np.cumsum(np.diff(starts)[parts])
            with frames.translated(self.snapshot.schema):
                frame = self.parent._lazy(parts, positions=True).filter(self.predicate).select(POSITION)
                for found in frame.collect_batches():
                    counted = found.to_series().to_numpy().astype(np.int64)  # among the rows of `parts` only
                    yield counted + (starts[parts + 1] - ends)[ends.searchsorted(counted, "right")]
            return
        with engine.connect(self.snapshot.schema) as connection:
            if self.key is None:
                self.parent.attach(connection, "manifest")  # for subqueries
            rows = self.parent._select(connection, parts, positions=True)
            query = f"SELECT {POSITION} FROM ({rows}) AS manifest WHERE (\n{self.predicate}\n)"
            if self.key is None:
                query += " ORDER BY 1"  # a subquery becomes a join, which may reorder
            for batch in connection.sql(query).to_arrow_reader(engine.BATCH_ROWS):
                yield batch.column(0).to_numpy()

    def _study_sql(self, predicate: str) -> tuple[bool, np.ndarray]:
        schema = self.snapshot.schema
        with engine.connect(schema) as connection:
            engine.run(connection, f"CREATE VIEW manifest AS FROM {engine.empty(connection, schema)}")
            # Both spellings parse only if the text is one whole expression.
            query = f"SELECT 1 FROM manifest WHERE (\n{predicate}\n)"
            bare = f"SELECT 1 FROM manifest WHERE {predicate}"
            connection.extract_statements(bare)
            tree = pruning.parse(connection, query)
            if tree is None or pruning.parse(connection, bare) is None:
                raise engine.mistake(
                    f"The filter {predicate!r} is not one condition, such as `duration < 20`.", schema
                )
            engine.run(connection, f"DESCRIBE {bare}")
            return pruning.is_repeatable(tree), pruning.parts_for_sql(connection, self.snapshot, query)

    def _study_polars(self, predicate: "pl.Expr") -> tuple[str | None, np.ndarray]:
        import polars as pl

        if not isinstance(predicate, pl.Expr):
            raise UsageError(f"A filter is SQL text or a Polars expression, not {type(predicate).__name__}.")
        with frames.translated(self.snapshot.schema):
            frames.scan(self.snapshot, []).filter(predicate).explain()
            tree = pruning.polars_tree(predicate)
            return (digest("polars", tree) if tree else None), pruning.parts_for_polars(self.snapshot, tree)
