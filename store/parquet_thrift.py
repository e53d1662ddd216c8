"""A Parquet file's footer and page headers, as objects. This is the only module that knows Thrift.

The names and numbers of the fields are those of the format's `parquet.thrift`. Reading drops the fields that
are not listed here. Among them are the offsets of page indexes and Bloom filters, which a copy leaves behind.
"""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from thrift.protocol.TBase import TBase
from thrift.protocol.TCompactProtocol import TCompactProtocolAccelerated
from thrift.Thrift import TException, TType
from thrift.transport.TTransport import TMemoryBuffer

MAGIC = b"PAR1"  # at both ends of a file
LENGTH_BYTES = 4  # of the footer's length, which follows the footer
TAIL_BYTES = LENGTH_BYTES + len(MAGIC)
TYPE_NAMES = dict(
    enumerate(["BOOLEAN", "INT32", "INT64", "INT96", "FLOAT", "DOUBLE", "BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY"])
)

Struct = Any  # an object with an attribute for each field, which is None where the field is absent
Range = tuple[bytes, bytes] | None  # a chunk's least and greatest value, if the footer has them
_Kind = tuple[int, Any]  # a field's Thrift type, and what the library has to know about it

_BOOL, _I8, _I16, _I32, _I64 = (
    (kind, None) for kind in (TType.BOOL, TType.BYTE, TType.I16, TType.I32, TType.I64)
)
_BYTES = (TType.STRING, "BINARY")
_TEXT = (TType.STRING, "UTF8")


class _Struct(TBase):
    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)


def _struct(**fields: tuple[int, _Kind]) -> _Kind:
    """Declare a struct, from each field's number and kind."""
    numbered = {number: (number, kind, name, more, None) for name, (number, (kind, more)) in fields.items()}
    spec = tuple(map(numbered.get, range(max(numbered, default=-1) + 1)))
    return TType.STRUCT, [type("Struct", (_Struct,), dict.fromkeys(fields) | {"thrift_spec": spec}), spec]


def _list(item: _Kind) -> _Kind:
    return TType.LIST, (*item, False)


_EMPTY = _struct()
_TIME_UNIT = _struct(millis=(1, _EMPTY), micros=(2, _EMPTY), nanos=(3, _EMPTY))
_LOGICAL_TYPE = _struct(  # those that a table can have
    string=(1, _EMPTY),
    list=(3, _EMPTY),
    date=(6, _EMPTY),
    timestamp=(8, _struct(is_adjusted_to_utc=(1, _BOOL), unit=(2, _TIME_UNIT))),
    integer=(10, _struct(bit_width=(1, _I8), is_signed=(2, _BOOL))),
)
_SCHEMA_ELEMENT = _struct(
    type=(1, _I32),
    type_length=(2, _I32),
    repetition_type=(3, _I32),
    name=(4, _TEXT),
    num_children=(5, _I32),
    converted_type=(6, _I32),
    logical_type=(10, _LOGICAL_TYPE),
)
_STATISTICS = _struct(
    max=(1, _BYTES),
    min=(2, _BYTES),
    null_count=(3, _I64),
    max_value=(5, _BYTES),
    min_value=(6, _BYTES),
    is_max_value_exact=(7, _BOOL),
    is_min_value_exact=(8, _BOOL),
    nan_count=(9, _I64),
)
_SIZE_STATISTICS = _struct(
    unencoded_byte_array_data_bytes=(1, _I64),
    repetition_level_histogram=(2, _list(_I64)),
    definition_level_histogram=(3, _list(_I64)),
)
_COLUMN_METADATA = _struct(
    type=(1, _I32),
    encodings=(2, _list(_I32)),
    path_in_schema=(3, _list(_TEXT)),
    codec=(4, _I32),
    num_values=(5, _I64),
    total_uncompressed_size=(6, _I64),
    total_compressed_size=(7, _I64),
    data_page_offset=(9, _I64),
    dictionary_page_offset=(11, _I64),
    statistics=(12, _STATISTICS),
    encoding_stats=(13, _list(_struct(page_type=(1, _I32), encoding=(2, _I32), count=(3, _I32)))),
    size_statistics=(16, _SIZE_STATISTICS),
)
_ROW_GROUP = _struct(
    columns=(1, _list(_struct(file_offset=(2, _I64), meta_data=(3, _COLUMN_METADATA)))),
    total_byte_size=(2, _I64),
    num_rows=(3, _I64),
    file_offset=(5, _I64),
    total_compressed_size=(6, _I64),
    ordinal=(7, _I16),
)
_FOOTER = _struct(
    version=(1, _I32),
    schema=(2, _list(_SCHEMA_ELEMENT)),
    num_rows=(3, _I64),
    row_groups=(4, _list(_ROW_GROUP)),
    created_by=(6, _TEXT),
    column_orders=(7, _list(_struct(type_defined=(1, _EMPTY), ieee_754_total=(2, _EMPTY)))),
)
_CHUNK_LABEL = _struct(meta_data=(3, _struct(type=(1, _I32), path_in_schema=(3, _list(_TEXT)))))
_ONLY_LABELS = _struct(row_groups=(4, _list(_struct(columns=(1, _list(_CHUNK_LABEL))))))
_DATA_PAGE = _struct(num_values=(1, _I32))
_PAGE_HEADER = _struct(
    compressed_page_size=(3, _I32),
    crc=(4, _I32),
    data_page_header=(5, _DATA_PAGE),
    data_page_header_v2=(8, _DATA_PAGE),
)


