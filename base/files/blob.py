"""One encoded file's bytes, wherever they lie: in memory, in a file of their own, or inside a tar."""

import math
from collections.abc import Iterator
from typing import Any

import xxhash

from audiolake.base.errors import AudioError
from audiolake.base.files import storage
from audiolake.base.files.seekable import Seekable
from audiolake.base.hashing import digest

BLOCK = 1 << 16  # a large file has a checksum for each of these
CHECKSUM_BYTES = 8
LARGE = 1 << 20  # up to this size a file is read whole, even for a part of it
HUGE = 32 << 20  # past this size a file is not held in memory just to pass over it
Bytes = bytes | memoryview


class Blob:
    """Bytes in memory. Subclasses fetch them on demand."""

    def __init__(self, data: Bytes) -> None:
        self._data = data
        self.size = len(data)

    def read(self, start: int, count: int) -> Bytes:
        """Return up to `count` bytes from `start`; fewer only at the end."""
        return memoryview(self._data)[start : start + count]

    def whole(self) -> Bytes:
        return self.read(0, self.size)

    def peek(self, start: int, count: int) -> bytes:
        """Like `read`, as bytes that can be searched and compared."""
        return bytes(self.read(start, count))

    def pieces(self, size: int = 1 << 22, start: int = 0) -> Iterator[Bytes]:
        """Yield the bytes from `start` on, `size` at a time."""
        return (self.read(offset, size) for offset in range(start, self.size, size))

    def checksum(self) -> int:
        """XXH3-64 of the bytes, as a signed integer."""
        total = xxhash.xxh3_64()
        for piece in self.pieces():
            total.update(piece)
        return int.from_bytes(total.digest(), signed=True)

    def cache_key(self) -> str:
        """Return a name for these bytes, under which what was learnt of them may be cached."""
        return digest(self.size, self.checksum())

    def known_checksum(self) -> int | None:
        """Return the checksum, or None if the bytes would have to be fetched for it."""
        return self.checksum()

    def block_span(self, first: int, last: int) -> tuple[int, int]:
        """Return (start, count) of blocks `first` up to `last`. The final block takes the remainder."""
        end = self.size if last >= self.size // BLOCK else last * BLOCK
        return first * BLOCK, end - first * BLOCK


class FileBlob(Blob):
    """A range of a file, fetched in whole blocks.

    Args:
        path: The file.
        offset: Where the range starts in it.
        size: The range's length.
        sums: The checksums of the range's blocks, one after the other. With them, every read is checked.
        ingested_as: The checksum that the whole range had at its ingest. It is only a name here.
    """

    ahead = 0  # the least to fetch at once; raise it before reading from end to end

    def __init__(
        self, path: str, offset: int, size: int, sums: bytes | None = None, *, ingested_as: int | None = None
    ) -> None:
        self.path = path
        self.offset = offset
        self.size = size
        self.sums = sums
        self._ingested_as = ingested_as
        self._last_fetch: tuple[int, Bytes] = (0, b"")  # its start and bytes, which threads swap as one

    def read(self, start: int, count: int) -> Bytes:
        count = min(count, self.size - start)
        if count <= 0:
            return b""
        data_start, data = self._last_fetch
        if start < data_start or start + count > data_start + len(data):
            data_start, data = self._fetch(start, start + max(count, self.ahead))
            self._last_fetch = data_start, data
        skip = start - data_start
        return data[skip : skip + count]

    def cache_key(self) -> str:
        return digest(self.path, self.offset, self.size, self.sums or storage.stat(self.path))

    def known_checksum(self) -> int | None:
        return self._ingested_as

    def _fetch(self, start: int, end: int) -> tuple[int, Bytes]:
        """Read the blocks that hold a range. Return where they start, and their bytes."""
        final_block = max(self.size // BLOCK - 1, 0)
        first_block = min(start // BLOCK, final_block)
        data_start, count = self.block_span(first_block, math.ceil(end / BLOCK))
        data = memoryview(read_exactly(self.path, self.offset + data_start, count))
        if self.sums is not None:
            self._check(self.sums, first_block, data)
        return data_start, data

    def _check(self, sums: bytes, first_block: int, data: Bytes) -> None:
        for block in range(first_block, first_block + len(data) // BLOCK):
            start, count = self.block_span(block, block + 1)
            skip = start - first_block * BLOCK
            actual = xxhash.xxh3_64_intdigest(data[skip : skip + count])
            expected = sums[block * CHECKSUM_BYTES : (block + 1) * CHECKSUM_BYTES]
            if actual.to_bytes(CHECKSUM_BYTES, "little") != expected:
                raise checksum_error()


def checksum_error() -> AudioError:
    return AudioError("its bytes no longer match their checksum")


def read_exactly(path: str, offset: int, size: int | None) -> bytes:
    """Read audio as `storage.read` does, but raise AudioError if the file is missing or ends too soon."""
    try:
        data = storage.read(path, offset, size)
    except OSError as error:
        raise AudioError(f"the file cannot be read ({error.strerror or error})") from None
    if size is not None and len(data) < size:
        raise AudioError(f"the file is cut short: {size - len(data):,} bytes of the audio are missing")
    return data


def open_blob(path: str, offset: int, size: int) -> Blob:
    """Open bytes that will all be needed: at once if they fit easily in memory, else on demand."""
    return Blob(read_exactly(path, offset, size)) if size <= HUGE else FileBlob(path, offset, size)


class BlobFile(Seekable):
    """A blob as a seekable file for C decoders. They swallow exceptions, so `close` raises the first."""

    def __init__(self, blob: Blob) -> None:
        super().__init__(blob.size)
        self.blob = blob
        self._error: Exception | None = None

    def readinto(self, buffer: Any) -> int:
        try:
            data = self.blob.read(self._position, len(buffer))
        except Exception as error:
            self._error = self._error or error
            return 0
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        error = self._error
        self._error = None
        if error is not None:
            raise error from None
