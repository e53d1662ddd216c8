"""Encoding samples as FLAC, WAV or Opus, and converting files to those."""

import io
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np

from audiolake.audio.codecs import sound_files
from audiolake.audio.decode import Decoder
from audiolake.audio.probe import AudioInfo
from audiolake.audio.resample import resample_blocks
from audiolake.audio.sniff import LOSSY_FORMATS
from audiolake.base.errors import AudioError, UsageError, check_choice, check_positive
from audiolake.base.files.blob import Blob, FileBlob

CODECS = ("flac", "wav", "opus")
OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
# In kbps per channel
OPUS_BITRATE = 32
OPUS_MIN_BITRATE = 6
OPUS_MAX_BITRATE = 256

FLAC_MAX_CHANNELS = 8
FLAC_MAX_RATE = 655_350
MAX_PCM_BITS = 24
FLOAT_BITS = 32  # a depth that stands for float32 samples


class _Encoding(NamedTuple):
    """How a file is to be written."""

    codec: str
    rate: int
    channels: int
    bits: int  # the depth that the samples need: 16, 24 or FLOAT_BITS
    bitrate: int  # for Opus


class _ClippingError(AudioError):
    """Samples lie beyond full scale, where whole numbers cannot follow."""


def check_coding(codec: str | None, sample_rate: int | None) -> None:
    """Refuse a `--codec` or `--sample-rate` that cannot be written. None stands for one not given."""
    check_positive("--sample-rate", sample_rate, whole=True)
    if codec is not None:
        check_choice("--codec", codec, CODECS)
    if codec == "opus" and sample_rate not in (None, *OPUS_RATES):
        raise UsageError(
            f"Opus has no rate of {sample_rate} Hz. Choose from {', '.join(map(str, OPUS_RATES))}."
        )


def encode(samples: np.ndarray, rate: int, codec: str, *, bitrate: int = OPUS_BITRATE) -> bytes:
    """Return an audio file's bytes. WAV and FLAC get the depth that the samples need.

    Args:
        samples: float32, shaped (frames,) or (frames, channels).
        rate: Their rate.
        codec: One of CODECS.
        bitrate: For Opus, in kbps per channel.
    """
    samples = samples.reshape(len(samples), -1)
    encoding = _Encoding(codec, rate, channels=samples.shape[1], bits=_depth([samples]), bitrate=bitrate)
    file = io.BytesIO()
    _write(file, [samples], encoding)
    return file.getvalue()


def encode_exactly(samples: np.ndarray, rate: int) -> bytes:
    """Like `encode`: as FLAC if that keeps every sample as it is, else as WAV."""
    samples = samples.reshape(len(samples), -1)
    codec = "flac" if _fits_flac(samples.shape[1], rate, _depth([samples])) else "wav"
    return encode(samples, rate, codec)


def _fits_flac(channels: int, rate: int, bits: int) -> bool:
    return channels <= FLAC_MAX_CHANNELS and rate <= FLAC_MAX_RATE and bits <= MAX_PCM_BITS


@contextmanager
def transcode(
    blob: Blob,
    source: AudioInfo,
    codec: str | None,
    rate: int | None,
    bitrate: int = OPUS_BITRATE,
    span: range | None = None,
) -> Iterator[tuple[Blob, AudioInfo]]:
    """Give a file in another codec or at another rate, or the file itself if it needs no change.

    The new file is temporary, and lasts until the `with` block ends.

    Args:
        blob: The file.
        source: What `probe` gave for it.
        codec: One of CODECS. With None, WAV and Opus stay what they are, and the rest becomes FLAC, or WAV
            if FLAC would clip.
        rate: The new sample rate. None keeps the old one, if the codec has it.
        bitrate: For Opus, in kbps per channel.
        span: The frames to keep, if not all. With no new codec or rate, their samples stay exactly the same.
    """
    span = span or range(source.frames)
    keeps_rate = rate in (None, source.sample_rate)
    if codec in (None, source.format) and keeps_rate and len(span) == source.frames:
        yield blob, source
        return
    decoder = Decoder(blob, source.frames)
    if codec is None and keeps_rate:
        bits = _depth(_blocks_in(decoder, span))
        flac_fits = _fits_flac(source.channels, source.sample_rate, bits) and source.format != "wav"
        new_codec, new_rate = ("flac" if flac_fits else "wav"), source.sample_rate
    else:
        bits = 16 if source.format in LOSSY_FORMATS else _depth(_blocks_in(decoder, span))
        new_codec, new_rate = _choose_codec_and_rate(source, codec, rate)
    encoding = _Encoding(new_codec, new_rate, source.channels, bits, bitrate)
    with tempfile.NamedTemporaryFile() as file:
        try:
            frames = _write(file, _converted_blocks(decoder, span, encoding), encoding)
        except _ClippingError:
            if codec == "flac":
                raise
            file.seek(0)
            file.truncate()
            encoding = encoding._replace(codec="wav", bits=FLOAT_BITS)
            frames = _write(file, _converted_blocks(decoder, span, encoding), encoding)
        file.flush()
        size = file.seek(0, os.SEEK_END)
        yield FileBlob(file.name, 0, size), AudioInfo(encoding.codec, new_rate, source.channels, frames)


def _choose_codec_and_rate(source: AudioInfo, codec: str | None, rate: int | None) -> tuple[str, int]:
    """Fill in whichever of `codec` and `rate` is None."""
    new_rate = rate or source.sample_rate
    if codec is None:
        can_stay = source.format == "wav" or (source.format == "opus" and new_rate in OPUS_RATES)
        return (source.format if can_stay else "flac"), new_rate
    if codec == "opus" and rate is None:
        high_enough = [allowed for allowed in OPUS_RATES if allowed >= new_rate]
        return codec, min(high_enough, default=max(OPUS_RATES))
    return codec, new_rate


