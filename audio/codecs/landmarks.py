"""Reaching a late sample of a WebM file, or of an mp3 without a Xing header, without decoding up to it.

Their timestamps are rounded, guessed or have gaps, so only counting tells where a sample is. One pass counts,
and caches landmarks: packets, each with its first frame and a checksum of its samples. That is the ingest's
pass on the machine that made the store, and the first late read on any other.

A decoder that starts in the middle needs some packets before it gives the right samples, and speech in Opus
can need seconds. So a read starts before a landmark, and goes on only if it gets that landmark's very bits.
Otherwise it starts again from further back, and in the end from the beginning.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, takewhile

import numpy as np
import xxhash

from audiolake.audio.codecs import joins, mp3
from audiolake.audio.codecs.containers import Packets, Sound, Track, to_float
from audiolake.base.cache import Cache
from audiolake.base.errors import AudioError
from audiolake.base.files.blob import Blob, Bytes
from audiolake.base.hashing import digest

MIN_START = 30  # seconds: an earlier start is reached by decoding, so short clips add nothing to the cache
SPACING = 0.2  # seconds between landmarks
FIRST_LEAD = 3  # how many landmarks back the first try starts
LEAD_GROWTH = 4  # each further try starts this many times as far back
MIN_BYTES = 256 << 10  # an ingest leaves no landmarks for a smaller file
INGEST_SHARE = 20  # an ingest's landmarks may take one part in so many of the cache's size

_FORMATS = ("webm", "mp3")
# Decoders whose state follows from the last packets. AAC's does not: its noise generator never resets.
_FORGETFUL_CODECS = {"mp3float", "opus", "vorbis", "flac"}
_LANDMARK = np.dtype(
    [
        ("frame", np.int64),  # the first of the packet's samples
        ("byte", np.int64),  # where the packet is in the file
        ("checksum", np.uint64),
        ("entry", np.int64),  # where a demuxer can start, to come to the packet
    ]
)
# WebM keeps its packets in clusters. One starts with its ID, its size, and a timestamp or a CRC.
_CLUSTER = rb"(?s)\x1f\x43\xb6\x75.{1,8}[\xe7\xbf]"
_VOID = b"\xec\x01"  # starts an element that demuxers pass over. Its size follows, in 7 bytes.
_VOID_HEADER_BYTES = 9


def would_help(format: str, seconds: float) -> bool:
    """Tell whether `blocks` is worth calling for a read that starts so many seconds into a file."""
    return format in _FORMATS and seconds > MIN_START


def ingest_cache() -> Cache:
    """Return the cache of the landmarks that ingests leave. It is apart, so that they crowd out nothing."""
    return Cache("landmarks", Cache().limit // INGEST_SHARE)


def may_be_needed(format: str, size: int) -> bool:
    """Tell whether a file of so many bytes is worth `count_frames`."""
    return format in _FORMATS and size >= MIN_BYTES


def count_frames(track: Track, cache: Cache, limit: int) -> int:
    """Return a track's length, or a count past `limit`. A long one's landmarks are left in `cache`."""
    landmarks, frames = _find_landmarks(track, end=limit + 1)
    if track.codec in _FORGETFUL_CODECS and 2 * MIN_START * track.rate < frames <= limit:
        cache.put_checked(_ingest_entry_name(track.blob.size, track.blob.checksum()), landmarks.tobytes())
    return frames


def blocks(track: Track, start: int, frames: int) -> Iterator[np.ndarray]:
    """Yield what `track.blocks(start, frames)` does, to within 1e-5."""
    if track.codec not in _FORGETFUL_CODECS:
        return track.blocks(start, frames)
    try:
        landmarks = _landmarks(track, start)
    except AudioError:  # the damage may lie after the frames that are wanted
        return track.blocks(start, frames)
    last = int(np.searchsorted(landmarks["frame"], start, "right")) - 1
    lead = FIRST_LEAD
    while lead < last:
        with suppress(AudioError):  # if the file is at fault, the pass from its beginning says so
            resumed, shift = _entered_at(track, landmarks["entry"][0], landmarks["entry"][last - lead])
            packets = resumed.packets(first_byte=int(landmarks["byte"][last - lead]) - shift)
            sounds = _sounds_from(packets, int(landmarks["byte"][last]) - shift, landmarks["checksum"][last])
            if sounds is not None:
                return resumed.gather(sounds, start - int(landmarks["frame"][last]), frames)
        lead *= LEAD_GROWTH
    return track.blocks(start, frames)


def _entered_at(track: Track, first_entry: np.int64, entry: np.int64) -> tuple[Track, int]:
    """Open a track's file again, at an entry. Also return how many bytes earlier its packets now seem."""
    if track.format == "mp3":
        return Track(joins.split(track.blob, [0, int(entry)])[1], "mp3"), int(entry)
    return Track(_without_clusters(track.blob, int(first_entry), int(entry)), "webm"), 0


