"""One epoch of padded 16 kHz batches, on one core, with the files in the page cache."""

from typing import Any

import soundfile

from benchmarks import extras, feeds
from benchmarks.contest import About, Bench, Entry
from benchmarks.tables import race
from benchmarks.workloads import RATE
from benchmarks.workloads.clips import Clips, signature
from benchmarks.workloads.mp3 import Mp3Clips

MORE_TRIALS = {"wav": 5, "mp3": 7}  # WAV's time is mostly the kernel's, which varies; MP3 is a close race


def contestants(bench: Bench, clips: Clips, codec: str) -> dict[str, Entry]:
    entries = {
        version.name: Entry(
            feeds.drain,
            feeds.ours,
            clips.store(codec, version),
            {"sample_rate": RATE},
            path=version.path,
            gil=codec != "wav",  # too quick to sample
        )
        for version in bench.versions
    }
    if path := extras.folder(bench.work, "spdl"):
        entries["SPDL"] = Entry(feeds.drain, feeds.spdl, clips.listing(codec), path=path, gil=codec != "wav")
    if codec == "opus":  # decoding is nearly all of the time, so one peer stands for all
        return entries
    if path := extras.folder(bench.work, "litdata"):
        entries["LitData"] = Entry(feeds.drain, feeds.litdata, clips.litdata(codec, path), path=path)
    entries["WebDataset"] = Entry(feeds.drain, feeds.webdataset, clips.tars(codec), codec)
    entries["Lance"] = Entry(feeds.drain, feeds.lance, clips.lance(codec))
    entries["Hugging Face"] = Entry(feeds.drain, feeds.hugging_face, clips.hugging_face(codec))
    entries["Lhotse"] = Entry(feeds.drain, feeds.lhotse, clips.manifest(codec))
    if codec != "mp3":  # writing a Shar would encode them anew
        entries["Lhotse Shar"] = Entry(feeds.drain, feeds.lhotse, clips.shar(codec))
    return entries


def expected(clips: Clips, codec: str) -> list[Any]:
    count, samples, signatures = clips.totals()
    if codec == "mp3":
        return [count, samples, About(signatures, 0.001)]
    if codec == "opus":  # sphn keeps the last packet's padding, and each decoder resamples in its own way
        signatures = sum(signature(soundfile.read(path)[0] * 32768) for path in clips.paths(codec))
        return [count, About(samples, 0.005), About(signatures, 0.2)]
    return [count, samples, signatures]


def workloads(bench: Bench) -> dict[str, tuple[Clips, str]]:
    size = bench.size
    short = Clips(bench.work, bench.speech, 4 * size.clips, each=1)
    return {
        "FLAC, clips of 1 to 30 s": (bench.clips(), "flac"),
        "FLAC, clips of 1 s": (short, "flac"),
        "WAV, clips of 1 to 30 s": (bench.clips(), "wav"),
        "WAV, clips of 1 s": (short, "wav"),
        "MP3 of Common Voice": (Mp3Clips(bench.work, bench.mp3, 3 * size.codec_clips), "mp3"),
        "Opus, 32 kbps": (bench.clips(size.codec_clips // 2), "opus"),
    }


def contest(bench: Bench, clips: Clips, codec: str) -> dict[str, Any]:
    if codec in MORE_TRIALS:
        bench = bench.with_trials(MORE_TRIALS[codec])
    trials = bench.compare(contestants(bench, clips, codec), expected(clips, codec))
    return {"seconds": clips.seconds(), "trials": trials}


def measure(bench: Bench) -> dict[str, Any]:
    return {title: contest(bench, clips, codec) for title, (clips, codec) in workloads(bench).items()}


def present(data: dict[str, Any]) -> list[str]:
    return [race(title, work["trials"], work["seconds"], "x real time") for title, work in data.items()]
