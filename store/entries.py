"""The commit log's own files: flushing them, and telling a whole entry from a damaged one.

Delta's entries are lines of JSON with no end mark, so deltalake reads one that lacks its last lines as if it
were whole. Each entry that audiolake writes therefore starts with a seal, which says what must follow.
The module `unsealed` judges the entries that have none.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

import orjson
import pyarrow as pa
import xxhash

from audiolake.base.errors import DataError
from audiolake.base.files import storage
from audiolake.base.hashing import digest
from audiolake.base.lazy import pq
from audiolake.store import tags
from audiolake.store.snapshot import TABLE_FOLDER, Part
from audiolake.store.unsealed import Replay

FACTS = "audiolake"  # keys of an entry's commitInfo
SEAL = "audiolakeSeal"
LAST_CHECKPOINT = "_last_checkpoint"
READ_AT_ONCE = 32  # entries, on an object store
VERSION_DIGITS = 20  # at the start of each file's name


class DamagedLogError(DataError):
    """A file of the commit log is missing, cut short or garbled."""

    def __init__(self, file: str, cause: str) -> None:
        super().__init__(file, cause)
        self.file = file
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


class Entry(NamedTuple):
    """One version's file in the commit log. Each of its lines is an action."""

    version: int
    actions: dict[str, list[dict[str, Any]]]  # by kind: "commitInfo", "add", "remove", "metaData", ...
    ends_with_newline: bool

    def all(self, kind: str) -> list[dict[str, Any]]:
        """Return the actions of one kind."""
        return self.actions.get(kind, [])

    @property
    def info(self) -> dict[str, Any]:
        """Its commitInfo action, or nothing."""
        infos = self.all("commitInfo")
        return infos[0] if infos else {}

    @property
    def facts(self) -> dict[str, Any]:
        """The operation and its details. Empty if another program made the commit."""
        return dict(json.loads(self.info.get(FACTS, "{}")))

    @property
    def seal(self) -> dict[str, Any]:
        """How many `actions` of each kind it has, and the `contents` key after it. Empty if unsealed."""
        return dict(json.loads(self.info.get(SEAL, "{}")))

    @property
    def added(self) -> list[str]:
        """The paths of the files that it adds, as they are on disk."""
        return [unquote(action["path"]) for action in self.all("add")]


class LogFiles(NamedTuple):
    """The files in the commit log's folder."""

    versions: list[int]  # that have an entry, in order
    checkpoints: dict[int, str]  # a file's name for each version that has a checkpoint

    @property
    def latest(self) -> int:
        """The newest version, or -1 if there is none."""
        return max([*self.versions[-1:], *self.checkpoints], default=-1)

    @property
    def oldest(self) -> int:
        """The first version that must have an entry. Delta lets those up to a checkpoint be removed."""
        first = self.versions[0] if self.versions else self.latest + 1
        if first in self.checkpoints or first - 1 in self.checkpoints:
            return first
        return max(first - 1, 0)  # no checkpoint replaces the entry before the first, so that one is lost

    def checkpoint_for(self, version: int) -> int | None:
        """Return the checkpoint from which `version` is read, if there is one."""
        return max((number for number in self.checkpoints if number <= version), default=None)


def folder(root: str) -> str:
    """Return the folder of a store's commit log."""
    return storage.join(root, TABLE_FOLDER, "_delta_log")


def path(root: str, version: int) -> str:
    """Return the path of a version's entry."""
    return storage.join(folder(root), f"{_stem(version)}.json")


def _stem(version: int) -> str:
    return str(version).zfill(VERSION_DIGITS)


def listing(root: str) -> LogFiles:
    """List a store's commit log."""
    _, names = storage.listing(folder(root))
    return _log_files(names)


def _log_files(names: Iterable[str]) -> LogFiles:
    versions, checkpoints = [], {}
    for name in names:
        stem, _, ending = name.partition(".")
        if len(stem) != VERSION_DIGITS or not re.fullmatch("[0-9]+", stem):
            continue
        if ending == "json":
            versions.append(int(stem))
        elif ending.startswith("checkpoint") and ending.endswith(".parquet"):
            checkpoints[int(stem)] = name
    return LogFiles(versions, checkpoints)


