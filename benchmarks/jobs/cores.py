"""Wall time on two cores beside one."""

from functools import partial
from typing import Any

from benchmarks import feeds
from benchmarks.contest import Bench, Entry
from benchmarks.jobs import curation, ingest, write
from benchmarks.tables import markdown, median, number
from benchmarks.versions import Version
from benchmarks.workloads.cuts import Cuts


def _entries(bench: Bench, version: Version, cores: int) -> dict[str, Entry]:
    """Return each kind of work, for one version on so many cores."""
    cuts = _cuts(bench)
    store = cuts.store(version)
    entry = partial(Entry, cores=cores, path=version.path)
    workers = {"num_workers": 2 * (cores - 1)}
    return {
        "ingest": entry(ingest.ours, cuts.manifest(), cores),
        "export": entry(write.ours, store, "lhotse", cores),
        "set every text": entry(curation.change, store, "set every text"),
        "loading FLAC": entry(feeds.drain, feeds.ours, bench.clips().store("flac", version), workers),
    }


def _cuts(bench: Bench) -> Cuts:
    return bench.cuts(bench.size.rows[1] // 2)


def measure(bench: Bench) -> dict[str, Any]:
    cuts = _cuts(bench)
    answers = {
        "ingest": cuts.totals(),
        "export": cuts.rows,
        "set every text": [cuts.rows, False],
        "loading FLAC": bench.clips().totals(),
    }
    results = {}
    for work, answer in answers.items():
        for version in bench.versions:
            name = f"{version.name}: {work}"
            entries = {f"{name} on {n}": _entries(bench, version, n)[work] for n in (1, 2)}
            results[name] = bench.compare(entries, answer, repeats=3)
    return results


def present(data: dict[str, Any]) -> list[str]:
    walls = {job: [median(runs, "wall") for runs in trials.values()] for job, trials in data.items()}
    rows = ([job, *map(number, (one, two)), f"{number(one / two)}x"] for job, (one, two) in walls.items())
    return [markdown(["wall s", "one core", "two cores", "gain"], rows)]
