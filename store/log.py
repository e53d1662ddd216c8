"""The commit log. This is the only module that knows deltalake."""

import json
import os
import random
import re
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.compute as pc

from audiolake.store import aws, storage, tags
from audiolake.store.errors import AudiolakeError, ConflictError, DataError, UsageError
from audiolake.store.schema import fields_of, settle
from audiolake.store.snapshot import TABLE_FOLDER, Part, Snapshot

if TYPE_CHECKING:
    from deltalake import DeltaTable

Result = TypeVar("Result")
ATTEMPTS = 100  # at a commit, among other writers
FORMAT_VERSION = 1
FORMAT_PROPERTY = "audiolake.formatVersion"
_MISREAD = re.compile(r"%[0-9A-Fa-f]{2}|[\\\x00-\x1f\x7f]")  # in a path, by deltalake


def exists(root: str) -> bool:
    """Tell whether `root` holds a table with at least one commit."""
    if storage.stat(_entry(root, 0)):  # spares listing a long log
        return True
    _, files = storage.listing(storage.join(root, TABLE_FOLDER, "_delta_log"))
    return any(name.endswith(".json") for name in files)


def check_path(root: str) -> None:
    if storage.is_remote(root) and (found := _MISREAD.search(root)):
        raise UsageError(f"{root}: the path of a store on S3 cannot have {found[0]!r} in it. Choose another.")


def load(root: str, version: int | str | None = None) -> Snapshot:
    """Read the latest version of the store at `root`, or the one with this number or tag."""
    table = _open(root, None if version is None or not exists(root) else tags.resolve(root, version))

    def read() -> Snapshot:
        metadata = table.metadata()
        partition_by = tuple(metadata.partition_columns)
        parts = _parts(pa.table(table.get_add_actions(flatten=False)), partition_by)
        schema = settle(pa.schema(table.schema().to_arrow()))
        return Snapshot(root, table.version(), str(metadata.id), schema, partition_by, parts)

    return _guarded(root, read)


def load_whole(root: str, version: int | str | None) -> Snapshot:
    """Like `load`, for a version that a user named: it is pinned, and `vacuum` must have left it."""
    snapshot = load(root, version)
    if version is None:
        return snapshot
    for part in set(snapshot.parts) - set(load(root).parts):
        if storage.stat(snapshot.locate(part)) is None:
            raise DataError(f"{root}: version {snapshot.version} was removed by vacuum. Open a later one.")
    return replace(snapshot, pinned=True)


def create(root: str, schema: pa.Schema, partition_by: Sequence[str]) -> Snapshot:
    """Commit an empty version 0. Raise ConflictError if another writer just did."""
    from deltalake import DeltaTable

    storage.make_folder(storage.join(root, TABLE_FOLDER, "_delta_log"))
    write = partial(
        DeltaTable.create,
        _uri(root),
        schema,
        partition_by=list(partition_by) or None,
        configuration={
            FORMAT_PROPERTY: str(FORMAT_VERSION),
            "delta.enableExpiredLogCleanup": "false",  # or old versions expire
        },
        raise_if_key_not_exists=False,
        storage_options=_options(root),
    )
    _publish(root, 0, "create", {}, write)
    return load(root, 0)


def commit(
    base: Snapshot,
    operation: str,
    add: Sequence[Part] = (),
    remove: Sequence[Part] = (),
    schema: pa.Schema | None = None,
    details: dict[str, Any] | None = None,
) -> Snapshot:
    """Swap files in one commit, provided that `base` is still the latest version; else raise ConflictError.

    A new `schema` may be anything if every old file is removed. Otherwise it may only add columns and
    struct fields, which are declared in a commit of their own just before the rows.
    """
    from deltalake import Schema
    from deltalake.transaction import AddAction, RemoveAction

    root, now = base.root, int(time.time() * 1000)
    schema = base.schema if schema is None else schema
    overwrite = schema != base.schema and set(remove) == set(base.parts)
    table = _open(root, base.version)

    def values(part: Part) -> dict[str, str | None]:
        return dict(zip(base.partition_by, part.partition, strict=True))

    actions: list[Any] = [
        AddAction(part.path, part.size, values(part), now, True, json.dumps({"numRecords": part.rows}))
        for part in add
    ]
    if not overwrite:
        actions += [RemoveAction(part.path, True, now, part.size, values(part)) for part in remove]
    version = base.version + 1
    if schema != base.schema and not overwrite:
        changed = pa.schema([field for field in schema if field not in list(base.schema)])
        _publish(
            root,
            version,
            "add columns",
            {},
            partial(table.alter.add_columns, Schema.from_arrow(changed).fields),
        )
        table = _open(root, version)
        version += 1
    mode: Any = "overwrite" if overwrite else "append"
    write = partial(table.create_write_transaction, actions, mode, schema, list(base.partition_by) or None)
    _publish(root, version, operation, details or {}, write)
    return load(root, version)


def make_way(attempt: int) -> None:
    """Pause after a conflict, at random and longer each time, so that the writers fall out of step."""
    time.sleep(random.uniform(0, 0.02 * min(attempt + 1, 25)))


def gave_up(root: str) -> ConflictError:
    return ConflictError(f"{root}: other writers committed first {ATTEMPTS} times. Run this again.")


