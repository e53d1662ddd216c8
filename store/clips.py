"""From a row's audio value to its samples, checking the bytes on the way."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from audiolake.audio import measures
from audiolake.audio.decode import Decoder
from audiolake.audio.resample import resample
from audiolake.base.errors import AudioError, DataError, UsageError
from audiolake.base.files import storage
from audiolake.base.files.blob import LARGE, Blob, FileBlob, checksum_error, open_blob, read_exactly
from audiolake.base.units import END_TOLERANCE, to_frames
from audiolake.store import shards

Audio = Mapping[str, Any]  # one value of an audio column
# "mono", "all", the index of one of the row's channels, or several of those
Channels = str | int | list[int] | tuple[int, ...]
PIECE_SAMPLES = 1 << 21  # over all channels: what a pass over a long clip decodes at a time


class _FileState(NamedTuple):
    size: int  # of the audio file, which may be a member of a tar
    is_touched: bool  # its time is not the ingested one, so only its checksum can vouch for it


def open_audio(root: str, audio: Audio, *, whole: bool = True, streamed: bool = False) -> Blob:
    """Return the encoded file that an audio value points to.

    Args:
        root: The store.
        audio: The value.
        whole: Check all of the file. Otherwise a large one is read, and checked, only where it is used.
        streamed: Never hold a huge file in memory, at the price of reading it twice to check it.
    """
    path = storage.join(root, audio["path"])
    offset = audio["offset"] or 0
    size = audio["size"]
    if audio["mtime"] is not None or size is None:
        size, is_touched = _check_linked_file(path, audio)
        whole = whole or is_touched
    if not whole and size > LARGE:
        if audio["checksum"] is None or audio["mtime"] is not None:
            return FileBlob(path, offset, size, ingested_as=audio["checksum"])
        block_sums = shards.read_block_sums(path, offset, size)
        if block_sums is not None:
            return FileBlob(path, offset, size, block_sums, ingested_as=audio["checksum"])
    if streamed:
        return _verified(open_blob(path, offset, size), audio)
    return checked(read_exactly(path, offset, size), audio)


def _check_linked_file(path: str, audio: Audio) -> _FileState:
    """Refuse a linked file that is missing, or whose size or time shows a change."""
    stat = storage.stat(path)
    if stat is None:
        raise AudioError("the file is missing")
    size = stat.size if audio["size"] is None else audio["size"]
    has_other_size = not audio["offset"] and stat.size != size
    is_touched = audio["mtime"] not in (None, stat.mtime)
    # Copying changes a file's time too, so the checksum decides where there is one.
    if has_other_size or (is_touched and audio["checksum"] is None):
        raise AudioError("the linked file has changed since it was ingested")
    return _FileState(size, is_touched)


def checked(data: bytes | memoryview, audio: Audio) -> Blob:
    """Wrap the encoded file's bytes, which must match the checksum of `audio` if it has one."""
    return _verified(Blob(data), audio)


def _verified(blob: Blob, audio: Audio) -> Blob:
    if audio["checksum"] is not None and blob.checksum() != audio["checksum"]:
        raise checksum_error()
    return blob


def _is_whole(audio: Audio) -> bool:
    """Tell whether a row uses its recording from end to end."""
    return audio["frames"] in (None, audio["total_frames"]) and not audio["start_seconds"]


