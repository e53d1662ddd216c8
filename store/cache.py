"""A size-bounded local cache of derived files. When it cannot be used, callers only lose time."""

import fcntl
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import pyarrow as pa

from audiolake.store.snapshot import digest
from audiolake.store.units import parse_size

DEFAULT_SIZE = "20GB"
# Entries used this recently are never evicted: epochs read in cycles, in which plain LRU never hits.
PROTECTED_SECONDS = 600
LOCK_SECONDS = 60


def default_folder() -> Path:
    if chosen := os.environ.get("AUDIOLAKE_CACHE"):
        return Path(chosen).expanduser() / "audiolake-entries"  # eviction must never meet the user's files
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "audiolake"


class Cache:
    def __init__(self, folder: Path | None = None, limit: int | None = None) -> None:
        self.folder = folder or default_folder()
        size = os.environ.get("AUDIOLAKE_CACHE_SIZE") or DEFAULT_SIZE
        self.limit = parse_size(size) if limit is None else limit
        self._used = 0
        self._added = 0  # since the folder was last measured
        self._measured = float("-inf")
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
        """Store about `size` bytes if there is room; tell whether they were stored."""
        if not self.usable or not self._make_room(size):
            return False
        partial = self.folder / f"partial-{uuid.uuid4().hex}"
        try:
            with partial.open("wb") as file:
                write(file)
            partial.replace(self.folder / name)
        except OSError:
            return False
        finally:
            with suppress(OSError):
                partial.unlink()
        self._added += size
        return True

    def forget(self, prefix: str) -> None:
        """Remove the entries whose names start with `prefix`."""
        for path in self.folder.glob(prefix + "*") if self.usable else ():
            with suppress(OSError):
                path.unlink()

    @contextmanager
    def building(self, name: str) -> Iterator[None]:
        """Let one process build an entry while others wait, though never for long."""
        path = self.folder / f"lock-{name}"
        with ExitStack() as stack:
            with suppress(OSError):
                if self.usable:
                    file = stack.enter_context(path.open("wb"))
                    deadline = time.monotonic() + LOCK_SECONDS
                    while not _try_lock(file) and time.monotonic() < deadline:
                        time.sleep(0.02)
            yield
            with suppress(OSError):
                path.unlink()

    def _make_room(self, size: int) -> bool:
        if size > self.limit:
            return False
        full = self._used + self._added + size > self.limit
        if self._added > self.limit // 16 or time.monotonic() - self._measured > (5 if full else 60):
            self._evict(size)
        return self._used + self._added + size <= self.limit

    def _evict(self, size: int) -> None:
        entries = []
        with suppress(OSError), os.scandir(self.folder) as found:
            for entry in found:
                with suppress(OSError):
                    if entry.is_file():
                        entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        self._used, self._added, self._measured = sum(entry[1] for entry in entries), 0, time.monotonic()
        for used_at, length, path in sorted(entries):
            if self._used + size <= 0.9 * self.limit or used_at > time.time() - PROTECTED_SECONDS:
                break
            with suppress(OSError):
                os.unlink(path)
                self._used -= length


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def audio_cache(limit: int | None = None) -> Cache:
    """Return the cache of remote audio, which has a limit of its own."""
    return Cache(default_folder() / "audio", limit)


def audio_prefix(path: str) -> str:
    """Start the names of the entries that come from one shard or file."""
    return f"{digest(path)[:16]}-"
