"""The commit log. This is the only module that knows deltalake."""

import json
import os
import random
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote, unquote

import pyarrow as pa

from audiolake.base.arrow import fields_of
from audiolake.base.errors import AudiolakeError, ConflictError, DataError, UsageError
from audiolake.base.files import clouds, failures, storage
from audiolake.base.lazy import pc, pq
from audiolake.store import entries, parquet, tags
from audiolake.store.schema import finalize_schema
from audiolake.store.snapshot import TABLE_FOLDER, Part, Snapshot

if TYPE_CHECKING:
    from deltalake import DeltaTable, Schema

Result = TypeVar("Result")
ATTEMPTS = 100  # at a commit, among other writers
BACK_OFF_STEP = 0.02  # seconds by which the pause after a conflict may grow
LONGEST_BACK_OFF = 0.5
CHECKPOINT_EVERY = 100  # versions
FIRST_FORMAT = 1  # which a store keeps for as long as it can, so that older releases open it
FORMAT_VERSION = 2  # the newest; see `upgrade_format`
UPGRADE = "upgrade format"  # the operation that takes a store from the one to the other
FORMAT_PROPERTY = "audiolake.formatVersion"
_MISREAD = re.compile(r"%[0-9A-Fa-f]{2}|[\\\x00-\x1f\x7f]")  # in a path, by deltalake
# Delta's features that ask nothing of a reader of the listed Parquet files.
READER_FEATURES = {"timestampNtz", "vacuumProtocolCheck"}

_runtime_owner: int | None = None  # the process in which deltalake started its threads
_last_read: tuple[object, Snapshot] | None = None  # a local store's latest version, and what it was read from


def exists(root: str) -> bool:
    """Tell whether `root` holds a table with at least one commit."""
    if storage.is_web(root):
        return False
    if storage.stat(entries.path(root, 0)):  # spares listing a long log
        return True
    return entries.listing(root).latest >= 0


def check_path(root: str) -> None:
    """Refuse a remote path at which deltalake could not keep a table."""
    storage.check_writable(root)
    misread = _MISREAD.search(root)
    if misread and storage.is_remote(root):
        raise UsageError(f"{root}: a remote store's path cannot have {misread[0]!r} in it. Choose another.")


def load(root: str, version: int | str | None = None) -> Snapshot:
    """Read the latest version of the store at `root`, or the one with this number or tag."""
    if version is not None or storage.is_remote(root):
        return _read(root, version)
    global _last_read
    # Reading the log takes a quarter of a small query's time, and hashing it far less.
    state = entries.state_key(root)
    key, last_read = (os.getpid(), root, state), _last_read
    if last_read and last_read[0] == key:
        return last_read[1]
    snapshot = _read(root, None)
    if state and entries.state_key(root) == state:  # so nobody wrote meanwhile
        _last_read = key, snapshot
    return snapshot


def _read(root: str, version: int | str | None) -> Snapshot:
    number = None
    if version is not None and exists(root):
        number = tags.resolve(root, version)
    try:
        snapshot = _snapshot(root, _open(root, number))
    except DataError:
        _diagnose(root, number)
        raise
    _check_whole(snapshot)
    return snapshot


def load_pinned(root: str, version: int | str | None) -> Snapshot:
    """Like `load`, for a version that a user named: it is pinned, and `vacuum` must have left it."""
    snapshot = load(root, version)
    if version is None:
        return snapshot
    old_parts = set(snapshot.parts)
    with suppress(DataError):  # a version stays readable when a later one is not
        old_parts -= set(load(root).parts)
    if any(storage.stat(snapshot.locate(part)) is None for part in old_parts):
        raise DataError(f"{root}: version {snapshot.version} was removed by vacuum. Open a later one.")
    return replace(snapshot, pinned=True)


def create(
    root: str, schema: pa.Schema, partition_by: Sequence[str], *, format_version: int = FIRST_FORMAT
) -> Snapshot:
    """Commit an empty version 0. Raise ConflictError if another writer just did."""
    from deltalake import DeltaTable

    storage.make_folder(entries.folder(root))
    write = partial(
        DeltaTable.create,
        _uri(root),
        schema,
        partition_by=list(partition_by) or None,
        configuration={
            FORMAT_PROPERTY: str(format_version),
            "delta.enableExpiredLogCleanup": "false",  # or old versions expire
        },
        raise_if_key_not_exists=False,
        storage_options=_options(root),
    )
    seal = _seal(schema.names, [], protocol=1, metaData=1)
    return _publish(root, 0, write, operation="create", seal=seal)


