"""How soon a table answers, beside the release: commands, a row by its id, and a loader's first batch."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.contest import Bench, ContestError, Entry, Trials
from benchmarks.tables import race
from benchmarks.trial import Trial, audiolake
from benchmarks.workloads import BATCH_SECONDS
from benchmarks.workloads.packed import DIALECTS, TONE_FRAMES, Packed


def command(trial: Trial, arguments: list[str], wanted: str) -> bool:
    """Time a whole process, and tell whether it printed what it should."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled
    with trial.timed():
        printed = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    return wanted in printed.stdout


def get(trial: Trial, store: Path, ids: list[str]) -> list[list[Any]]:
    dataset = audiolake().open(store)
    for id in ids:
        dataset.get(id)
    with trial.timed():
        rows = [dataset.get(id) for id in ids]
    return [[row["id"], len(row["audio"])] for row in rows]


def first_batch(trial: Trial, store: Path, column: str | None, shuffle: str) -> bool:
    al = audiolake("loaders.loader")
    trial.empty_cache()
    with trial.timed():
        data = al.open(store)
        if column:
            data = al.Blend(data, column=column, temperature=2)
        batch = next(iter(al.Loader(data, BATCH_SECONDS, columns=["id"], shuffle=shuffle)))
    trial.figures["batch"] = batch["id"]
    return bool(batch["id"])


def measure(bench: Bench) -> dict[str, Trials]:
    def compare(function: Any, *arguments: Any, expected: Any = True, repeats: int | None = None) -> Trials:
        entries = {version.name: Entry(function, *arguments, path=version.path) for version in bench.versions}
        return bench.compare(entries, expected, repeats)

    def same_first_batch(*arguments: Any, repeats: int = 1) -> Trials:
        trials = compare(first_batch, *arguments, repeats=repeats)
        if len({tuple(run.pop("batch")) for runs in trials.values() for run in runs}) > 1:
            raise ContestError("The versions' first batches differ.")
        return trials

    small, medium, large = bench.size.rows
    store = Packed(bench.work, small).store()
    results = {}
    if bench.size.fresh_processes:
        info = ["-m", "audiolake", "info", str(store)]
        count = ["sql", str(store), "select count(*) from manifest"]
        results = {
            "`import audiolake`": compare(command, ["-c", "import audiolake; print('done')"], "done"),
            "`audiolake info`": compare(command, info, f"{small:,} rows"),
            "`audiolake info --json`": compare(command, [*info, "--json"], f'"rows": {small}'),
            "`audiolake sql`, a count": compare(command, ["-m", "audiolake", *count], str(small)),
        }
    tones = Packed(bench.work, medium, has_tones=True)
    ids = [f"utt-{row:09d}" for row in tones.readable_rows()]
    rows = [[id, TONE_FRAMES] for id in ids]
    return results | {
        f"{len(ids)} gets among {medium:,} rows": compare(get, tones.store(), ids, expected=rows, repeats=3),
        f"A blend of {DIALECTS} values, {small:,} rows": same_first_batch(store, "dialect", "global"),
        f"Blocks of {large:,} rows": same_first_batch(
            Packed(bench.work, large).store(), None, "blocks", repeats=3
        ),
    }


def present(data: dict[str, Trials]) -> list[str]:
    return [race(title, trials) for title, trials in data.items()]
