"""The one door to files. Every path in audiolake is a string that these functions accept.

A path is local, or in an object store (s3://, gs://, az://), or an https:// URL, which can only be read.
Threads may share these functions. A missing file raises FileNotFoundError wherever it was sought. A request
that a server refuses, or that fails every attempt, raises RemoteError. That is no OSError, because the file
may be sound. While `mounts` are in use, the functions that read also see their files.
"""

import io
import os
import posixpath
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from errno import ENOENT
from functools import partial
from stat import S_ISREG
from typing import BinaryIO

import pyarrow as pa

from audiolake.base.errors import UsageError
from audiolake.base.files import disk, mounts, object_files, objects, urls, web
from audiolake.base.files.failures import RemoteError as RemoteError
from audiolake.base.files.objects import Stat as Stat
from audiolake.base.files.read_ahead import MAX_AHEAD, ReadAheadFile

PathLike = str | os.PathLike[str]


def absolute(path: PathLike) -> str:
    """Return a path as the other functions take it, from what a user gave.

    >>> absolute("S3://speech/a//b/")
    's3://speech/a/b'
    """
    text = os.fspath(path)
    remote = re.match(r"(?is)(s3a?|gs|az|https):/+(.*)", text)  # pathlib turns s3:// into s3:/
    if remote:
        scheme = remote[1].lower().replace("s3a", "s3")
        url = f"{scheme}://{remote[2]}"
        return web.absolute(url) if is_web(url) else urls.tidy(url)
    unknown = re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", text)
    if unknown:
        raise UsageError(
            f"{unknown[0]} paths are not supported. Give a local path, s3://BUCKET/FOLDER, "
            "gs://BUCKET/FOLDER, az://CONTAINER/FOLDER or https://HOST/FILE."
        )
    return os.path.abspath(os.path.expanduser(text))


def real_path(path: str) -> str:
    """Return the one spelling of a path, with links followed."""
    if is_web(path):
        return path
    return urls.tidy(path) if is_remote(path) else os.path.realpath(path)


def is_remote(path: str) -> bool:
    """Tell whether a path is in an object store or on the web."""
    return path.startswith(urls.REMOTE)


def is_web(path: str) -> bool:
    """Tell whether a path is an https:// URL, which can be neither listed nor written."""
    return path.startswith(urls.WEB)


def check_writable(path: str) -> None:
    """Refuse an https:// URL as a place to write."""
    if is_web(path):
        raise web.cannot_write(path)


def _check_listable(folder: str) -> None:
    if is_web(folder):
        raise web.cannot_list(folder)


def join(folder: str, *names: str) -> str:
    """Join as the file system would: an absolute name replaces what came before.

    >>> join("/store", "shards", "a.tar"), join("/store", "gs://speech/a.tar")
    ('/store/shards/a.tar', 'gs://speech/a.tar')
    """
    for name in names:
        folder = name if is_remote(name) else posixpath.join(folder, name)
    return folder


def stat(path: str) -> Stat | None:
    """Return a file's size and time, or None where there is no such file."""
    mounted = mounts.find(path)
    if mounted:
        return Stat(mounted.size, mounted.mtime)
    if is_remote(path):
        return web.stat(path) if is_web(path) else objects.stat(path)
    try:
        status = os.stat(path)
    except PermissionError:
        raise
    except (OSError, ValueError):
        return None
    return Stat(status.st_size, status.st_mtime_ns) if S_ISREG(status.st_mode) else None


def has_optional_file(path: str) -> bool:
    """Look for a file that the user did not name, such as a transcript beside the audio."""
    return web.is_offered(path) if is_web(path) else stat(path) is not None


def is_folder(path: str) -> bool:
    """In an object store, a folder is there while something is in it. A URL is one if it ends in /."""
    index = mounts.current()
    if index and index.is_folder(path):
        return True
    if is_web(path):
        return path.endswith("/")
    return objects.is_folder(path) if is_remote(path) else os.path.isdir(path)


def listing(folder: str) -> tuple[list[str], list[str]]:
    """Return the sorted names of a folder's subfolders and files; both are empty if it is missing."""
    folders, files = _real_listing(folder)
    index = mounts.current()
    if index is None:
        return folders, files
    mounted_folders, mounted_files = index.listing(folder)
    hidden = index.hidden_in(folder)
    if not (mounted_folders or mounted_files or hidden):
        return folders, files
    return sorted({*folders, *mounted_folders}), sorted({*files, *mounted_files} - hidden)


def _real_listing(folder: str) -> tuple[list[str], list[str]]:
    _check_listable(folder)
    if is_remote(folder):
        return objects.listing(folder)
    folders: list[str] = []
    files: list[str] = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            names = folders if entry.is_dir() else files
            names.append(entry.name)
    return sorted(folders), sorted(files)


