"""Running contestants side by side: each in a fresh process, in turns, with its answer checked."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from benchmarks.sizes import Size
from benchmarks.trial import attempt, descendants, memory
from benchmarks.versions import CHECKOUT, PROJECT, Version, environment, release
from benchmarks.workloads.clips import Clips
from benchmarks.workloads.cuts import Cuts

DATA = Path(os.environ.get("AUDIOLAKE_SHARED", PROJECT.parent / "shared")) / "data"
SAMPLE_SECONDS = 0.1
MOST_TRIALS = 7
QUICK_SECONDS = 2  # a contestant goes on past the usual repeats until its trials add up to this
Trials = dict[str, list[dict[str, Any]]]


class ContestError(Exception):
    """A contestant failed, or did other work than it was set."""


class Entry:
    """A contestant: `function(trial, *arguments)`, held to `cores` cores, with `path` first on sys.path.

    With `gil`, its trials also give the share of their CPU time in which the GIL was held.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        cores: int = 1,
        path: Path | None = None,
        gil: bool = False,
    ) -> None:
        self.function, self.arguments = function, arguments
        self.cores, self.path, self.gil = cores, path, gil


class Process:
    """A contestant's own process, which lasts through its repeats so that it imports only once."""

    def __init__(self, entry: Entry) -> None:
        cores = sorted(os.sched_getaffinity(0))[-entry.cores :]
        self.connection, theirs = Pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.trial", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            env=environment(entry.path),
            preexec_fn=lambda: os.sched_setaffinity(0, cores),  # before any library sizes its thread pool
        )
        theirs.close()

    def attempt(self, *request: Any) -> dict[str, Any]:
        """Run a trial, and meanwhile watch the memory of the process and its workers together."""
        self.connection.send(request)
        samples = []
        while not self.connection.poll(SAMPLE_SECONDS):
            family = [memory(pid) for pid in (self.process.pid, *descendants(self.process.pid))]
            samples.append((time.monotonic(), sum(member.resident for member in family)))
        try:
            result = self.connection.recv()
        except EOFError:
            raise ContestError(f"Its process died with status {self.process.wait()}.") from None
        if isinstance(result, str):
            raise ContestError(result)
        seen = max((size for at, size in samples if at <= result["ended"]), default=0)
        return result | {"peak": max(result["peak"], seen)}

    def close(self) -> None:
        self.connection.close()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


@dataclass(frozen=True)
class About:
    """An expected number, and the share of it by which an answer may be off."""

    value: float
    tolerance: float


def same(answer: Any, expected: Any) -> bool:
    if isinstance(expected, About):
        return math.isclose(answer, expected.value, rel_tol=expected.tolerance)
    if isinstance(expected, list):
        return isinstance(answer, list) and len(answer) == len(expected) and all(map(same, answer, expected))
    if isinstance(expected, float):
        return math.isclose(answer, expected, rel_tol=1e-7)
    return bool(answer == expected)


@dataclass(frozen=True)
class Bench:
    """What a job is handed: the workloads at the chosen size, and a way to run contestants on them."""

    size: Size
    work: Path
    speech: Path = DATA / "librispeech"
    mp3: Path = DATA / "common-voice"

    @cached_property
    def versions(self) -> list[Version]:
        """This checkout, and then the last release, which can only run in a process of its own."""
        released = release(self.work) if self.size.fresh_processes else None
        return [CHECKOUT, released] if released else [CHECKOUT]

    def cuts(self, rows: int | None = None) -> Cuts:
        return Cuts(self.work, rows or self.size.rows[0])

    def clips(self, count: int | None = None) -> Clips:
        return Clips(self.work, self.speech, count or self.size.clips)

    def with_trials(self, count: int) -> "Bench":
        """Return a bench that repeats each contestant so often, unless this size runs each only once."""
        return replace(self, size=replace(self.size, repeats=count)) if self.size.repeats > 1 else self

    def compare(self, entries: Mapping[str, Entry], expected: Any, repeats: int | None = None) -> Trials:
        """Run the entries in turns, so that drift in the machine's speed falls on all alike."""
        trials: Trials = {name: [] for name in entries}
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="scratch-", dir=self.work)))
            processes: dict[str, Process] = {}
            while waiting := [name for name in entries if self._wants_more(trials[name], repeats)]:
                for name in waiting:
                    entry, run = entries[name], attempt
                    if self.size.fresh_processes or entry.path:
                        if name not in processes:
                            processes[name] = Process(entry)
                            stack.callback(processes[name].close)
                        run = processes[name].attempt
                    folder = scratch / str(list(entries).index(name))
                    folder.mkdir(exist_ok=True)
                    trials[name].append(_checked(name, run, entry, folder, expected))
        return trials

    def _wants_more(self, done: list[dict[str, Any]], repeats: int | None) -> bool:
        if repeats or self.size.repeats == 1:
            return len(done) < min(repeats or 1, self.size.repeats)
        spent = sum(trial["wall"] for trial in done)
        if len(done) >= 2 and spent > self.size.patience:
            return False
        return len(done) < self.size.repeats or (spent < QUICK_SECONDS and len(done) < MOST_TRIALS)


def _checked(name: str, run: Callable[..., Any], entry: Entry, folder: Path, expected: Any) -> dict[str, Any]:
    try:
        result: dict[str, Any] = run(entry.function, entry.arguments, folder, entry.gil)
    except ContestError as error:
        raise ContestError(f"{name}: {error}") from None
    answer = result.pop("answer")
    if not same(answer, expected):
        raise ContestError(f"{name} did other work: {str(answer)[:300]}, not {str(expected)[:300]}.")
    del result["ended"]
    print(
        f"  {name}: {result['cpu']:.3f} CPU s, {result['wall']:.3f} s, {result['peak'] / 1e6:,.0f} MB",
        file=sys.stderr,
        flush=True,
    )
    return result
