"""Writing values into the rows that they name by position."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from audiolake.base.arrow import as_array
from audiolake.base.errors import UsageError
from audiolake.sql import engine, sorted_rows
from audiolake.sql.changes import columns
from audiolake.sql.changes.edits import Edit, Extent
from audiolake.sql.changes.transaction import Transaction, in_parallel
from audiolake.sql.selection import POSITION
from audiolake.sql.sorted_rows import SortedRows
from audiolake.store.counts import check_count
from audiolake.store.schema import conform, finalize_schema, unify_schemas
from audiolake.store.snapshot import Part, Snapshot

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

BATCH_ROWS = 1024  # taken from DuckDB at a time: few, since a row may hold thousands of numbers
READ_AHEAD = "16MB"  # of results that DuckDB goes on making while earlier ones are sorted and saved


def patch(transaction: Transaction, connection: "Connection", query: str, *, every_row: bool = False) -> int:
    """Set columns from a query that gives POSITION and the values. See `patch_rows`."""
    engine.run(connection, f"SET streaming_buffer_size = '{READ_AHEAD}'")
    return patch_rows(transaction, connection.sql(query).to_arrow_reader(BATCH_ROWS), every_row=every_row)


def patch_rows(transaction: Transaction, reader: pa.RecordBatchReader, *, every_row: bool = False) -> int:
    """Set columns in the transaction's rows, and return how many rows were written.

    Args:
        transaction: The version to change.
        reader: The column POSITION and the new values, in any order.
        every_row: No old value of these columns stays, so they may take any type.
    """
    before = transaction.snapshot
    schema = unify_schemas([reader.schema])  # types that a store can hold
    pieces = (piece for batch in reader for piece in sorted_rows.slices(pa.Table.from_batches([batch])))
    with sorted_rows.by_position((conform(piece, schema) for piece in pieces), schema) as values:
        names = [name for name in schema.names if name != POSITION]
        transaction.schema = _schema_after(before, names, values, every_row=every_row)
        for field in map(transaction.schema.field, names):
            columns.check_shards(before, field, values)
            columns.check_arrays(before, field, values, every_row=every_row)
        patches = [
            _Patch(before, part, transaction.schema, values, first)
            for part, first in zip(before.parts, before.starts.tolist(), strict=False)
        ]
        in_parallel(transaction.edit, [each for each in patches if each.extent(range(each.part.rows)).rows])
        written = sum(each.written for each in patches)
        check_count("set", expected=len(values), actual=written)
    return written


class _Patch(Edit):
    """Sets `values` in one file, whose first row has the position `first`."""

    def __init__(
        self, before: Snapshot, part: Part, schema: pa.Schema, values: SortedRows, first: int
    ) -> None:
        super().__init__(before, part, schema)
        self.columns = tuple(name for name in values.schema.names if name != POSITION)
        self.written = 0  # rows
        self._values, self._first = values, first

    def extent(self, rows: range) -> Extent:
        return Extent(*self._values.size_between(self._first + rows.start, self._first + rows.stop))

    def apply(self, table: pa.Table, rows: range) -> Iterator[pa.Table]:
        changing = pa.schema(map(self.schema.field, self.columns))
        first = self._first + rows.start
        for start, end in self._values.ranges(first, first + len(rows)):
            new = self._values.between(start, end)
            self.written += len(new)
            old = table.slice(start - first, end - start)
            yield _with_values(old, new[POSITION].to_numpy() - start, conform(new, changing))


def _schema_after(before: Snapshot, names: list[str], values: SortedRows, *, every_row: bool) -> pa.Schema:
    kinds = {field.name: field.type for field in before.schema}
    for name in names:
        kinds[name] = columns.type_after(before, name, values, every_row=every_row)
    return finalize_schema(pa.schema(kinds))


def _with_values(table: pa.Table, rows: np.ndarray, values: pa.Table) -> pa.Table:
    """Return `table` with `values` in the ascending `rows`."""
    steps = np.diff(rows)
    if (steps == 0).any():
        raise UsageError("An expression gives several values for a row. Keep them as one list.")
    check_count("set in order", expected=len(steps), actual=int((steps > 0).sum()))
    if len(values) < len(table):  # pick each row from the old values, or from the new ones after them
        picks = np.arange(len(table))
        picks[rows] = np.arange(len(rows)) + len(table)
        values = pa.concat_tables([conform(table, values.schema), values]).take(picks)
    old = dict(zip(table.column_names, table.columns, strict=True))
    return pa.table(old | {name: as_array(values[name]) for name in values.column_names})