def walk(folder: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """Walk top-down in sorted order, like `os.walk`, following links but never in a circle."""

    def visit(path: str, ancestors: frozenset[str]) -> Iterator[tuple[str, list[str], list[str]]]:
        real = real_path(path)
        if real in ancestors:
            return
        folders, files = listing(path)
        yield path, folders, files
        for name in folders:
            yield from visit(join(path, name), ancestors | {real})

    return visit(folder, frozenset())


def files_under(folder: str) -> Iterator[tuple[str, Stat]]:
    """Yield the relative path and Stat of each file at any depth. One request lists a thousand objects."""
    _check_listable(folder)
    if is_remote(folder):
        yield from objects.files_under(folder)
        return
    for parent, _, names in walk(folder):
        for name in names:
            path = join(parent, name)
            file_stat = stat(path)
            if file_stat:
                yield path.removeprefix(folder).lstrip("/"), file_stat


def read(path: str, offset: int = 0, size: int | None = None) -> bytes:
    """Return `size` bytes from `offset`, or the rest of the file. Fewer come back only at its end."""
    mounted = mounts.find(path)
    return _read_mounted(mounted, offset, size) if mounted else _read_real(path, offset, size)


def _read_mounted(place: mounts.Place, offset: int, size: int | None) -> bytes:
    left = max(place.size - offset, 0)
    count = left if size is None else min(size, left)
    return _read_real(place.path, place.offset + offset, count) if count else b""


def _read_real(path: str, offset: int, size: int | None) -> bytes:
    if not is_remote(path):
        return disk.read(path, offset, size)
    return web.read(path, offset, size) if is_web(path) else objects.read(path, offset, size)


def open_file(path: str, *, size: int | None = None, ahead: int = MAX_AHEAD) -> pa.NativeFile:
    """Open a file for seekable reading, as an Arrow file.

    Args:
        path: The file.
        size: Its size, if known, which saves a request for a remote file.
        ahead: The most bytes of a remote file to fetch before they are asked for.
    """
    mounted = mounts.find(path)
    if mounted:
        return pa.PythonFile(ReadAheadFile(partial(_read_mounted, mounted), mounted.size, ahead), "r")
    if not is_remote(path):
        return pa.OSFile(os.fsencode(path))
    if size is None:
        file_stat = stat(path)
        if file_stat is None:
            raise FileNotFoundError(ENOENT, "No such object", urls.without_queries(path))
        size = file_stat.size
    return pa.PythonFile(ReadAheadFile(partial(read, path), size, ahead), "r")


def create(path: str, *, flush: bool = True) -> AbstractContextManager[BinaryIO]:
    """Write a file that appears whole or not at all. Without `flush`, it is safe only after `flush_all`."""
    check_writable(path)
    return object_files.create(path) if is_remote(path) else disk.create(path, flush)


def write(path: str, data: bytes, *, flush: bool = True) -> None:
    """Write a file at once, as `create` does."""
    check_writable(path)
    if is_remote(path):
        objects.put(path, io.BytesIO(data))
        return
    with disk.create(path, flush) as file:
        file.write(data)


def flush(folder: str, names: Iterable[str]) -> None:
    """Make files that a library wrote in `folder` outlast a power cut. Missing ones are passed over."""
    if not is_remote(folder):
        disk.flush(folder, names)


def start_flush(path: str, file: BinaryIO, size: int) -> None:
    """Begin to write out the last `size` bytes of a file from `create`, which shortens `flush_all`."""
    if not is_remote(path):
        disk.start_flush(file, size)


def flush_all(folder: str) -> None:
    """Make all that was written to the file system of `folder` outlast a power cut."""
    if not is_remote(folder):
        disk.flush_all(folder)


def can_commit(path: str, spare: str) -> bool:
    """Tell whether the file `path` lies where deltalake can commit. `spare` is an unused name beside it."""
    return is_remote(path) or disk.has_hard_links(path, spare)


def make_folder(folder: str) -> None:
    check_writable(folder)
    if not is_remote(folder):
        disk.make_folder(folder)


def move(source: str, target: str) -> None:
    """Move a file or a folder: within one disk at once, or between buckets an object at a time."""
    check_writable(source)
    check_writable(target)
    if is_remote(source):
        object_files.move(source, target)
    else:
        disk.move(source, target)


def exchange(first: str, second: str) -> bool:
    """Swap two files or folders in one step. Return False, with nothing changed, if that cannot be done."""
    return not is_remote(first) and disk.exchange(first, second)


def remove(path: str) -> None:
    """Remove a file, if it is there."""
    check_writable(path)
    if is_remote(path):
        objects.remove(path)
        return
    with suppress(FileNotFoundError):
        os.unlink(path)


def remove_tree(folder: str) -> None:
    """Remove what can be removed. This tidies up after work, and must not hide how that work ended."""
    if not is_remote(folder):
        shutil.rmtree(folder, ignore_errors=True)
    elif not is_web(folder):
        with suppress(RemoteError):
            objects.remove_tree(folder)


def remove_if_empty(folder: str) -> None:
    if not is_remote(folder):
        with suppress(OSError):
            os.rmdir(folder)


def locked(folder: str) -> AbstractContextManager[None]:
    """Make `folder`, and keep others who lock it waiting until the block, or this process, ends."""
    check_writable(folder)
    return object_files.locked(folder) if is_remote(folder) else disk.locked(folder)
