"""One version of a store as plain, picklable data."""

import posixpath
import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from audiolake.base.files import storage
from audiolake.base.hashing import digest
from audiolake.store.spelling import spell_schema

TABLE_FOLDER = "manifest"


@dataclass(frozen=True)
class Part:
    """One Parquet file of the table. It never changes."""

    path: str  # relative to the table's folder, or absolute
    rows: int
    size: int
    partition: tuple[str | None, ...] = ()  # its values of the partition columns, as Delta spells them

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def sort_key(self) -> str:
        """The start of its name, by which files are ordered. A rewritten file keeps it."""
        return self.name.rpartition("-")[0]

    @property
    def has_partition_columns(self) -> bool:
        """Whether audiolake wrote it. Other Delta writers keep partition values in the log alone."""
        return re.search(r"-[0-9a-f]{32}\.parquet$", self.path) is not None


@dataclass(frozen=True)
class Snapshot:
    """A schema and an ordered list of files. A row's position counts through the files in that order."""

    root: str
    version: int
    table_id: str
    schema: pa.Schema
    partition_by: tuple[str, ...]
    parts: tuple[Part, ...]
    # For a query's result: the (root, version) of each store whose audio it may use.
    sources: tuple[tuple[str, int], ...] = ()
    # Asked for by number or tag, so a change must not be applied to a later version instead.
    pinned: bool = field(default=False, compare=False)

    @cached_property
    def starts(self) -> np.ndarray:
        """The position of each file's first row, then the number of rows."""
        return np.cumsum([0, *(part.rows for part in self.parts)], dtype=np.int64)

    @property
    def rows(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def key(self) -> str:
        """A hash of the columns and files. It stays the same when the store is moved."""
        return digest(spell_schema(self.schema), [(part.name, part.size) for part in self.parts])

    def locate(self, part: Part) -> str:
        """Return the full path of one of its files."""
        return storage.join(self.root, TABLE_FOLDER, part.path)

    def partitions(self) -> pa.Table:
        """Return each file's partition values, typed, one row per file."""
        columns = {}
        for index, name in enumerate(self.partition_by):
            texts = pa.array([part.partition[index] for part in self.parts], pa.string())
            columns[name] = texts.cast(self.schema.field(name).type)
        return pa.table(columns)