def format_of(root: str) -> int:
    """Return the format version of a store."""
    return _format_number(root, _open(root, None))


def upgrade_format(root: str) -> None:
    """Commit format version 2, unless the store has it. Older releases then refuse the store.

    Call this before a store first holds an array, a list of clips, a row without audio or a named subset,
    which their `vacuum` would not know to keep. No file or column changes, so a change that is under way
    can still be committed on the version before.
    """
    for attempt in range(ATTEMPTS):
        table = _open(root, None)
        if _format_number(root, table) == FORMAT_VERSION:
            return
        head = load(root, table.version())  # which checks the entries that this one will follow
        entries.flush(root, [head.version])
        properties = {FORMAT_PROPERTY: str(FORMAT_VERSION)}
        write = partial(table.alter.set_table_properties, properties, raise_if_not_exists=False)
        seal = _seal(head.schema.names, head.parts, metaData=1)
        try:
            _publish(root, head.version + 1, write, operation=UPGRADE, seal=seal)
            return
        except ConflictError:
            back_off(attempt)
    raise too_many_conflicts(root)


def past_upgrade(snapshot: Snapshot) -> Snapshot:
    """Return the next version if it only upgrades the format, and so has the same rows. Else `snapshot`."""
    following = snapshot.version + 1
    if entries.operation(snapshot.root, following) == UPGRADE:
        return replace(snapshot, version=following)
    return snapshot


def commit(
    base: Snapshot,
    operation: str,
    add: Sequence[Part] = (),
    remove: Sequence[Part] = (),
    schema: pa.Schema | None = None,
    details: dict[str, Any] | None = None,
) -> Snapshot:
    """Swap files in one commit, provided that `base` is still the latest version; else raise ConflictError.

    Args:
        base: The version that the change was made to. Only `upgrade_format` may have come after it.
        operation: What `history` calls the change.
        add: The Parquet files that join the table. They are already written.
        remove: The files that leave it.
        schema: The table's new schema. It may be anything if every old file is removed. Otherwise it may
            only add columns and struct fields, which get a commit of their own just before the rows.
        details: Further facts for `history`, as JSON values.
    """
    from deltalake import Schema

    base = past_upgrade(base)
    root = base.root
    schema = base.schema if schema is None else schema
    is_overwrite = schema != base.schema and set(remove) == set(base.parts)
    table = _open(root, base.version)
    entries.flush(root, [base.version])  # its writer may have been killed before it could

    version = base.version + 1
    if is_overwrite:
        actions = _file_actions(base, add, remove=())  # deltalake removes the old files itself
        columns = schema.names
        # Two Arrow schemas can be one to deltalake, and then no metaData is logged. It ignores order too.
        logged = _arrow_schema(Schema.from_arrow(schema))
        logs_schema = _sorted_by_name(pa.struct(logged)) != _sorted_by_name(pa.struct(base.schema))
    else:
        actions = _file_actions(base, add, remove)
        columns = [*base.schema.names, *schema.names]
        logs_schema = False
        if schema != base.schema:
            _add_columns(base, table, schema)
            table = _open(root, version)
            version += 1

    parts = (set(base.parts) - set(remove)) | set(add)
    seal = _seal(columns, parts, add=len(add), remove=len(remove), metaData=1 if logs_schema else 0)
    mode: Any = "overwrite" if is_overwrite else "append"
    write = partial(table.create_write_transaction, actions, mode, schema, list(base.partition_by) or None)
    return _publish(root, version, write, operation=operation, seal=seal, details=details)


def _sorted_by_name(kind: pa.DataType) -> pa.DataType:
    """Return a type with the fields of its structs, at any depth, in the order of their names."""
    if pa.types.is_list(kind):
        return pa.list_(_sorted_by_name(kind.value_type))
    if not pa.types.is_struct(kind):
        return kind
    fields = sorted(kind, key=lambda field: field.name)
    return pa.struct([field.with_type(_sorted_by_name(field.type)) for field in fields])


