"""Rows by position. A row group's column is decoded once into the cache; after that it is a lookup."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from audiolake.base.arrow import as_array
from audiolake.base.cache import Cache
from audiolake.base.hashing import digest
from audiolake.store import parquet
from audiolake.store.snapshot import Part, Snapshot

# Limits on the columns that a reader keeps open between calls. A column here is that of one row group.
HELD_BYTES = 256 << 20
HELD_COLUMNS = 4096
SPARED = 64  # how many of the most recently used are the last to be closed

_ColumnKey = tuple[int, int, str]  # the file's index, the row group's, and the column's name


class _Held(NamedTuple):
    array: pa.Array
    size: int


def cache_prefix(part: Part) -> str:
    """Return how the names of a file's cache entries start. They stay the same when a store is moved."""
    return f"rows-{digest(part.name, part.size)}"


class RowReader:
    """Reads a snapshot with Arrow alone, so it works in forked and spawned workers.

    Args:
        snapshot: The version to read.
        held: How many bytes of columns to keep open between calls.
        mapped_discount: So many bytes of a column count as one if it is mapped from the cache, where
            processes share it.
    """

    def __init__(self, snapshot: Snapshot, held: int = HELD_BYTES, mapped_discount: int = 1) -> None:
        self.snapshot = snapshot
        self._held_limit = held
        self._mapped_discount = mapped_discount
        self._cache = Cache()
        self._group_starts: dict[int, np.ndarray] = {}
        self._held: OrderedDict[_ColumnKey, _Held] = OrderedDict()  # the most recently used is last
        self._held_bytes = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return RowReader, (self.snapshot, self._held_limit, self._mapped_discount)

    def take(self, positions: np.ndarray, columns: Sequence[str]) -> pa.Table:
        """Return the rows at `positions`, in that order. Ask for many at once: each group is read once."""
        schema = pa.schema(map(self.snapshot.schema.field, columns))
        if not len(positions):
            return schema.empty_table()
        order = np.argsort(positions)
        ordered = positions[order]
        pieces: list[list[pa.Array]] = [[] for _ in columns]
        for part, in_part in _split(ordered, self.snapshot.starts):
            for group, rows in _split(in_part, self._groups(part)):
                indices = pa.array(rows)
                for piece, array in zip(pieces, self._columns(part, group, schema), strict=True):
                    piece.append(array.take(indices))
        unsort = np.empty_like(order)
        unsort[order] = np.arange(len(order))
        return pa.Table.from_arrays([pa.concat_arrays(piece).take(unsort) for piece in pieces], schema=schema)

    def row(self, position: int, columns: Sequence[str]) -> dict[str, Any]:
        """Return one row's `columns` as Python values."""
        part = int(self.snapshot.starts.searchsorted(position, "right")) - 1
        in_part = position - int(self.snapshot.starts[part])
        group_starts = self._groups(part)
        group = int(group_starts.searchsorted(in_part, "right")) - 1
        in_group = in_part - int(group_starts[group])
        arrays = self._columns(part, group, [self.snapshot.schema.field(name) for name in columns])
        return {name: array[in_group].as_py() for name, array in zip(columns, arrays, strict=True)}

    def _groups(self, part: int) -> np.ndarray:
        """Return where each row group of a file starts, and then the file's number of rows."""
        if part not in self._group_starts:
            with parquet.opened(self.snapshot, self.snapshot.parts[part]) as file:
                counts = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
            self._group_starts[part] = np.cumsum([0, *counts])
        return self._group_starts[part]

    def _columns(self, part: int, group: int, fields: Sequence[pa.Field]) -> list[pa.Array]:
        """Return columns of one row group. Those that are not in the cache are read and put there."""
        with self._lock:
            arrays = {field.name: self._cached(part, group, field) for field in fields}
            missing = pa.schema([field for field in fields if arrays[field.name] is None])
            if missing.names:
                source = self.snapshot.parts[part]
                with parquet.opened(self.snapshot, source) as file:
                    table = parquet.read_group(file, group, missing, self.snapshot.locate(source))
                for field in missing:
                    arrays[field.name] = self._store(part, group, field, as_array(table[field.name]))
            return list(arrays.values())

    def _entry(self, part: int, group: int, field: pa.Field) -> str:
        """Name a column's entry in the cache."""
        column = digest(field.name, str(field.type))[:12]
        return f"{cache_prefix(self.snapshot.parts[part])}-{group}-{column}"

    def _cached(self, part: int, group: int, field: pa.Field) -> pa.Array | None:
        key = (part, group, field.name)
        if key in self._held:
            self._held.move_to_end(key)
            return self._held[key].array
        buffer = self._cache.get(self._entry(part, group, field))
        if buffer:
            with suppress(OSError, pa.ArrowException):  # a damaged entry is a miss
                array = pa.ipc.open_file(buffer).get_batch(0).column(0)
                return self._hold(key, array, buffer.size // self._mapped_discount)
        return None

    def _store(self, part: int, group: int, field: pa.Field, array: pa.Array) -> pa.Array:
        """Put a column into the cache, and keep it open."""

        def write(file: Any) -> None:
            batch = pa.record_batch([array], names=["value"])
            with pa.ipc.new_file(file, batch.schema) as writer:
                writer.write_batch(batch)

        size = array.get_total_buffer_size()
        self._cache.put(self._entry(part, group, field), size, write)
        mapped = self._cached(part, group, field)
        if mapped is not None:
            return mapped  # processes share its memory, unlike that of `array`
        return self._hold((part, group, field.name), array, size)

    def _hold(self, key: _ColumnKey, array: pa.Array, size: int) -> pa.Array:
        """Keep a column open, and close others until the limits are met."""
        self._held[key] = _Held(array, size)
        self._held_bytes += size
        while len(self._held) > 1 and (self._held_bytes > self._held_limit or len(self._held) > HELD_COLUMNS):
            # A shuffled epoch passes over all groups again and again, so the oldest is needed soonest.
            # The column to close is therefore the newest that is not spared.
            newest_first = list(islice(reversed(self._held), SPARED + 1))
            self._held_bytes -= self._held.pop(newest_first[-1]).size
        return array


def _split(ordered: np.ndarray, starts: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Split sorted positions among consecutive ranges, counting each from its range's start.

    >>> [(index, rows.tolist()) for index, rows in _split(np.array([1, 25, 27]), np.array([0, 10, 20, 30]))]
    [(0, [1]), (2, [5, 7])]
    """
    bounds = pairwise(ordered.searchsorted(starts).tolist())
    return [(i, ordered[low:high] - starts[i]) for i, (low, high) in enumerate(bounds) if high > low]
