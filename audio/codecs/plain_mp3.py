"""Decoding a short mp3 in one call of mpg123: the system's if there is one, else that in libsndfile.

FFmpeg defines the samples of a file without a Xing header, such as Common Voice's. But PyAV hands them over
an MPEG frame at a time, and mpg123 takes half as long. It reports no damage, though, and differs on rare
features. So it gets only plain files: nothing but whole layer III frames of one kind, in which the native
core finds nothing that FFmpeg would refuse.
"""

from typing import NamedTuple

import numpy as np

from audiolake.audio.codecs import mp3, sound_files
from audiolake.audio.native import core
from audiolake.base.files.blob import Blob, Bytes


class PlainMp3(NamedTuple):
    data: Bytes  # its MPEG frames
    first_size: int  # the bytes of the first of them
    rate: int
    channels: int
    frames: int  # samples in each channel
    has_xing: bool


def prepare(blob: Blob, offset: int, frames: int) -> PlainMp3 | None:
    """Describe an mp3 in memory. None if it is not plain, or if there is no faster way to read it.

    Args:
        blob: The file.
        offset: Where its first MPEG frame starts.
        frames: How many samples in each channel it is said to have.
    """
    data = blob.read(offset, blob.size)
    described = core and core.open_mp3(data, frames)
    if not described:
        return None
    rate, channels, has_xing, first_size, size = described
    if has_xing and not core.HAS_LIBMPG123:
        return None
    return PlainMp3(data[:size], first_size, rate, channels, frames, has_xing)


def read_into(plain: PlainMp3, start: int, out: np.ndarray) -> bool:
    """Fill float32 (frames, channels) from frame `start`. If that fails, the usual decoder must judge."""
    end = start + len(out)
    if end > plain.frames or (start and plain.has_xing):  # which `mp3.excerpt` reaches sooner
        return False
    samples = np.empty((end, plain.channels), np.float32) if start else out
    if not _decode(plain, samples):
        return False
    if start:
        out[:] = samples[start:]
    return True


def _decode(plain: PlainMp3, out: np.ndarray) -> bool:
    """Fill an array with the file's first frames. Return False if there are too few, or they are too loud."""
    if core.HAS_LIBMPG123:
        return core.decode_mp3(plain.data, plain.frames, out)
    # libsndfile stops at a length that it guesses from the sizes of the file and of its first MPEG frame.
    count = plain.frames // mp3.version_of(bytes(plain.data[:2])).frame_samples
    padded = bytes(plain.data).ljust((count + 1) * (plain.first_size + 1), b"\0")
    with sound_files.opened(Blob(padded), "mp3", copied=True) as file:
        return len(file.read(out=out)) == len(out) and core.is_quiet_enough(out, plain.channels)
