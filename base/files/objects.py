"""Requests to an object store, through obstore. Only `storage` and `object_files` call this module."""

import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple, TypeVar

from audiolake.base.errors import DataError, UsageError
from audiolake.base.files import clouds, failures, urls, variables
from audiolake.base.files.forked import ForkedClient

Result = TypeVar("Result")
Metadata = dict[str, Any]  # obstore's description of an object

PART_BYTES = 8 << 20
MAX_PARTS = 10_000  # that S3 takes
PARTS_AT_ONCE = 4
UPLOAD_PATIENCE = 10  # times the usual timeout: a server is silent while a part goes up
PAGE_OBJECTS = 1000
LOCK_NAME = ".audiolake-hold"  # the object by which a folder is locked; listings leave it out

_STORE_CLASSES = {"s3": "S3Store", "gs": "GCSStore", "az": "AzureStore"}
_OWN_VARIABLES = {"gs": "GOOGLE_", "az": "AZURE_"}  # that the client reads by itself

_runtime_owner: int | None = None  # the process in which obstore started its threads


class Stat(NamedTuple):
    size: int
    mtime: int  # nanoseconds since 1970; whole seconds for remote files


class Versioned(NamedTuple):
    """A small object's bytes, and the token by which `put_if` replaces just these."""

    data: bytes
    version: dict[str, str]


class _CachedClient(NamedTuple):
    settings: object
    client: Any


# A forked child never replaces its parent's entries. Freeing one would disturb the parent's connections.
_clients: dict[tuple[int, str, str, float], _CachedClient] = {}


def _client(path: str, config: clouds.BucketConfig, patience: float) -> Any:
    """Return this process's client of a bucket. It is made again when its settings or keys change."""
    scheme, bucket, _ = urls.split(path)
    transport = clouds.transport_options(patience)
    retries = clouds.obstore_retries()
    own_variables = variables.starting_with(_OWN_VARIABLES[scheme]) if scheme in _OWN_VARIABLES else ()
    settings = (config, transport, retries, own_variables)

    slot = (os.getpid(), scheme, bucket, patience)
    if slot not in _clients or _clients[slot].settings != settings:
        client = _new_client(path, config=config.options(), client_options=transport, retry_config=retries)
        _clients[slot] = _CachedClient(settings, client)
    return _clients[slot].client


def _new_client(path: str, **options: Any) -> Any:
    global _runtime_owner
    if _runtime_owner not in (None, os.getpid()):
        return ForkedClient(path)
    scheme, bucket, _ = urls.split(path)
    store_class = getattr(variables.import_extra("obstore.store", scheme), _STORE_CLASSES[scheme])
    _runtime_owner = os.getpid()
    try:
        return store_class(bucket, **options)
    except Exception:  # whose message may quote a key
        prefix = _OWN_VARIABLES.get(scheme, "AWS_")
        raise UsageError(
            f"{path}: the {prefix}* variables, or a credentials file that they name, are not valid. "
            "Check that each key was copied whole."
        ) from None


def _request(path: str, call: Callable[[Any, str], Result], patience: float = 1) -> Result:
    """Return `call(client, key)`, with the client's errors turned into ours."""
    key = urls.split(path).key
    try:
        return clouds.retrying(
            path, lambda config: call(_client(path, config, patience), key), _is_failed_request
        )
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "No such object", path) from None
    except ValueError as error:
        if type(error) is ValueError and "parse path" in str(error):
            raise DataError(
                f"{path!r} has a control character, which an object's name cannot have."
            ) from None
        raise


def _is_failed_request(error: Exception) -> bool:
    if isinstance(error, FileNotFoundError):
        return failures.is_missing_bucket(error)
    return isinstance(error, OSError) or "obstore" in type(error).__module__


def _stat_of(metadata: Metadata) -> Stat:
    """Only listings give parts of a second, so those are dropped."""
    return Stat(metadata["size"], int(metadata["last_modified"].timestamp()) * 10**9)


def stat(path: str) -> Stat | None:
    if not urls.split(path).key:
        return None
    try:
        return _stat_of(_request(path, lambda client, key: client.head(key)))
    except (FileNotFoundError, DataError):
        return None


def read(path: str, offset: int, size: int | None) -> bytes:
    """Return `size` bytes from `offset`, or with None the rest. Fewer come back only at the end."""

    def get(client: Any, key: str) -> bytes:
        is_forked = isinstance(client, ForkedClient)
        try:
            if size is not None or is_forked:
                return bytes(client.get_range(key, start=offset, length=size))
            options = {"range": {"offset": offset}} if offset else None
            return bytes(client.get(key, options=options).bytes())
        except Exception as error:
            if failures.status_of(error) == failures.PAST_THE_END:
                return b""
            # Some servers, such as Azurite, answer for the very end with a range that the client rejects.
            if re.search("(?i)content.range|wanted range", str(error)) and offset >= client.head(key)["size"]:
                return b""
            is_cut = "response body error" in str(error) and not is_forked
            is_in_a_refusal = "Error performing" in str(error)  # which obstore has not asked for again
            if is_cut and not is_in_a_refusal:
                # obstore has asked for the rest of the object up to the limit, but does not say so.
                raise failures.describe(path, error, variables.attempts()) from None
            raise

    return b"" if size == 0 else _request(path, get)


