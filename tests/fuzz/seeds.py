"""Write the fuzzer's first inputs into a folder: a few FLAC frames of every kind, and WAV, mp3 and Opus."""

import io
import sys
from pathlib import Path

import flac_writer
import numpy as np
import soundfile
from flac_streams import STREAMS, noise

CHOICES = bytes(16)  # which end an input, as target.c has them
MAX_SAMPLES = 1500


def seeds():
    for name, make in STREAMS.items():
        samples, bits, frames = make()
        ends = np.cumsum([0] + [frame.size for frame in frames])
        for first in {0, len(frames) // 2, max(len(frames) - 4, 0)}:
            last = np.searchsorted(ends, ends[first] + MAX_SAMPLES // samples.shape[1]) - 1
            if last > first:
                yield (
                    f"{name}-{first}",
                    flac_writer.write(samples[ends[first] : ends[last]], bits, frames[first:last]),
                )
    for format in ("WAV", "WAVEX"):
        for subtype in ("PCM_16", "PCM_32", "FLOAT"):
            for channels in (1, 2, 3):
                file = io.BytesIO()
                soundfile.write(file, noise(600, 16, channels) / 2**15, 8000, subtype, format=format)
                yield f"{format}-{subtype}-{channels}", file.getvalue()
    for rate, channels in ((8000, 2), (44100, 1)):
        file = io.BytesIO()
        soundfile.write(file, noise(600, 16, channels) / 2**17, rate, format="MP3")
        data = file.getvalue()
        yield f"MP3-{rate}", data
        without_xing = data[data.index(data[:2], data.index(b"Xing")) :]
        yield f"MP3-{rate}-tagged", b"ID3\4\0\0\0\0\0\2\0\0" + without_xing + b"TAG".ljust(128)
    for rate, channels in ((8000, 1), (48000, 2)):
        file = io.BytesIO()
        soundfile.write(file, noise(2000, 16, channels) / 2**15, rate, "OPUS", format="OGG")
        yield f"Opus-{rate}", file.getvalue()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in seeds():
        (folder / name.replace(" ", "-")).write_bytes(data + CHOICES)
