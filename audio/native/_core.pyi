from typing import Any

import numpy as np

# A status is one of these, or else another number, which means damaged or unreadable.
OK: int
NOT_TAKEN: int  # the header describes what the core does not decode
CUT_SHORT: int

MAX_CHANNELS: int
MAX_AXES: int  # of an array

# Whether the system has these libraries, without which no mp3 is decoded, and no Opus file is opened.
HAS_LIBMPG123: int
HAS_LIBOPUS: int

_Bytes = bytes | memoryview
# Channels, bits in a sample, and the block size, which is 0 if it varies.
_Stream = tuple[int, int, int]
# An Arrow array's offset, and its buffers of validity, of numbers or offsets, and of the items, if any.
_Field = tuple[int, Any, Any, Any]
# The rate; whether to mix to mono; and otherwise the numbers of the channels, or none for all.
_AudioWish = tuple[int, bool, bytes]
# The dtype; the time axis, or -1; and the rate, or 0.
_ArrayWish = tuple[str, int, float]
_Column = tuple[
    bool,  # whether it is audio
    dict[str, _Field],
    _Bytes,  # each row's number in the fields, as an int32; or nothing if they are 0, 1, 2, ...
    tuple[_Bytes | None, ...],  # each row's file if it was read ahead and checked; or nothing
    _AudioWish | _ArrayWish,
    np.ndarray,  # to be filled: float32 (rows, channels, frames), or rows of arrays
    bytearray,  # gets a 1 for each row that was filled
]

def fill_batch(roots: tuple[bytes, ...], columns: tuple[_Column, ...], /) -> int:
    """Fill the rows that the core takes, given each row's store. Unless this returns OK, none may be used."""

def open_flac(streaminfo: _Bytes, frames: _Bytes, /) -> tuple[int, _Stream]:
    """Judge a stream by the body of its STREAMINFO and the start of its frames, and return a status."""

def find_flac_frame(stream: _Stream, data: _Bytes, /) -> tuple[int, int] | None:
    """Return the offset and the first sample of the first intact FLAC frame in any part of a stream."""

def decode_flac(stream: _Stream, frames: _Bytes, start: int, out: np.ndarray, /) -> tuple[int, int, int]:
    """Fill float32 (frames, channels) from sample `start` on, given FLAC frames that begin no later.

    Return a status, the offset of the last FLAC frame that was begun, and the first sample not written.
    """

def flac_crc(data: _Bytes, before: int, /) -> int:
    """Return 0 at the end of intact FLAC frames. `before` is the result for the bytes before, or 0."""

def decode_pcm(data: _Bytes, encoding: int, bits: int, out: np.ndarray, /) -> None:
    """Fill a float32 array with a WAV file's samples."""

def open_mp3(data: _Bytes, frames: int, /) -> tuple[int, int, bool, int, int] | None:
    """Describe an mp3, if it is plain and has so many frames.

    Return its rate and channels, whether it has a Xing header, and the bytes of its first frame and of all.
    """

def decode_mp3(data: _Bytes, frames: int, out: np.ndarray, /) -> bool:
    """Fill float32 (frames, channels) from the start of such a file. False leaves it to the usual decoder."""

def is_quiet_enough(samples: np.ndarray, channels: int, /) -> bool:
    """Tell whether mpg123's samples are quiet enough to lie within 1e-5 of FFmpeg's."""

def open_opus(data: _Bytes, frames: int, /) -> tuple[int, int] | None:
    """Return the rate and the channels of an Ogg Opus file, if it is plain and has so many frames."""

def decode_opus(data: _Bytes, frames: int, out: np.ndarray, /) -> bool:
    """Fill float32 (frames, channels) with all of such a file. False leaves it to the usual decoder."""

def path() -> str:
    """Return "avx2" or "portable"."""

def use_path(name: str, /) -> bool:
    """Choose the path, for tests. Return False if this machine has none of that name."""
