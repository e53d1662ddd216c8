"""Hands a batch's audio and array columns to the native core, which fills their rows in one call.

Beside a busy Python thread, each call that gives up the GIL waits milliseconds to get it back. So Arrow's
columns are passed as their bare buffers, and nothing but resampling computes with numpy.
"""

import os
from array import array
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from audiolake.audio import native
from audiolake.audio.resample import resample_padded
from audiolake.base.arrow import fields_of
from audiolake.base.errors import AudioError
from audiolake.base.files.blob import Bytes
from audiolake.loaders.delivery.gather import RawBatch
from audiolake.store.arrays import Layout
from audiolake.store.clips import Channels
from audiolake.store.schema import ARRAY, AUDIO

Fields = Mapping[str, pa.Array]
STAGED_SAMPLES = 1 << 20  # that are decoded at a time before they are resampled, unless one row has more
MAX_STAGED_ROWS = 16  # each costs the resampler buffers of its own
MIN_FILL = 0.9  # of a staged row's width, since its padding is resampled too


class AudioLayout(NamedTuple):
    """What the rows of an audio column are to become."""

    rate: int
    channels: Channels
    resamples: bool = False  # whether a row of another rate is converted, rather than refused


class PaddedColumn(NamedTuple):
    """A column of a batch, before its rows are filled."""

    pointers: pa.StructArray
    fields: Fields  # of `pointers`
    layout: AudioLayout | Layout
    values: np.ndarray  # not cleared
    lengths: list[int]


class _Request(NamedTuple):
    """A column as the core takes it. `_core.pyi` describes the parts."""

    is_audio: bool
    fields: dict[str, Any]
    numbers: bytes
    held: tuple[Bytes | None, ...]
    wish: Any
    padded: np.ndarray
    is_filled: bytearray


def pointer_fields(column: pa.StructArray) -> Fields:
    """Like `fields_of`, but it keeps the GIL unless a row is null."""
    if column.null_count:
        return fields_of(column)
    return {name: column.field(index) for index, name in enumerate(column.type.names)}


def fill(raw: RawBatch, roots: Sequence[str], columns: Mapping[str, PaddedColumn]) -> dict[str, list[int]]:
    """Fill the rows that the core takes, and return each column's other rows. Damage raises AudioError.

    Args:
        raw: The batch.
        roots: Each source's store.
        columns: By name.
    """
    is_filled = {name: bytearray(len(raw.rows)) for name in columns}
    taken = {name: column for name, column in columns.items() if _is_taken(column)}
    if taken:
        sources = raw.sources.tolist()
        encoded_roots = {source: os.fsencode(roots[source]) for source in set(sources)}
        row_roots = tuple(map(encoded_roots.__getitem__, sources))
        requests = {name: _request(raw, roots, column, is_filled[name]) for name, column in taken.items()}
        _call_core(row_roots, *requests.values())
        for name, column in taken.items():
            if 0 in is_filled[name] and isinstance(column.layout, AudioLayout) and column.layout.resamples:
                _fill_resampled(row_roots, requests[name], column)
    return {
        name: [row for row, flag in enumerate(flags) if not flag] if 0 in flags else []
        for name, flags in is_filled.items()
    }


def _request(raw: RawBatch, roots: Sequence[str], column: PaddedColumn, is_filled: bytearray) -> _Request:
    layout, values = column.layout, column.values
    fields = {name: _buffers(field) for name, field in column.fields.items()}
    held = _held_files(raw, roots, column.fields)
    if isinstance(layout, Layout):
        time_axis = -1 if layout.time_axis is None else layout.time_axis
        wish: Any = (layout.dtype, time_axis, layout.rate or 0)
    else:
        wish = (layout.rate, layout.channels == "mono", bytes(_listed(layout.channels)))
        values = values if values.ndim == 3 else values[:, None]
    is_audio = isinstance(layout, AudioLayout)
    return _Request(is_audio, fields, numbers=b"", held=held, wish=wish, padded=values, is_filled=is_filled)