def _sounds_from(packets: Packets, byte: int, checksum: np.uint64) -> Iterator[Sound] | None:
    """Return the sounds from the packet at `byte` on, or None unless that one's have this checksum."""
    for packet, sounds in packets:
        if (packet.pos or 0) >= byte:
            if packet.pos != byte or _checksum(sounds) != int(checksum):
                return None
            return chain(sounds, chain.from_iterable(later for _, later in packets))
    return None


def _without_clusters(blob: Blob, start: int, end: int) -> Blob:
    """Return a WebM file in which the bytes from `start` up to `end` are marked as void."""
    size = end - start - _VOID_HEADER_BYTES
    return _Patched(blob, start, _VOID + size.to_bytes(7)) if size >= 0 else blob


class _Patched(Blob):
    """A blob whose bytes at `offset` are replaced by `patch`."""

    def __init__(self, blob: Blob, offset: int, patch: bytes) -> None:
        self._blob = blob
        self._offset = offset
        self._patch = patch
        self.size = blob.size

    def read(self, start: int, count: int) -> Bytes:
        data = self._blob.read(start, count)
        first = max(self._offset, start)
        end = min(self._offset + len(self._patch), start + len(data))
        if first >= end:
            return data
        patched = bytearray(data)
        patched[first - start : end - start] = self._patch[first - self._offset : end - self._offset]
        return bytes(patched)


def _checksum(sounds: list[Sound]) -> int:
    """Return a checksum of a packet's samples, or 0 for silence, which shows nothing of a decoder's state."""
    if len(sounds) != 1:
        return 0
    samples = to_float(sounds[0])
    return xxhash.xxh3_64_intdigest(samples.data) if samples.any() else 0


def _landmarks(track: Track, start: int) -> np.ndarray:
    """Return the landmarks up to frame `start` at least, from the cache if they are there.

    Those that are found here reach to the next power of two, so that costs at most twice what decoding up to
    `start` does. They are named by the file's place, since nothing has checked all of its bytes.
    """
    checksum = track.blob.known_checksum()
    if checksum is not None:
        ingested = ingest_cache().get_checked(_ingest_entry_name(track.blob.size, checksum))
        if ingested is not None:
            return np.frombuffer(ingested, _LANDMARK)
    end = 1 << start.bit_length()

    def find() -> bytes:
        landmarks, _ = _find_landmarks(Track(track.blob, track.format), end)
        return landmarks.tobytes()

    return np.frombuffer(Cache().get_or_build(_entry_name(track.blob.cache_key(), end), find), _LANDMARK)


def _ingest_entry_name(size: int, checksum: int) -> str:
    """Name a whole file's landmarks by its bytes, which an ingest may move into a shard."""
    return _entry_name(digest(size, checksum), "all")


def _entry_name(file_key: str, reach: int | str) -> str:
    import av

    return f"landmarks-{file_key}-{av.__version__}-{reach}"


def _find_landmarks(track: Track, end: int) -> tuple[np.ndarray, int]:
    """Decode a track up to frame `end`, and return its landmarks and how many frames there were."""
    rows = []
    frame = next_frame = 0
    previous_byte = -1
    for packet, sounds in track.packets():
        byte = packet.pos or 0
        is_first_there = byte > previous_byte  # several packets may be laced into one block
        # A demuxer that started at the Xing header of a joined file would obey it.
        if frame >= next_frame and is_first_there and not mp3.is_silent_header(bytes(packet)):
            checksum = _checksum(sounds)
            if checksum:
                rows.append((frame, byte, checksum, byte))
                next_frame = frame + int(SPACING * track.rate)
        previous_byte = max(previous_byte, byte)
        for sound in sounds:
            track.check(sound)
            frame += sound.samples
        if frame >= end:
            break
    landmarks = np.array(rows, _LANDMARK)
    if track.format == "webm":
        offsets = takewhile(lambda offset: offset <= previous_byte, joins.offsets_of(_CLUSTER, track.blob))
        clusters = np.array([0, *offsets])
        landmarks["entry"] = clusters[np.searchsorted(clusters, landmarks["byte"], "right") - 1]
    return landmarks, frame
