"""Reading and writing the table's Parquet files."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, BinaryIO, cast
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from audiolake.base.arrow import as_array
from audiolake.base.errors import DataError, UsageError
from audiolake.base.files import storage
from audiolake.base.hashing import digest
from audiolake.base.lazy import pc, pq
from audiolake.store import parquet_sums
from audiolake.store.parquet_thrift import TAIL_BYTES, read_chunk_labels, read_footer, span_of, tail_size
from audiolake.store.schema import conform, describe
from audiolake.store.snapshot import TABLE_FOLDER, Part, Snapshot

# The unit of a row-cache miss and of skipping by statistics.
GROUP_ROWS = 32_768
GROUP_BYTES = 32 << 20
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
READ_AHEAD = 1 << 16  # bytes, so that small columns share one request
MAX_FOLDER_NAME = 200  # characters; a longer name keeps FOLDER_NAME_START of them, and a hash
FOLDER_NAME_START = 160
KEPT_DIGITS = 8  # of the 32 random ones in a file's name, when it is rewritten
_PLAIN_LEAVES = {f"audio.{name}" for name in ("offset", "size", "frames", "total_frames", "checksum")}
_UNREADABLE = (OSError, UnicodeError, pa.ArrowInvalid, pa.ArrowNotImplementedError)


def sort_key(version: int, index: int) -> str:
    """Return the sort key of the `index`th file that `version` appends.

    >>> sort_key(3, 12)
    '0000000003-0000012'
    """
    return f"{version:010d}-{index:07d}"


def check_partition_columns(schema: pa.Schema, partition_by: Sequence[str]) -> None:
    """Refuse partition columns that `schema` lacks, or whose type cannot name a folder."""
    for name in partition_by:
        if name not in schema.names:
            raise UsageError(
                f"Cannot partition by {name!r}: the columns are {', '.join(schema.names)}. "
                f"Choose one of them, or add it with --set {name}=VALUE."
            )
        kind = schema.field(name).type
        if not (kind in (pa.string(), pa.bool_(), pa.date32()) or pa.types.is_integer(kind)):
            raise UsageError(
                f"Cannot partition by {name!r}, which is {describe(kind)}. "
                "Choose a column of text, whole numbers, dates or booleans."
            )


def write(
    root: str, table: pa.Table, partition_by: Sequence[str], place: str, replaces: Part | None = None
) -> list[Part]:
    """Write rows as one new file per partition. Nothing sees the files until a commit names them.

    Args:
        root: The store.
        table: The rows.
        partition_by: The store's partition columns.
        place: The files' sort key, which starts their names and gives their place in the table's order.
        replaces: See `new_path`.
    """
    parts = []
    for values, rows in _partitions(table, partition_by):
        path = new_path(partition_by, values, place, replaces)
        with storage.create(storage.join(root, TABLE_FOLDER, path)) as file:
            _write_with_sums(file, encode(rows, group_rows=_group_rows(rows)))
            parts.append(Part(path, rows=len(rows), size=file.tell(), partition=values))
    return parts


def new_path(
    partition_by: Sequence[str], values: Sequence[str | None], place: str, replaces: Part | None
) -> str:
    """Name a new file in the table's folder.

    Args:
        partition_by: The store's partition columns.
        values: The file's value of each.
        place: Its sort key.
        replaces: The file whose rows it takes over. After a partition column is set, files can share a sort
            key and a folder, and the random part of their names orders them. So the start of that is kept.
    """
    random = uuid.uuid4().hex
    if replaces and replaces.has_partition_columns:
        random = replaces.name.rpartition("-")[2][:KEPT_DIGITS] + random[KEPT_DIGITS:]
    folders = [_folder(name, value) for name, value in zip(partition_by, values, strict=True)]
    return "/".join([*folders, f"{place}-{random}.parquet"])


def encode(table: pa.Table, *, group_rows: int) -> memoryview:
    """Return rows as a Parquet file, encoded as all of the table's files are."""
    # Queries and loaders scan these numbers most. They have too many values for a dictionary, and zstd would
    # save little of their size for a third of a scan's time.
    leaves = _leaf_paths(table.schema.remove_metadata())  # with which an older pyarrow cannot hash it
    plain = {field.name for field in table.schema if pa.types.is_floating(field.type)} | _PLAIN_LEAVES
    file = pa.BufferOutputStream()
    pq.write_table(
        table,
        file,
        row_group_size=group_rows,
        use_dictionary=[leaf for leaf in leaves if leaf not in plain],
        compression={leaf: "snappy" if leaf in plain else "zstd" for leaf in leaves},
        store_schema=False,
        write_page_checksum=True,
    )
    return memoryview(file.getvalue())


