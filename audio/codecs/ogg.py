"""Ogg pages (RFC 3533), which hold Vorbis, Opus, FLAC or Speex.

An Ogg file is a run of pages. A page starts with a header, whose numbers are little-endian:

    "OggS", version (1 byte), flags (1), position (8), serial number (4), page number (4), CRC (4),
    number of segments (1)

One byte for the size of each segment follows, and then the segments. Files that were joined end to end, or
recorded from a radio stream, are a chain: each link is a whole Ogg file.
"""

import os
import struct
import zlib
from typing import IO

from audiolake.audio.codecs import joins
from audiolake.base.errors import AudioError
from audiolake.base.files.blob import Blob

SERIAL_NUMBER = 1
TAIL_BYTES = 1 << 17  # searched for the last page, which has at most 65,307 bytes

_PAGE_START = b"OggS\0"
_FIRST_PAGE_START = b"OggS\0\2"  # with the flag that begins a stream
_HEADER_BYTES = 27
_MAX_SEGMENTS = 255
_FLAGS_AT = 5
_SERIAL_NUMBER_AT = 14
_CHECKSUM_AT = 22
_ENDS_THE_STREAM = 0b100  # a flag
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_ALL_ONES = 0xFFFFFFFF


def links(blob: Blob) -> list[Blob]:
    """Return the files that a chain was joined from, or nothing if it is no chain. This reads all of it."""
    starts = []
    end_of_previous = -1
    for start in joins.offsets_of(_FIRST_PAGE_START, blob):
        if start != end_of_previous:  # streams that play together, as in a video, begin side by side
            starts.append(start)
        end_of_previous = start + _page_size(blob.peek(start, _HEADER_BYTES + _MAX_SEGMENTS))
    return joins.split(blob, starts)


def ends_in_another_stream(blob: Blob) -> bool:
    """Tell whether the last page has another serial number than the first, as in nearly every chain."""
    tail = blob.peek(max(blob.size - TAIL_BYTES, 0), TAIL_BYTES)
    serial_number = tail.rfind(_PAGE_START) + _SERIAL_NUMBER_AT
    return tail[serial_number : serial_number + 4] != blob.peek(_SERIAL_NUMBER_AT, 4)


def check_last_page(blob: Blob) -> None:
    """Refuse a file whose last page is missing or cut. libsndfile reads such a file without complaint."""
    tail = blob.peek(max(blob.size - TAIL_BYTES, 0), TAIL_BYTES)
    start = tail.rfind(_PAGE_START)
    while start >= 0:
        if _is_whole_last_page(tail[start:]):
            return
        start = tail.rfind(_PAGE_START, 0, start)
    raise AudioError("the file is cut short: its last Ogg page is missing")


def _is_whole_last_page(page: bytes) -> bool:
    if len(page) <= _HEADER_BYTES or not page[_FLAGS_AT] & _ENDS_THE_STREAM:
        return False
    return _page_size(page) <= len(page)


def _page_size(page: bytes) -> int:
    segments = int.from_bytes(page[_HEADER_BYTES - 1 : _HEADER_BYTES])
    body = _HEADER_BYTES + segments
    return body + sum(page[_HEADER_BYTES:body])


def fix_serial_number(file: IO[bytes]) -> None:
    """Give a newly encoded Ogg file the serial number SERIAL_NUMBER, in place.

    libsndfile draws a random one, which alone keeps two encodings of the same audio from being equal.
    """
    file.seek(0)
    while header := file.read(_HEADER_BYTES):
        segment_sizes = file.read(header[-1])
        page = bytearray(header + segment_sizes + file.read(sum(segment_sizes)))
        struct.pack_into("<I", page, _SERIAL_NUMBER_AT, SERIAL_NUMBER)
        struct.pack_into("<I", page, _CHECKSUM_AT, 0)
        page[_CHECKSUM_AT : _CHECKSUM_AT + 4] = _checksum(page)
        file.seek(-len(page), os.SEEK_CUR)
        file.write(page)
    file.flush()


def _checksum(page: bytearray) -> bytes:
    """Return Ogg's CRC-32 as a page holds it. It is zlib's with the bits reversed and nothing inverted."""
    reversed_crc = zlib.crc32(page.translate(_REVERSED_BITS), _ALL_ONES) ^ _ALL_ONES
    return reversed_crc.to_bytes(4, "big").translate(_REVERSED_BITS)