def put(path: str, file: IO[bytes]) -> None:
    """Upload all of a seekable file. The object appears whole or not at all."""
    size = file.seek(0, os.SEEK_END)

    def send_whole(client: Any, key: str) -> None:
        file.seek(0)
        client.put(key, file.read(), use_multipart=False)

    def send_parts(client: Any, key: str) -> None:
        file.seek(0)
        part_bytes = max(PART_BYTES, size // MAX_PARTS + 1)
        client.put(key, file, use_multipart=True, chunk_size=part_bytes, max_concurrency=PARTS_AT_ONCE)

    if size <= PART_BYTES:
        _request(path, send_whole)
        return
    try:
        _request(path, send_parts, UPLOAD_PATIENCE)
    except FileNotFoundError:  # an answer was lost, so the client completed the upload twice
        _request(path, send_parts, UPLOAD_PATIENCE)


def put_if(path: str, data: bytes, expected: Versioned | None) -> bool:
    """Write only over `expected`, or with None only where nothing is. Tell whether the write landed."""

    def send(client: Any, key: str) -> bool:
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        try:
            client.put(key, data, mode=expected.version if expected else "create")
        except (AlreadyExistsError, PreconditionError):
            return False
        except FileNotFoundError as error:
            if failures.is_missing_bucket(error):
                raise
            return False
        return True

    if _request(path, send):
        return True
    present = get_versioned(path)  # an attempt whose answer was lost makes the next one fail
    return present is not None and present.data == data


def get_versioned(path: str) -> Versioned | None:
    """Read a small object, if it is there."""

    def get(client: Any, key: str) -> Versioned:
        answer = client.get(key)
        metadata = answer.meta  # Google goes by its version, the others by its ETag
        version = {name: metadata[name] for name in ("e_tag", "version") if metadata[name]}
        return Versioned(bytes(answer.bytes()), version)

    try:
        return _request(path, get)
    except FileNotFoundError:
        return None


def copy(source: str, target: str) -> None:
    """Have the server copy an object within its bucket."""
    _request(source, lambda client, key: client.copy(key, urls.split(target).key))


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        _request(path, lambda client, key: client.delete(key))


def remove_all(folder: str, names: list[str]) -> None:
    """Remove objects by their names under `folder`, many to a request."""
    if not names:
        return
    try:
        _request(folder, lambda client, key: client.delete([f"{key}/{name}".lstrip("/") for name in names]))
    except FileNotFoundError:  # Google and Azure stop at an object that is already gone
        for name in names:
            remove(f"{folder}/{name}")


def remove_tree(folder: str) -> None:
    names = [name for name, _ in _objects_under(folder) if name]
    remove_all(folder, [name for name in names if not name.endswith(LOCK_NAME)])
    # The locks go last, since the next holder then starts.
    remove_all(folder, [name for name in names if name.endswith(LOCK_NAME)])


def _objects_under(folder: str) -> Iterator[tuple[str, Metadata]]:
    """Yield each object at any depth with its relative name. A console's marker of `folder` is named ""."""
    stream = None
    last_key = None

    def next_page(client: Any, key: str) -> list[Metadata]:
        nonlocal stream
        if stream is None:
            stream = client.list(key, offset=last_key, chunk_size=PAGE_OBJECTS)
        try:
            return next(stream, [])
        except Exception:
            stream = None  # the next attempt starts after the last object that we have
            raise

    start = len(urls.split(folder).key)
    while page := _request(folder, next_page):
        for metadata in page:
            yield metadata["path"][start:].lstrip("/"), metadata
        last_key = page[-1]["path"]


def files_under(folder: str) -> Iterator[tuple[str, Stat]]:
    """Yield the relative name and Stat of each object at any depth."""
    for name, metadata in _objects_under(folder):
        if name and not name.endswith(LOCK_NAME):
            yield name, _stat_of(metadata)


def is_folder(path: str) -> bool:
    has_objects = next(_objects_under(path), None) is not None
    return has_objects or not urls.split(path).key


def listing(folder: str) -> tuple[list[str], list[str]]:
    """Return the sorted names of a folder's subfolders and files."""
    answer = _request(folder, lambda client, key: client.list_with_delimiter(key))
    start = len(urls.split(folder).key)
    folders = {name[start:].strip("/") for name in answer["common_prefixes"]}
    files = {metadata["path"][start:].lstrip("/") for metadata in answer["objects"]}
    return sorted(folders - {""}), sorted(files - {"", LOCK_NAME})  # "" is the marker that consoles leave
