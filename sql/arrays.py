"""Long numeric arrays, built once and memory-mapped, so that ranks and workers share one copy."""

import io
import mmap
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from audiolake.base.cache import Cache

Builder = Callable[[], Iterable[np.ndarray]]
_TRAILER = 8  # bytes: the array's length, which shows whether an entry was cut short


def shared(key: str | None, dtype: type, build: Builder, length: int | None = None) -> np.ndarray:
    """Return the concatenation of `build()`, from the cache if it is there.

    Args:
        key: Names the array's contents. With None, the array is built every time.
        build: Yields the array in pieces.
        length: The array's, if it is known. It then goes straight into the cache, without a temporary copy.
    """
    if key is None:
        with _written(dtype, build) as file:
            return _mapped(file, dtype)
    cache, name = Cache(), f"array-{key}"
    cached = _load(cache, name, dtype)
    if cached is not None:
        return cached
    with cache.building(name):
        cached = _load(cache, name, dtype)  # another process may have built it while this one waited
        if cached is None and length is not None:
            cache.put(name, length * np.dtype(dtype).itemsize, lambda entry: _write(entry, dtype, build))
            cached = _load(cache, name, dtype)
        if cached is not None:
            return cached
        with _written(dtype, build) as file:
            cache.put(name, _size(file), lambda entry: shutil.copyfileobj(file, entry))
            cached = _load(cache, name, dtype)
            return _mapped(file, dtype) if cached is None else cached  # the cache may be full or read-only


def _load(cache: Cache, name: str, dtype: type) -> np.ndarray | None:
    buffer = cache.get(name)
    if buffer is None or buffer.size < _TRAILER:
        return None
    count = int.from_bytes(buffer[-_TRAILER:].to_pybytes())
    is_whole = count * np.dtype(dtype).itemsize + _TRAILER == buffer.size
    return np.frombuffer(buffer, dtype, count) if is_whole else None


@contextmanager
def _written(dtype: type, build: Builder) -> Iterator[IO[bytes]]:
    """Write the array to a temporary file."""
    with _scratch() as file:
        _write(file, dtype, build)
        yield file


def _write(file: IO[bytes], dtype: type, build: Builder) -> None:
    count = 0
    for piece in build():
        file.write(np.ascontiguousarray(piece, dtype).data)
        count += len(piece)
    file.write(count.to_bytes(_TRAILER))


def _size(file: IO[bytes]) -> int:
    """Return a file's size, and rewind it."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return size


def _mapped(file: IO[bytes], dtype: type) -> np.ndarray:
    size = _size(file)
    count = (size - _TRAILER) // np.dtype(dtype).itemsize
    if isinstance(file, io.BytesIO):
        return np.frombuffer(file.getvalue(), dtype, count)
    return np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), dtype, count)


def _scratch() -> IO[bytes]:
    try:
        return tempfile.TemporaryFile()
    except OSError:  # a machine with nothing writable
        return io.BytesIO()
