"""Writing a query's values into the rows that it names by position."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from audiolake.sql import engine
from audiolake.sql.changes.draft import Draft
from audiolake.sql.selection import POSITION
from audiolake.store import parquet
from audiolake.store.errors import UsageError, check_choice
from audiolake.store.schema import (
    AUDIO,
    TEXT_COLUMNS,
    conform,
    describe,
    flat,
    is_number,
    settle,
    storable,
    unify,
)

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection


def spelled(schema: pa.Schema, name: str) -> str:
    """Return the table's spelling of a name, since SQL ignores case."""
    return next((known for known in schema.names if known.lower() == name.lower()), name)


def existing(schema: pa.Schema, name: str) -> str:
    check_choice("column", name := spelled(schema, name), schema.names)
    return name


def check_settable(schema: pa.Schema, names: Iterable[str]) -> None:
    for name in names:
        if name == "duration" or (name in schema.names and schema.field(name).type == AUDIO):
            raise UsageError(
                f"The column {name!r} is measured from the audio, and cannot be set. Use another name."
            )
        if name.lower() == POSITION:
            raise UsageError(f"The name {name!r} is reserved. Use another.")


def _type_after(name: str, old: pa.DataType | None, new: pa.DataType, *, every_row: bool) -> pa.DataType:
    new = storable(new)
    if name in ("id", *TEXT_COLUMNS):
        return pa.string()
    if old is None:
        return pa.int64() if new == pa.int32() else new  # SQL's literals are narrow
    both = unify(old, new)
    if both == pa.string() and old != new and not pa.types.is_null(new):
        if every_row:
            return new
        if old != both:
            raise UsageError(
                f"The column {name!r} is {describe(old)}, and the new values are {describe(new)}. "
                "Cast them, use another column, or change every row."
            )
    return old if is_number(new) and pa.types.is_floating(old) and not every_row else both


def patch(
    draft: Draft, connection: "Connection", query: str, *, every_row: bool = False, in_order: bool = False
) -> int:
    """Set columns from a query that gives POSITION and the values. Return how many rows it named.

    A query that is `in_order` only computes from each row, so DuckDB keeps the order and no sort is needed.
    """
    before = draft.snapshot
    relation = connection.sql(query if in_order else f"FROM (\n{query}\n) ORDER BY {POSITION}")
    untyped = {
        name for name, kind in zip(relation.columns, relation.types, strict=True) if "NULL" in str(kind)[:6]
    }
    reader = relation.to_arrow_reader(engine.BATCH_ROWS)
    kinds = {field.name: field.type for field in before.schema}
    for field in reader.schema:
        if field.name != POSITION:
            new = pa.null() if field.name in untyped else field.type
            kinds[field.name] = _type_after(field.name, kinds.get(field.name), new, every_row=every_row)
    draft.schema = settle(pa.schema(kinds))
    changing = pa.schema([draft.schema.field(name) for name in reader.schema.names if name != POSITION])
    count, waiting = 0, _Waiting(reader)

    def patched(tables: Iterable[pa.Table], start: int) -> Iterator[pa.Table]:
        nonlocal count
        for table in tables:
            values = waiting.before(start + len(table))
            rows, count = values[POSITION].to_numpy() - start, count + len(values)
            assert (np.diff(rows, prepend=0) >= 0).all(), "the values came out of order"
            if (np.diff(rows) == 0).any():
                raise UsageError("An expression gives several values for a row. Keep them as one list.")
            values, start = conform(values, changing), start + len(table)
            if len(values) < len(table):
                picks = np.arange(len(table))
                picks[rows] = np.arange(len(rows)) + len(table)
                values = pa.concat_tables([conform(table, changing), values]).take(picks)
            columns = dict(zip(table.column_names, table.columns, strict=True))
            yield pa.table(columns | {name: flat(values[name]) for name in changing.names})

    for part, start in zip(before.parts, before.starts.tolist(), strict=False):
        if waiting.has_before(start + part.rows):
            draft.rewrite([part], patched(parquet.read(before, part), start))
    return count


class _Waiting:
    """A stream of rows in the order of their POSITION."""

    def __init__(self, reader: pa.RecordBatchReader) -> None:
        self._batches = iter(reader)
        self._held = pa.Table.from_batches([], reader.schema)

    def has_before(self, end: int) -> bool:
        while not len(self._held) and (batch := next(self._batches, None)) is not None:
            self._held = pa.Table.from_batches([batch])
        return bool(len(self._held) and self._held[POSITION][0].as_py() < end)

    def before(self, end: int) -> pa.Table:
        found = [self._held.slice(0, 0)]
        while self.has_before(end):
            count = int(self._held[POSITION].to_numpy().searchsorted(end))
            found.append(self._held.slice(0, count))
            self._held = self._held.slice(count)
        return pa.concat_tables(found)