def history(root: str) -> list[dict[str, Any]]:
    """Return each commit's version, time (ms), operation and details, oldest first."""
    table = _open(root, None)
    commits = _guarded(root, lambda: list(table.history()))
    return [
        {"version": entry["version"], "time": entry["timestamp"], "operation": entry["operation"].lower()}
        | json.loads(entry.get("audiolake", "{}"))
        for entry in reversed(commits)
    ]


def _entry(root: str, version: int) -> str:
    return storage.join(root, TABLE_FOLDER, "_delta_log", f"{version:020d}.json")


def _options(root: str) -> dict[str, str] | None:
    """Give deltalake's own S3 client the place, the keys and the patience that ours has."""
    if not storage.is_remote(root):
        return None
    settings = aws.settings(root)
    retries = {
        "max_retries": str(settings.attempts - 1),
        "backoff_config.init_backoff": aws.millis(aws.FIRST_PAUSE),
        "backoff_config.max_backoff": aws.millis(aws.LONGEST_PAUSE),
    }
    return settings.place() | settings.transport() | dict(settings.keys) | retries


def _uri(root: str) -> str:
    if storage.is_remote(root):
        check_path(root)
        return quote(storage.join(root, TABLE_FOLDER), safe=":/")
    table = Path(root, TABLE_FOLDER)
    if _MISREAD.search(os.path.realpath(table)):
        return Path(_stand_in(table).name).as_uri()
    return table.as_uri()  # a bare path with % or # in it would be read as a URL


@cache
def _stand_in(table: Path) -> TemporaryDirectory[str]:
    """Return a plainly named folder that links to the log, for paths that deltalake decodes twice."""
    folder = TemporaryDirectory(prefix="audiolake-")
    Path(folder.name, "_delta_log").symlink_to(table / "_delta_log")
    return folder


def _open(root: str, version: int | None) -> "DeltaTable":
    from deltalake import DeltaTable

    if not exists(root):
        cause = (
            "is not an audiolake store" if storage.is_folder(root) or storage.stat(root) else "does not exist"
        )
        raise DataError(
            f"{root} {cause}. Check the path, or make a store with: audiolake ingest SOURCE STORE"
        )
    try:
        table = _guarded(root, partial(DeltaTable, _uri(root), version, _options(root)))
    except DataError:
        if version is None or 0 <= version <= (latest := _open(root, None).version()):
            raise
        raise UsageError(f"{root} has no version {version}. Its versions are 0 to {latest}.") from None
    found = table.metadata().configuration.get(FORMAT_PROPERTY, "")
    if not found.isdigit():
        raise DataError(f"{root} holds a Delta table that is not an audiolake store. Choose another folder.")
    if int(found) > FORMAT_VERSION:
        raise DataError(
            f"{root} has format version {found}, and this audiolake reads up to version {FORMAT_VERSION}. "
            "Upgrade audiolake to open it."
        )
    return table


def _parts(actions: pa.Table, partition_by: tuple[str, ...]) -> tuple[Part, ...]:
    if not len(actions):
        return ()
    fields = fields_of(actions["partition"]) if partition_by else {}
    values = [pc.cast(fields[name], pa.string()).to_pylist() for name in partition_by]
    columns = [actions[name].to_pylist() for name in ("path", "num_records", "size_bytes")]
    parts = [
        Part(unquote(path), rows, size, tuple(partition))
        for path, rows, size, *partition in zip(*columns, *values, strict=True)
    ]
    return tuple(sorted(parts, key=lambda part: (part.place, part.path)))


def _publish(
    root: str, version: int, operation: str, details: dict[str, Any], write: Callable[..., object]
) -> None:
    """Have `write` commit one version. Raise ConflictError if another writer's is there.

    A commit may land though its answer is lost, and its retry then looks like a conflict. Callers remove
    their files after a conflict, so each commit is signed, and a failure is checked against the log.
    """
    from deltalake import CommitProperties

    signature = uuid.uuid4().hex
    notes = {"audiolake": json.dumps({"operation": operation, **details}), "audiolakeCommit": signature}

    def attempt() -> None:
        try:
            # With no retries a commit is a compare-and-swap. The library's own would not recheck ids.
            write(commit_properties=CommitProperties(custom_metadata=notes, max_commit_retries=0))
        except Exception:
            if storage.stat(_entry(root, version)) is None:
                raise
            if signature.encode() not in storage.read(_entry(root, version)):
                raise _conflict(root) from None

    _guarded(root, attempt)


def _conflict(root: str) -> ConflictError:
    return ConflictError(f"{root}: another writer committed first, so nothing was changed. Run this again.")


def _guarded(root: str, call: Callable[[], Result]) -> Result:
    """Turn deltalake's errors into ours, and try again where its S3 client gave up early."""
    attempts = 0
    while True:
        try:
            return call()
        except AudiolakeError:
            raise
        except Exception as error:  # deltalake raises bare Exceptions too
            # S3 may refuse a commit while another is on its way, which may then fail.
            contended = type(error).__name__ == "CommitFailedError"
            if not (storage.is_remote(root) and (contended or aws.is_request_error(error))):
                raise DataError(
                    f"{root}: the commit log cannot be read or written ({aws.text_of(error)}). "
                    "Check the folder's permissions and free space, or restore it from a copy."
                ) from None
            attempts += aws.attempts_in(error)
            if attempts >= aws.settings(root).attempts or not aws.is_passing(error):
                raise aws.failure(storage.join(root, TABLE_FOLDER, "_delta_log"), error, attempts) from None
            aws.pause(attempts)
