"""Driving one ingest from its first chunk to its commit."""

import logging
import posixpath
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from audiolake.formats.ingest import landing
from audiolake.formats.ingest.finish import Group, Slice, finish
from audiolake.formats.ingest.job import Job
from audiolake.formats.ingest.ledger import Ledger
from audiolake.formats.ingest.measure import measure
from audiolake.formats.ingest.skipped import Skipped, describe
from audiolake.formats.ingest.stage import LINE, Staged, stage
from audiolake.formats.source import Chunk, Reject
from audiolake.store import log, parquet, storage
from audiolake.store.errors import ConflictError, DataError
from audiolake.store.pool import Pool
from audiolake.store.progress import Progress
from audiolake.store.snapshot import Part, Snapshot, digest

FILE_ROWS = 4 * parquet.GROUP_ROWS
FILE_BYTES = 64 << 20  # in memory
MIN_TASK_BYTES = 4 << 20
ROUNDS = 10
logger = logging.getLogger("audiolake")


@dataclass(frozen=True)
class Ingested:
    """What an ingest did."""

    rows: int
    seconds: float
    skipped: int
    skipped_file: str | None  # JSON Lines of `where`, `id` and `reason`


class Run:
    def __init__(self, job: Job, pool: Pool, progress: Progress, ledger: Ledger, skipped: Skipped) -> None:
        self.job, self.pool, self.progress, self.ledger, self.skipped = job, pool, progress, ledger, skipped
        self.staged: list[Staged] = []
        self.starts = [0]
        self.parts: list[Part] = []
        self.shards: set[str] = set()  # that `parts` use
        self.may_have_committed = False
        self._lines = lru_cache(4)(lambda name: job.read_receipt(name)[LINE])

    def read(self, chunks: Iterable[Chunk]) -> None:
        self.progress.stage("Reading rows")
        notes: set[str] = set()
        for staged in self.pool.map(partial(stage, self.job), enumerate(chunks)):
            self.skipped.add(sorted(staged.rejects, key=_line_of))
            self.ledger.add(staged.keys)
            self.staged.append(staged._replace(keys=None, rejects=[]))
            self.starts.append(self.ledger.rows)
            self.progress.advance(staged.rows)
            for note in sorted(staged.notes - notes):
                logger.warning(note)
            notes |= staged.notes

    def commit(
        self, sources: Sequence[str], partition_by: Sequence[str], on_duplicate: str
    ) -> tuple[Snapshot, Ingested]:
        root, mark = self.job.root, self.skipped.mark()
        source_key = digest(self.job.key, [staged.name for staged in self.staged])
        for _ in range(ROUNDS):
            base = log.load(root) if log.exists(root) else None
            if not self.ledger.rows:
                raise self._nothing(sources)
            schema = landing.schema_for(base, [staged.schema for staged in self.staged if staged.rows])
            new = Snapshot(root, 0, "", schema, landing.partition_columns(base, partition_by), ())
            parquet.check_partition_columns(schema, new.partition_by)
            is_rerun = base is not None and any(c.get("source") == source_key for c in log.history(root))
            present = self._drop_repeats(base, on_duplicate, is_rerun=is_rerun)
            self._measure()
            seconds = self._write(new, base.version + 1 if base else 1)
            rows = sum(part.rows for part in self.parts)
            if not rows and not present:
                raise self._nothing(sources)
            listed = self.skipped.save(root)
            report = Ingested(rows, seconds, self.skipped.count, listed and storage.join(root, listed))
            if base is not None and not rows:
                return base, report
            details = {"source": source_key, "rows": rows, "skipped": report.skipped, "skipped_file": listed}
            details["shards"] = self.job.shard_prefix
            self.may_have_committed = True
            new = replace(new, parts=tuple(self.parts))
            if result := landing.land(base, new, self.ledger, details, replaces=on_duplicate == "replace"):
                return result, report
            self.may_have_committed = False
            self.discard_parts()
            self.skipped.rewind(mark)
            if report.skipped_file:
                storage.remove(report.skipped_file)
        raise ConflictError(
            f"{root}: other writers keep adding these ids or changing the columns. Run this again."
        )

    def discard_parts(self) -> None:
        landing.discard(Snapshot(self.job.root, 0, "", pa.schema([]), (), ()), self.parts)
        self.parts, self.shards = [], set()

    def _nothing(self, sources: Sequence[str]) -> DataError:
        if self.skipped.first is None:
            return DataError(
                f"{', '.join(sources)}: no audio or rows were found. Check the path and --format."
            )
        return DataError(
            f"All {self.skipped.count:,} rows were skipped. The first: {describe(self.skipped.first)}."
        )

    def _where(self, row: int) -> str:
        index = bisect_right(self.starts, row) - 1
        staged = self.staged[index]
        line = self._lines(staged.name)[row - self.starts[index]].as_py()
        return f"{staged.origin}:{line}" if line else staged.origin

    def _drop_repeats(self, base: Snapshot | None, on_duplicate: str, *, is_rerun: bool) -> int:
        """Settle repeated ids, and return how many rows the store has already."""
        self.progress.stage("Checking ids")
        replaces = on_duplicate == "replace"
        self.ledger.find_repeats(None if replaces else base, keep_last=replaces)
        present = 0
        for row, id, kept in self.ledger.repeats():
            present += kept < 0
            if kept < 0 and is_rerun:
                continue  # this very ingest put it there
            reason = (
                "the store has this id already" if kept < 0 else f"the id is also used in {self._where(kept)}"
            )
            if on_duplicate == "fail":
                reason += (
                    ". Make the ids unique (--id-prefix may help), choose with --on-duplicate skip or replace"
                )
            self.skipped.add([Reject(self._where(row), id, reason, is_fault=on_duplicate == "fail")])
        return present

    def _measure(self) -> None:
        count, size = self.ledger.plan_files()
        self.progress.stage("Measuring audio" if self.job.link else "Packing audio", count)
        # A small corpus gets smaller shards, so that every process has work.
        share = min(max(size // (2 * self.pool.jobs), MIN_TASK_BYTES), self.job.shard_size)
        for measured in self.pool.map(partial(measure, self.job), self.ledger.file_runs(share)):
            if self.job.stops_on_error and measured["error"].null_count < len(measured):
                failed = measured.filter(pc.is_valid(measured["error"])).slice(0, 1).to_pylist()[0]
                row, id, path = self.ledger.first_use(failed["file"])
                reason = f"{path}: {failed['error']}. Repair or replace the file"
                self.skipped.add([Reject(self._where(row), id, reason)])
            self.ledger.add_measured(measured)
            self.progress.advance(len(measured))
        self.ledger.join()

    def _write(self, new: Snapshot, version: int) -> float:
        self.progress.stage("Writing rows", self.ledger.rows)
        seconds = 0.0
        for written in self.pool.map(partial(finish, self.job), self._groups(new, version)):
            self.parts += written.parts
            self.shards |= written.shards
            self.skipped.add(sorted(written.rejects, key=_line_of))
            self.progress.advance(written.seen)
            seconds += written.seconds
        return seconds

    def _groups(self, new: Snapshot, version: int) -> Iterator[Group]:
        total = self.ledger.rows
        rows = max(min(FILE_BYTES * total // sum(staged.bytes for staged in self.staged), FILE_ROWS), 1)
        rows -= rows % parquet.GROUP_ROWS if rows > parquet.GROUP_ROWS else 0
        for index, low in enumerate(range(0, total, rows)):
            high = min(low + rows, total)
            slices = []
            for i in range(bisect_right(self.starts, low) - 1, bisect_right(self.starts, high - 1)):
                staged, start = self.staged[i], self.starts[i]
                first, last = max(low, start), min(high, start + staged.rows)
                if last > first:
                    slices.append(Slice(staged.name, staged.origin, first - start, last - start, first))
            dropped, measured = self.ledger.between(low, high)
            yield Group(
                slices, dropped, measured, new.schema, new.partition_by, parquet.place(version, index)
            )


def _line_of(reject: Reject) -> int:
    line = posixpath.basename(reject.where).rpartition(":")[2]
    return int(line) if line.isdecimal() else 0
