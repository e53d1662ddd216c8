"""The one door to files. Every path in audiolake is a string that these functions accept."""

import fcntl
import os
import posixpath
import shutil
import stat as modes
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from audiolake.store.errors import UsageError

PathLike = str | os.PathLike[str]


class Stat(NamedTuple):
    size: int
    mtime: int  # nanoseconds since 1970


def absolute(path: PathLike) -> str:
    text = os.fspath(path)
    if "://" in text:
        raise UsageError(f"{text}: only local paths are supported. Copy or mount the data first.")
    return os.path.abspath(os.path.expanduser(text))


def is_remote(path: str) -> bool:
    return "://" in path


def join(folder: str, *names: str) -> str:
    """Join as the file system would: an absolute name replaces what came before."""
    return posixpath.join(folder, *names)


def stat(path: str) -> Stat | None:
    """Return a file's size and time, or None where there is no such file."""
    try:
        found = os.stat(path)
    except (OSError, ValueError) as error:
        if isinstance(error, PermissionError):
            raise
        return None
    return Stat(found.st_size, found.st_mtime_ns) if modes.S_ISREG(found.st_mode) else None


def is_folder(path: str) -> bool:
    return os.path.isdir(path)


def listing(folder: str) -> tuple[list[str], list[str]]:
    """Return the sorted names of a folder's subfolders and files; both are empty if it is missing."""
    folders: list[str] = []
    files: list[str] = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            (folders if entry.is_dir() else files).append(entry.name)
    return sorted(folders), sorted(files)


def walk(folder: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """Walk top-down in sorted order, like `os.walk`, following links but never in a circle."""

    def visit(path: str, above: frozenset[str]) -> Iterator[tuple[str, list[str], list[str]]]:
        real = os.path.realpath(path)
        if real not in above:
            folders, files = listing(path)
            yield path, folders, files
            for name in folders:
                yield from visit(join(path, name), above | {real})

    return visit(folder, frozenset())


def read(path: str, offset: int = 0, size: int | None = None) -> bytes:
    """Return `size` bytes from `offset`, or the rest of the file. Fewer come back only at its end."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if size is None:
            size = max(os.fstat(descriptor).st_size - offset, 0)
        data = os.pread(descriptor, size, offset)
        while len(data) < size and (more := os.pread(descriptor, size - len(data), offset + len(data))):
            data += more
        return data
    finally:
        os.close(descriptor)


def open_file(path: str) -> pa.NativeFile:
    """Open for seekable reading, as a file that Arrow reads without the GIL."""
    return pa.OSFile(os.fsencode(path))


@contextmanager
def create(path: str) -> Iterator[BinaryIO]:
    """Write a file that appears whole, and flushed to disk, or not at all."""
    folder = posixpath.dirname(path)
    _make_folder(folder)
    partial = join(folder, f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "wb", buffering=1 << 20) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
        _flush_folder(folder)
    except BaseException as error:
        remove(partial)
        if isinstance(error, OSError) and error.errno and not error.filename:
            error.filename = path
        raise


def write(path: str, data: bytes) -> None:
    with create(path) as file:
        file.write(data)


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def remove_tree(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)


@contextmanager
def hold(folder: str) -> Iterator[None]:
    """Make `folder` and keep other processes' `hold` waiting until the block, or this process, ends."""
    while True:
        with suppress(FileNotFoundError):  # the last holder may remove the folder, or its parent
            _make_folder(folder)
            descriptor = os.open(folder, os.O_RDONLY)
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.fstat(descriptor).st_nlink:
                break
            os.close(descriptor)
    try:
        yield
    finally:
        os.close(descriptor)


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        parent = posixpath.dirname(folder)
        _make_folder(parent)
        os.makedirs(folder, exist_ok=True)
        _flush_folder(parent)


def _flush_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # not every file system can flush a folder
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
