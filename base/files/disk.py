"""Local files that survive a crash, and local locks. Callers go through `storage`."""

import errno
import fcntl
import os
import posixpath
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

AT_FDCWD = -100  # from Linux's fcntl.h
RENAME_EXCHANGE = 2  # from its fs.h

created: list[str] | None = None  # while it is a list, `create` notes each finished file in it


def read(path: str, offset: int, size: int | None) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if size is None:
            size = max(os.fstat(descriptor).st_size - offset, 0)
        data = os.pread(descriptor, size, offset)
        while len(data) < size:  # one call gives at most 2 GiB
            more = os.pread(descriptor, size - len(data), offset + len(data))
            if not more:
                break
            data += more
        return data
    finally:
        os.close(descriptor)


@contextmanager
def create(path: str, flush: bool) -> Iterator[BinaryIO]:
    """Write under a hidden name, and rename when the block ends well."""
    folder = posixpath.dirname(path)
    make_folder(folder, flush)
    partial = posixpath.join(folder, f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "wb", buffering=1 << 20) as file:
            yield file
            if flush:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
        if created is not None:
            created.append(path)
        if flush:
            _flush_folder(folder)
    except BaseException as error:
        with suppress(FileNotFoundError):
            os.unlink(partial)
        if isinstance(error, OSError) and error.errno and not error.filename:
            error.filename = path
        raise


def move(source: str, target: str) -> None:
    make_folder(posixpath.dirname(target))
    os.rename(source, target)
    _flush_folder(posixpath.dirname(target))


def exchange(first: str, second: str) -> bool:
    import ctypes

    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)  # only Linux has it, and not on NFS
    if renameat2 is None:
        return False
    if renameat2(AT_FDCWD, os.fsencode(first), AT_FDCWD, os.fsencode(second), RENAME_EXCHANGE) != 0:
        return False
    _flush_folder(posixpath.dirname(second))
    return True


def flush(folder: str, names: Iterable[str]) -> None:
    for name in names:
        with suppress(FileNotFoundError), open(posixpath.join(folder, name), "rb") as file:
            os.fsync(file.fileno())
    _flush_folder(folder)


def start_flush(file: BinaryIO, size: int) -> None:
    if hasattr(os, "posix_fadvise"):  # not on macOS. Linux takes this advice as a call to write the pages
        os.posix_fadvise(file.fileno(), max(file.tell() - size, 0), size, os.POSIX_FADV_DONTNEED)


def has_hard_links(path: str, spare: str) -> bool:
    """Try to give the file `path` the second name `spare`, which is removed again."""
    try:
        os.link(path, spare)
    except OSError as error:  # a full disk, say, tells nothing
        return error.errno not in (errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EMLINK)
    os.unlink(spare)
    return True


def flush_all(folder: str) -> None:
    import ctypes

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        syncfs = getattr(ctypes.CDLL(None), "syncfs", None)  # Linux can flush one file system alone
        if syncfs is None or syncfs(descriptor) != 0:
            os.sync()
    finally:
        os.close(descriptor)


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Lock the folder itself. Its holder may rename or remove it, so it cannot hold a lock file."""
    while True:
        with suppress(FileNotFoundError):  # the last holder may remove the folder, or its parent
            make_folder(folder)
            descriptor = os.open(folder, os.O_RDONLY)
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            still_exists = os.fstat(descriptor).st_nlink > 0
            if still_exists:
                break
            os.close(descriptor)
    try:
        yield
    finally:
        os.close(descriptor)


def make_folder(folder: str, flush: bool = True) -> None:
    """Make a folder and its parents. With `flush`, each new name outlasts a power cut."""
    if os.path.isdir(folder):
        return
    parent = posixpath.dirname(folder)
    make_folder(parent, flush)
    os.makedirs(folder, exist_ok=True)
    if flush:
        _flush_folder(parent)


def _flush_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # not every file system can flush a folder
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