def _write_with_sums(file: BinaryIO, data: memoryview) -> None:
    """Write a Parquet file, with checksums between its last chunk and its footer."""
    end_of_chunks = len(data) - tail_size(data)
    tail = bytes(data[end_of_chunks:])
    spans = [span_of(entry) for group in read_footer(tail).row_groups for entry in group.columns]
    sums = (parquet_sums.sum_of(data[span.start : span.stop], span.start) for span in spans)
    file.write(data[:end_of_chunks])
    file.write(parquet_sums.spell(sums, tail) + tail)


@lru_cache(maxsize=16)
def _leaf_paths(schema: pa.Schema) -> list[str]:
    """Return Parquet's names for the columns, in which nested ones are spelled out: "audio.path"."""
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, schema, store_schema=False).close()
    written = pq.read_metadata(pa.BufferReader(sink.getvalue())).schema
    return [written.column(index).path for index in range(len(written))]


def _group_rows(table: pa.Table) -> int:
    """Return how many of these rows go into one row group."""
    fitting = GROUP_BYTES * len(table) // max(table.nbytes, 1)
    return int(np.clip(fitting, 1, GROUP_ROWS))


def _partitions(table: pa.Table, names: Sequence[str]) -> Iterator[tuple[tuple[str | None, ...], pa.Table]]:
    """Yield each combination of values in the columns `names`, as text, with its rows."""
    if not len(table):
        return
    if not names:
        yield (), table
        return
    # The keys are numbered, since a partition column may itself be called "row".
    keys = {str(index): pc.cast(table[name], pa.string()) for index, name in enumerate(names)}
    keyed = pa.table({**keys, "row": np.arange(len(table))})
    groups = keyed.group_by(list(keys), use_threads=False).aggregate([("row", "list")])
    for key, indices in zip(groups.select(list(keys)).to_pylist(), as_array(groups["row_list"]), strict=True):
        values = tuple(key.values())
        rows = table if len(groups) == 1 else table.take(indices.values)
        _check_partition_values(names, values, rows)
        yield values, rows


def _check_partition_values(names: Sequence[str], values: Sequence[str | None], rows: pa.Table) -> None:
    for name, value in zip(names, values, strict=True):
        if value in ("", NULL_PARTITION):
            raise DataError(
                f"Row {rows['id'][0].as_py()!r} has {value!r} in the partition column {name!r}, which "
                "Delta would read back as null. Give it another value, or partition by another column."
            )


def _folder(name: str, value: str | None) -> str:
    """Spell a partition's folder. Readers take its value from the log, so a long name may be cut."""
    quoted_value = NULL_PARTITION if value is None else quote(value, safe="")
    folder = f"{quote(name, safe='')}={quoted_value}"
    if len(folder) <= MAX_FOLDER_NAME:
        return folder
    start = folder[:FOLDER_NAME_START].replace("%", "")  # the cut may fall inside an escape
    return f"{start}-{digest(folder)}"


if TYPE_CHECKING:

    class TableFile(pq.ParquetFile):
        """An open file of the table: pyarrow's, to which `opened` has added these attributes."""

        partition: dict[str, str | None]  # the log's value of each partition column
        source: pa.NativeFile
        tail: bytes  # from the start of the footer on
        sums: list[parquet_sums.ChunkSum] | None  # None in a file of the first release, or of another program