def _file_actions(base: Snapshot, add: Sequence[Part], remove: Sequence[Part]) -> list[Any]:
    """Return the lines of a log entry that add and remove these files."""
    from deltalake.transaction import AddAction, RemoveAction

    now = int(time.time() * 1000)

    def facts_of(part: Part) -> dict[str, Any]:
        values = dict(zip(base.partition_by, part.partition, strict=True))
        return {"path": part.path, "size": part.size, "partition_values": values, "data_change": True}

    additions = [
        AddAction(**facts_of(part), modification_time=now, stats=json.dumps({"numRecords": part.rows}))
        for part in add
    ]
    removals = [RemoveAction(**facts_of(part), deletion_timestamp=now) for part in remove]
    return [*additions, *removals]


def _add_columns(base: Snapshot, table: "DeltaTable", schema: pa.Schema) -> None:
    """Commit the version after `base`, which declares the new columns and struct fields of `schema`."""
    from deltalake import Schema

    changed = pa.schema([field for field in schema if field not in list(base.schema)])
    write = partial(table.alter.add_columns, Schema.from_arrow(changed).fields)
    seal = _seal([*base.schema.names, *schema.names], base.parts, metaData=1)
    _publish(base.root, base.version + 1, write, operation="add columns", seal=seal)


def back_off(attempt: int) -> None:
    """Pause after a conflict, at random and longer each time, so that the writers fall out of step."""
    longest = min(BACK_OFF_STEP * (attempt + 1), LONGEST_BACK_OFF)
    time.sleep(random.uniform(0, longest))


def too_many_conflicts(root: str) -> ConflictError:
    """Return the error of a writer that has used up its attempts."""
    return ConflictError(f"{root}: other writers committed first {ATTEMPTS} times. Run this again.")


def history(root: str) -> list[dict[str, Any]]:
    """Return each commit's version, time (ms), operation and details, oldest first."""
    return [describe(root, entry) for entry in read_all(root)]


def read_all(root: str) -> Iterator[entries.Entry]:
    """Yield every entry of the log, oldest first. Raise DamagedLogError if any is not whole."""
    latest = load(root).version
    return entries.read(root, entries.listing(root).oldest, latest)


def describe(root: str, entry: entries.Entry) -> dict[str, Any]:
    """Return an entry as `history` gives it."""
    millis = entry.info.get("timestamp")
    if millis is None:  # Delta does not ask other programs for a commitInfo
        stat = storage.stat(entries.path(root, entry.version))
        millis = stat.mtime // 10**6 if stat else 0
    operation = entry.info.get("operation", "unknown").lower()
    return {"version": entry.version, "time": millis, "operation": operation} | entry.facts


def _options(root: str) -> dict[str, str] | None:
    return clouds.deltalake_options(root) if storage.is_remote(root) else None


def _uri(root: str) -> str:
    """Return the table's address, spelled so that deltalake reads it rightly."""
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

    storage.check_writable(root)  # a store's log must be listed, and its readers leave leases
    if not exists(root):
        is_taken = storage.is_folder(root) or storage.stat(root)
        cause = "is not an audiolake store" if is_taken else "does not exist"
        raise DataError(
            f"{root} {cause}. Check the path, or make a store with: audiolake ingest SOURCE STORE"
        )
    if version is not None and version < 0:
        raise _no_such_version(root, version)
    table = _guarded(root, lambda: DeltaTable(_uri(root), version=version, storage_options=_options(root)))
    _check_format(root, table)
    features = list(table.protocol().reader_features or ())
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        features.append("columnMapping")
    _check_features(root, features)
    return table


def _no_such_version(root: str, version: int) -> UsageError:
    files = entries.listing(root)
    return UsageError(f"{root} has no version {version}. Its versions are {files.oldest} to {files.latest}.")


def _format_number(root: str, table: "DeltaTable") -> int:
    number = table.metadata().configuration.get(FORMAT_PROPERTY, "")
    if not number.isdigit():
        raise DataError(f"{root} holds a Delta table that is not an audiolake store. Choose another folder.")
    return int(number)


