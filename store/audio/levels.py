"""Measures of a clip's samples, given as float32 (channels, frames)."""

from collections.abc import Callable

import numpy as np
import xxhash

SILENCE_DB = -50
FULL_SCALE = 0.999
# ITU-R BS.1770's two filters at 48 kHz, as (numerator, denominator).
_K_WEIGHTING = (
    ((1.53512485958697, -2.69169618940638, 1.19839281085285), (1, -1.69065929318241, 0.73248077421585)),
    ((1, -2, 1), (1, -1.99004745483398, 0.99007225036621)),
)


def _blocks(samples: np.ndarray, size: int) -> np.ndarray:
    """Return (channels, blocks, size) without the remainder; a shorter clip is one block."""
    size = max(min(size, samples.shape[1]), 1)
    return samples[:, : samples.shape[1] // size * size].reshape(len(samples), -1, size)


def loudness(samples: np.ndarray, rate: int) -> float | None:
    """Gated loudness in LUFS, or None for silence. The weighting is applied to each 100 ms spectrum."""
    blocks = _blocks(samples, rate // 10)
    size = blocks.shape[2]
    z = np.exp(2j * np.pi * np.minimum(np.fft.rfftfreq(size, 1 / rate), 24000) / 48000)
    gain = np.prod([abs(np.polyval(b, z) / np.polyval(a, z)) ** 2 for b, a in _K_WEIGHTING], axis=0)
    gain[1 : (size + 1) // 2] *= 2
    pieces = (blocks[:, at : at + 600] for at in range(0, blocks.shape[1], 600))
    power = np.concatenate([(abs(np.fft.rfft(piece)) ** 2 @ gain).sum(axis=0) for piece in pieces]) / size**2
    span = min(4, len(power))
    power = np.convolve(power, np.ones(span) / span, "valid") * 10**-0.0691
    if not len(power := power[power > 1e-7]):
        return None
    return float(10 * np.log10(power[power > power.mean() / 10].mean()))


def peak(samples: np.ndarray, rate: int) -> float:
    return float(max(samples.max(), -samples.min()))


def clipping(samples: np.ndarray, rate: int) -> float:
    """The share of samples at full scale."""
    return float(np.mean(abs(samples) >= FULL_SCALE))


def silence(samples: np.ndarray, rate: int) -> float:
    """The share of 20 ms frames in which every channel is under SILENCE_DB."""
    power = np.square(_blocks(samples, rate // 50)).mean(axis=2).max(axis=0)
    return float(np.mean(power < 10 ** (SILENCE_DB / 10)))


def audio_hash(samples: np.ndarray, rate: int) -> str:
    """Equal for equal samples at an equal rate, whatever file holds them."""
    total = xxhash.xxh3_128(b"%d %d " % (rate, len(samples)))
    total.update(np.ascontiguousarray(samples + np.float32(0), "<f4").data)  # adding turns -0.0 into 0.0
    return total.hexdigest()


MEASURES: dict[str, Callable[[np.ndarray, int], float | str | None]] = {
    function.__name__: function for function in (loudness, peak, clipping, silence, audio_hash)
}


def measure(names: tuple[str, ...], example: dict) -> dict[str, float | str | None]:
    return {name: MEASURES[name](np.atleast_2d(example["audio"]), example["sample_rate"]) for name in names}
