"""Making a Parquet file from another one's column chunks and some new ones, with the same rows.

A chunk is one leaf of a column, such as `audio.path`, in one row group. Copying it takes a small part of the
time that decoding and encoding it would. It is checked on the way, and its pages keep their checksums.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import chain
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from audiolake.base.files import storage
from audiolake.store import parquet, parquet_sums, parquet_thrift
from audiolake.store.counts import check_count
from audiolake.store.parquet_thrift import MAGIC, TYPE_NAMES, Struct, span_of
from audiolake.store.schema import conform
from audiolake.store.snapshot import TABLE_FOLDER, Part, Snapshot

_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 4}  # the last is a text's offset
_OTHER_VALUE_BYTES = 8
_CRC_MASK = 0xFFFF_FFFF  # a page header has its checksum as a signed number


class _Column(NamedTuple):
    """A column of the table, as a footer describes it."""

    leaves: slice  # of a row group's chunks
    layout: list[Struct]  # its types without its name, and the order of its statistics


class _Chunk(NamedTuple):
    entry: Struct  # in the footer of the file that it comes from
    data: memoryview


class Splicer:
    """Writes a file's rows again under another schema.

    Args:
        snapshot: The version that the file belongs to.
        part: The file.
        file: What `parquet.opened` gave for it.
        schema: The columns of the new file.
        old_names: The name that each of them has in `snapshot`.

    Attributes:
        rows: How many the file's row groups hold.
        copyable: The columns whose chunks can be copied: the file has them, with the same type.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        part: Part,
        file: "parquet.TableFile",
        schema: pa.Schema,
        old_names: Mapping[str, str],
    ) -> None:
        self._snapshot, self._part, self._schema = snapshot, part, schema
        self._path = snapshot.locate(part)
        self._old_sums = file.sums and {chunk.offset: chunk for chunk in file.sums}
        try:
            footer = parquet_thrift.read_footer(file.tail)
        except ValueError as error:
            raise parquet.damaged(self._path, error) from None
        in_file = _columns(footer)
        self._groups = footer.row_groups
        self.rows = sum(group.num_rows for group in self._groups)
        self._old = {name: in_file[old] for name, old in old_names.items() if old in in_file}

        without_rows = _encoded(schema.empty_table())
        self._footer = parquet_thrift.read_footer(without_rows)
        new = _columns(self._footer)
        self.copyable = {name for name, old in self._old.items() if old.layout == new[name].layout}
        if not without_rows.endswith(parquet_thrift.spell_footer(self._footer)):
            self.copyable = set()  # this pyarrow describes the columns with fields that we would drop

    def group_bytes(self) -> list[int]:
        """Estimate the memory that each row group's old values take once they are read."""
        return [
            sum(_decoded_bytes(entry) for old in self._old.values() for entry in group.columns[old.leaves])
            for group in self._groups
        ]

    def write(self, new_columns: Callable[[int], pa.Table]) -> Part:
        """Write the new file beside the old one, and at its place in the table's order.

        Args:
            new_columns: Given a row group's number, returns its columns that are not to be copied.
        """
        old = self._part
        path = parquet.new_path(self._snapshot.partition_by, old.partition, old.sort_key, replaces=old)
        footer = copy(self._footer)
        with storage.create(storage.join(self._snapshot.root, TABLE_FOLDER, path)) as file:
            file.write(MAGIC)
            sums: list[parquet_sums.ChunkSum] = []
            footer.row_groups = [
                _append_group(file, group, self._chunks(group, new_columns(index)), sums)
                for index, group in enumerate(self._groups)
            ]
            footer.num_rows = sum(group.num_rows for group in footer.row_groups)
            tail = parquet_thrift.spell_footer(footer)
            if self._old_sums:  # otherwise they would vouch for copied statistics that nothing has checked
                file.write(parquet_sums.spell(sums, tail))
            file.write(tail)
            return Part(path, rows=footer.num_rows, size=file.tell(), partition=self._part.partition)

    def _chunks(self, group: Struct, new: pa.Table) -> Iterator[_Chunk]:
        """Yield all chunks of a row group, in the order of the schema."""
        copied = set(self._schema.names) - set(new.column_names)
        assert copied <= self.copyable, "a column that cannot be copied has no new values"
        try:
            chunks = self._copied_chunks(group, copied) if copied else {}
        except (OSError, ValueError) as error:
            raise parquet.damaged(self._path, error) from None
        if new.num_columns:
            typed = conform(new, pa.schema(map(self._schema.field, new.column_names)))
            chunks |= _new_chunks(typed, rows=group.num_rows)
        for name in self._schema.names:
            for chunk in chunks[name]:
                chunk.entry.meta_data.path_in_schema[0] = name
                yield chunk

    def _copied_chunks(self, group: Struct, names: Iterable[str]) -> dict[str, list[_Chunk]]:
        """Read and check the chunks of these columns. An object store gets one request."""
        entries = {name: group.columns[self._old[name].leaves] for name in names}
        spans = [span_of(entry) for column in entries.values() for entry in column]
        first, last = min(span.start for span in spans), max(span.stop for span in spans)
        if not len(MAGIC) <= first < last <= self._part.size:
            raise ValueError("a column lies outside it")
        data = storage.read(self._path, first, last - first)
        chunks = {name: _cut_out(column, data, first) for name, column in entries.items()}
        for entry, own in chain.from_iterable(chunks.values()):
            if self._old_sums:
                leaf = ".".join(entry.meta_data.path_in_schema)
                parquet_sums.check(own, self._old_sums[span_of(entry).start], leaf)
            else:
                _check_pages(entry, data, first)
        return chunks


