"""Which audio a version uses, and pointing its rows at that audio's new place."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from audiolake.sql import engine
from audiolake.sql.changes.draft import Draft
from audiolake.sql.changes.patch import patch
from audiolake.sql.selection import POSITION, Selection
from audiolake.store.schema import audio_columns

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

# Where a file's bytes were, and where they are.
MOVES = pa.schema(
    {
        "old_path": pa.string(),
        "old_offset": pa.int64(),
        "path": pa.string(),
        "offset": pa.int64(),
        "mtime": pa.int64(),
    }
)


def uses(schema: pa.Schema) -> str:
    """Return a SELECT of `id` and the fields of each audio value in `manifest`."""
    columns = map(engine.name, audio_columns(schema))
    return " UNION ALL ".join(f"SELECT id, unnest({c}) FROM manifest WHERE {c} IS NOT NULL" for c in columns)


def in_tasks(connection: "Connection", query: str, size: int, rows: int) -> Iterator[pa.Table]:
    """Cut a query's result into runs of about `size` by its column `size`, and of at most `rows`."""
    for batch in connection.sql(query).to_arrow_reader(rows):
        table = pa.Table.from_batches([batch])
        sizes = table["size"].fill_null(1 << 20).to_numpy()
        runs = (np.cumsum(sizes) - sizes) // size
        for indices in np.split(np.arange(len(table)), np.flatnonzero(np.diff(runs)) + 1):
            yield table.take(indices)


def follow(draft: Draft, connection: "Connection") -> int:
    """Apply the table `moves` to every audio column. Return how many rows changed."""
    Selection(draft.snapshot).attach(connection, "manifest", positions=True)
    columns = list(enumerate(map(engine.name, audio_columns(draft.schema))))
    values = ", ".join(
        f"""CASE WHEN m{i}.path IS NULL THEN r.{c}
        ELSE struct_update(r.{c}, path := m{i}.path, "offset" := m{i}.offset, mtime := m{i}.mtime)
        END AS {c}"""
        for i, c in columns
    )
    joins = " ".join(
        f"LEFT JOIN moves m{i} ON m{i}.old_path = r.{c}.path AND m{i}.old_offset = r.{c}.offset"
        for i, c in columns
    )
    moved = " OR ".join(f"m{i}.path IS NOT NULL" for i, _ in columns)
    return patch(draft, connection, f"SELECT r.{POSITION}, {values} FROM manifest r {joins} WHERE {moved}")


def note_moves(connection: "Connection", moves: pa.Table) -> None:
    connection.register("more", moves)
    engine.run(
        connection, "CREATE TABLE IF NOT EXISTS moves AS FROM more LIMIT 0; INSERT INTO moves FROM more"
    )
