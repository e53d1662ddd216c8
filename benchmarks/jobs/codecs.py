"""What each codec costs on disk, to encode and to load. The `load` job has MP3 and Opus beside the peers."""

import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import feeds
from benchmarks.contest import Bench, Entry
from benchmarks.tables import markdown, median, number
from benchmarks.trial import Trial, audiolake
from benchmarks.versions import CHECKOUT, Version
from benchmarks.workloads import RATE, bytes_under, cached
from benchmarks.workloads.clips import Clips

CODINGS: dict[str, dict[str, Any]] = {
    "WAV": {"codec": "wav"},
    "FLAC": {"codec": "flac"},
    "WAV at 48 kHz": {"codec": "wav", "sample_rate": 48000},
}
OPUS = {"codec": "opus", "bitrate": 32}
AAC_TRIALS = 9  # each is short, and the two versions are close
OPUS_TRIALS = 5
OPUS_SHARE = 10  # one clip in so many is encoded as Opus, which is slow


def encode(trial: Trial, manifest: Path, coding: dict[str, Any]) -> int:
    """Ingest WAV files in a codec, and note the bytes that takes and the noise that it adds."""
    al = audiolake("formats.ingest.run")
    with trial.timed():
        coded = al.ingest(manifest, trial.folder / "store", jobs=1, **coding)
    trial.figures["bytes"] = bytes_under(trial.folder / "store" / "shards")
    if coding["codec"] == "opus":
        source = al.ingest(manifest, trial.folder / "source", jobs=1)
        before, after = (np.concatenate([row["audio"] for row in rows]) for rows in (source, coded))
        trial.figures["snr"] = float(10 * np.log10(np.sum(before**2) / np.sum((after - before) ** 2)))
    return len(coded)


def load(trial: Trial, store: Path) -> int:
    return feeds.drain(trial, feeds.ours, store, {"sample_rate": RATE, "columns": ["audio"]})[0]


def _coded_store(clips: Clips, name: str) -> Path:
    manifest = clips.manifest("wav")
    path = manifest.with_name(f"coded-{name.replace(' ', '-')}")
    return cached(path, lambda path: CHECKOUT.ingest(manifest, path, jobs=1, **CODINGS[name]))


def _aac_store(clips: Clips, version: Version) -> Path:
    def make(folder: Path) -> None:
        folder.mkdir()
        for path in clips.paths("wav"):
            command = ["ffmpeg", "-v", "error", "-i", str(path), "-b:a", "48k", "-aac_coder", "fast"]
            subprocess.run([*command, folder / f"{path.stem}.m4a"], check=True)

    files = cached(clips.manifest("wav").with_name("files-aac"), make)
    return cached(version.own(files.with_name("store-aac")), lambda path: version.ingest(files, path, jobs=1))


def measure(bench: Bench) -> dict[str, Any]:
    clips = bench.clips(bench.size.codec_clips)
    few = bench.clips(max(clips.count // OPUS_SHARE, 1))
    encoders = {name: Entry(encode, clips.manifest("wav"), coding) for name, coding in CODINGS.items()}
    opus = {v.name: Entry(encode, few.manifest("wav"), OPUS, path=v.path) for v in bench.versions}
    aac = {v.name: Entry(load, _aac_store(clips, v), path=v.path) for v in bench.versions}
    resampled = Entry(load, _coded_store(clips, "WAV at 48 kHz"))
    return {
        "seconds": clips.seconds(),
        "encode": bench.compare(encoders, clips.count, 1),
        "opus seconds": few.seconds(),
        "opus": bench.with_trials(OPUS_TRIALS).compare(opus, few.count, OPUS_TRIALS),
        "aac": bench.with_trials(AAC_TRIALS).compare(aac, clips.count),
        "resampled": bench.compare({"audiolake": resampled}, clips.count, 3),
    }


def present(data: dict[str, Any]) -> list[str]:
    seconds = data["seconds"]
    ingests = [(name, runs, seconds) for name, runs in data["encode"].items()]
    ingests += [(f"Opus, 32 kbps: {name}", runs, data["opus seconds"]) for name, runs in data["opus"].items()]
    stored = [
        [
            name,
            number(median(runs, "bytes") / 1e6 * 3600 / length),
            number(length / median(runs)),
            number(median(runs, "snr")) if "snr" in runs[0] else "",
        ]
        for name, runs, length in ingests
    ]
    loads = {f"AAC: {name}": runs for name, runs in data["aac"].items()}
    loads["WAV at 48 kHz"] = data["resampled"]["audiolake"]
    loaded = [[name, number(seconds / median(runs))] for name, runs in loads.items()]
    return [
        markdown(["ingest from 16 kHz mono WAV", "MB per hour", "x real time", "SNR, dB"], stored),
        markdown(["load at 16 kHz", "x real time"], loaded),
    ]
