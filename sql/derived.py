"""A query's result as a read-only dataset, kept as Parquet in the cache."""

import os
import re
import time
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from audiolake.sql import engine, query
from audiolake.sql.changes.draft import BAD_IDS
from audiolake.sql.selection import Selection
from audiolake.store import cache, parquet, storage
from audiolake.store.errors import DataError, QueryError
from audiolake.store.schema import AUDIO, REQUIRED, audio_columns, conform, settle
from audiolake.store.snapshot import Part, Snapshot, digest

UNUSED_SECONDS = 30 * 86400  # after which a result is removed, when another is made


def _folder() -> Path:
    return cache.default_folder() / "queries"


def _label(root: str, version: int | str) -> str:
    return f"{digest(storage.real(root))[:8]}v{version}_"


def derive(selection: Selection, text: str, tables: Mapping[str, Any]) -> Selection:
    base = selection.snapshot
    others = {name: table for name, table in tables.items() if isinstance(table, Selection)}
    snapshots = [base, *(table.snapshot for table in others.values())]
    sources = tuple(sorted({source for s in snapshots for source in s.sources or [(s.root, s.version)]}))
    with selection.connect() as connection:
        query.attach(connection, {name: table for name, table in tables.items() if name not in others})
        for name, table in others.items():
            table.attach(connection, inner := f"rows_{uuid.uuid4().hex}")
            engine.run(
                connection,
                f"CREATE VIEW {engine.name(name)} AS SELECT * {_rooted(table.snapshot, base)} FROM {inner}",
            )
        relation = connection.sql(text)
        if relation is None or not set(REQUIRED.names) <= set(relation.columns):
            raise engine.mistake("A dataset's query must select id, duration and audio.", base.schema)
        if len({name.lower() for name in relation.columns}) < len(relation.columns):
            raise QueryError("Two columns of the result have one name. Join with USING (id), or rename one.")
        # Joins return rows in any order, and every rank must get the same one.
        is_ordered = re.search(r"(?is)\border\s+by\b[^)]*(\([^()]*\)[^()]*)*$", text)
        reader = (relation if is_ordered else relation.order("id")).to_arrow_reader(parquet.GROUP_ROWS)
        kinds = {field.name: field.type for field in settle(reader.schema)}
        if kinds["audio"] != AUDIO:
            raise QueryError("The result's `audio` is not a store's audio column. Select it unchanged.")
        schema = pa.schema(kinds | dict(zip(REQUIRED.names, REQUIRED.types, strict=True)))
        part = _save(reader, schema, "".join(_label(*source) for source in sources[:8]))
    result = Selection(Snapshot(base.root, 0, part.name, schema, (), (part,) if part.rows else (), sources))
    with result.connect() as connection:
        for id, count in engine.run(connection, f"{BAD_IDS} LIMIT 1"):
            raise DataError(
                f"The query gives {count} rows with the id {id!r}. Give each row an id of its own."
            )
        for (id,) in engine.run(
            connection,
            "SELECT id FROM manifest WHERE audio IS NULL OR NOT coalesce(duration > 0, false) LIMIT 1",
        ):
            raise DataError(f"The query gives the row {id!r} no audio or no duration. Leave such rows out.")
    return result


def _rooted(snapshot: Snapshot, base: Snapshot) -> str:
    """Return a REPLACE clause by which another store's shards are found from this one."""
    prefix = engine.literal(snapshot.root + "/")
    columns = [
        f"CASE WHEN starts_with({c}.path, 'shards/') "
        f"THEN struct_update({c}, path := {prefix} || {c}.path) ELSE {c} END AS {c}"
        for c in map(engine.name, audio_columns(snapshot.schema))
    ]
    return "" if snapshot.root == base.root else f"REPLACE ({', '.join(columns)})"


def _save(reader: pa.RecordBatchReader, schema: pa.Schema, labels: str) -> Part:
    """Write the rows under a name made of their bytes, so that ranks share one file and states match."""
    folder, rows = _folder(), 0
    storage.make_folder(str(folder))
    for old in folder.glob("*/*"):
        with suppress(OSError):
            if time.time() - max(old.stat().st_atime, old.stat().st_mtime) > UNUSED_SECONDS:
                old.unlink()
    draft = folder / labels / f".{uuid.uuid4().hex}"
    draft.parent.mkdir(exist_ok=True)
    try:
        with pq.ParquetWriter(draft, schema, compression="zstd", store_schema=False) as writer:
            for batch in reader:
                writer.write_table(conform(pa.Table.from_batches([batch]), schema))
                rows += len(batch)
        total = xxhash.xxh3_128()
        with draft.open("rb") as file:
            while data := file.read(1 << 22):
                total.update(data)
        os.replace(draft, path := draft.with_name(f"query-{total.hexdigest()}.parquet"))
    finally:
        draft.unlink(missing_ok=True)
    return Part(str(path), rows, path.stat().st_size)


def forget(root: str, kept: Collection[int]) -> list[Part]:
    """Remove the results that came from other versions of a store than `kept`, and return them."""
    gone = []
    for folder in _folder().glob(f"*{_label(root, '*')}*"):
        if not any(_label(root, version) in folder.name for version in kept):
            gone += [Part(str(path), 0, path.stat().st_size) for path in folder.glob("*.parquet")]
            storage.remove_tree(str(folder))
    return gone