def state_key(root: str) -> str | None:
    """Hash what the latest version is read from: the log's names, and its files from the last checkpoint on.

    Return None if one of them cannot be read.
    """
    with suppress(OSError):
        _, names = storage.listing(folder(root))
        first = _stem(max(_log_files(names).checkpoints, default=0))
        total = xxhash.xxh3_128(repr(names).encode())
        for name in names:
            if (name[:VERSION_DIGITS].isdigit() and name >= first) or name == LAST_CHECKPOINT:
                total.update(xxhash.xxh3_128_digest(storage.read(storage.join(folder(root), name))))
        return total.hexdigest()
    return None


def flush(root: str, versions: Iterable[int]) -> None:
    """Make these versions' entries and checkpoints outlast a power cut. deltalake flushes nothing."""
    endings = ("json", "checkpoint.parquet")
    names = [f"{_stem(version)}.{ending}" for version in versions for ending in endings]
    storage.flush(folder(root), [*names, LAST_CHECKPOINT])


def contents_key(columns: Iterable[str], parts: Iterable[Part]) -> str:
    """Hash a version's columns and files. A seal holds this, so it also shows damage in earlier entries."""
    return digest(sorted(set(columns)), sorted((part.name, part.rows, part.size) for part in parts))


def sealed_key(root: str, version: int) -> str | None:
    """Return the `contents_key` in a version's seal, or None if it has no seal or no readable entry."""
    with suppress(FileNotFoundError, ValueError):
        entry = _parse(version, storage.read(path(root, version)))
        if not _missing_actions(entry):
            return entry.seal.get("contents")
    return None


def operation(root: str, version: int) -> str | None:
    """Return what audiolake did in a version. It is None for an unreadable entry or another program's."""
    with suppress(FileNotFoundError, ValueError):
        return _parse(version, storage.read(path(root, version))).facts.get("operation")
    return None


def read(root: str, first: int, last: int) -> Iterator[Entry]:
    """Yield the entries from version `first` to `last`. Raise DamagedLogError at one that is not whole."""
    replay = Replay(from_the_start=first == 0)
    for version, data in _fetch(root, range(first, last + 1)):
        if data is None:
            raise damaged(root, version, "it is missing")
        if not data:
            raise damaged(root, version, "it is empty")
        try:
            entry = _parse(version, data)
            cause = _missing_actions(entry) if entry.seal else replay.contradiction(entry)
            replay.apply(entry)
        except (ValueError, KeyError, TypeError, AttributeError):
            cause = "a line is cut short or garbled"
        if cause:
            raise damaged(root, version, cause)
        yield entry


def check(root: str, first: int, last: int) -> None:
    """Raise DamagedLogError unless every entry from version `first` to `last` is whole."""
    for _ in read(root, first, last):
        pass


def check_since_checkpoint(root: str, files: LogFiles, version: int) -> None:
    """Check the entries that `version` is read from."""
    checkpoint = files.checkpoint_for(version)
    if checkpoint is None:
        check(root, 0, version)
        return
    name = files.checkpoints[checkpoint]
    first_byte = storage.read(storage.join(folder(root), name), 0, 1)
    if not first_byte:  # deltalake skips an empty checkpoint, and reads the entries before it
        check(root, files.oldest, version)
        raise damaged_checkpoint(root, files, name)
    check(root, checkpoint + 1, version)


def check_checkpoint(root: str, files: LogFiles, version: int) -> None:
    """Raise DamagedLogError if the checkpoint that `version` is read from is unreadable or missing."""
    number = files.checkpoint_for(version)
    if number is not None and not _is_readable(root, files.checkpoints[number]):
        raise damaged_checkpoint(root, files, files.checkpoints[number])
    with suppress(FileNotFoundError, json.JSONDecodeError):  # deltalake does without an unreadable hint
        hinted = json.loads(storage.read(storage.join(folder(root), LAST_CHECKPOINT))).get("version")
        if hinted not in files.checkpoints:
            raise damaged_checkpoint(root, files, LAST_CHECKPOINT)


