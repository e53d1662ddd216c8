"""Lhotse's JSON for cuts, recordings and supervisions, built a column at a time.

An Arrow column has one type. Lhotse has a `channel` that is a number or a list, alignment items that are
lists of mixed types, and no nulls. So these are written under placeholder keys, and the text is then
rewritten.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from audiolake.base.arrow import fields_of, is_list, struct_of
from audiolake.base.vectors import indices_within_runs, lengths, lists_of, parent_indices
from audiolake.formats.writers.serialize import table_lines
from audiolake.store.schema import SUPERVISION, TEXT_COLUMNS

Columns = dict[str, pa.Array]
# The columns and fields that have a place of their own. All others go under `custom`.
_CUT_COLUMNS = ("id", "duration", "supervisions", "recording_id")
_SUPERVISION_FIELDS = ("id", "start", "duration", "channel", "alignments", "gender", "custom", *TEXT_COLUMNS)
# Patterns and their replacements. They match only keys, since a quote inside text is escaped, and a quote
# after text is followed by one of `,:]}`.
_ONE_CHANNEL_TO_NUMBER = [(r'"__(channels?)":\[(\d+)\]', '"${1}":${2}'), ('"__(channels?)":', '"${1}":')]
_ITEM_TO_LIST = [(r'\{"__0":', "["), (r',"__[12]":', ","), (r',"__3":([^}]*)\}', ",${1}]")]
_NULL_TO_NOTHING = [(r',"[^"\\,:\]}][^"\\]*":null', ""), (r'\{"[^"\\,:\]}][^"\\]*":null,?', "{")]


def recordings(ids: pa.Array, spans: Columns, source_type: str) -> pa.Array:
    """Return a Lhotse recording for each row, or null where it has no audio.

    Args:
        ids: The recordings' ids.
        spans: The fields of each row's `FileSpan`.
        source_type: Lhotse's word for where the audio is: "file" or "shar". A remote file is a "url".
    """
    channels = _all_channels(spans)
    paths = spans["path"].fill_null("")
    source = {
        "type": pc.if_else(pc.match_substring_regex(paths, r"^\w+://"), "url", source_type),
        "channels": channels,
        "source": paths,
    }
    fields = {
        "id": ids,
        "sources": _lists_of_one(_objects(source)),
        "sampling_rate": spans["rate"],
        "num_samples": spans["total_frames"],
        "duration": pc.divide(spans["total_frames"].cast(pa.float64()), spans["rate"]),
        "channel_ids": channels,
    }
    return _objects(fields, is_null=spans["path"].is_null())


def cut_lines(
    labels: Columns, spans: Columns, recording: pa.Array, other_recordings: Columns, arrays: Columns
) -> bytes:
    """Return a line of JSON for each row's cut.

    Args:
        labels: The columns that are not audio.
        spans: The fields of each row's `FileSpan`.
        recording: The recordings of the column `audio`.
        other_recordings: The recordings of the other audio columns, by name.
        arrays: The manifests of the array columns, by name.
    """
    channels = cut_channels(spans)
    supervisions = _given_or_default_supervisions(labels, spans["duration"])
    recording_ids = pc.coalesce(fields_of(recording).get("id", labels["id"]), labels["id"])
    custom = _custom_fields(labels, supervisions, other_recordings) | arrays
    features = None
    if "features" in arrays:
        custom.pop("features_type", None)
        fields = fields_of(custom.pop("features")) | {"recording_id": recording_ids, "__channels": channels}
        features = _objects(fields, is_null=arrays["features"].is_null())
    cuts = {
        "id": labels["id"],
        "start": spans["start"],
        "duration": spans["duration"],
        **_channel_field(channels),
        "supervisions": _lhotse_supervisions(supervisions, labels, spans["start"], recording_ids, channels),
        "recording": recording,
        "features": features,
        "custom": _objects(custom),
        "type": pc.if_else(lengths(channels) > 1, "MultiCut", "MonoCut"),
    }
    return _lines(_objects(cuts))


def cut_channels(spans: Columns) -> pa.Array:
    """Return the list of each cut's channels."""
    return pc.coalesce(spans["channel"], _all_channels(spans))


def _custom_fields(labels: Columns, supervisions: pa.Array, other_recordings: Columns) -> Columns:
    custom = {name: values for name, values in labels.items() if name not in _CUT_COLUMNS}
    for name in _text_columns(labels):  # a cut with one supervision has these in that supervision
        custom[name] = pc.if_else(lengths(supervisions) > 1, custom[name], None)
    for name, recording in other_recordings.items():
        custom[name] = recording
        custom[f"{name}_unaligned"] = pc.if_else(recording.is_valid(), True, None)
    return custom


def _text_columns(labels: Columns) -> list[str]:
    return [name for name in TEXT_COLUMNS if name in labels]


def _given_or_default_supervisions(labels: Columns, duration: pa.Array) -> pa.Array:
    """Return the rows' supervisions. A row that has labels but no supervision gets one that spans it."""
    count = len(duration)
    given = labels.get("supervisions")
    if given is None or not pa.types.is_list(given.type) or "alignments" not in fields_of(given.flatten()):
        given = pa.nulls(count, pa.list_(SUPERVISION))
    has_labels = np.zeros(count, bool)
    for name in _text_columns(labels):
        has_labels |= np.asarray(labels[name].is_valid())
    needs_default = has_labels & (lengths(given) == 0)
    if not needs_default.any():
        return given
    default = struct_of(
        given.type.value_type, count, id=labels["id"], start=pa.repeat(0.0, count), duration=duration
    )
    return pc.if_else(needs_default, _lists_of_one(default), given)


