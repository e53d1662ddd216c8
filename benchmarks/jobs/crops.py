"""Segments from the start and from the end of a long recording, in each format."""

import json
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contest import Bench, Entry
from benchmarks.tables import markdown, median, number
from benchmarks.trial import Trial, audiolake
from benchmarks.versions import Version
from benchmarks.workloads import RATE, cached
from benchmarks.workloads.clips import speech

SEGMENT_SECONDS = 5
PATIENCE = 1  # CPU seconds after which no more segments of one kind are read
# Each recording's suffix, and ffmpeg's options for it.
FORMATS = {
    "WAV": ("wav", ""),
    "FLAC": ("flac", ""),
    "Ogg Opus": ("opus", "-b:a 64k"),
    "AAC in MP4": ("m4a", "-aac_coder fast"),
    "MP3": ("mp3", ""),
    "MP3 without a Xing header": ("mp3", "-write_xing 0"),
    "Opus in WebM": ("webm", "-b:a 64k"),
}


def _manifest(bench: Bench, format: str) -> Path:
    """Row 0 is the recording's first segment, and the others lie in its last tenth."""
    seconds = bench.size.recording_seconds
    suffix, options = FORMATS[format]

    def make(folder: Path) -> None:
        folder.mkdir()
        samples = np.resize(speech(bench.speech), seconds * RATE)
        command = f"ffmpeg -v error -f s16le -ar {RATE} -i - -compression_level 2 {options} long.{suffix}"
        subprocess.run(command.split(), input=samples.tobytes(), cwd=folder, check=True)
        late = np.random.default_rng(0).uniform(0.9, 1, bench.size.reads) * (seconds - SEGMENT_SECONDS)
        rows = (
            {"audio_filepath": f"long.{suffix}", "offset": round(offset, 3), "duration": SEGMENT_SECONDS}
            for offset in [0, *late.tolist()]
        )
        lines = (json.dumps(row | {"id": f"{index:04d}"}) for index, row in enumerate(rows))
        (folder / "segments.json").write_text("\n".join(lines))

    return cached(bench.work / f"long-{seconds}" / format.replace(" ", "-"), make) / "segments.json"


def _store(bench: Bench, format: str, version: Version) -> Path:
    manifest = _manifest(bench, format)
    return cached(
        version.own(manifest.with_name("store")), lambda path: version.ingest(manifest, path, jobs=1)
    )


def _milliseconds(dataset: Any, rows: list[int]) -> float:
    """Return the mean CPU time of reading these rows, or as many of them as PATIENCE allows."""
    started = time.process_time()
    count = 0
    while count < len(rows) and time.process_time() - started < PATIENCE:
        example = dataset[rows[count]]
        if abs(len(example["audio"]) / example["sample_rate"] - SEGMENT_SECONDS) > 0.1:
            raise ValueError(f"Row {rows[count]} has {len(example['audio'])} samples.")
        count += 1
    return 1000 * (time.process_time() - started) / count


def segments(trial: Trial, stores: dict[str, Path], remembers: bool) -> int:
    """`remembers` says that the first late segment may fill a cache, and so is timed apart."""
    al = audiolake()
    trial.empty_cache()
    with trial.timed():
        for format, store in stores.items():
            dataset = al.open(store)
            late = list(range(1, len(dataset)))
            dataset[0]  # which reads the table
            trial.figures[f"{format}: early"] = _milliseconds(dataset, [0] * len(late))
            if remembers:
                trial.figures[f"{format}: first late"] = _milliseconds(dataset, [late.pop()])
            trial.figures[f"{format}: late"] = _milliseconds(dataset, late)
    return len(stores)


def after_ingest(trial: Trial, manifests: dict[str, Path]) -> int:
    """Time the first late segment on the machine that made the store."""
    al = audiolake()
    trial.empty_cache()
    with trial.timed():
        for format, manifest in manifests.items():
            dataset = al.ingest(manifest, trial.folder / manifest.parent.name, jobs=1)
            dataset[0]  # which reads the table
            trial.figures[format] = _milliseconds(dataset, [len(dataset) - 1])
    return len(manifests)


def measure(bench: Bench) -> dict[str, Any]:
    entries = {
        version.name: Entry(
            segments,
            {format: _store(bench, format, version) for format in FORMATS},
            version.path is None,
            path=version.path,
        )
        for version in bench.versions
    }
    ingest = Entry(after_ingest, {format: _manifest(bench, format) for format in FORMATS})
    return {
        "seconds": bench.size.recording_seconds,
        "trials": bench.compare(entries, len(FORMATS), 1),
        "after ingest": bench.compare({"audiolake": ingest}, len(FORMATS), 1)["audiolake"],
    }


def present(data: dict[str, Any]) -> list[str]:
    (_, ours), *others = data["trials"].items()
    rows = []
    for format in FORMATS:
        early, late, first = (median(ours, f"{format}: {kind}") for kind in ("early", "late", "first late"))
        theirs = (median(runs, f"{format}: late") for _, runs in others)
        ingested = median(data["after ingest"], format)
        rows.append([format, *map(number, [early, late, late / early, ingested, first, *theirs])])
    title = f"CPU ms for {SEGMENT_SECONDS} s of {data['seconds']:,} s"
    header = [
        title,
        "early",
        "late",
        "late / early",
        "first late, after ingest",
        "first late, on an empty cache",
    ]
    return [markdown([*header, *(f"late, {name}" for name, _ in others)], rows)]
