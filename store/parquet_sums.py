"""The checksums that each of the table's files holds just before its footer, where other readers never look.

Parquet's own cover only the bodies of pages. These cover every byte that a reader uses, so a column can be
checked without being decoded. All numbers are little-endian and of 8 bytes, and the hash is XXH3:

    for each column chunk, in the footer's order: its offset, its size, and the hash of its bytes
    the hash of those numbers and of the file's tail, which is everything from the footer's start on
    MAGIC
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from audiolake.base.files.blob import Bytes

MAGIC = b"ALSUMS01"
_NUMBER = np.dtype("<u8")
_END_BYTES = _NUMBER.itemsize + len(MAGIC)


class ChunkSum(NamedTuple):
    offset: int
    size: int
    hash: int


def sum_of(data: Bytes, offset: int) -> ChunkSum:
    """Describe a chunk that lies at `offset` in its file."""
    return ChunkSum(offset, len(data), xxhash.xxh3_64_intdigest(data))


def check(data: Bytes, expected: ChunkSum, name: str) -> None:
    """Raise ArrowInvalid unless a chunk of the column `name` is as it was written."""
    if sum_of(data, expected.offset) != expected:
        raise pa.ArrowInvalid(f"a page of {name!r} does not match its checksum")


def spell(sums: Iterable[ChunkSum], tail: bytes) -> bytes:
    """Return the bytes that go before a file's tail."""
    numbers = np.array(list(sums), _NUMBER).tobytes()
    return numbers + _ending(numbers, tail)


def size_for(chunks: int) -> int:
    """Return how many bytes the checksums of so many chunks take."""
    return chunks * len(ChunkSum._fields) * _NUMBER.itemsize + _END_BYTES


def read(data: bytes, tail: bytes) -> list[ChunkSum] | None:
    """Return a file's checksums, or None if it has none. Raise ArrowInvalid if they or the tail are damaged.

    Args:
        data: As many of the bytes before the tail as `size_for` gives.
        tail: The rest of the file.
    """
    if not data.endswith(MAGIC):
        return None
    numbers = data[:-_END_BYTES]
    if data[-_END_BYTES:] != _ending(numbers, tail):
        raise pa.ArrowInvalid("its footer does not match its checksum")
    rows = np.frombuffer(numbers, _NUMBER).reshape(-1, len(ChunkSum._fields))
    return list(map(ChunkSum._make, rows.tolist()))


def _ending(numbers: bytes, tail: bytes) -> bytes:
    return xxhash.xxh3_64_intdigest(numbers + tail).to_bytes(_NUMBER.itemsize, "little") + MAGIC