def _check_format(root: str, table: "DeltaTable") -> None:
    number = _format_number(root, table)
    if number > FORMAT_VERSION:
        raise DataError(
            f"{root} has format version {number}, and this audiolake reads up to version {FORMAT_VERSION}. "
            "Upgrade audiolake to open it."
        )


def _check_features(root: str, features: Iterable[str]) -> None:
    """Refuse a table whose Parquet files alone may not give its rows."""
    unknown = set(features) - READER_FEATURES
    if unknown:
        raise DataError(
            f"{root}: another program turned on Delta's {', '.join(sorted(unknown))}, which audiolake "
            "cannot read. Open a version from before that with --version, and export it to a new store."
        ) from None


def _diagnose(root: str, version: int | None) -> None:
    """Raise an error that names the cause, if the log's files show why a version did not open."""
    files = entries.listing(root)
    if files.latest < 0:
        return
    if version is None:
        version = files.latest
    if not files.oldest <= version <= files.latest:
        raise _no_such_version(root, version) from None
    try:
        log = entries.read(root, files.oldest, version)
        protocols = [protocol for entry in log for protocol in entry.all("protocol")]
        entries.check_checkpoint(root, files, version)
    except entries.DamagedLogError as error:
        raise error from None
    if protocols:
        _check_features(root, protocols[-1].get("readerFeatures") or ())


def _check_whole(snapshot: Snapshot) -> None:
    """Check the entries that deltalake has just read: those since the last checkpoint."""
    root, version = snapshot.root, snapshot.version
    sealed = entries.sealed_key(root, version)
    actual = entries.contents_key(snapshot.schema.names, snapshot.parts)
    if sealed == actual and storage.is_remote(root):
        return  # the rows are right, and each further entry would cost a request
    files = entries.listing(root)
    entries.check_since_checkpoint(root, files, version)
    if sealed in (None, actual):
        return
    entries.check(root, files.oldest, version)
    raise _changed_value(root, version)


def _changed_value(root: str, version: int) -> DataError:
    """Every entry has all its lines, so a value in one has changed. Name the first version that it spoils."""
    files = entries.listing(root)
    checkpoint = files.checkpoint_for(version)
    start = checkpoint or 0
    spoiled = next((number for number in range(start, version) if _breaks_seal(root, number)), version)
    if spoiled == checkpoint:
        return entries.damaged_checkpoint(root, files, files.checkpoints[spoiled])
    return entries.damaged(root, spoiled, "the table's files or columns are not those that it records")


def _breaks_seal(root: str, version: int) -> bool:
    snapshot = _snapshot(root, _open(root, version))
    actual = entries.contents_key(snapshot.schema.names, snapshot.parts)
    return entries.sealed_key(root, version) not in (None, actual)


def _snapshot(root: str, table: "DeltaTable") -> Snapshot:
    def read() -> Snapshot:
        metadata = table.metadata()
        partition_by = tuple(metadata.partition_columns)
        # Not `pa.table`, which imports pandas to see whether it was given a DataFrame.
        actions = pa.RecordBatchReader.from_stream(table.get_add_actions(flatten=False)).read_all()
        parts = _parts(root, actions, partition_by)
        schema = _arrow_schema(table.schema())
        return Snapshot(root, table.version(), str(metadata.id), schema, partition_by, parts)

    return _guarded(root, read)


def _arrow_schema(schema: "Schema") -> pa.Schema:
    return finalize_schema(pa.schema(schema.to_arrow()))


def _parts(root: str, actions: pa.Table, partition_by: tuple[str, ...]) -> tuple[Part, ...]:
    """Return the table's files in row order, from deltalake's list of them."""
    if not len(actions):
        return ()
    fields = fields_of(actions["partition"]) if partition_by else {}
    values = [pc.cast(fields[name], pa.string()).to_pylist() for name in partition_by]
    columns = [actions[name].to_pylist() for name in ("path", "num_records", "size_bytes")]
    parts = []
    for url, rows, size, *partition in zip(*columns, *values, strict=True):
        path = unquote(url)
        if rows is None:  # Delta does not ask other programs to log a file's statistics
            rows = _count_rows(storage.join(root, TABLE_FOLDER, path), size)
        parts.append(Part(path, rows, size, tuple(partition)))
    return tuple(sorted(parts, key=lambda part: (part.sort_key, part.path)))


