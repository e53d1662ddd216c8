"""Choosing a decoder from a file's header, and reading samples through it.

A frame is one sample of every channel.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from audiolake.audio.codecs import (
    flac,
    landmarks,
    mp3,
    ogg,
    plain_mp3,
    plain_opus,
    sound_files,
    wav,
)
from audiolake.audio.codecs.containers import Track
from audiolake.audio.codecs.native_flac import FlacReader, reader_for
from audiolake.audio.sniff import LOSSY_FORMATS, OGG_FORMATS, sniff
from audiolake.base.errors import AudioError
from audiolake.base.files.blob import LARGE, Blob, FileBlob
from audiolake.base.units import END_TOLERANCE

BLOCK_FRAMES = 1 << 18
WARM_UP = 0.5  # seconds: lossy decoders are not exact right after a seek
PADDING_FRAMES = 4096  # two packets of HE-AAC
ROUNDING_FRAMES = 480  # by which a length from a manifest may differ from the header's
MAX_RATE = 1_000_000
MAX_CHANNELS = 1024
SPHERE_HEADER_BYTES = 1024
_LIBSNDFILE_FORMATS = {"ogg", "opus", "aiff", "w64", "rifx"}  # besides those that `_needs_av` looks into
# PCM, Microsoft's ADPCM, float, A-law, mu-law, IMA ADPCM, GSM 6.10, NMS ADPCM, G.721 and mp3
_LIBSNDFILE_WAV_ENCODINGS = {0x1, 0x2, 0x3, 0x6, 0x7, 0x11, 0x31, 0x38, 0x40, 0x55}
_LIBSNDFILE_CAF_ENCODINGS = {b"lpcm", b"ulaw", b"alaw", b"alac"}
_CAF_ENCODING_AT = 28
_AU_ENCODING_AT = 12
_AU_G722 = 24


class Decoder:
    """One encoded file. Its header alone decides which library decodes it, so every read agrees.

    The native core decodes plain WAV and nearly all FLAC. Without it, numpy takes that WAV, and miniaudio
    whole FLAC files. PyAV takes what libsndfile cannot read or misreads, and libsndfile takes the rest.

    An mp3, Ogg or FLAC file may be several files joined end to end, whose header describes only the first.

    Args:
        blob: The file.
        total_frames: Its length, if it was probed. If the header agrees, no joins are looked for.
        thorough: Look for joins even if a large file has to be read to its end for that.

    Attributes:
        format: Spelled as its usual suffix.
        rate: Frames in a second.
        channels: How many there are.
        frames: What the header says, if it does.
        promised_seconds: What a container's header says, if it does.
        links: The decoders of a joined Ogg or FLAC file's parts. Empty for any other file.
    """

    def __init__(self, blob: Blob, total_frames: int | None = None, *, thorough: bool = False) -> None:
        if not blob.size:
            raise AudioError("the file is empty")
        format, offset = sniff(blob)
        if format is None:
            raise AudioError("the file is not audio in any known format")
        self.blob = blob
        self.format = format
        self._offset = offset
        self.wav = wav.read_header(blob) if format == "wav" else None
        self.flac = flac.stream_info(blob, offset) if format == "flac" else None
        self.xing_frames = mp3.promised_samples(blob, offset) if format == "mp3" else None
        self._plain_wav = self.wav if self.wav and self.wav.is_plain else None
        self.uses_av = self._needs_av() or self._is_joined_mp3(total_frames)
        self._is_short = blob.size <= LARGE and not isinstance(blob, FileBlob)
        self._plain_mp3 = None
        if format == "mp3" and total_frames and self._is_short:
            self._plain_mp3 = plain_mp3.prepare(blob, offset, total_frames)
        self._plain_opus = None
        if format == "opus" and total_frames and self._is_short:
            self._plain_opus = plain_opus.prepare(blob, total_frames)
        self._unread_tracks: list[Track] = []  # the one that gave the header, until a pass takes it
        self.frames: int | None = None
        self.promised_seconds: float | None = None
        self.rate = self.channels = 0
        self._read_dimensions()
        if not (0 < self.rate <= MAX_RATE and 0 < self.channels <= MAX_CHANNELS):
            raise AudioError(f"the header gives {self.channels} channels at {self.rate} Hz, which cannot be")
        self.links: list[Decoder] = []
        if (format in OGG_FORMATS or self.flac) and self._may_be_chained(total_frames, thorough):
            self._open_links()

    def _is_joined_mp3(self, total_frames: int | None) -> bool:
        """libsndfile would stop where the first of the joined files does."""
        if not self.xing_frames or (total_frames is not None and total_frames <= self.xing_frames):
            return False
        return mp3.is_joined(self.blob, self._offset)

    def _may_be_chained(self, total_frames: int | None, thorough: bool) -> bool:
        if total_frames is not None and self.frames is not None:
            return abs(total_frames - self.frames) > ROUNDING_FRAMES
        is_cheap = not isinstance(self.blob, FileBlob)
        if thorough or is_cheap or total_frames is not None:
            return True
        return not self.flac and ogg.ends_in_another_stream(self.blob)

    def _open_links(self) -> None:
        links = flac.links(self.blob, self.flac) if self.flac else ogg.links(self.blob)
        self.links = [Decoder(link) for link in links]
        for link in self.links:
            if (link.rate, link.channels) != (self.rate, self.channels):
                raise AudioError("the sample rate or the number of channels changes inside the file")
            link.frames = link.frames or sum(map(len, link.blocks()))
        if self.links:
            self.frames = sum(link.frames or 0 for link in self.links)

    def _needs_av(self) -> bool:
        """Tell whether libsndfile cannot read the file, or would misjudge its length."""
        if self.wav:
            is_known = self.wav.encoding in _LIBSNDFILE_WAV_ENCODINGS
            return not is_known or (self.wav.piped and not self._plain_wav)
        if self.flac:
            return not self.flac.frames
        if self.format == "mp3":
            return not self.xing_frames  # libsndfile guesses the length, and stops there
        if self.format == "sph":
            return b"shorten" in self.blob.peek(0, SPHERE_HEADER_BYTES)
        if self.format == "caf":
            return self.blob.peek(_CAF_ENCODING_AT, 4) not in _LIBSNDFILE_CAF_ENCODINGS
        if self.format == "au":
            return int.from_bytes(self.blob.peek(_AU_ENCODING_AT, 4)) == _AU_G722
        return self.format not in _LIBSNDFILE_FORMATS

    def _read_dimensions(self) -> None:
        """Set the rate, the channels, and whatever the header says of the length."""
        if self._plain_wav:
            self.rate, self.channels = self._plain_wav.rate, self._plain_wav.channels
            self.frames = self._plain_wav.size // self._plain_wav.frame_bytes
        elif self.flac:
            self.rate, self.channels = self.flac.rate, self.flac.channels
            self.frames = self.flac.frames or None
        elif self._plain_mp3:
            self.rate, self.channels = self._plain_mp3.rate, self._plain_mp3.channels
        elif self._plain_opus:
            self.rate, self.channels = self._plain_opus.rate, self._plain_opus.channels
            self.frames = self._plain_opus.frames
        elif self.uses_av:
            track = Track(self.blob, self.format)
            self.rate, self.channels = track.rate, track.channels
            self.promised_seconds = track.promised_seconds
            self._unread_tracks.append(track)
        else:
            with sound_files.opened(self.blob, self.format) as file:
                self.rate, self.channels = file.samplerate, file.channels
                self.frames = file.frames

    @cached_property
    def native_flac(self) -> FlacReader | None:
        """The core's reader, if this is one FLAC stream that it takes."""
        return reader_for(self.blob, self.flac) if self.flac and not self.links else None

    @property
    def padding(self) -> int:
        """By how many frames another version of the decoder may end this file earlier or later.

        A lossy file ends in its encoder's padding, and each version of a decoder trims another amount.
        """
        if self.format not in LOSSY_FORMATS:
            return 0
        return max(PADDING_FRAMES, int(END_TOLERANCE * self.rate))

    def read_into(self, out: np.ndarray, start: int = 0, *, exact: bool = False) -> int:
        """Decode into an array, and return how many frames there were.

        Args:
            out: Contiguous float32 (frames, channels). It is filled unless the file ends first.
            start: The first frame to read.
            exact: Give the very bits of `blocks`, which a hash needs. Otherwise a lossy file may take a
                faster way, whose samples differ by up to 1e-5.
        """
        if self._plain_wav:
            return wav.read_into(self.blob, self._plain_wav, start, out)
        if self.native_flac:
            return self.native_flac.read_into(out, start)
        # Only a whole file's frame count shows miniaudio's losses, and it cannot decode 32 bits.
        is_whole = start == 0 and len(out) == self.frames and not self.links
        is_in_memory = not isinstance(self.blob, FileBlob)
        if self.flac and is_whole and is_in_memory and self.flac.bits in (16, 24):
            return flac.read_into(self.blob, self.flac, out)
        if self._plain_opus and is_whole and not exact and plain_opus.read_into(self._plain_opus, out):
            return len(out)
        if not self.xing_frames and not exact and landmarks.would_help(self.format, start / self.rate):
            return _fill(out, landmarks.blocks(self.track(), start, len(out)))
        if self._plain_mp3 and not exact and plain_mp3.read_into(self._plain_mp3, start, out):
            return len(out)
        if self.uses_av or self.links:
            return _fill(out, self.blocks(start, len(out)))
        with self._sound_file_at(start, len(out)) as file:
            return len(file.read(out=out[: self._readable(start, len(out))]))

    def _readable(self, start: int, frames: int) -> int:
        """Return how many frames from `start` to ask libsndfile for, so that it stops before a tag."""
        left = max((self.frames or 0) - start, 0)
        stops_early = self.flac and frames > left and flac.ends_in_a_tag(self.blob)
        return left if stops_early else frames

    def track(self) -> Track:
        """Return the file as PyAV opens it, for one pass."""
        try:
            return self._unread_tracks.pop()
        except IndexError:
            return Track(self.blob, self.format)

    def blocks(self, start: int = 0, frames: int = 0) -> Iterator[np.ndarray]:
        """Yield samples as float32 (frames, channels), a bounded piece at a time.

        These are the bits that `audio_hash` is defined on. Users keep such hashes, so they must not change.

        Args:
            start: The first frame to yield.
            frames: How many will be used, or 0 for all. More may come, but need not.
        """
        if self.links:
            yield from self._blocks_of_links(start)
        elif self.uses_av:
            yield from self.track().blocks(start, frames)
        elif self._plain_wav or self.native_flac:
            yield from self._blocks_of_known_length(start, frames)
        else:
            yield from self._blocks_of_sound_file(start, frames)

    def _blocks_of_known_length(self, start: int, frames: int) -> Iterator[np.ndarray]:
        end = min(self.frames or 0, start + frames) if frames else self.frames or 0
        size = BLOCK_FRAMES // self.channels if self.flac else BLOCK_FRAMES
        for block_start in range(start, end, size):
            block = np.empty((min(size, end - block_start), self.channels), np.float32)
            yield block[: self.read_into(block, block_start)]

    def _blocks_of_sound_file(self, start: int, frames: int) -> Iterator[np.ndarray]:
        with self._sound_file_at(start, frames) as file:
            while True:
                count = self._readable(start, BLOCK_FRAMES // self.channels)
                block = file.read(count, "float32", always_2d=True)
                if not len(block):
                    return
                yield block
                start += len(block)

    def _blocks_of_links(self, start: int) -> Iterator[np.ndarray]:
        for link in self.links:
            frames = link.frames or 0
            if start < frames:
                yield from link.blocks(start)
            start = max(start - frames, 0)

    @contextmanager
    def _sound_file_at(self, start: int, frames: int) -> Iterator[Any]:
        """Open with libsndfile, ready to give at least `frames` frames from `start`."""
        excerpt = mp3.excerpt(self.blob, self._offset, self.rate, start, frames) if self.xing_frames else None
        if excerpt is None:
            with self._sound_file(start) as file:
                yield file
        else:
            with sound_files.opened(excerpt.blob, "mp3", copied=True) as file:
                file.read(excerpt.start, "float32")
                yield file

    @contextmanager
    def _sound_file(self, start: int) -> Iterator[Any]:
        """Open with libsndfile at frame `start`."""
        is_lossy = self.format in LOSSY_FORMATS
        with sound_files.opened(self.blob, self.format, copied=is_lossy and self._is_short) as file:
            warm_up = min(start, int(WARM_UP * file.samplerate)) if is_lossy else 0
            if start > warm_up:
                file.go_to(min(start - warm_up, file.frames))
            if warm_up:
                file.read(warm_up, "float32")
            yield file


def _fill(out: np.ndarray, blocks: Iterable[np.ndarray]) -> int:
    """Copy blocks into an array until it is full, and return how many frames there were."""
    done = 0
    for block in blocks:
        count = min(len(block), len(out) - done)
        out[done : done + count] = block[:count]
        done += count
        if done == len(out):
            break
    return done
