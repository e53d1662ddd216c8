"""A selection's rows in the order of their places in storage: by path, then offset, then position.

An ingest writes rows shard by shard, so a table is usually a few runs that are each in that order. Sorting
the runs is then enough. One scan checks that it is, and otherwise DuckDB sorts the rows.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from audiolake.sql import engine
from audiolake.sql.selection import POSITION, Selection

MAX_RUNS = 100_000
ROWS_PER_RUN = 16  # with fewer on average, sorting the rows is quicker than sorting the runs
_NO_OFFSET = np.iinfo(np.int64).max  # sorts last, as a null does

Place = tuple[str, int]  # a path and an offset


class Piece(NamedTuple):
    """Rows that follow one another in storage."""

    indices: np.ndarray  # in the selection
    files: np.ndarray  # a number that only the rows of one file share, as its segments do


class _Run(NamedTuple):
    """Neighbouring rows whose places never go back."""

    first: Place
    rows: range  # indices in the selection
    last: Place


def in_storage_order(selection: Selection, place_sql: str) -> Iterator[Piece]:
    """Yield all the rows of a selection.

    Args:
        place_sql: Selects a row's `path` and `start`.
    """
    places = f"SELECT {POSITION} AS position, {place_sql} FROM manifest"
    with engine.connect(selection.snapshot.schema, only_for=places) as connection:
        engine.keep_database(connection)
        selection.check_query(connection, places)
        selection.attach(connection, "manifest", positions=True)
        scan = f"SELECT position, path, coalesce(start, {_NO_OFFSET}) FROM ({places})"
        runs = _Runs(selection)
        with connection.sql(scan).to_arrow_reader(engine.BATCH_ROWS) as batches:
            is_in_runs = all(map(runs.add, batches)) and runs.are_apart()
        if is_in_runs:
            yield from runs.pieces()
            return
        sort = f"SELECT position, hash(path, start) FROM ({places}) ORDER BY path, start, position"
        for batch in connection.sql(sort).to_arrow_reader(engine.BATCH_ROWS):
            positions, files = (column.to_numpy() for column in batch.columns)
            selected = selection.positions
            yield Piece(positions if selected is None else selected.searchsorted(positions), files)


class _Runs:
    """Cuts a selection's rows into runs, as they are scanned."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._runs: list[_Run] = []
        self._starts_file = np.ones(len(selection), bool)
        self._done = 0
        self._next_check = 1  # after this many rows, so that runs which overlap are noticed early

    def add(self, batch: pa.RecordBatch) -> bool:
        """Take the next rows' positions, paths and offsets. Return False if they must be sorted."""
        if not len(batch):
            return True
        start, stop = self._done, self._done + len(batch)
        positions, paths, offsets = batch.column(0).to_numpy(), batch.column(1), batch.column(2).to_numpy()
        if not np.array_equal(positions, self._selection.positions_of(np.arange(start, stop))):
            return False
        goes_back = _holds(pc.less(paths[1:], paths[:-1]))
        goes_back |= offsets[1:] < offsets[:-1]  # also at each new shard, since shards have random names
        cuts = np.flatnonzero(goes_back) + 1
        if len(self._runs) + len(cuts) > min(1 + stop // ROWS_PER_RUN, MAX_RUNS):
            return False
        is_same_file = offsets[1:] == offsets[:-1]
        if is_same_file.any():
            is_same_file &= _holds(pc.equal(paths[1:], paths[:-1]))
        self._starts_file[start + 1 : stop] = ~is_same_file

        def place(row: int) -> Place:
            return paths[row].as_py(), int(offsets[row])

        for low, high in pairwise([0, *cuts.tolist(), len(batch)]):
            self._append(_Run(place(low), range(start + low, start + high), place(high - 1)))
        self._done = stop
        if stop < self._next_check:
            return True
        self._next_check = 2 * stop
        return self.are_apart()

    def _append(self, run: _Run) -> None:
        """Add a run, or join it to the one before if only the end of a batch has parted them."""
        before = self._runs[-1] if self._runs else None
        if before is None or run.first[0] < before.last[0] or run.first[1] < before.last[1]:
            self._runs.append(run)
            return
        self._starts_file[run.rows.start] = run.first != before.last
        self._runs[-1] = _Run(before.first, range(before.rows.start, run.rows.stop), run.last)

    def are_apart(self) -> bool:
        """Tell whether each run ends before the next one in storage starts."""
        return all(run.last < following.first for run, following in pairwise(self._in_order()))

    def _in_order(self) -> list[_Run]:
        return sorted(self._runs, key=lambda run: run.first)

    def pieces(self) -> Iterator[Piece]:
        """Yield the rows of the sorted runs, a batch's worth at a time however long the runs are."""
        runs = self._in_order()
        counts = np.array([len(run.rows) for run in runs], np.int64)
        ends = counts.cumsum()
        shifts = np.array([run.rows.stop for run in runs], np.int64) - ends  # from a row's rank to its index
        files_before = 0
        for start in range(0, self._done, engine.BATCH_ROWS):
            stop = min(start + engine.BATCH_ROWS, self._done)
            counts_in_piece = np.diff(ends.clip(start, stop), prepend=start)
            indices = np.arange(start, stop) + shifts.repeat(counts_in_piece)
            files = self._starts_file[indices].astype(np.uint64).cumsum()
            files += files_before
            yield Piece(indices, files)
            files_before = files[-1]


def _holds(conditions: pa.BooleanArray) -> np.ndarray:
    return np.array(conditions.to_numpy(zero_copy_only=False))