@contextmanager
def opened(snapshot: Snapshot, part: Part) -> Iterator["TableFile"]:
    """Open one of a snapshot's files. Its footer is checked at once, and its pages as they are read."""
    path = snapshot.locate(part)
    try:
        source = storage.open_file(path, size=part.size, ahead=READ_AHEAD)
        file = cast("TableFile", pq.ParquetFile(source, pre_buffer=False, page_checksum_verification=True))
        file.source = source
        file.tail, file.sums = _tail_and_sums(file)
        _check_footer(file, part)
    except _UNREADABLE as error:
        raise damaged(path, error) from None
    file.partition = dict(zip(snapshot.partition_by, part.partition, strict=True))
    with source:
        yield file


def _tail_and_sums(file: "TableFile") -> tuple[bytes, list[parquet_sums.ChunkSum] | None]:
    """Read the footer again, with any checksums. That of a remote file is usually still in the buffer."""

    def last_bytes(count: int) -> bytes:
        file.source.seek(-min(count, file.source.size()), os.SEEK_END)
        return bytes(file.source.read())

    size = tail_size(last_bytes(TAIL_BYTES))
    chunks = file.metadata.num_row_groups * file.metadata.num_columns
    data = last_bytes(parquet_sums.size_for(chunks) + size)
    tail = data[-size:]
    return tail, parquet_sums.read(data[:-size], tail)


def _check_footer(file: "TableFile", part: Part) -> None:
    """Check a footer against the log. If it has no checksum, also compare the facts that it states twice."""
    footer = file.metadata
    groups = [footer.row_group(i) for i in range(footer.num_row_groups)]
    if not sum(group.num_rows for group in groups) == footer.num_rows == part.rows:
        raise pa.ArrowInvalid(f"it does not have the {part.rows:,} rows that were written")
    if file.sums:
        return
    leaves = [(leaf.path, leaf.physical_type) for leaf in map(file.schema.column, range(footer.num_columns))]
    # A column whose name is damaged would read as null. pyarrow cannot be asked about the chunks, since it
    # ends the process if one does not fit the schema.
    if read_chunk_labels(file.tail) != [leaves] * len(groups):
        raise pa.ArrowInvalid("it has two names or two types for a column")


def read_group(file: "TableFile", group: int, schema: pa.Schema, path: str) -> pa.Table:
    """Read one row group.

    Args:
        file: What `opened` gave.
        group: The row group's number.
        schema: The columns to return. One that was added after the file was written is null.
        path: The file's path, for errors.
    """
    present = set(file.schema_arrow.names)
    names = [name for name in schema.names if name in present]
    try:
        table = file.read_row_group(group, names, use_threads=False)
        if len(table) != file.metadata.row_group(group).num_rows:
            raise pa.ArrowInvalid("rows are missing from it")
        for name, value in file.partition.items():
            if name in schema.names and name not in present:
                typed = pa.scalar(value, pa.string()).cast(schema.field(name).type)
                table = table.append_column(name, pa.repeat(typed, len(table)))
        return conform(table, schema)
    except _UNREADABLE as error:
        raise damaged(path, error) from None


def read(snapshot: Snapshot, part: Part, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Yield a file's rows, one row group at a time, with all columns or only `columns`."""
    schema = snapshot.schema if columns is None else pa.schema(map(snapshot.schema.field, columns))
    with opened(snapshot, part) as file:
        for group in range(file.num_row_groups):
            yield read_group(file, group, schema, snapshot.locate(part))


def damaged(path: str, error: Exception) -> DataError:
    """Return the error for a Parquet file of the table that cannot be read."""
    return DataError(
        f"{path}: this file of the table is missing or damaged ({error}). "
        "Restore it from a copy, or open another version."
    )
