"""Finding a row by its id. This uses Arrow and numpy alone, so it is safe in a forked worker."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from audiolake.base.arrow import as_array
from audiolake.base.errors import MissingRowError
from audiolake.base.hashing import digest
from audiolake.sql import arrays
from audiolake.sql.selection import Selection
from audiolake.store import parquet, parquet_check, parquet_thrift
from audiolake.store.parquet_thrift import Range
from audiolake.store.rows import RowReader, cache_prefix
from audiolake.store.snapshot import Part

INDEX_FORMAT = 1  # part of the cache's key, so it changes with `_hashes`
HELD_INDEXES = 256  # of files, kept open between calls
_ROW_MASK = (1 << 32) - 1  # the low half of an index's entry is a row's number, and the high half its hash
_MULTIPLIER = 0x9E3779B97F4A7C15


def position_of(selection: Selection, id: str, finder: "IdFinder | None" = None) -> int:
    """Return the row's position.

    Args:
        finder: One for the selection's snapshot, from a caller that keeps it for many ids.
    """
    finder = finder or IdFinder(RowReader(selection.snapshot))
    position = finder.find(id) if isinstance(id, str) else None
    if position is None:
        raise MissingRowError(f"No row of {selection.snapshot.root} has the id {id!r}. Ids are exact text.")
    if selection.positions is not None and not _contains(selection.positions, position):
        raise MissingRowError(f"The row {id!r} is in the store, but this dataset's filter leaves it out.")
    return position


def _contains(ascending: np.ndarray, value: int) -> bool:
    index = ascending.searchsorted(value)
    return bool(index < len(ascending) and ascending[index] == value)


class IdFinder:
    """Finds ids through an index of each file, which is built when an id first falls in that file's range.

    An index holds sorted hashes. It only proposes rows: each one's id is then read and compared.
    Files never change, so an index in the cache serves every version that has its file.

    Args:
        rows: Reads the snapshot.
    """

    def __init__(self, rows: RowReader) -> None:
        self._rows = rows
        self._snapshot = rows.snapshot
        self._ranges: dict[int, list[Range]] = {}
        self._indexes: dict[int, np.ndarray] = {}
        self._unproven: list[Part] = []  # files whose ranges come from a footer that has no checksum

    def __reduce__(self) -> tuple[Any, ...]:
        return IdFinder, (self._rows,)

    def find(self, id: str) -> int | None:
        """Return the position of the row with this id, if there is one."""
        encoded = id.encode(errors="surrogatepass")
        lowest = _hashes(np.frombuffer(encoded, np.uint8), np.array([0, len(encoded)]))[0]
        highest = lowest | np.uint64(_ROW_MASK)
        for file in range(len(self._snapshot.parts)):
            if not any(span is None or span[0] <= encoded <= span[1] for span in self._ranges_of(file)):
                continue
            index = self._index_of(file)
            for entry in index[index.searchsorted(lowest) : index.searchsorted(highest, "right")].tolist():
                position = int(self._snapshot.starts[file]) + (entry & _ROW_MASK)
                if self._rows.row(position, ["id"])["id"] == id:
                    return position
        if self._unproven:  # a damaged range could have hidden the row
            parquet_check.check(self._snapshot, self._unproven, ["id"])
            self._unproven = []
        return None

    def _ranges_of(self, file: int) -> list[Range]:
        """Return the range of ids in each row group of a file."""
        if file not in self._ranges:
            part = self._snapshot.parts[file]
            with parquet.opened(self._snapshot, part) as opened:
                try:  # not through pyarrow, which ends the process at some damaged statistics
                    self._ranges[file] = parquet_thrift.read_ranges(opened.tail, "id")
                except ValueError as error:
                    raise parquet.damaged(self._snapshot.locate(part), error) from None
                if not opened.sums:
                    self._unproven.append(part)
        return self._ranges[file]

    def _index_of(self, file: int) -> np.ndarray:
        if file in self._indexes:
            return self._indexes[file]
        part = self._snapshot.parts[file]

        def build() -> Iterator[np.ndarray]:
            groups = parquet.read(self._snapshot, part, ["id"])
            hashes = np.concatenate([_hashes(*_bytes_of(as_array(group["id"]))) for group in groups])
            yield np.sort(hashes | np.arange(len(hashes), dtype=np.uint64))

        index = arrays.shared(digest(cache_prefix(part), part.path, "ids", INDEX_FORMAT), np.uint64, build)
        if len(self._indexes) < HELD_INDEXES:
            self._indexes[file] = index
        return index


def _bytes_of(texts: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes of all the texts, and where each text starts in them, followed by the end."""
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    return np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def _hashes(data: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Hash each text into the high half of 64 bits: its nth byte counts times the nth power of a constant."""
    lengths = bounds[1:] - bounds[:-1]
    powers = np.full(lengths.max(initial=0), _MULTIPLIER, np.uint64).cumprod()
    places = np.arange(len(data)) - bounds[:-1].repeat(lengths)
    sums = np.zeros(len(data) + 1, np.uint64)
    (data * powers[places]).cumsum(out=sums[1:])
    return (sums[bounds[1:]] - sums[bounds[:-1]]) & ~np.uint64(_ROW_MASK)