class Clip:
    """A row's part of a recording: `frames` frames from frame `start`, with `channels` channels at `rate`.

    Args:
        root: The store.
        audio: The row's audio value.
        cropped: Only some of the clip will be read, so a large file need not be fetched whole.
        blob: The encoded file, if the caller has already opened and checked it.
    """

    def __init__(self, root: str, audio: Audio, *, cropped: bool = False, blob: Blob | None = None) -> None:
        if blob is None:
            blob = open_audio(root, audio, whole=not cropped and _is_whole(audio))
        self._decoder = Decoder(blob, audio["total_frames"])
        self.rate: int = self._decoder.rate
        if audio["sample_rate"] not in (None, self.rate):
            raise AudioError(f"its rate is {self.rate} Hz, and the manifest says {audio['sample_rate']} Hz")
        self._picked = _picked_channels(audio["channel"], self._decoder.channels)
        self.channels: int = len(self._picked) if self._picked else self._decoder.channels
        self.start: int = audio["start"] or 0
        self.frames: int = audio["frames"]
        if not self.frames:
            self.start, self.frames = self._span_from_seconds(audio)
        # Such a length may be a manifest's word, which is often a little off.
        self._may_be_declared = bool(audio["frames"]) and audio["mtime"] is None
        self._total_frames: int = audio["total_frames"] or 0

    def _span_from_seconds(self, audio: Audio) -> tuple[int, int]:
        """Return the first frame and the frame count of a row that was ingested without probing."""
        total = self._decoder.frames or sum(len(block) for block in self._decoder.blocks())
        start = to_frames(audio["start_seconds"] or 0, self.rate)
        end = total if audio["end_seconds"] is None else to_frames(audio["end_seconds"], self.rate)
        tolerance = END_TOLERANCE * self.rate
        if start >= total or end > total + tolerance:
            raise self._too_short(total, end)
        if end >= total - tolerance:
            end = total
        return start, end - start

    def _too_short(self, total: int, end: int) -> AudioError:
        return AudioError(f"the audio ends at {total / self.rate:.2f} s, the row at {end / self.rate:.2f} s")

    def read(
        self, start: int = 0, frames: int | None = None, out: np.ndarray | None = None, *, exact: bool = False
    ) -> np.ndarray:
        """Return samples as float32 (frames, channels).

        Args:
            start: The first frame, counted from the clip's own start.
            frames: How many to read. None reads to the clip's end.
            out: An array to decode into. It is used only if it has that many frames, and the file's channels.
            exact: Give the very bits that `audio_hash` is defined on, even where that is slower.
        """
        if frames is None:
            frames = self.frames - start
        shape = (frames, self._decoder.channels)
        if out is None or out.shape != shape:
            out = np.empty(shape, np.float32)
        first = self.start + start
        done = self._decoder.read_into(out, first, exact=exact)
        if done < frames:
            self._check_early_end(reached=first + done, wanted=first + frames)
            out[done:] = 0
        return out[:, self._picked] if self._picked else out

    def pieces(self) -> Iterator[np.ndarray]:
        """Yield exactly what `read(exact=True)` returns, about PIECE_SAMPLES samples at a time."""
        held: list[np.ndarray] = []
        size = 0
        for block in self._blocks():
            held.append(block[:, self._picked] if self._picked else block)
            size += block.size
            if size >= PIECE_SAMPLES:
                yield np.concatenate(held)
                held, size = [], 0
        if size:
            yield np.concatenate(held)

    def _blocks(self) -> Iterator[np.ndarray]:
        # This is one pass of one decoder, since a lossy one gives other bits after a seek.
        left = self.frames
        for block in self._decoder.blocks(self.start, self.frames):
            yield block[:left]
            left -= len(block)
            if left <= 0:
                return
        end = self.start + self.frames
        self._check_early_end(reached=end - left, wanted=end)
        yield np.zeros((left, self._decoder.channels), np.float32)

    def _check_early_end(self, reached: int, wanted: int) -> None:
        """Refuse audio that ends at frame `reached`, before `wanted`, unless silence may fill the gap.

        A file that was cut after its ingest does not get here, since its size or checksum differs.
        """
        is_declared_too_long = self._may_be_declared and wanted - reached <= END_TOLERANCE * self.rate
        is_only_padding = max(wanted, self._total_frames) - reached <= self._decoder.padding
        if not (is_declared_too_long or is_only_padding):
            raise self._too_short(reached, wanted)


def _picked_channels(wanted: list[int] | None, available: int) -> list[int] | None:
    """Return the channels that a row takes from its file, or None if it takes all, in their order."""
    if not wanted or wanted == list(range(available)):
        return None
    if min(wanted) < 0 or max(wanted) >= available:
        raise AudioError(f"it has {available} channels, and the row uses channel {wanted}")
    return wanted


def has_channel_axis(channels: Channels) -> bool:
    """Tell whether samples keep an axis for their channels, even if there is only one."""
    return channels == "all" or isinstance(channels, list | tuple)


def check_channels(channels: Channels, *, may_be_list: bool = False) -> None:
    """Refuse a bad value of the option `channels`."""
    if may_be_list and isinstance(channels, list | tuple):
        if not channels or not all(type(number) is int and number >= 0 for number in channels):
            raise UsageError(
                f"A list of channels has their numbers from 0, such as [0, 2], not {channels!r}."
            )
        return
    is_index = type(channels) is int and channels >= 0
    if not is_index and channels not in ("mono", "all"):
        raise UsageError(f'channels must be "mono", "all" or a channel number from 0, not {channels!r}.')