def _lhotse_supervisions(
    supervisions: pa.Array, labels: Columns, cut_starts: pa.Array, recording_ids: pa.Array, channels: pa.Array
) -> pa.Array:
    """Convert each row's list of supervisions. Every argument has one value for each row."""
    counts = lengths(supervisions)
    rows = parent_indices(supervisions)  # the row of each supervision
    given = fields_of(supervisions.flatten())
    for name in _text_columns(labels):  # people correct the row's columns, so those win
        given[name] = pc.if_else(counts[rows] == 1, labels[name].take(rows), given[name])
    if given["id"].null_count:
        numbers = pa.array(indices_within_runs(counts)).cast(pa.string())
        default_ids = pc.binary_join_element_wise(labels["id"].take(rows), numbers, "-")
        given["id"] = pc.coalesce(given["id"], default_ids)
    channels = channels.take(rows)
    picks_channels = (lengths(channels) > 1) & (lengths(given["channel"]) > 0)
    if picks_channels.any():
        channels = pc.if_else(picks_channels, given["channel"], channels)
    custom = {name: values for name, values in given.items() if name not in _SUPERVISION_FIELDS}
    fields = {
        "id": given["id"],
        "recording_id": recording_ids.take(rows),
        "start": given["start"],
        "duration": given["duration"],
        **_channel_field(channels),
        **{name: given.get(name) for name in (*TEXT_COLUMNS, "gender")},
        "custom": _objects(custom | fields_of(given.get("custom", pa.nulls(0)))),
        "alignment": _alignments(given["alignments"], cut_starts.take(rows)),
    }
    no_supervisions = pa.array([], pa.int8())
    return lists_of(counts, _objects(fields) or no_supervisions)


def _alignments(lists: pa.Array, cut_starts: pa.Array) -> pa.Array | None:
    """Convert each supervision's alignments. Lhotse has a list for each kind, timed from the recording."""
    given = fields_of(lists.flatten())
    supervisions = parent_indices(lists)  # the supervision of each item
    starts = pc.round(pc.add(given["start"], cut_starts.take(supervisions)), ndigits=9)
    items = pa.StructArray.from_arrays(
        [given["symbol"], starts, given["duration"], given["score"]], ["__0", "__1", "__2", "__3"]
    )
    by_kind = {}
    for kind in given["kind"].drop_null().unique().to_pylist():
        is_kind = np.asarray(pc.equal(given["kind"], kind).fill_null(False))
        counts = np.bincount(supervisions[is_kind], minlength=len(lists))
        by_kind[kind] = lists_of(counts, items.filter(is_kind), pa.array(counts == 0))
    return _objects(by_kind, is_null=pa.array(lengths(lists) == 0))


def _objects(fields: Mapping[str, pa.Array | None], is_null: pa.Array = None) -> pa.Array | None:
    """Make a struct of the fields that hold any value, or return None if none does."""
    filled = {
        name: values
        for name, values in fields.items()
        if values is not None and values.null_count < len(values)
    }
    if not filled:
        return None
    return pa.StructArray.from_arrays(list(filled.values()), list(filled), mask=is_null)


def _lists_of_one(values: pa.Array) -> pa.Array:
    return lists_of(np.ones(len(values), int), values)


def _channel_field(channels: pa.Array) -> Columns:
    if (lengths(channels) == 1).all():
        return {"channel": channels.flatten()}
    return {"__channel": channels}


def _all_channels(spans: Columns) -> pa.Array:
    """Return [0, 1, ...] for the channels of each row's file."""
    counts = spans["channels"].fill_null(0).to_numpy()
    return lists_of(counts, pa.array(indices_within_runs(counts), pa.int32()))


def _lines(cuts: pa.StructArray) -> bytes:
    """Write the cuts as JSON, and rewrite what needs it. Their arrays tell that faster than their text."""
    import polars as pl

    lines = table_lines(pa.Table.from_struct_array(cuts))
    fields = list(_nested_fields("", cuts))
    names = {name for name, _ in fields}
    rewrites = []
    if names & {"__channel", "__channels"}:
        rewrites += _ONE_CHANNEL_TO_NUMBER
    if "__0" in names:
        rewrites += _ITEM_TO_LIST
    if any(_has_json_null(values) for _, values in fields):
        rewrites += _NULL_TO_NOTHING
    if not rewrites:
        return lines
    # Polars replaces much faster than `re` does, and leaves the GIL to other threads.
    offsets = pa.py_buffer(np.array([0, len(lines)], np.int64))
    text = pl.Series(pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(lines)]))
    for pattern, replacement in rewrites:
        text = text.str.replace_all(pattern, replacement)
    return bytes(text.cast(pl.Binary)[0])


def _nested_fields(name: str, values: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """Yield an array and all arrays inside it, at any depth, each with its field's name."""
    yield name, values
    inner = {name: values.values} if is_list(values.type) else fields_of(values)
    for inner_name, inner_values in inner.items():
        yield from _nested_fields(inner_name, inner_values)


def _has_json_null(values: pa.Array) -> bool:
    """Tell whether any value is written as null, which NaN and infinity are too."""
    if values.null_count:
        return True
    return bool(pa.types.is_floating(values.type) and not np.isfinite(values.to_numpy()).all())
