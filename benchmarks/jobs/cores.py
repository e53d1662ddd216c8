"""Wall time on two cores beside one."""

import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from benchmarks import feeds
from benchmarks.contest import Bench, Entry
from benchmarks.jobs import curation, ingest, write
from benchmarks.tables import markdown, median, number
from benchmarks.trial import Trial
from benchmarks.versions import Version
from benchmarks.workloads.clips import Clips

TRIALS = 7  # of this checkout; the release has the usual three
CONTROL_PIECES = 16


def compress(trial: Trial, cores: int, size: int) -> int:
    """Do work that divides perfectly, and so shows what this machine's second core can give."""
    pieces = np.random.default_rng(0).integers(64, size=(CONTROL_PIECES, size), dtype=np.uint8)
    with trial.timed(), ThreadPoolExecutor(cores) as threads:
        compressed = list(threads.map(zlib.compress, pieces))
    return sum(len(zlib.decompress(piece)) for piece in compressed)


def _entries(bench: Bench, version: Version, cores: int) -> dict[str, Entry]:
    """Return each kind of work, for one version on so many cores."""
    cuts = bench.cuts(bench.size.rows[1])
    store = cuts.store(version)
    entry = partial(Entry, cores=cores, path=version.path)
    workers = {"num_workers": 2 * (cores - 1)}
    return {
        "ingest": entry(ingest.ours, cuts.manifest(), cores),
        "export": entry(write.ours, store, "lhotse", cores),
        "set every text": entry(curation.change, store, "set every text"),
    } | {
        name: entry(feeds.drain, feeds.ours, clips.store("flac", version), workers)
        for name, clips in _epochs(bench).items()
    }


def _epochs(bench: Bench) -> dict[str, Clips]:
    """Return a short epoch, in which the loader's start shows, and a longer one."""
    counts = (bench.size.clips, 5 * bench.size.clips)
    return {f"loading {count:,} FLAC clips": bench.clips(count) for count in counts}


def measure(bench: Bench) -> dict[str, Any]:
    cuts = bench.cuts(bench.size.rows[1])
    answers = {
        "ingest": cuts.totals(),
        "export": cuts.rows,
        "set every text": [cuts.rows, False],
    } | {name: clips.totals() for name, clips in _epochs(bench).items()}
    results = {}
    for work, answer in answers.items():
        for version in bench.versions:
            name = f"{version.name}: {work}"
            entries = {f"{name} on {n}": _entries(bench, version, n)[work] for n in (1, 2)}
            trials = 3 if version.path else TRIALS
            results[name] = bench.with_trials(trials).compare(entries, answer, repeats=trials)
    control = {f"zlib on {n}": Entry(compress, n, cuts.rows, cores=n) for n in (1, 2)}
    expected = CONTROL_PIECES * cuts.rows
    return results | {"control: zlib": bench.with_trials(TRIALS).compare(control, expected, repeats=TRIALS)}


def present(data: dict[str, Any]) -> list[str]:
    rows = []
    for job, trials in data.items():
        on_one, on_two = trials.values()
        one, two = median(on_one, "wall"), median(on_two, "wall")
        gains = [first["wall"] / second["wall"] for first, second in zip(on_one, on_two, strict=True)]
        spread = f"{number(min(gains))} to {number(max(gains))}"
        rows.append([job, number(one), number(two), f"{number(one / two)}x", spread])
    return [markdown(["wall s", "one core", "two cores", "gain", "gains of single turns"], rows)]