def _columns(footer: Struct) -> dict[str, _Column]:
    """Find each column in a footer. Its schema is a tree, which is listed from the root, depth first."""
    elements = iter(footer.schema[1:])
    columns = {}
    first_leaf = 0
    for top in elements:
        nameless = copy(top)
        nameless.name = None
        tree = [nameless, *_descendants(top, elements)]
        leaves = slice(first_leaf, first_leaf + sum(not element.num_children for element in tree))
        columns[top.name] = _Column(leaves, layout=tree + (footer.column_orders or [])[leaves])
        first_leaf = leaves.stop
    return columns


def _descendants(parent: Struct, elements: Iterator[Struct]) -> Iterator[Struct]:
    for _ in range(parent.num_children or 0):
        child = next(elements)
        yield child
        yield from _descendants(child, elements)


def _decoded_bytes(entry: Struct) -> int:
    facts = entry.meta_data
    text = facts.size_statistics.unencoded_byte_array_data_bytes if facts.size_statistics else None
    width = _VALUE_BYTES.get(TYPE_NAMES[facts.type], _OTHER_VALUE_BYTES)
    decoded = facts.num_values * width + (text or 0)
    return int(max(decoded, facts.total_uncompressed_size))


def _check_pages(entry: Struct, data: bytes, first: int) -> None:
    """Raise ValueError unless a chunk is whole pages, with the right checksums and count of values.

    Args:
        entry: The chunk.
        data: The file's bytes, from the offset `first` on.
    """
    span, name = span_of(entry), ".".join(entry.meta_data.path_in_schema)
    position, end = span.start - first, span.stop - first
    values = 0
    while position < end:
        header, start = parquet_thrift.read_page_header(data, position)
        position = start + max(header.compressed_page_size or 0, 0)
        # A page without a checksum stays without one, so the copy claims no more than the original.
        if header.crc is not None and header.crc & _CRC_MASK != zlib.crc32(memoryview(data)[start:position]):
            raise ValueError(f"a page of {name!r} does not match its checksum")
        page = header.data_page_header or header.data_page_header_v2
        if page:
            values += page.num_values or 0
    if position != end or end > len(data) or values != entry.meta_data.num_values:
        raise ValueError(f"the pages of {name!r} are not those that its footer describes")


def _cut_out(entries: Sequence[Struct], data: bytes, first: int) -> list[_Chunk]:
    """Find chunks in `data`, which is their file from the offset `first` on."""
    view = memoryview(data)
    spans = zip(entries, map(span_of, entries), strict=True)
    return [_Chunk(entry, view[span.start - first : span.stop - first]) for entry, span in spans]


def _encoded(table: pa.Table) -> bytes:
    """Return a whole file that has these rows in one row group."""
    return bytes(parquet.encode(table, group_rows=max(len(table), 1)))


def _new_chunks(table: pa.Table, rows: int) -> dict[str, list[_Chunk]]:
    """Encode columns for a row group that has so many rows."""
    data = _encoded(table)
    footer = parquet_thrift.read_footer(data)
    (group,) = footer.row_groups
    check_count("write", expected=rows, actual=group.num_rows)
    return {name: _cut_out(group.columns[each.leaves], data, 0) for name, each in _columns(footer).items()}


def _append_group(
    file: BinaryIO, old: Struct, chunks: Iterable[_Chunk], sums: list[parquet_sums.ChunkSum]
) -> Struct:
    """Write the chunks that replace the row group `old`, and return the new one's entry for the footer.

    Their checksums are added to `sums`.
    """
    group = copy(old)
    group.columns, group.file_offset = [], file.tell()
    for entry, data in chunks:
        shift = file.tell() - span_of(entry).start
        entry.meta_data.data_page_offset += shift
        if entry.meta_data.dictionary_page_offset:
            entry.meta_data.dictionary_page_offset += shift
        entry.file_offset = 0  # which the format no longer uses
        sums.append(parquet_sums.sum_of(data, file.tell()))
        file.write(data)
        group.columns.append(entry)
    group.total_compressed_size = file.tell() - group.file_offset
    group.total_byte_size = sum(entry.meta_data.total_uncompressed_size for entry in group.columns)
    return group
