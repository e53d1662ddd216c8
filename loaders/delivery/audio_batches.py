"""Audio columns in a batch: each clip is decoded straight into its padded row."""

import numpy as np
import pyarrow as pa

from audiolake.audio.resample import resampled_length
from audiolake.base.arrow import fields_of
from audiolake.loaders.delivery import crops, padding
from audiolake.loaders.delivery.native_batches import AudioLayout, Fields, PaddedColumn, pointer_fields
from audiolake.store import clips
from audiolake.store.clips import Audio, Clip
from audiolake.store.schema import AUDIO


def to_dicts(column: pa.Array) -> list[Audio | None]:
    """Return an audio column's rows. Going field by field is much faster than `to_pylist` on the struct."""
    keys = AUDIO.names
    path = keys.index("path")
    rows = zip(*(field.to_pylist() for field in fields_of(column).values()), strict=True)
    return [None if row[path] is None else dict(zip(keys, row, strict=True)) for row in rows]


def allocate(pointers: pa.StructArray, layout: AudioLayout) -> PaddedColumn | None:
    """Make room for a batch's clips. Return None if the table does not know the length of one."""
    fields = pointer_fields(pointers)
    lengths = _lengths(fields, layout.rate)
    if lengths is None:
        return None
    channel_axis = crops.no_samples(layout.channels).shape[:-1]
    if layout.channels == "all":
        counts = zip(fields["channel"].to_pylist(), fields["channels"].to_pylist(), strict=True)
        channel_axis = (max(len(picked or ()) or in_file or 1 for picked, in_file in counts),)
    values = padding.buffer((len(lengths), *channel_axis, max(lengths)))
    return PaddedColumn(pointers, fields, layout, values, lengths)


def _lengths(fields: Fields, rate: int) -> list[int] | None:
    counts, rates = fields["frames"].to_pylist(), fields["sample_rate"].to_pylist()
    if not fields["path"].null_count and all(counts) and rates.count(rate) == len(rates):
        return counts
    lengths = []
    for path, frames, own_rate in zip(fields["path"].to_pylist(), counts, rates, strict=True):
        if path is not None and not (frames and own_rate):
            return None
        lengths.append(0 if path is None else resampled_length(frames, own_rate, rate))
    return lengths


def put(row: np.ndarray, length: int, clip: Clip, layout: AudioLayout) -> bool:
    """Decode a clip into its padded row.

    Return False if it has more channels than the table says, which happens after an ingest without probing.
    """
    rate, channels = layout.rate, layout.channels
    if channels == "all":
        if clip.channels > len(row):
            return False
        row[: clip.channels, :length] = crops.read(clip, rate, channels).T
        row[clip.channels :] = 0
    elif clips.has_channel_axis(channels):
        row[:, :length] = crops.read(clip, rate, channels).T
    elif clip.rate == rate and clip.channels == 1 and channels in ("mono", 0):
        target = row[:length, None]
        samples = clip.read(out=target)
        if samples is not target:  # not every codec can write in place
            target[:] = samples
    else:
        row[:length] = crops.read(clip, rate, channels)
    row[..., length:] = 0
    return True