def _call_core(row_roots: tuple[bytes, ...], *requests: _Request) -> None:
    if native.core.fill_batch(row_roots, requests) != native.core.OK:
        raise AudioError("a file of the batch is missing or damaged")


def _fill_resampled(row_roots: tuple[bytes, ...], request: _Request, column: PaddedColumn) -> None:
    """Have the core decode the rows of other rates, a few at a time, and resample them into their places."""
    target_rate, *choice_of_channels = request.wish
    rates, counts = column.fields["sample_rate"].to_pylist(), column.fields["frames"].to_pylist()
    left = [row for row, flag in enumerate(request.is_filled) if not flag and rates[row] != target_rate]
    channels = request.padded.shape[1]
    stage = np.empty(max([STAGED_SAMPLES, *(channels * counts[row] for row in left)]), np.float32)
    for rows in _alike_rows(left, rates, counts, STAGED_SAMPLES // channels):
        rate, width = rates[rows[0]], counts[rows[0]]
        staged = request._replace(
            numbers=array("i", rows).tobytes(),
            held=request.held and tuple(request.held[row] for row in rows),
            wish=(rate, *choice_of_channels),
            padded=stage[: len(rows) * channels * width].reshape(len(rows), channels, width),
            is_filled=bytearray(len(rows)),
        )
        _call_core(tuple(row_roots[row] for row in rows), staged)
        done = list(compress(rows, staged.is_filled))
        samples = staged.padded if done == rows else staged.padded[np.flatnonzero(staged.is_filled)]
        resampled = resample_padded(samples, [counts[row] for row in done], rate, target_rate)
        for row, clip in zip(done, resampled, strict=True):
            request.padded[row, :, : clip.shape[1]] = clip
            request.padded[row, :, clip.shape[1] :] = 0
            request.is_filled[row] = True


def _alike_rows(rows: list[int], rates: list[int], counts: list[int], room: int) -> Iterator[list[int]]:
    """Yield groups of one rate and much the same length, longest first, that fit in `room` frames if padded.

    >>> list(_alike_rows([0, 1, 2, 3, 4], [8, 8, 8, 8, 9], [99, 100, 100, 50, 100], room=200))
    [[1, 2], [0], [3], [4]]
    """
    group: list[int] = []
    for row in sorted(rows, key=lambda row: (rates[row], -counts[row])):
        if group:
            rate, width = rates[group[0]], counts[group[0]]
            is_full = len(group) >= min(room // width, MAX_STAGED_ROWS)
            if is_full or rates[row] != rate or counts[row] < MIN_FILL * width:
                yield group
                group = []
        group.append(row)
    if group:
        yield group


def _is_taken(column: PaddedColumn) -> bool:
    if native.core is None:
        return False
    if isinstance(column.layout, Layout):
        return bool(column.pointers.type == ARRAY) and len(column.layout.shape) <= native.core.MAX_AXES
    listed = _listed(column.layout.channels)
    return bool(column.pointers.type == AUDIO) and max([len(listed), *listed]) <= native.core.MAX_CHANNELS


def _listed(channels: Channels) -> Sequence[int]:
    """Return the numbers of the channels that were asked for: none for "mono" and "all"."""
    if isinstance(channels, str):
        return []
    return [channels] if isinstance(channels, int) else channels


def _buffers(field: pa.Array) -> tuple[int, Any, Any, Any]:
    validity, numbers, *more = field.buffers()
    items = more[-1] if more else None
    if items is not None and isinstance(field, pa.ListArray):  # its items may be a slice too
        items = items[field.values.offset * field.type.value_type.byte_width :]
    return field.offset, validity, numbers, items


def _held_files(raw: RawBatch, roots: Sequence[str], fields: Fields) -> tuple[Bytes | None, ...]:
    """Return each row's file if it was read ahead, or nothing if none was."""
    if not raw.blobs:
        return ()
    places = zip(raw.sources.tolist(), fields["path"].to_pylist(), fields["offset"].to_pylist(), strict=True)
    blobs = (path and raw.fetched(roots[source], path, at) for source, path, at in places)
    return tuple(blob.whole() if blob else None for blob in blobs)
