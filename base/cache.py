"""A size-bounded local cache of derived files. When it cannot be used, callers only lose time.

Each host has a folder of its own. A home folder is often shared over NFS, where a process that has mapped
a file crashes if another host removes or replaces that file.
"""

import filecmp
import os
import socket
import time
import uuid
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import quote

import pyarrow as pa
import xxhash

from audiolake.base.hashing import digest
from audiolake.base.units import parse_size

DEFAULT_SIZE = "20GB"
# Entries used this recently are never evicted: epochs read in cycles, in which plain LRU never hits.
PROTECTED_SECONDS = 600
LOCK_SECONDS = 60  # the longest wait for another process to build an entry
LOCK_POLL_SECONDS = 0.02
# Other processes fill the cache too, so its folder is measured again after some time, or some writing.
REMEASURE_SECONDS = 60
REMEASURE_SECONDS_WHEN_FULL = 5
REMEASURE_AFTER_SHARE = 1 / 16  # of the limit
EVICT_TO_SHARE = 0.9  # of the limit, so that the next entries fit too
CHECKSUM_BYTES = 8


def _top_folder() -> Path:
    chosen = os.environ.get("AUDIOLAKE_CACHE")
    if chosen:
        folder = Path(chosen).expanduser() / "audiolake-entries"  # eviction must never meet the user's files
    else:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "audiolake"
    return folder.absolute()  # or a cached query's result would be looked for inside its store


def default_folder() -> Path:
    """Return this host's folder."""
    return _top_folder() / f"host-{quote(socket.gethostname(), safe='')}"


def all_folders() -> list[Path]:
    """Return every host's folder, and the one above them, where audiolake 0.1 keeps its entries."""
    return [_top_folder(), *sorted(_top_folder().glob("host-*"))]


class _CachedFile(NamedTuple):
    used_at: float
    size: int
    path: str


