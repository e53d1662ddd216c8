"""Checking Parquet files before DuckDB or Polars reads them, since neither looks at a page's checksum."""

import json
import re
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa
import xxhash

from audiolake.base.cache import Cache
from audiolake.base.files import storage
from audiolake.base.lazy import pc, pq
from audiolake.base.tasks.pool import cores
from audiolake.store import parquet, parquet_sums
from audiolake.store.rows import cache_prefix
from audiolake.store.snapshot import Part, Snapshot

TRUSTED_SECONDS = 86_400  # for which a check is remembered: a disk can decay without changing a file's time
MAX_THREADS = 8
READ_BYTES = 1 << 22
_NAMED_BY_CHECKSUM = re.compile(r"query-([0-9a-f]{32})\.parquet")


def check(snapshot: Snapshot, parts: Sequence[Part], columns: Collection[str] | None = None) -> None:
    """Raise DataError if any of `parts` is damaged in its footer or in the pages of `columns`.

    Args:
        snapshot: The version that they belong to.
        parts: The files to check.
        columns: Names such as "text", or "audio.size" for one field of a struct. None means all.
    """
    wanted = set(snapshot.schema.names if columns is None else columns)
    cache = Cache()
    threads = MAX_THREADS if storage.is_remote(snapshot.root) else min(cores(), MAX_THREADS)
    pool = ThreadPoolExecutor(threads)
    try:
        list(pool.map(lambda part: _check_once(cache, snapshot, part, wanted), parts))
    finally:
        pool.shutdown(cancel_futures=True)


def file_checksum(path: str) -> str:
    """Return the checksum of a whole file, by which a query's result is named."""
    total = xxhash.xxh3_128()
    with storage.open_file(path) as file:
        while data := file.read(READ_BYTES):
            total.update(data)
    return total.hexdigest()


def _check_once(cache: Cache, snapshot: Snapshot, part: Part, columns: set[str]) -> None:
    """Check those of `columns` that the cache does not remember as sound in this very file."""
    path = snapshot.locate(part)
    stat = storage.stat(path)
    if stat is None:
        raise parquet.damaged(path, FileNotFoundError("there is no such file"))
    entry = f"{cache_prefix(part)}-checked"
    stamp = [path, stat.size, stat.mtime, int(time.time() // TRUSTED_SECONDS)]
    remembered = _remembered(cache, entry, stamp)
    sound = remembered or []
    unchecked = [name for name in columns if not _is_within(name, sound)]
    if remembered is not None and not unchecked:
        return
    checksum_in_name = _NAMED_BY_CHECKSUM.fullmatch(part.name)
    if checksum_in_name:
        if file_checksum(path) != checksum_in_name[1]:
            raise parquet.damaged(path, ValueError("its checksum is wrong"))
        sound += snapshot.schema.names
    else:
        _check_pages(snapshot, part, unchecked)
        sound += unchecked
    record = json.dumps({"stamp": stamp, "columns": sound}).encode()
    cache.put(entry, len(record), lambda file: file.write(record))


def _remembered(cache: Cache, entry: str, stamp: list) -> list[str] | None:
    """Return the columns that were sound when the file had this stamp, or None if it was not checked."""
    buffer = cache.get(entry)
    with suppress(ValueError, KeyError, TypeError):  # a damaged entry is a miss
        record = json.loads(buffer.to_pybytes() if buffer else b"")
        if record["stamp"] == stamp:
            return list(record["columns"])
    return None


def _is_within(leaf: str, columns: Collection[str]) -> bool:
    """Tell whether a name such as "audio.size" is one of `columns`, or a field inside one."""
    return any(leaf == name or leaf.startswith(f"{name}.") for name in columns)


def _check_pages(snapshot: Snapshot, part: Part, columns: Sequence[str]) -> None:
    """Hash the columns' chunks. In a file without `parquet_sums`, decode them, which is much slower."""
    with parquet.opened(snapshot, part) as file:
        paths = [file.schema.column(i).path for i in range(len(file.schema))]
        leaves = [i for i, path in enumerate(paths) if _is_within(path, columns)]
        if not leaves:
            return
        # Nothing is skipped by the values in a list.
        flat_leaves = [leaf for leaf in leaves if not file.schema.column(leaf).max_repetition_level]
        try:
            for index in range(file.num_row_groups):
                if file.sums:
                    for leaf in leaves:
                        _check_chunk(file.source, file.sums[index * len(paths) + leaf], paths[leaf])
                else:
                    rows = file.reader.read_row_group(index, column_indices=leaves, use_threads=False)
                    _check_statistics(file.metadata.row_group(index), flat_leaves, rows)
        except (OSError, ValueError, OverflowError, pa.ArrowException) as error:
            raise parquet.damaged(snapshot.locate(part), error) from None


def _check_chunk(source: pa.NativeFile, chunk: parquet_sums.ChunkSum, name: str) -> None:
    source.seek(chunk.offset)
    parquet_sums.check(source.read(chunk.size), chunk, name)


def _check_statistics(group: "pq.RowGroupMetaData", leaves: Sequence[int], rows: pa.Table) -> None:
    """Compare a footer that has no checksum with the pages. Engines use it to skip rows."""
    if len(rows) != group.num_rows:
        raise ValueError(f"a group of {group.num_rows:,} rows holds {len(rows):,}")
    while any(map(pa.types.is_struct, rows.schema.types)):
        rows = rows.flatten()
    for chunk in map(group.column, leaves):
        name = chunk.path_in_schema
        is_found = rows.schema.get_field_index(name) >= 0  # it is not if two have this name
        if is_found and chunk.is_stats_set and not _describes(chunk.statistics, rows[name]):
            raise ValueError(f"its statistics of {name!r} do not match the values")


def _describes(statistics: "pq.Statistics", values: pa.ChunkedArray) -> bool:
    """Tell whether a footer's count of nulls, minimum and maximum are true of `values`."""
    if statistics.has_null_count and statistics.null_count != values.null_count:
        return False
    if not statistics.has_min_max or pa.types.is_temporal(values.type):  # Python's times lack nanoseconds
        return True
    if pa.types.is_string_view(values.type):
        values = values.cast(pa.large_string())
    elif pa.types.is_binary_view(values.type):
        values = values.cast(pa.large_binary())
    extremes = pc.min_max(values).as_py()
    if extremes["min"] is None:
        return True
    return bool(statistics.min <= extremes["min"] <= extremes["max"] <= statistics.max)