def _is_readable(root: str, checkpoint: str) -> bool:
    try:
        with storage.open_file(storage.join(folder(root), checkpoint)) as file:
            pq.ParquetFile(file).read()
    except PermissionError:
        raise
    except (OSError, pa.ArrowException):
        return False
    return True


def damaged(root: str, version: int, cause: str) -> DamagedLogError:
    """Return the error for a damaged entry. It names the remedy that loses the least."""
    return DamagedLogError(
        path(root, version),
        f"this entry of the commit log is damaged ({cause}). Restore it from a copy. "
        f"Without one, {_remedy_without_a_copy(root, version)}.",
    )


def _remedy_without_a_copy(root: str, version: int) -> str:
    checkpoint = _checkpoint_that_replaces(root, version)
    if checkpoint is None:
        lost_tags = [file for file, number in tags.files(root).items() if number >= version]
        goal = f"go back to version {version - 1}" if version else "start again with no rows"
        files = f"{LAST_CHECKPOINT} (if any) and the files numbered {version} and above"
    else:
        lost_tags = [file for file, number in tags.files(root).items() if number < checkpoint]
        goal = f"give up the versions before {checkpoint}"
        files = f"the .json files numbered {max(version, checkpoint - 1)} and below"
    remedy = f"{goal}: move {files} out of that folder"
    if lost_tags:
        remedy += f", and remove {', '.join(lost_tags)} from the store"
    return remedy


def _checkpoint_that_replaces(root: str, version: int) -> int | None:
    """Return the first sound checkpoint from which the latest version opens without this version's entry."""
    files = listing(root)
    if version >= files.latest:
        return None
    for number, name in sorted(files.checkpoints.items()):
        if number >= version and _is_readable(root, name):
            return number
    return None


def damaged_checkpoint(root: str, files: LogFiles, name: str) -> DamagedLogError:
    """Return the error for a damaged checkpoint, whose file in the log's folder is called `name`."""
    remedy = "Restore the log from a copy."
    if files.oldest == 0:
        both = "it" if name == LAST_CHECKPOINT else f"it and {LAST_CHECKPOINT} (if any)"
        remedy = f"Move {both} out of that folder. Nothing is lost, since a checkpoint only repeats the log."
    return DamagedLogError(
        storage.join(folder(root), name), f"this checkpoint of the commit log is damaged. {remedy}"
    )


def _fetch(root: str, versions: range) -> Iterator[tuple[int, bytes | None]]:
    """Yield each version with the bytes of its entry, or None if that is missing."""

    def fetch(version: int) -> tuple[int, bytes | None]:
        try:
            return version, storage.read(path(root, version))
        except FileNotFoundError:
            return version, None

    if not storage.is_remote(root):
        yield from map(fetch, versions)
        return
    with ThreadPoolExecutor(READ_AT_ONCE) as threads:
        for start in range(0, len(versions), READ_AT_ONCE):
            yield from threads.map(fetch, versions[start : start + READ_AT_ONCE])


def _parse(version: int, data: bytes) -> Entry:
    actions: dict[str, list[dict[str, Any]]] = {}
    for line in data.splitlines():
        if line.strip():
            for kind, action in dict(orjson.loads(line)).items():
                actions.setdefault(kind, []).append(action)
    if not actions:
        raise ValueError("an entry has at least one action")
    return Entry(version, actions, data.endswith(b"\n"))


def _missing_actions(entry: Entry) -> str | None:
    """Say how an entry falls short of its seal, or return None if it does not."""
    promised = Counter(entry.seal.get("actions", {}))
    present = Counter({kind: len(actions) for kind, actions in entry.actions.items()})
    missing = (promised - present).total()
    return f"it lacks {missing:,} of its lines" if missing else None
