"""Fetches the rows of many batches at once, since a row group costs the same for one row as for all."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from audiolake.base.arrow import as_array
from audiolake.base.files import storage
from audiolake.base.files.blob import Blob
from audiolake.loaders.delivery.batch_spec import constant_columns, stored_columns
from audiolake.loaders.planner.mixture import Mixture
from audiolake.loaders.planner.scheduler import Place, Scheduler, Step
from audiolake.loaders.planner.windows import Draws
from audiolake.store.rows import HELD_BYTES, RowReader
from audiolake.store.schema import conform

CHUNK_ROWS = 100_000
CHUNK_BYTES = 48 << 20
PLANNED_ROWS = 2_000_000  # of all ranks for one chunk, so that many ranks cause no long pause
GROWTH = 8  # from one chunk to the next; the first is one batch, so that it comes at once


@dataclass
class RawBatch:
    """One batch before decoding: its rows of the manifest, and any audio that was read ahead."""

    rows: pa.RecordBatch
    sources: np.ndarray  # each row's index in `Mixture.sources`
    random_keys: np.ndarray  # each row's `Draws.random_key`
    place_after: Place
    blobs: dict[tuple[str, int], Blob] = field(default_factory=dict)  # by path and offset
    tokens: np.ndarray | None = None  # in a pack, each row's length
    partners: dict[str, "RawBatch"] = field(default_factory=dict)  # by label; their audio is in `blobs` too
    indices: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # each row's, in its source

    def fetched(self, root: str, path: str, offset: int | None) -> Blob | None:
        """Return the file that a pointer of the store `root` names, if it was read ahead and checked."""
        return self.blobs.get((storage.join(root, path), offset or 0)) if self.blobs else None

    def __reduce__(self) -> tuple[Any, ...]:
        """Send a worker process only what it needs. The place stays with the main process."""
        rows = self.rows.take(np.arange(len(self.rows)))  # a slice would pickle its whole chunk
        blobs = {key: Blob(bytes(blob.whole())) for key, blob in self.blobs.items()}
        return RawBatch, (rows, self.sources, self.random_keys, Place(), blobs, self.tokens, self.partners)


class _PlannedBatch(NamedTuple):
    draws: Draws
    place_after: Place


class Gatherer:
    """Reads the manifest's rows for planned batches.

    Args:
        mixture: The sources.
        schema: The columns to read, as a batch names them.
    """

    def __init__(self, mixture: Mixture, schema: pa.Schema) -> None:
        self.mixture = mixture
        self.schema = schema
        snapshots = {source.selection.snapshot.key: source.selection.snapshot for source in mixture.sources}
        cache_bytes = HELD_BYTES // len(snapshots)
        self._readers = {key: RowReader(snapshot, cache_bytes) for key, snapshot in snapshots.items()}

    def chunks(self, scheduler: Scheduler, place: Place, rank: int) -> Iterator[list[RawBatch]]:
        """Yield a rank's batches from `place` to the end of the epoch, in chunks that are read together.

        With shuffle="blocks", a chunk never spans two windows.
        """
        by_blocks = scheduler.windows.by_blocks
        max_rows = CHUNK_ROWS if by_blocks else min(CHUNK_ROWS, PLANNED_ROWS // scheduler.ranks)
        target_rows = CHUNK_ROWS if by_blocks else 1

        def chunk_group(step: Step) -> int | None:
            return step.batches[rank].window if by_blocks else None

        own_steps = (step for step in scheduler.steps(place) if rank < len(step.batches))
        for _, steps in groupby(own_steps, chunk_group):
            planned: list[_PlannedBatch] = []
            planned_rows = 0
            for step in steps:
                draws = scheduler.draws(step.batches[rank]).copy()  # a view would keep its window in memory
                planned.append(_PlannedBatch(draws, step.after))
                planned_rows += len(draws.row)
                if planned_rows >= target_rows:
                    chunk, size = self._read_chunk(planned)
                    rows_that_fit = planned_rows * CHUNK_BYTES // max(size, 1)
                    target_rows = min(planned_rows * GROWTH, max_rows, rows_that_fit)
                    planned, planned_rows = [], 0
                    yield chunk
            if planned:
                chunk, _ = self._read_chunk(planned)
                yield chunk

    def _read_chunk(self, planned: list[_PlannedBatch]) -> tuple[list[RawBatch], int]:
        """Return the batches with their rows, and the bytes that those rows take."""
        all_draws = Draws.concatenate([batch.draws for batch in planned])
        rows = self._read_rows(all_draws)
        tokens = None
        if self.mixture.budget.settings.packs:
            tokens = self.mixture.tokens_of(all_draws.source, all_draws.row)
        chunk = []
        start = 0
        for draws, place_after in planned:
            count = len(draws.row)
            own_rows = rows.slice(start, count)
            chunk.append(RawBatch(own_rows, draws.source, draws.random_key, place_after, indices=draws.row))
            if tokens is not None:
                chunk[-1].tokens = tokens[start : start + count]
            start += count
        return chunk, rows.nbytes

    def _read_rows(self, draws: Draws) -> pa.RecordBatch:
        if len(self.mixture.sources) == 1:
            table = self._read_source(0, draws.row)
        else:
            by_source = np.argsort(draws.source, kind="stable")
            numbers, starts = np.unique(draws.source[by_source], return_index=True)
            indices_by_source = np.split(draws.row[by_source], starts[1:])
            tables = map(self._read_source, numbers.tolist(), indices_by_source)
            table = pa.concat_tables(tables).take(np.argsort(by_source))
        return pa.RecordBatch.from_arrays(list(map(as_array, table.columns)), schema=self.schema)

    def _read_source(self, number: int, indices: np.ndarray) -> pa.Table:
        source = self.mixture.sources[number]
        wanted = set(self.schema.names)
        constants = constant_columns(source, is_blend=self.mixture.is_blend)
        stored = stored_columns(source, is_blend=self.mixture.is_blend)
        names = [name for name in stored if name in wanted and name not in constants]

        reader = self._readers[source.selection.snapshot.key]
        table = reader.take(source.selection.positions_of(indices), [stored[name].name for name in names])
        table = table.rename_columns(names)
        for name in wanted & set(constants):
            table = table.append_column(name, pa.repeat(constants[name], len(indices)))
        return conform(table, self.schema)