def read_footer(data: bytes) -> Struct:
    """Return the footer of a file, given its last bytes or all of them."""
    return _read_at_end(_FOOTER, data)


def read_chunk_labels(data: bytes) -> list[list[tuple[str, str | None]]]:
    """Like `read_footer`, but quicker: return only each row group's chunks, as ("audio.size", "INT64")."""
    labels = []
    for chunks in _chunks_by_group(_read_at_end(_ONLY_LABELS, data)):
        labels.append([(".".join(each.path_in_schema or ()), TYPE_NAMES.get(each.type)) for each in chunks])
    return labels


def read_ranges(data: bytes, column: str) -> list[Range]:
    """Return the range of a text column in each row group, given a file's last bytes."""
    ranges: list[Range] = []
    for chunks in _chunks_by_group(read_footer(data)):
        found = next((each.statistics for each in chunks if each.path_in_schema == [column]), None)
        has_both = found and found.min_value is not None and found.max_value is not None
        ranges.append((found.min_value, found.max_value) if found and has_both else None)
    return ranges


def _chunks_by_group(footer: Struct) -> Iterator[list[Struct]]:
    """Yield the metadata of each row group's chunks. Damage can hide any field, so none is relied on."""
    for group in footer.row_groups or ():
        yield [entry.meta_data for entry in group.columns or () if entry.meta_data]


def span_of(entry: Struct) -> range:
    """Return where a chunk's bytes lie in its file, given its entry in the footer."""
    facts = entry.meta_data
    start = facts.dictionary_page_offset or facts.data_page_offset
    return range(start, start + facts.total_compressed_size)


def tail_size(data: bytes | memoryview) -> int:
    """Return how many bytes a file has from its footer's start on, given its last bytes."""
    return int.from_bytes(data[-TAIL_BYTES : -len(MAGIC)], "little") + TAIL_BYTES


def spell_footer(footer: Struct) -> bytes:
    """Return the bytes that end a file."""
    buffer = TMemoryBuffer()
    footer.write(TCompactProtocolAccelerated(buffer))
    data = bytes(buffer.getvalue())
    return data + len(data).to_bytes(LENGTH_BYTES, "little") + MAGIC


def read_page_header(data: bytes, offset: int) -> tuple[Struct, int]:
    """Return the header at `offset`, and where its page's bytes start."""
    return _read(_PAGE_HEADER, data, offset)


def _read_at_end(kind: _Kind, data: bytes) -> Struct:
    struct, _ = _read(kind, data, len(data) - tail_size(data))
    return struct


def _read(kind: _Kind, data: bytes, offset: int) -> tuple[Struct, int]:
    """Return the struct at `offset`, and where it ends. Raise ArrowInvalid if there is none."""
    _, (make, _) = kind
    struct, buffer = make(), TMemoryBuffer(data, offset)
    # The limits keep a damaged length from taking all the memory.
    limits = {"string_length_limit": len(data), "container_length_limit": len(data)}
    try:
        struct.read(TCompactProtocolAccelerated(buffer, **limits))
    except (TException, EOFError, OverflowError, TypeError, KeyError, RecursionError) as error:
        raise pa.ArrowInvalid(f"its metadata is garbled: {error}") from None
    return struct, buffer.cstringio_buf.tell()
