"""Taking Arrow's lists and structs apart, building them, and casting without losing a value."""

import json
import logging

import pyarrow as pa

from audiolake.base.lazy import pc
from audiolake.base.vectors import lists_of

logger = logging.getLogger("audiolake")


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def as_array(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return one contiguous array, copying only if there are several chunks."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def struct_of(
    kind: pa.StructType, count: int, mask: pa.Array = None, /, **fields: pa.Array
) -> pa.StructArray:
    """Build an array of structs from some of their fields.

    Args:
        kind: The structs' type.
        count: How many there are.
        mask: True for each struct that is null.
        **fields: Values by field name, which are cast to `kind`. The fields left out are null.

    >>> struct_of(pa.struct({"a": pa.int8(), "b": pa.string()}), 1, a=pa.array([5])).to_pylist()
    [{'a': 5, 'b': None}]
    """
    return _struct(kind, count, mask, fields)


def _struct(kind: pa.StructType, count: int, mask: pa.Array, fields: dict[str, pa.Array]) -> pa.StructArray:
    arrays = [
        cast(fields[field.name], field.type) if field.name in fields else pa.nulls(count, field.type)
        for field in kind
    ]
    return pa.StructArray.from_arrays(arrays, fields=list(kind), mask=mask)


def fields_of(array: pa.Array | pa.ChunkedArray) -> dict[str, pa.Array]:
    """Return a struct array's fields by name; nothing for any other array."""
    if not pa.types.is_struct(array.type):
        return {}
    return dict(zip(array.type.names, as_array(array).flatten(), strict=True))


def with_list_values(lists: pa.Array, values: pa.Array) -> pa.ListArray:
    """Return lists shaped like `lists` that hold `values` in place of `lists.flatten()`."""
    ends = pc.cumulative_sum(pc.list_value_length(lists).fill_null(0)).cast(pa.int32())
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    return pa.ListArray.from_arrays(offsets, values, mask=lists.is_null() if lists.null_count else None)


def cast(array: pa.Array | pa.ChunkedArray, kind: pa.DataType) -> pa.Array:
    """Cast to a type that the store's `unify` or `storable` gave, where Arrow's own cast fails or is inexact.

    Structs gain null fields, durations become seconds, and lists and structs become text as JSON:

    >>> cast(pa.array([[1, 2], None]), pa.string()).to_pylist()
    ['[1, 2]', None]
    """
    array = as_array(array)
    if array.type == kind:
        return array
    if array.null_count == len(array) or pa.types.is_null(kind) or array.type == pa.struct([]):
        return pa.nulls(len(array), kind)
    if pa.types.is_dictionary(array.type):
        return cast(array.dictionary, kind).take(array.indices)
    if pa.types.is_map(array.type):
        array = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
    if pa.types.is_struct(kind) and pa.types.is_struct(array.type):
        return _struct(kind, len(array), array.is_null(), fields_of(array))
    if is_list(kind) and is_list(array.type):
        return with_list_values(array, cast(array.flatten(), kind.value_type))
    if kind == pa.list_(pa.int32()) and pa.types.is_integer(array.type):  # one channel for a list of them
        return _to_lists_of_one(array.cast(kind.value_type))
    if pa.types.is_nested(array.type) and pa.types.is_string(kind):
        return _to_json(array)
    if pa.types.is_duration(array.type):
        nanoseconds = array.cast(pa.duration("ns")).cast(pa.int64())
        return pc.divide(nanoseconds.cast(kind, safe=False), 1e9)
    if pa.types.is_decimal(array.type) and pa.types.is_floating(kind):
        return array.cast(pa.string()).cast(kind)  # Arrow's own cast makes 1.15 into 1.1500000000000001
    if pa.types.is_timestamp(kind) and pa.types.is_timestamp(array.type) and array.type.unit == "ns":
        return _to_microseconds(array, kind)
    return array.cast(kind)


def _to_lists_of_one(array: pa.Array) -> pa.ListArray:
    """A null becomes a null list with no items, since the Parquet writer refuses one that has any."""
    lengths = array.is_valid().cast(pa.int32()).to_numpy()
    return lists_of(lengths, array.drop_null(), mask=array.is_null())


def _to_json(array: pa.Array) -> pa.Array:
    texts = [
        None if value is None else json.dumps(value, ensure_ascii=False, default=str)
        for value in array.to_pylist()
    ]
    return pa.array(texts, pa.string())


def _to_microseconds(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if pc.max(pc.nanosecond(array.cast(pa.timestamp("ns")))).as_py():
        logger.warning("Timestamps are stored to the microsecond. To keep nanoseconds, give whole numbers.")
    return array.cast(kind, safe=False)