class Cache:
    """Files kept by name, of which the least recently used make room for new ones.

    Args:
        subfolder: Where they lie in this host's folder.
        limit: The most bytes to keep. By default AUDIOLAKE_CACHE_SIZE, or else DEFAULT_SIZE.
    """

    def __init__(self, subfolder: str = "", limit: int | None = None) -> None:
        self._subfolder = subfolder
        self.folder = default_folder() / subfolder
        size = os.environ.get("AUDIOLAKE_CACHE_SIZE") or DEFAULT_SIZE
        self.limit = parse_size(size) if limit is None else limit
        self._measured_bytes = 0
        self._added_bytes = 0  # since the folder was last measured
        self._measured_at = float("-inf")
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.usable = self.folder.stat().st_uid == os.getuid()  # another user's could hold anything
        except OSError:
            self.usable = False

    def has(self, name: str) -> bool:
        return self.usable and os.path.exists(os.path.join(self.folder, name))

    def get(self, name: str) -> pa.Buffer | None:
        """Return an entry, memory-mapped. It stays valid if the entry is evicted."""
        if not self.usable:
            return None
        path = os.path.join(self.folder, name)
        try:
            with pa.memory_map(path) as file:
                buffer = file.read_buffer()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        return buffer

    def put(self, name: str, size: int, write: Callable[[IO[bytes]], object]) -> bool:
        """Store an entry if there is room, and tell whether it was stored.

        Args:
            name: The entry's file name.
            size: About how many bytes it will have.
            write: Writes the entry to the file that it is given.
        """
        if not self.usable or not self._make_room(size):
            return False
        partial = self.folder / f"partial-{uuid.uuid4().hex}"
        try:
            with partial.open("wb") as file:
                write(file)
            _publish(partial, self.folder / name)
        except OSError:
            return False
        finally:
            with suppress(OSError):
                partial.unlink()
        self._added_bytes += size
        return True

    def get_or_build(self, name: str, build: Callable[[], bytes]) -> bytes | pa.Buffer:
        """Return a small entry, which is built and stored if it is missing or fails its checksum."""
        data = self.get_checked(name)
        if data is not None:
            return data
        with self.building(name):
            data = self.get_checked(name)  # another process may have built it while this one waited
            if data is not None:
                return data
            built = build()
            self.put_checked(name, built)
            return built

    def put_checked(self, name: str, data: bytes) -> None:
        """Store a small entry with its checksum, if there is room."""
        self.put(name, len(data), lambda file: file.write(xxhash.xxh3_64_digest(data) + data))

    def get_checked(self, name: str) -> pa.Buffer | None:
        """Return what `put_checked` stored, unless it is missing or damaged."""
        entry = self.get(name)
        if entry is None or entry.size < CHECKSUM_BYTES:
            return None
        checksum, data = entry[:CHECKSUM_BYTES], entry[CHECKSUM_BYTES:]
        return data if xxhash.xxh3_64_digest(data) == checksum.to_pybytes() else None

    def discard(self, name: str) -> None:
        """Remove one of this host's entries."""
        with suppress(OSError):
            if self.usable:
                (self.folder / name).unlink()

    def forget(self, prefix: str) -> None:
        """Remove every host's entries whose names start with `prefix`. No process may still need them."""
        for folder, names in self._names_by_folder.items():
            index = bisect_left(names, prefix)
            while index < len(names) and names[index].startswith(prefix):
                with suppress(OSError):
                    (folder / names[index]).unlink()
                index += 1

    @cached_property
    def _names_by_folder(self) -> dict[Path, list[str]]:
        """The sorted entries of every host. They are listed once, since a vacuum forgets many files."""
        names = {}
        for top in all_folders():
            with suppress(OSError):
                names[top / self._subfolder] = sorted(os.listdir(top / self._subfolder))
        return names

    @contextmanager
    def building(self, name: str) -> Iterator[None]:
        """Let one process build an entry while others wait, though never for long."""
        if not self.usable:
            yield
            return
        from filelock import FileLock

        path = self.folder / f"lock-{name}"
        with ExitStack() as stack:
            with suppress(
                OSError, NotImplementedError
            ):  # a timeout, or no locks here: the work is done twice
                stack.enter_context(FileLock(path).acquire(LOCK_SECONDS, poll_interval=LOCK_POLL_SECONDS))
            yield
            with suppress(OSError):
                path.unlink()

    def _make_room(self, size: int) -> bool:
        if size > self.limit:
            return False
        longest_wait = REMEASURE_SECONDS if self._has_room(size) else REMEASURE_SECONDS_WHEN_FULL
        is_outdated = time.monotonic() - self._measured_at > longest_wait
        if is_outdated or self._added_bytes > REMEASURE_AFTER_SHARE * self.limit:
            self._measure_and_evict(size)
        return self._has_room(size)

    def _has_room(self, size: int) -> bool:
        return self._measured_bytes + self._added_bytes + size <= self.limit

    def _measure_and_evict(self, size: int) -> None:
        files = _files_in(self.folder)
        self._measured_bytes = sum(file.size for file in files)
        self._added_bytes = 0
        self._measured_at = time.monotonic()
        for file in sorted(files):
            is_protected = file.used_at > time.time() - PROTECTED_SECONDS
            if is_protected or self._measured_bytes + size <= EVICT_TO_SHARE * self.limit:
                break
            with suppress(OSError):
                os.unlink(file.path)
                self._measured_bytes -= file.size


def _files_in(folder: Path) -> list[_CachedFile]:
    """List a folder's files. Another process may remove any of them meanwhile."""
    files = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.is_file():
                    files.append(_CachedFile(entry.stat().st_mtime, entry.stat().st_size, entry.path))
    return files


def _publish(partial: Path, entry: Path) -> None:
    """Give a finished file its name. An existing entry may be mapped, so it stays unless it is damaged."""
    try:
        os.link(partial, entry)
    except OSError:  # the name is taken, or this file system has no hard links
        if not (entry.exists() and filecmp.cmp(partial, entry, shallow=False)):
            partial.replace(entry)


def audio_cache(limit: int | None = None) -> Cache:
    """Return the cache of remote audio, which has a limit of its own."""
    return Cache("audio", limit)


def audio_prefix(path: str) -> str:
    """Return how the names start of all the entries that come from one shard or file."""
    return f"{digest(path)[:16]}-"
