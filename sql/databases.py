"""Opening DuckDB databases, and keeping one for the next query, since opening can take longer than the query.

A database has one user at a time. It is kept only if that user vouches that its SQL left nothing behind.
Variables, temporary views, registered tables and local settings end with the user's connection.
"""

import atexit
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from audiolake.base.files import storage

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

# After longer work, or with more files' footers, a database may hold much memory. Opening anew costs little.
KEPT_UP_TO_SECONDS = 2
KEPT_UP_TO_FILES = 256


class Limits(NamedTuple):
    memory: int  # bytes
    threads: int


def time_zone() -> tuple[str | None, ...]:
    """Return what decides the time zone in which a new database reads and prints timestamps."""
    return os.environ.get("TZ"), *time.tzname


class Database:
    """An in-memory database that is offline, and spills to the temporary folder.

    Attributes:
        is_vouched_for: Set by its present user, whose SQL only read what it was given.
        is_altered: Set once it has a setting, function or file system that the next user must not meet.
        schemas: The columns of each SELECT of noted files.
    """

    def __init__(self, limits: Limits) -> None:
        import duckdb

        self.limits = limits
        self.is_vouched_for = False
        self.is_altered = False
        self.schemas: dict[str, pa.Schema] = {}
        self._time_zone = time_zone()
        self._stamps: dict[str, tuple[int, ...] | None] = {}
        self._spill = os.path.join(tempfile.gettempdir(), f"audiolake-{uuid.uuid4().hex}")
        self._owner = duckdb.connect(
            config={
                "memory_limit": f"{limits.memory}B",
                "threads": limits.threads,
                "temp_directory": self._spill,
                "autoinstall_known_extensions": False,
                "python_enable_replacements": False,
            }
        )
        self._owner.execute("SET GLOBAL parquet_metadata_cache = true").fetchall()

    def connect(self) -> "Connection":
        """Return a new connection. Unlike a database's first, it shows no progress bar in a notebook."""
        return self._owner.cursor()

    def note_file(self, path: str) -> None:
        """Remember how a local file is, before DuckDB reads it and keeps its footer."""
        if path not in self._stamps:
            self._stamps[path] = _stamp(path)

    def suits(self, limits: Limits) -> bool:
        """Tell whether it would work as a new one would: no file that it has read has changed since."""
        is_same_folder = os.path.dirname(self._spill) == tempfile.gettempdir()
        if limits != self.limits or not is_same_folder or time_zone() != self._time_zone:
            return False
        return all(_stamp(path) == stamp for path, stamp in self._stamps.items())

    def can_be_kept(self) -> bool:
        is_small = len(self._stamps) <= KEPT_UP_TO_FILES and not os.path.exists(self._spill)
        return self.is_vouched_for and not self.is_altered and is_small

    def close(self) -> None:
        self._owner.close()
        storage.remove_tree(self._spill)


def _stamp(path: str) -> tuple[int, ...] | None:
    """Return what changes with a file. A copy can keep the time of modification, but not that of change."""
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


_spare: Database | None = None
_lock = threading.RLock()


@contextmanager
def opened(limits: Limits, *, may_be_used: bool) -> Iterator[Database]:
    """Lend a database. With `may_be_used` it is the one that was kept, if that is free and suits."""
    database = _swap_spare(None) if may_be_used else None
    if database and not database.suits(limits):
        database.close()
        database = None
    database = database or Database(limits)
    started = time.monotonic()
    try:
        yield database
        if database.can_be_kept() and time.monotonic() - started < KEPT_UP_TO_SECONDS:
            database.is_vouched_for = False
            database = _swap_spare(database)
    finally:
        if database:
            database.close()


def _swap_spare(database: Database | None) -> Database | None:
    global _spare
    with _lock:
        previous, _spare = _spare, database
    return previous


def close_spare() -> None:
    """Close the database that was kept, if there is one."""
    database = _swap_spare(None)
    if database:
        database.close()


def _before_fork() -> None:
    """A child would inherit a database without its threads, and could neither use nor close it."""
    _lock.acquire()
    close_spare()


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()


atexit.register(close_spare)
os.register_at_fork(before=_before_fork, after_in_parent=lambda: _lock.release(), after_in_child=_in_child)
