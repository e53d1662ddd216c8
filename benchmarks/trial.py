"""One timed run of one contestant, and the process in which it happens."""

import gc
import importlib
import os
import resource
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.gil import GilSampler
from benchmarks.versions import check_imports

# audiolake imports these on first use, which would otherwise fall inside the timed part.
LATE_IMPORTS = ["duckdb", "polars", "deltalake", "pandas", "loky", "av"]
LATE_IMPORTS += ["pyarrow.dataset", "pyarrow.json", "pyarrow.parquet"]


class Memory(NamedTuple):
    """In bytes. `resident` counts mapped files too, which processes share and the kernel can drop."""

    resident: int
    private: int
    peak: int


def memory(pid: int) -> Memory:
    fields = {}
    with suppress(OSError):
        fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return Memory(*(1024 * int(fields.get(name, "0").split()[0]) for name in ("VmRSS", "RssAnon", "VmHWM")))


def descendants(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):
        for task in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                children += map(int, Path(f"/proc/{pid}/task/{task}/children").read_text().split())
    return [found for child in children for found in (child, *descendants(child))]


def _children_cpu() -> float:
    """CPU seconds of every descendant, ended or running."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    ticks = 0
    for pid in descendants(os.getpid()):
        with suppress(OSError):
            ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
    return ended.ru_utime + ended.ru_stime + ticks / os.sysconf("SC_CLK_TCK")


class Trial:
    """What a contestant is handed: an empty folder, a clock, and a place for figures of its own."""

    def __init__(self, folder: Path, gil_sampler: GilSampler | None = None) -> None:
        self.folder = folder
        self.gil_sampler = gil_sampler
        self.figures: dict[str, Any] = {}

    @contextmanager
    def timed(self) -> Iterator[None]:
        gc.collect()
        children, own, wall = _children_cpu(), time.process_time(), time.monotonic()
        with self.gil_sampler or nullcontext():
            yield
        ended, own = time.monotonic(), time.process_time() - own
        cpu = own + _children_cpu() - children
        self.figures |= {"cpu": cpu, "wall": ended - wall, "ended": ended, "peak": memory(os.getpid()).peak}
        if self.gil_sampler:
            self.figures["gil"] = self.gil_sampler.share()

    def empty_cache(self) -> None:
        """Give audiolake a row cache with nothing in it. Otherwise it lasts from one trial to the next."""
        os.environ["AUDIOLAKE_CACHE"] = str(self.folder / "cache")


def audiolake(*more: str) -> Any:
    """Import audiolake with everything that it would import later."""
    for name in (*LATE_IMPORTS, *(f"audiolake.{module}" for module in more)):
        importlib.import_module(name)
    al = importlib.import_module("audiolake")
    for function in (al.open, al.ingest):
        for value in list(vars(sys.modules[function.__module__]).values()):
            getattr(value, "__name__", None)  # which imports a module that waits for its first use
    return al


def attempt(
    function: Callable[..., Any], arguments: tuple[Any, ...], scratch: Path, gil: bool
) -> dict[str, Any]:
    """Run a contestant once. What it returns is its `answer`, the evidence of the work that it did."""
    before = dict(os.environ)
    os.environ["AUDIOLAKE_CACHE"] = str(scratch / "cache")
    try:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            trial = Trial(Path(folder), GilSampler(scratch) if gil else None)
            answer = function(trial, *arguments)
            check_imports()
            return trial.figures | {"answer": answer}
    finally:
        os.environ.clear()
        os.environ.update(before)


def serve(connection: Connection) -> None:
    with suppress(EOFError):
        while True:
            request = connection.recv()
            try:
                connection.send(attempt(*request))
            except Exception:
                connection.send(traceback.format_exc())


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
