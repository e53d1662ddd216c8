"""From a row's audio value to its samples, checking the bytes on the way."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from audiolake.store import shards, storage
from audiolake.store.audio.decode import Decoder
from audiolake.store.audio.encode import resample
from audiolake.store.blob import BLOCK, LARGE, Blob, FileBlob, checksum_error, read_exactly
from audiolake.store.errors import AudioError, DataError, UsageError
from audiolake.store.units import END_TOLERANCE, to_frames

Audio = Mapping[str, Any]  # one value of an audio column
Channels = str | int  # "mono", "all", or the index of one of the row's channels


def open_audio(root: str, audio: Audio, *, whole: bool = True) -> Blob:
    """Return the encoded file. If not `whole`, a large one is read, and checked, only where it is used."""
    path, offset, size = storage.join(root, audio["path"]), audio["offset"] or 0, audio["size"]
    if audio["mtime"] is not None or size is None:
        found = storage.stat(path)
        if found is None:
            raise AudioError("the file is missing")
        size = found.size if size is None else size
        # Copying changes a file's time too, so a checksum has the last word where there is one.
        if audio["mtime"] not in (None, found.mtime) or (not offset and found.size != size):
            if audio["checksum"] is None or (not offset and found.size != size):
                raise AudioError("the linked file has changed since it was ingested")
            whole = True
    if not whole and size > LARGE:
        sums_path = shards.block_sums_path(path)
        if audio["checksum"] is None or audio["mtime"] is not None:
            return FileBlob(path, offset, size)
        if storage.stat(sums_path):
            return FileBlob(
                path, offset, size, storage.read(sums_path, offset // BLOCK * 8, size // BLOCK * 8)
            )
    return checked(read_exactly(path, offset, size), audio)


def checked(data: bytes | memoryview, audio: Audio) -> Blob:
    """Wrap the encoded file's bytes, which must match the checksum if there is one."""
    blob = Blob(data)
    if audio["checksum"] is not None and blob.checksum() != audio["checksum"]:
        raise checksum_error()
    return blob


class Clip:
    """A row's part of a recording: `frames` frames from `start`, at `rate`."""

    def __init__(self, root: str, audio: Audio, *, cropped: bool = False, blob: Blob | None = None) -> None:
        frames, total = audio["frames"], audio["total_frames"]
        whole = not cropped and (frames is None or frames == total) and not audio["start_seconds"]
        self._decoder = decoder = Decoder(blob or open_audio(root, audio, whole=whole))
        self.rate: int = decoder.rate
        self._picked: list[int] | None = audio["channel"]
        if audio["sample_rate"] not in (None, self.rate):
            raise AudioError(f"its rate is {self.rate} Hz, and the manifest says {audio['sample_rate']} Hz")
        if self._picked and not 0 <= min(self._picked) <= max(self._picked) < decoder.channels:
            raise AudioError(f"it has {decoder.channels} channels, and the row uses channel {self._picked}")
        if self._picked == list(range(decoder.channels)):
            self._picked = None
        self.channels: int = len(self._picked) if self._picked else decoder.channels
        span: tuple[int, int] = (audio["start"] or 0, frames) if frames else self._span(audio)
        self.start, self.frames = span
        self._unmeasured = bool(frames) and audio["mtime"] is None

    def _span(self, audio: Audio) -> tuple[int, int]:
        """Settle now what an ingest without probing could not."""
        total = self._decoder.frames or sum(map(len, self._decoder.blocks()))
        start = to_frames(audio["start_seconds"] or 0, self.rate)
        end = total if audio["end_seconds"] is None else to_frames(audio["end_seconds"], self.rate)
        if start >= total or end > total + END_TOLERANCE * self.rate:
            raise self._too_short(total, end)
        return start, (total if end >= total - END_TOLERANCE * self.rate else end) - start

    def _too_short(self, total: int, end: int) -> AudioError:
        return AudioError(f"the audio ends at {total / self.rate:.2f} s, the row at {end / self.rate:.2f} s")

    def read(self, start: int = 0, frames: int | None = None, out: np.ndarray | None = None) -> np.ndarray:
        """Return float32 (frames, channels), from `start` frames into the row; in `out` if that fits."""
        frames = self.frames - start if frames is None else frames
        shape = (frames, self._decoder.channels)
        if out is None or out.shape != shape:
            out = np.empty(shape, np.float32)
        done = self._decoder.read_into(out, self.start + start)
        if done < frames:
            # A length that was only declared may overstate the audio a little.
            if not (self._unmeasured and frames - done <= END_TOLERANCE * self.rate):
                raise self._too_short(self.start + start + done, self.start + start + frames)
            out[done:] = 0
        return out[:, self._picked] if self._picked else out


def check_channels(channels: Channels) -> None:
    if channels not in ("mono", "all") and not (type(channels) is int and channels >= 0):
        raise UsageError(f'channels must be "mono", "all" or a channel number from 0, not {channels!r}.')


def mix(samples: np.ndarray, channels: Channels) -> np.ndarray:
    """Turn (frames, channels) into (frames,), or leave it for "all"."""
    if channels == "all":
        return samples
    if isinstance(channels, str):
        return samples[:, 0] if samples.shape[1] == 1 else samples.mean(axis=1)
    if channels >= samples.shape[1]:
        raise AudioError(f"channel {channels} was asked for, and it has only {samples.shape[1]}")
    return samples[:, channels]


def rate_key(column: str) -> str:
    return "sample_rate" if column == "audio" else f"{column}_sample_rate"


def decode_row(
    root: str, row: dict[str, Any], columns: Sequence[str], sample_rate: int | None, channels: Channels | None
) -> dict[str, Any]:
    """Replace a row's audio values by samples: (frames,), or (channels, frames). None keeps its channels."""
    for column in columns:
        if (audio := row[column]) is None:
            continue
        try:
            clip = Clip(root, audio)
            kept = "mono" if clip.channels == 1 else "all"
            samples = mix(clip.read(), kept if channels is None else channels)
        except AudioError as error:
            raise row_error(root, row["id"], audio, error) from None
        row[rate_key(column)] = rate = sample_rate or clip.rate
        row[column] = np.ascontiguousarray(resample(samples, clip.rate, rate).T)
    return row


def row_error(root: str, id: str, audio: Audio, cause: Exception, remedy: str = "") -> DataError:
    return DataError(
        f"Row {id!r} in {storage.join(root, audio['path'])}: {cause}. "
        f"Run `audiolake verify` to list the rows that are affected{remedy}."
    )
