"""Names for versions and for subsets of their rows: one file each, under `tags/` and `subsets/`.

Both kinds share their names. While a name changes its kind it has both files, and the subset counts.
So every change takes effect in one step, and a subset is never mistaken for its whole version.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from numbers import Real

import pyarrow as pa

from audiolake.base.errors import AudiolakeError, DataError, UsageError
from audiolake.base.files import storage
from audiolake.base.lazy import pq

FOLDER = "tags"
SUBSET_FOLDER = "subsets"
SUBSET_SUFFIX = ".parquet"
MAX_NAME_LENGTH = 80
IDS = pa.schema([("id", pa.string())])  # the columns of a subset's file
_FACTS = b"audiolake"  # the key, in that file's metadata, of the Subset as JSON


@dataclass(frozen=True)
class Subset:
    """Some rows of one version, under a name. As a filter, it passes the rows that have their ids."""

    name: str
    version: int
    rows: int
    fingerprint: str  # of these rows in that version, as a loader's state has it

    def __str__(self) -> str:
        return f"the subset {self.name!r}"


def _is_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.+-]*", name)) and len(name) <= MAX_NAME_LENGTH and not name.isdecimal()


def check_name(name: str) -> None:
    """Refuse a name that a tag cannot have."""
    if not _is_name(name):
        raise UsageError(
            f"{name!r} cannot be a tag. "
            f"Use up to {MAX_NAME_LENGTH} letters, digits and ._+-, and not digits alone."
        )


def _path(root: str, name: str) -> str:
    check_name(name)
    return storage.join(root, FOLDER, name)


def _subset_path(root: str, name: str) -> str:
    check_name(name)
    return storage.join(root, SUBSET_FOLDER, name + SUBSET_SUFFIX)


def _subset_names(root: str) -> list[str]:
    _, files = storage.listing(storage.join(root, SUBSET_FOLDER))
    names = [file.removesuffix(SUBSET_SUFFIX) for file in files if file.endswith(SUBSET_SUFFIX)]
    return list(filter(_is_name, names))


def read(root: str) -> dict[str, int]:
    """Return the version of each of a store's tags, named subsets included."""
    subsets = {name: _read_subset(root, name).version for name in _subset_names(root)}
    return dict(sorted((_whole_versions(root) | subsets).items()))


def _whole_versions(root: str) -> dict[str, int]:
    versions = {}
    _, names = storage.listing(storage.join(root, FOLDER))
    for name in names:
        if name.startswith("."):  # such as a file that is still being written
            continue
        path = storage.join(root, FOLDER, name)
        text = storage.read(path).strip()
        if not text.isdigit():
            raise DataError(f"{path} should hold a version number. Repair or remove it.")
        versions[name] = int(text)
    return versions


def files(root: str) -> dict[str, int]:
    """Like `read`, but by each tag's file, relative to the store."""
    subsets = _subset_names(root)
    return {
        f"{SUBSET_FOLDER}/{name}{SUBSET_SUFFIX}" if name in subsets else f"{FOLDER}/{name}": version
        for name, version in read(root).items()
    }


def find(root: str, name: str) -> int | Subset | None:
    """Return the version or the subset that has this name, if any."""
    if name in _subset_names(root):
        return _read_subset(root, name)
    return _whole_versions(root).get(name)


def meaning(root: str, version: int | str) -> int | Subset:
    """Return the version or the subset that is meant by a tag, a number, or a number as text."""
    if not isinstance(version, str):
        if not isinstance(version, Real) or version % 1 != 0:
            raise UsageError(f"A version is a whole number or a tag, not {version!r}.")
        return int(version)
    if re.fullmatch(r"-?[0-9]+", version):
        return int(version)
    target = find(root, version)
    if target is None:
        raise UsageError(f"{root} has no tag {version!r}. Its tags are: {', '.join(read(root)) or 'none'}.")
    return target


def resolve(root: str, version: int | str) -> int:
    """Like `meaning`, where only a whole version will do."""
    target = meaning(root, version)
    if isinstance(target, Subset):
        raise UsageError(
            f"The tag {version!r} names a subset, {target.rows:,} rows of version {target.version}, and a "
            f"whole version is needed here. For all of that version's rows, give {target.version}."
        )
    return target


def write(root: str, name: str, version: int) -> None:
    """Make the tag `name` stand for `version`, whether or not it exists."""
    storage.write(_path(root, name), b"%d\n" % version)
    if name in _subset_names(root):
        storage.remove(_subset_path(root, name))
        storage.flush(storage.join(root, SUBSET_FOLDER), [])


def write_subset(root: str, subset: Subset, ids: Iterable[pa.Table]) -> None:
    """Make a subset's name stand for it, whether or not it exists. `ids` are its rows' ids, in pieces."""
    schema = IDS.with_metadata({_FACTS: json.dumps(asdict(subset))})
    with (
        storage.create(_subset_path(root, subset.name)) as file,
        pq.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True) as writer,
    ):
        for table in ids:
            writer.write_table(table.cast(IDS))
    storage.remove(_path(root, subset.name))


def remove(root: str, name: str) -> None:
    """Remove a tag of either kind. One that does not exist is an error."""
    is_subset = name in _subset_names(root)
    if not is_subset:
        meaning(root, name)
    storage.remove(_path(root, name))
    if is_subset:
        storage.remove(_subset_path(root, name))


def subset_ids(root: str, subset: Subset) -> Iterator[pa.RecordBatch]:
    """Yield the ids of a subset, provided that its name still stands for it."""
    if subset.name in _subset_names(root):
        with _opened(root, subset.name) as file:
            if _facts(file, subset.name) == subset:
                yield from file.iter_batches(columns=IDS.names)
                return
    raise UsageError(f"{root}: {subset} has been moved or removed since it was opened. Open it again.")


def _read_subset(root: str, name: str) -> Subset:
    with _opened(root, name) as file:
        return _facts(file, name)


def _facts(file: "pq.ParquetFile", name: str) -> Subset:
    facts = json.loads(file.metadata.metadata[_FACTS])
    return Subset(name, int(facts["version"]), int(facts["rows"]), facts["fingerprint"])


@contextmanager
def _opened(root: str, name: str) -> Iterator["pq.ParquetFile"]:
    with storage.open_file(_subset_path(root, name)) as file:
        try:
            yield pq.ParquetFile(file, page_checksum_verification=True)
        except (OSError, pa.ArrowException, ValueError, KeyError, TypeError) as error:
            if isinstance(error, AudiolakeError):  # such as a request that failed
                raise
            raise damaged_subset(root, name) from None


def damaged_subset(root: str, name: str) -> DataError:
    """Return the error for a subset whose file cannot be read, or does not fit its version."""
    return DataError(
        f"{_subset_path(root, name)}: this subset's list of ids is damaged. Restore it from a copy, or "
        f"remove it with: audiolake tag STORE {name} --delete"
    )