def _blocks_in(decoder: Decoder, span: range) -> Iterator[np.ndarray]:
    """Yield the frames of a span. If this version of a lossy decoder ends a little early, add silence."""
    left = len(span)
    for block in decoder.blocks(span.start, len(span)):
        yield block[:left]
        left -= len(block)
        if left <= 0:
            return
    if left > decoder.padding:
        raise AudioError(f"the audio ends at {(span.stop - left) / decoder.rate:.2f} s, before its row does")
    yield np.zeros((left, decoder.channels), np.float32)


def _converted_blocks(decoder: Decoder, span: range, encoding: _Encoding) -> Iterator[np.ndarray]:
    """Yield the samples of a span at the rate of `encoding`."""
    blocks = resample_blocks(_blocks_in(decoder, span), decoder.rate, encoding.rate, decoder.channels)
    is_filtered = decoder.format in LOSSY_FORMATS or encoding.rate != decoder.rate
    if is_filtered and encoding.bits != FLOAT_BITS:
        # Filters ring a little past full scale, which is no part of the recording.
        return (block.clip(-1, 1) for block in blocks)
    return blocks


def _depth(blocks: Iterable[np.ndarray]) -> int:
    """Return 16 or 24 if whole numbers of that many bits hold the samples exactly, else FLOAT_BITS."""
    bits = 16
    for block in blocks:
        if block.size and not (block.min() >= -1 and block.max() < 1):
            return FLOAT_BITS
        while bits <= MAX_PCM_BITS and not _is_exact_in(block, bits):
            bits += 8
    return bits


def _is_exact_in(block: np.ndarray, bits: int) -> bool:
    scaled = block * np.float32(2 ** (bits - 1))
    return np.array_equal(scaled, np.rint(scaled))


def _write(file: IO[bytes], blocks: Iterable[np.ndarray], encoding: _Encoding) -> int:
    """Encode float32 (frames, channels) into `file`, and return how many frames there were."""
    if encoding.codec == "opus" and encoding.channels <= 2:  # FFmpeg would reorder more channels
        return _write_opus(file, blocks, encoding)
    import soundfile

    codec, rate, channels = encoding.codec, encoding.rate, encoding.channels
    pcm_bits = None
    if codec == "opus":
        options = {"format": "OGG", "subtype": "OPUS", "compression_level": _opus_level(encoding.bitrate)}
    elif codec == "wav" and encoding.bits == FLOAT_BITS:
        options = {"format": "WAV", "subtype": "FLOAT"}
    else:
        pcm_bits = min(encoding.bits, MAX_PCM_BITS)
        options = {"format": codec.upper(), "subtype": f"PCM_{pcm_bits}"}
    frames = 0
    try:
        with (
            sound_files.Output(file) as output,
            soundfile.SoundFile(output, "w", samplerate=rate, channels=channels, **options) as out,
        ):
            for block in blocks:
                out.write(_quantised(block, pcm_bits) if pcm_bits else block)
                frames += len(block)
    except soundfile.LibsndfileError as error:
        raise AudioError(
            f"{codec} cannot hold {channels} channels at {rate} Hz ({error.error_string.rstrip('.')})"
        ) from None
    return frames


def _write_opus(file: IO[bytes], blocks: Iterable[np.ndarray], encoding: _Encoding) -> int:
    """Like `_write`, through PyAV, whose libopus is three times as fast as soundfile's."""
    import av

    rate, channels = encoding.rate, encoding.channels
    if rate not in OPUS_RATES:
        raise AudioError(f"opus cannot hold audio at {rate} Hz")
    layout = "mono" if channels == 1 else "stereo"
    frames = 0
    with av.open(file, "w", "ogg", options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("libopus", rate, {"vbr": "constrained"}, layout=layout, format="flt")
        kbps = min(max(encoding.bitrate, OPUS_MIN_BITRATE), OPUS_MAX_BITRATE)
        stream.bit_rate = int(1000 * kbps * channels)
        container.start_encoding()
        for block in filter(len, blocks):
            packed = np.ascontiguousarray(block, np.float32).reshape(1, -1)
            sound = av.AudioFrame.from_ndarray(packed, "flt", layout)
            sound.rate, sound.pts = rate, frames
            container.mux(stream.encode(sound))
            frames += len(block)
        container.mux(stream.encode(None))
    return frames


def _opus_level(bitrate: int) -> float:
    """Return libsndfile's compression level, which runs from 0 at the highest bitrate to 1 at the lowest."""
    level = (OPUS_MAX_BITRATE - bitrate) / (OPUS_MAX_BITRATE - OPUS_MIN_BITRATE)
    return float(np.clip(level, 0, 1))


def _quantised(block: np.ndarray, bits: int) -> np.ndarray:
    """Round samples to `bits`, in the top bits of int32. libsndfile's own rounding would clip silently."""
    peak = float(np.abs(block).max(initial=0))
    if not peak <= 1:  # or is NaN
        raise _ClippingError(
            f"its samples peak at {peak:.3f} and FLAC would clip them at 1 (--codec wav would not)"
        )
    scale = 2 ** (bits - 1)
    rounded = np.minimum(np.rint(block * np.float32(scale)), scale - 1)
    return rounded.astype(np.int32) << (32 - bits)
