"""The commit log. This is the only module that knows deltalake."""

import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from audiolake.store import storage
from audiolake.store.errors import AudiolakeError, ConflictError, DataError, UsageError
from audiolake.store.schema import fields_of, settle
from audiolake.store.snapshot import TABLE_FOLDER, Part, Snapshot

if TYPE_CHECKING:
    from deltalake import CommitProperties, DeltaTable

FORMAT_VERSION = 1
FORMAT_PROPERTY = "audiolake.formatVersion"


def exists(root: str) -> bool:
    """Tell whether `root` holds a table with at least one commit."""
    _, files = storage.listing(storage.join(root, TABLE_FOLDER, "_delta_log"))
    return any(name.endswith(".json") for name in files)


def load(root: str, version: int | None = None) -> Snapshot:
    """Read the latest version of the store at `root`, or the one given."""
    table = _open(root, version)
    with _translated(root):
        metadata = table.metadata()
        partition_by = tuple(metadata.partition_columns)
        parts = _parts(pa.table(table.get_add_actions(flatten=False)), partition_by)
        schema = settle(pa.schema(table.schema().to_arrow()))
    return Snapshot(root, table.version(), str(metadata.id), schema, partition_by, parts)


def create(root: str, schema: pa.Schema, partition_by: Sequence[str]) -> Snapshot:
    """Commit an empty version 0. Raise ConflictError if another writer just did."""
    from deltalake import DeltaTable

    os.makedirs(storage.join(root, TABLE_FOLDER, "_delta_log"), exist_ok=True)
    try:
        with _translated(root):
            DeltaTable.create(
                _uri(root),
                schema,
                partition_by=list(partition_by) or None,
                configuration={
                    FORMAT_PROPERTY: str(FORMAT_VERSION),
                    "delta.enableExpiredLogCleanup": "false",  # or old versions expire
                },
                raise_if_key_not_exists=False,
                commit_properties=_properties("create", {}),
            )
    except DataError:
        if exists(root):
            raise _conflict(root) from None
        raise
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
    with _translated(root):
        if schema != base.schema and not overwrite:
            changed = pa.schema([field for field in schema if field not in list(base.schema)])
            table.alter.add_columns(
                Schema.from_arrow(changed).fields, commit_properties=_properties("add columns", {})
            )
            table = _open(root, version)
            version += 1
        table.create_write_transaction(
            actions,
            "overwrite" if overwrite else "append",
            schema,
            list(base.partition_by) or None,
            commit_properties=_properties(operation, details or {}),
        )
    return load(root, version)


def history(root: str) -> list[dict[str, Any]]:
    """Return each commit's version, time (ms), operation and details, oldest first."""
    with _translated(root):
        commits = list(_open(root, None).history())
    return [
        {"version": entry["version"], "time": entry["timestamp"], "operation": entry["operation"].lower()}
        | json.loads(entry.get("audiolake", "{}"))
        for entry in reversed(commits)
    ]


def _uri(root: str) -> str:
    table = Path(root, TABLE_FOLDER)
    if re.search(r"%[0-9A-Fa-f]{2}|[\\\x00-\x1f\x7f]", os.path.realpath(table)):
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
        with _translated(root):
            table = DeltaTable(_uri(root), version=version)
    except (DataError, OverflowError):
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


def _properties(operation: str, details: dict[str, Any]) -> "CommitProperties":
    from deltalake import CommitProperties

    # With no retries a commit is a compare-and-swap. The library's own retries would not recheck ids.
    note = json.dumps({"operation": operation, **details})
    return CommitProperties(custom_metadata={"audiolake": note}, max_commit_retries=0)


def _conflict(root: str) -> ConflictError:
    return ConflictError(f"{root}: another writer committed first, so nothing was changed. Run this again.")


@contextmanager
def _translated(root: str) -> Iterator[None]:
    from deltalake.exceptions import CommitFailedError

    try:
        yield
    except AudiolakeError:
        raise
    except CommitFailedError:
        raise _conflict(root) from None
    except Exception as error:  # deltalake raises bare Exceptions too
        raise DataError(
            f"{root}: the commit log cannot be read or written ({error}). "
            "Check the folder's permissions and free space, or restore it from a copy."
        ) from None
