"""Changing a file's columns while its rows stay: setting, adding, renaming, dropping or retyping them.

What does not change is copied without being decoded, wherever `store/splice.py` can do so.
"""

from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple

import pyarrow as pa

from audiolake.store import parquet
from audiolake.store.counts import check_count
from audiolake.store.snapshot import Part, Snapshot
from audiolake.store.splice import Splicer

MAX_GROWTH = 2  # times its usual size that a row group or file may reach, before its rows are divided anew


class Extent(NamedTuple):
    """How much is new in some rows."""

    rows: int
    size: int  # in bytes


class Edit:
    """What happens to one file. This one sets no value; a subclass that does overrides all three members.

    Args:
        before: The version that the file belongs to.
        part: The file.
        schema: The columns afterwards.
        renamed: The old name of each column that has a new one.
    """

    columns: tuple[str, ...] = ()  # that get new values

    def __init__(
        self, before: Snapshot, part: Part, schema: pa.Schema, renamed: Mapping[str, str] | None = None
    ) -> None:
        self.before, self.part, self.schema = before, part, schema
        old_names = {name: (renamed or {}).get(name, name) for name in schema.names}
        known = set(before.schema.names)
        self.old_names = {name: old for name, old in old_names.items() if old in known}

    def extent(self, rows: range) -> Extent:
        """Say how much is new in these rows of the file."""
        return Extent(rows=0, size=0)

    def apply(self, table: pa.Table, rows: range) -> Iterator[pa.Table]:
        """Yield `table`, which holds these rows of the file, in pieces that have the new values."""
        yield table


def edited_tables(edit: Edit) -> Iterator[pa.Table]:
    """Yield all of the file's rows as they are to be."""
    with parquet.opened(edit.before, edit.part) as file:
        for index, rows in enumerate(_group_rows(file)):
            yield from edit.apply(_read(edit, file, index, edit.schema.names), rows)


def spliced(edit: Edit, file_bytes: int) -> Part | None:
    """Write the edited file by copying what stays. Return None if its rows have to be written anew.

    Args:
        edit: The file, and what happens to it.
        file_bytes: The usual size of a file's rows in memory.
    """
    may_move_rows = any(name in edit.before.partition_by for name in edit.columns)
    if may_move_rows or not edit.part.has_partition_columns:  # or another program wrote it
        return None
    with parquet.opened(edit.before, edit.part) as file:
        splicer = Splicer(edit.before, edit.part, file, edit.schema, edit.old_names)
        groups = _group_rows(file)
        check_count("copy", expected=edit.part.rows, actual=splicer.rows)
        extents = [edit.extent(rows) for rows in groups]
        sizes = [old + new.size for old, new in zip(splicer.group_bytes(), extents, strict=True)]
        is_too_large = max(sizes) > MAX_GROWTH * parquet.GROUP_BYTES or sum(sizes) > MAX_GROWTH * file_bytes
        if is_too_large or not splicer.copyable:
            return None

        def new_columns(index: int) -> pa.Table:
            rows, new_rows = groups[index], extents[index].rows
            names = [name for name in edit.schema.names if name not in splicer.copyable]
            if not new_rows:
                return _read(edit, file, index, names)
            names = list(dict.fromkeys([*names, *edit.columns]))
            replaced = edit.columns if new_rows == len(rows) else ()
            return pa.concat_tables(edit.apply(_read(edit, file, index, names, unread=replaced), rows))

        return splicer.write(new_columns)


def _group_rows(file: "parquet.TableFile") -> list[range]:
    counts = (file.metadata.row_group(index).num_rows for index in range(file.num_row_groups))
    return [range(start, end) for start, end in pairwise(accumulate(counts, initial=0))]


def _read(
    edit: Edit, file: "parquet.TableFile", group: int, names: list[str], unread: tuple[str, ...] = ()
) -> pa.Table:
    """Return a row group's old values under their new names. New columns are null, as are the `unread`."""
    old_names = {
        name: edit.old_names[name] for name in names if name in edit.old_names and name not in unread
    }
    count = file.metadata.row_group(group).num_rows
    columns = {name: pa.nulls(count) for name in names}
    if old_names:
        schema = pa.schema(map(edit.before.schema.field, old_names.values()))
        table = parquet.read_group(file, group, schema, edit.before.locate(edit.part))
        check_count("read", expected=count, actual=len(table))
        columns |= dict(zip(old_names, table.columns, strict=True))
    return pa.table(columns)
