"""Finding a file's format and exact length, and refusing one that is cut short.

The decoders do not notice most cut files. They only return fewer samples.
"""

import re
from typing import NamedTuple

import numpy as np

from audiolake.audio.codecs import flac, landmarks, mp3, ogg
from audiolake.audio.decode import PADDING_FRAMES, SPHERE_HEADER_BYTES, Decoder
from audiolake.audio.sniff import OGG_FORMATS
from audiolake.base.cache import Cache
from audiolake.base.errors import AudioError
from audiolake.base.files.blob import Blob
from audiolake.base.units import END_TOLERANCE

MAX_SAMPLES = 1 << 35  # in one file, over all channels: 24 hours of 8 channels at 48 kHz
_AIFF_HEADER_BYTES = 4096  # searched for the COMM chunk
_AU_UNKNOWN_SIZE = 0xFFFFFFFF


class AudioInfo(NamedTuple):
    """What decoding a whole file gives."""

    format: str
    sample_rate: int
    channels: int
    frames: int


def probe(blob: Blob, landmark_cache: Cache | None = None) -> AudioInfo:
    """Describe a file, or raise AudioError. It is decoded only if its header cannot be trusted.

    Args:
        blob: The file.
        landmark_cache: Where that pass may leave what speeds up reading a long file's late segments.
    """
    decoder = Decoder(blob, thorough=True)
    if decoder.format in OGG_FORMATS:
        for link in decoder.links or [decoder]:
            ogg.check_last_page(link.blob)
    _check_length(decoder, decoder.frames or 0)
    frames = decoder.frames if _header_is_proven(decoder) else _count_frames(decoder, landmark_cache)
    if not frames:
        raise AudioError("the file holds no samples")
    promised = _promised_frames(decoder)
    if frames < promised:
        raise AudioError(
            f"the file is cut short or damaged: it holds {frames / decoder.rate:.2f} s "
            f"of the {promised / decoder.rate:.2f} s that its header promises"
        )
    return AudioInfo(decoder.format, decoder.rate, decoder.channels, frames)


def _header_is_proven(decoder: Decoder) -> bool:
    """Tell whether the file is known to hold the frames that its header gives, without decoding it."""
    if decoder.flac and decoder.links:
        return all(list(map(_header_is_proven, decoder.links)))  # each is checked, even after one in doubt
    if decoder.wav:
        return decoder.wav.is_plain
    if decoder.flac and decoder.native_flac:
        decoder.native_flac.check_end()
        return flac.frames_proven_intact(decoder.blob, decoder.flac)
    if decoder.flac and decoder.frames and flac.frames_proven_intact(decoder.blob, decoder.flac):
        # A file cut exactly between two FLAC frames passes the CRCs, but has no last sample.
        last_sample = np.empty((1, decoder.channels), np.float32)
        return decoder.read_into(last_sample, decoder.frames - 1) == 1
    return False


def _count_frames(decoder: Decoder, landmark_cache: Cache | None) -> int:
    may_need_landmarks = landmarks.may_be_needed(decoder.format, decoder.blob.size)
    if landmark_cache and may_need_landmarks and not decoder.xing_frames:
        frames = landmarks.count_frames(decoder.track(), landmark_cache, MAX_SAMPLES // decoder.channels)
        _check_length(decoder, frames)
        return frames
    frames = 0
    for block in decoder.blocks():
        frames += len(block)
        _check_length(decoder, frames)
    return frames


def _check_length(decoder: Decoder, frames: int) -> None:
    if frames * decoder.channels > MAX_SAMPLES:
        raise AudioError(f"the file is damaged, or has more than the limit of {MAX_SAMPLES:,} samples")


def _promised_frames(decoder: Decoder) -> int:
    """Return the fewest frames that a complete file with this header decodes to."""
    if decoder.xing_frames:
        return decoder.xing_frames - mp3.MAX_TRIMMED
    if decoder.promised_seconds:
        slack = max(END_TOLERANCE * decoder.rate, PADDING_FRAMES)
        return int(decoder.promised_seconds * decoder.rate - slack)
    present = decoder.frames or 0
    # For these three, libsndfile reports what is there and not what was promised.
    if decoder.format == "sph":
        return _sphere_frames(decoder.blob, present)
    if decoder.format == "aiff":
        return _aiff_frames(decoder.blob, present)
    if decoder.format == "au":
        return _au_frames(decoder.blob, present)
    return present


def _sphere_frames(blob: Blob, present: int) -> int:
    """A NIST SPHERE header is text, with one field to a line."""
    match = re.search(rb"sample_count -i (\d+)", blob.peek(0, SPHERE_HEADER_BYTES))
    return int(match[1]) if match else present


def _aiff_frames(blob: Blob, present: int) -> int:
    """AIFF's COMM chunk holds its name (4 bytes), its size (4), the channels (2) and the frames (4)."""
    chunk = blob.peek(0, _AIFF_HEADER_BYTES).find(b"COMM")
    return int.from_bytes(blob.peek(chunk + 10, 4)) if chunk > 0 else present


def _au_frames(blob: Blob, present: int) -> int:
    """An AU file starts with ".snd", the offset of its samples (4 bytes) and their size (4)."""
    offset = int.from_bytes(blob.peek(4, 4))
    promised_bytes = int.from_bytes(blob.peek(8, 4))
    if promised_bytes == _AU_UNKNOWN_SIZE:
        return present
    present_bytes = max(blob.size - offset, 1)
    return present * promised_bytes // present_bytes
