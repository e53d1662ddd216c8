"""Changing the sample rate."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np


def resampled_length(frames: int, rate: int, target: int) -> int:
    """Return how many frames there are at the rate `target`: rounded half up, and at least one.

    >>> resampled_length(5, 16000, 8000), resampled_length(1, 48000, 8000)
    (3, 1)
    """
    return max((2 * frames * target + rate) // (2 * rate), 1)


def resample(samples: np.ndarray, rate: int, target: int) -> np.ndarray:
    """Resample to exactly `resampled_length` frames.

    Args:
        samples: Shaped (frames,) or (frames, channels).
        rate: Their rate.
        target: The rate to return.
    """
    if rate == target:
        return samples
    import soxr

    resampled = soxr.resample(samples, rate, target)
    length = resampled_length(len(samples), rate, target)
    if len(resampled) < length:
        silence = np.zeros((length - len(resampled), *resampled.shape[1:]), resampled.dtype)
        resampled = np.concatenate([resampled, silence])
    return resampled[:length]


def resample_padded(padded: np.ndarray, counts: Sequence[int], rate: int, target: int) -> list[np.ndarray]:
    """Resample several clips in one call, as if they were channels. Each gets the bits that `resample` gives.

    Args:
        padded: Contiguous (clips, channels, frames), with zeros after each clip.
        counts: Each clip's frames.
        rate: Their rate.
        target: The rate of the clips that are returned, each as (channels, frames).
    """
    if not counts:
        return []
    clips, channels, width = padded.shape
    tracks = resample(padded.reshape(clips * channels, width).T, rate, target).T
    resampled = []
    for number, count in enumerate(counts):
        clip = tracks[number * channels : (number + 1) * channels, : resampled_length(count, rate, target)]
        clip[:, int(count / (rate / target) + 0.5) :] = 0  # soxr rounds so, and alone it would end there
        resampled.append(clip)
    return resampled


def resample_blocks(
    blocks: Iterable[np.ndarray], rate: int, target: int, channels: int
) -> Iterator[np.ndarray]:
    """Resample a long recording a piece at a time.

    Args:
        blocks: Its consecutive pieces, as float32 (frames, channels).
        rate: Their rate.
        target: The rate to yield.
        channels: How many each piece has.
    """
    if rate == target:
        yield from blocks
        return
    import soxr

    stream = soxr.ResampleStream(rate, target, channels)
    for block in blocks:
        yield stream.resample_chunk(block)
    yield stream.resample_chunk(np.empty((0, channels), np.float32), last=True)