def select_channels(samples: np.ndarray, channels: Channels) -> np.ndarray:
    """Turn (frames, channels) into (frames,), or keep that axis for "all" or a list.

    >>> stereo = np.float32([[0.5, 1.0]])
    >>> select_channels(stereo, "mono").tolist(), select_channels(stereo, 1).tolist()
    ([0.75], [1.0])
    """
    if channels == "all":
        return samples
    if isinstance(channels, str):
        return samples[:, 0] if samples.shape[1] == 1 else samples.mean(axis=1)
    highest = channels if isinstance(channels, int) else max(channels)
    if highest >= samples.shape[1]:
        raise AudioError(f"channel {highest} was asked for, and it has only {samples.shape[1]}")
    return samples.take(channels, axis=1) if isinstance(channels, list | tuple) else samples[:, channels]


def rate_key(column: str) -> str:
    """Return the key under which a decoded row gives the rate of an audio column.

    >>> rate_key("audio"), rate_key("noisy")
    ('sample_rate', 'noisy_sample_rate')
    """
    return "sample_rate" if column == "audio" else f"{column}_sample_rate"


def decode_row(
    root: str, row: dict[str, Any], columns: Sequence[str], sample_rate: int | None, channels: Channels | None
) -> dict[str, Any]:
    """Replace a row's audio values by samples, shaped (frames,) or (channels, frames), and add their rates.

    Args:
        root: The store.
        row: It is changed in place, and returned.
        columns: Its audio columns. A list of clips becomes a list of samples, with a list of rates.
        sample_rate: The rate to resample to. None keeps each clip's own.
        channels: Which to keep. None keeps all, and gives (frames,) where there is only one.
    """

    def decode(audio: Audio) -> tuple[np.ndarray, int]:
        try:
            clip = Clip(root, audio)
            own_channels = "mono" if clip.channels == 1 else "all"
            samples = select_channels(clip.read(), own_channels if channels is None else channels)
        except AudioError as error:
            raise row_error(root, row["id"], audio, error) from None
        rate = sample_rate or clip.rate
        return np.ascontiguousarray(resample(samples, clip.rate, rate).T), rate

    for column in columns:
        value = row[column]
        if isinstance(value, list):
            decoded = [(None, None) if audio is None else decode(audio) for audio in value]
            row[column] = [samples for samples, _ in decoded]
            row[rate_key(column)] = [rate for _, rate in decoded]
        elif value is not None:
            row[column], row[rate_key(column)] = decode(value)
    return row


def open_streamed(root: str, audio: Audio) -> Clip:
    """Open a clip for a pass over its `pieces`, which never holds a huge file in memory."""
    blob = open_audio(root, audio, whole=_is_whole(audio), streamed=True)
    clip = Clip(root, audio, blob=blob)
    if isinstance(blob, FileBlob) and clip.frames * clip.channels > PIECE_SAMPLES:
        blob.ahead = LARGE
    return clip


def measure_row(root: str, row: Mapping[str, Any], names: Sequence[str]) -> dict[str, measures.Value]:
    """Measure a row's audio, in bounded memory.

    Args:
        root: The store.
        row: Has `id` and `audio`. If that is None, so is every measure.
        names: Keys of `measures.MEASURES`.
    """
    audio = row["audio"]
    if audio is None:
        return dict.fromkeys(names)
    try:
        clip = open_streamed(root, audio)
        if clip.frames * clip.channels <= PIECE_SAMPLES:
            samples = clip.read(exact=True)
            return measures.measure(names, clip.rate, clip.channels, lambda: [samples])
        return measures.measure(names, clip.rate, clip.channels, clip.pieces)
    except AudioError as error:
        raise row_error(root, row["id"], audio, error) from None


def row_error(root: str, id: str, audio: Audio, cause: Exception, remedy: str = "") -> DataError:
    """Return the error for a row whose audio cannot be read.

    Args:
        root: The store.
        id: The row's id.
        audio: Its audio value.
        cause: What went wrong.
        remedy: A further way out, which continues the last sentence: ", or ...".
    """
    return DataError(
        f"Row {id!r} in {storage.join(root, audio['path'])}: {cause}. "
        f"Run `audiolake verify` to list the rows that are affected{remedy}."
    )
