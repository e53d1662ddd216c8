"""Decoding a whole short Opus file with the system's libopus, in one call of the native core.

libsndfile defines the samples, but the libopus inside soundfile's wheels takes several times as long. Only
plain files come here: one stream of one or two channels, whose pages are all there and intact.
"""

from typing import NamedTuple

import numpy as np

from audiolake.audio.native import core
from audiolake.base.files.blob import Blob, Bytes


class PlainOpus(NamedTuple):
    data: Bytes
    frames: int
    rate: int
    channels: int


def prepare(blob: Blob, frames: int) -> PlainOpus | None:
    """Describe a file that is said to have so many frames. None if it is not plain, or without libopus."""
    if core is None:
        return None
    data = blob.whole()
    described = core.open_opus(data, frames)
    return PlainOpus(data, frames, *described) if described else None


def read_into(plain: PlainOpus, out: np.ndarray) -> bool:
    """Fill float32 (frames, channels) with the whole file. If that fails, libsndfile must judge."""
    return core.decode_opus(plain.data, plain.frames, out)
