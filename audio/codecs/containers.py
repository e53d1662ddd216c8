"""Decoding through PyAV, for what libsndfile cannot read or misreads. Never a fallback after an error."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

from audiolake.audio.sniff import OGG_FORMATS
from audiolake.base.errors import AudioError
from audiolake.base.files.blob import Blob, BlobFile

# Naming the demuxer keeps FFmpeg from following a playlist that poses as audio.
DEMUXERS = {"m4a": "mp4", "webm": "matroska", "wma": "asf", "sph": "nistsphere", "mpg": "mpeg"}
DEMUXERS |= {"mts": "mpegts"} | dict.fromkeys(OGG_FORMATS, "ogg")
WARM_UP = 0.25  # seconds decoded and thrown away after a seek
MIN_SEEK = 1.0  # seconds: a start up to this far in is reached by decoding
BLOCK_SAMPLES = 1 << 15  # over all channels: what is gathered before it is converted

_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "flt": "f4", "dbl": "f8"}  # by FFmpeg's sample format
_UNSIGNED_SILENCE = 128
_TAGS = (b"ID3", b"TAG", b"APETAGEX")
_NO_TRIAL_DECODER = {"codec_whitelist": "none"}  # which binds only FFmpeg's look at the streams
_MICROSECONDS = 1e6  # in a second; the unit of a container's duration

Sound = Any  # one of PyAV's AudioFrames: the samples of a packet
Packets = Iterator[tuple[Any, list[Sound]]]  # PyAV's packets, each with what it decodes to


class Track:
    """The first audio track of a file, open for one pass. Opening costs as much as decoding seconds.

    Args:
        blob: The file.
        format: What `sniff` gave for it.

    Attributes:
        rate: Frames in a second.
        channels: How many there are.
        codec: The name of FFmpeg's decoder.
    """

    def __init__(self, blob: Blob, format: str) -> None:
        self.blob = blob
        self.format = format
        self._first_sounds: list[Sound] = []  # that were decoded to open it, and are still to be yielded
        if not (format == "m4a" and self._opens_as_plain_aac()):
            self._open({})

    def _open(self, options: dict[str, str]) -> None:
        import av

        self._file = BlobFile(self.blob)
        demuxer = DEMUXERS.get(self.format, self.format)
        with self._our_errors():
            self._container = av.open(
                self._file, "r", demuxer, container_options=options, metadata_errors="ignore"
            )
            # Not at exit, when a daemon thread may still be decoding from it.
            weakref.finalize(self, self._container.close).atexit = False
            streams = self._container.streams.audio
            if not streams or streams[0].codec_context is None:
                raise AudioError("the file has no audio track that can be decoded")
        self._stream: Any = streams[0]
        self._stream.codec_context.options = {"err_detect": "crccheck+explode"}
        self.rate: int = self._stream.rate
        self.channels: int = self._stream.channels
        self.codec: str = self._stream.codec_context.name

    def _opens_as_plain_aac(self) -> bool:
        """Open an MP4 by its header alone, and tell whether it is AAC whose first sound agrees with that.

        FFmpeg would otherwise set up a second decoder just to ask that, a tenth of a short clip's time.
        HE-AAC may have twice the header's rate or channels.
        """
        self._open(_NO_TRIAL_DECODER)
        if self.codec != "aac":
            return False
        first = next((sounds for _, sounds in self.packets() if sounds), [])
        if not first or (first[0].sample_rate, first[0].layout.nb_channels) != (self.rate, self.channels):
            return False
        self._first_sounds = first
        return True

    @contextmanager
    def _our_errors(self) -> Iterator[None]:
        """Turn FFmpeg's errors into ours, and raise those of reading, which FFmpeg takes for the end."""
        import av

        try:
            with self._file:
                yield
        except (av.FFmpegError, UnicodeDecodeError) as error:
            cause = getattr(error, "strerror", error)
            raise AudioError(f"the {self.format} file is cut short or damaged ({cause})") from None

    @property
    def promised_seconds(self) -> float | None:
        """The length, where the container states it reliably."""
        if self.format == "m4a" and self._stream.duration:
            return float(self._stream.duration * self._stream.time_base)
        if self.format == "webm" and self._container.duration and len(self._container.streams) == 1:
            start = max(self._container.start_time or 0, 0)  # FFmpeg's muxer counts the duration from 0
            return float((self._container.duration - start) / _MICROSECONDS)
        return None

    def packets(self, first_byte: int = 0) -> Packets:
        """Yield each packet with its samples. Those that lie before `first_byte` are not even decoded."""
        with self._our_errors():
            for packet in self._container.demux(self._stream):
                if first_byte and packet.size and (packet.pos or 0) < first_byte:
                    continue
                # Pass over the tags between mp3 files that were joined, as ffmpeg does. Other junk is damage.
                if self.format != "mp3" or not bytes(packet).startswith(_TAGS):
                    yield packet, packet.decode()

    def sounds(self) -> Iterator[Sound]:
        """Yield the samples of each packet."""
        first, self._first_sounds = self._first_sounds, []
        yield from first
        if self.format == "mp3":  # whose packets must be looked at
            for _, sounds in self.packets():
                yield from sounds
        else:
            with self._our_errors():
                yield from self._container.decode(self._stream)

    def blocks(self, start: int = 0, frames: int = 0) -> Iterator[np.ndarray]:
        """Yield samples as float32 (frames, channels), a bounded piece at a time.

        Args:
            start: The first frame to yield.
            frames: How many are wanted, or 0 for all. A few more may come.
        """
        # Only MP4 times its packets to the sample. The others are decoded from their beginning.
        if self.format == "m4a" and start > MIN_SEEK * self.rate and self._stream.time_base * self.rate == 1:
            position, sounds = self._seek(start - int(WARM_UP * self.rate))
            return self.gather(sounds, start - position, frames)
        return self.gather(self.sounds(), start, frames)

    def _seek(self, frame: int) -> tuple[int, Iterator[Sound]]:
        """Go to the packet that holds a frame. Return its first frame, and the sounds from there on."""
        first = next(self.sounds(), None)
        if first is None:
            return 0, iter(())
        with self._our_errors():
            self._container.seek(first.pts + frame, stream=self._stream)
        sounds = self.sounds()
        found = next(sounds, None)
        if found is None:
            return 0, iter(())
        return found.pts - first.pts, chain([found], sounds)

    def check(self, sound: Sound) -> None:
        """Refuse samples that are not what the header describes."""
        if sound.sample_rate != self.rate or sound.layout.nb_channels != self.channels:
            raise AudioError("the sample rate or the number of channels changes inside the file")

    def gather(self, sounds: Iterable[Sound], skipped: int, frames: int) -> Iterator[np.ndarray]:
        """Join this track's sounds into blocks, since converting each alone costs as much as decoding it.

        Args:
            sounds: Consecutive ones.
            skipped: How many frames to leave out at their start.
            frames: How many are wanted after those, or 0 for all.
        """
        import av

        queue = av.AudioFifo()
        position = -skipped  # of the next sound, counted from the first wanted frame

        def take() -> Iterator[np.ndarray]:
            if queue.samples:
                with self._our_errors():
                    block = to_float(queue.read())
                yield block[max(len(block) - position, 0) :]

        for sound in sounds:
            self.check(sound)
            length = sound.samples
            if position + length > 0:
                sound.pts = None  # or the queue refuses gaps
                try:
                    queue.write(sound)
                except ValueError:  # a queue takes one type of sample, and one layout
                    yield from take()
                    queue = av.AudioFifo()
                    queue.write(sound)
            position += length
            if 0 < frames <= position:
                break
            if queue.samples * self.channels >= BLOCK_SAMPLES:
                yield from take()
        yield from take()


def to_float(sound: Sound) -> np.ndarray:
    """Return samples as float32 (frames, channels), from -1 to 1."""
    from av.audio.plane import AudioPlane

    dtype = np.dtype(_DTYPES[sound.format.packed.name])
    channels = sound.layout.nb_channels
    if sound.format.is_planar and channels > 1:
        # Not `sound.planes`: in PyAV 16 it runs past the last of eight or more, and crashes.
        planes: list[Any] = [AudioPlane(sound, channel) for channel in range(channels)]
        samples = np.stack([np.frombuffer(plane, dtype, sound.samples) for plane in planes], axis=1)
    else:
        samples = np.frombuffer(sound.planes[0], dtype, sound.samples * channels).reshape(-1, channels)
    floats = samples.astype(np.float32, copy=False)
    if dtype.kind == "f":
        return floats
    if dtype.kind == "u":
        floats -= _UNSIGNED_SILENCE
    bits = 8 * dtype.itemsize
    return floats * np.float32(2.0 ** (1 - bits))