def _count_rows(path: str, size: int) -> int:
    try:
        with storage.open_file(path, size=size) as file:
            return int(pq.read_metadata(file).num_rows)
    except FileNotFoundError:
        return 0  # of a vacuumed version. Reading the file will say that it is missing
    except (OSError, pa.ArrowInvalid) as error:
        raise parquet.damaged(path, error) from None


def _seal(columns: Sequence[str], parts: Iterable[Part], **actions: int) -> str:
    """Say how many actions of each kind an entry has at least, and what the table holds after it."""
    return json.dumps({"actions": actions, "contents": entries.contents_key(columns, parts)})


def _publish(
    root: str,
    version: int,
    write: Callable[..., object],
    *,
    operation: str,
    seal: str,
    details: dict[str, Any] | None = None,
) -> Snapshot:
    """Have `write` commit one version, and flush it. Raise ConflictError if another writer's is there.

    A commit may land though its answer is lost, and its retry then looks like a conflict. Callers remove
    their files after a conflict, so each commit is signed, and a failure is checked against the log.
    """
    from deltalake import CommitProperties, PostCommitHookProperties

    signature = uuid.uuid4().hex
    facts = json.dumps({"operation": operation, **(details or {})})
    notes = {entries.FACTS: facts, entries.SEAL: seal, "audiolakeCommit": signature}

    def attempt() -> None:
        try:
            # With no retries a commit is a compare-and-swap. The library's own would not recheck ids.
            write(
                commit_properties=CommitProperties(custom_metadata=notes, max_commit_retries=0),
                post_commithook_properties=PostCommitHookProperties(create_checkpoint=False),
            )
        except Exception:
            if storage.stat(entries.path(root, version)) is None:
                raise
            if signature.encode() not in storage.read(entries.path(root, version)):
                raise _conflict(root) from None

    _guarded(root, attempt)
    entries.flush(root, [version])
    snapshot = load(root, version)
    if (version + 1) % CHECKPOINT_EVERY == 0:
        _checkpoint(root, version)
    return snapshot


def _checkpoint(root: str, version: int) -> None:
    """Write a checkpoint. The entries must be flushed and checked first, since readers then skip them."""
    with suppress(AudiolakeError):  # the commit has landed, and a checkpoint only saves time
        _guarded(root, _open(root, version).create_checkpoint)
    entries.flush(root, [version])


def _conflict(root: str) -> ConflictError:
    return ConflictError(f"{root}: another writer committed first, so nothing was changed. Run this again.")


def _guarded(root: str, call: Callable[[], Result]) -> Result:
    """Return `call()`, with deltalake's errors turned into ours, and its failed requests sent again."""
    global _runtime_owner
    if _runtime_owner not in (None, os.getpid()):
        raise _forked(root)
    _runtime_owner = os.getpid()
    try:
        if storage.is_remote(root):
            return clouds.retrying(entries.folder(root), lambda _: call(), _is_failed_request)
        return call()
    except AudiolakeError:
        raise
    except Exception as error:  # deltalake raises bare Exceptions too
        raise DataError(
            f"{root}: the commit log cannot be read or written ({failures.text_of(error)}). "
            "Check the folder's permissions and free space, or restore it from a copy."
        ) from None
    except BaseException as error:
        # The user's own code ran deltalake before the fork. A Rust panic is no Exception.
        if type(error).__name__ == "PanicException" and "fork" in str(error).lower():
            raise _forked(root) from None
        raise


def _is_failed_request(error: Exception) -> bool:
    if isinstance(error, AudiolakeError):
        return False
    # S3 may refuse a commit while another is on its way, which may then fail.
    is_contended = type(error).__name__ == "CommitFailedError"
    return is_contended or failures.is_request_error(error)


def _forked(root: str) -> UsageError:
    return UsageError(
        f"{root}: a store cannot be opened or changed in a process forked from one that has opened a store. "
        "Open it in the parent and pass on a Loader, or start the process with the 'spawn' method: "
        "multiprocessing.get_context('spawn'), or a DataLoader's multiprocessing_context='spawn'."
    )
