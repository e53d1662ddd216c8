"""Cutting a selection into groups, shards and pieces, in the order in which they are written."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from audiolake.formats.target import Folders, Job, Piece
from audiolake.sql import engine
from audiolake.sql.sampling import ticket
from audiolake.sql.selection import POSITION, Selection
from audiolake.store.errors import UsageError
from audiolake.store.schema import conform

SHARD_BYTES = 500_000_000
AUDIO_SECONDS = 1200  # in a piece that carries its audio
PIECE_ROWS = 16_384
_BYTES = "coalesce(audio.size * audio.frames / audio.total_frames, duration * 32000)"


class Group(NamedTuple):
    value: str | None
    folder: str
    counts: list[int]  # each shard's rows


def groups(selection: Selection, by: str | None, shards: int | None, *, sized: bool) -> list[Group]:
    """Plan shards of equal numbers of rows. Without `shards`, there is one unless they are `sized`."""
    if not len(selection):
        raise UsageError("No row is selected, so there is nothing to export. Check the filter.")
    if by is None and (shards or 1) > len(selection):
        raise UsageError(f"{len(selection):,} rows cannot fill {shards:,} shards. Ask for fewer.")
    value = f"{engine.name(by)}::VARCHAR" if by else "NULL"
    with selection.connect() as connection:
        size = f"sum({_BYTES})" if sized and not shards else "0"
        found = engine.run(
            connection, f"SELECT {value}, count(*), {size} FROM manifest GROUP BY 1 ORDER BY 1"
        )
    folders, result = Folders(), []
    for text, rows, total in found:
        count = min(shards or int(total // SHARD_BYTES) + 1, rows)
        result.append(
            Group(
                text,
                folders.name(text) if by else "",
                [rows // count + (i < rows % count) for i in range(count)],
            )
        )
    return result


def _tables(
    selection: Selection, columns: Sequence[str], by: str | None, seed: int | None
) -> Iterator[pa.Table]:
    if by is None and seed is None:
        yield from selection.tables(columns)
        return
    order = [f"{engine.name(by)}::VARCHAR"] if by else []
    order += [POSITION] if seed is None else [ticket("id", seed), "id"]
    schema = pa.schema(map(selection.snapshot.schema.field, columns))
    with engine.connect() as connection:
        selection.attach(connection, "manifest", positions=True)
        query = f"SELECT {', '.join(map(engine.name, columns))} FROM manifest ORDER BY {', '.join(order)}"
        for batch in connection.sql(query).to_arrow_reader(PIECE_ROWS):
            yield conform(pa.Table.from_batches([batch]), schema)


def tasks(
    job: Job,
    selection: Selection,
    columns: Sequence[str],
    planned: Sequence[Group],
    by: str | None,
    seed: int | None,
    *,
    reads_audio: bool,
) -> Iterator[list[Piece]]:
    """Yield the pieces, several to a task where they are small."""
    tables, table = _tables(selection, columns, by, seed), pa.table({})
    task: list[Piece] = []
    load, ends = 0.0, np.empty(0)
    for group in planned:
        for shard, left in enumerate(group.counts):
            while left:
                if not len(table):
                    table = next(tables)
                    costs = np.full(len(table), 1 / PIECE_ROWS)
                    if reads_audio:
                        costs = np.maximum(costs * 8, pc.divide(table["duration"], AUDIO_SECONDS).to_numpy())
                    ends, done = np.cumsum(costs), 0.0
                count = min(max(int(ends.searchsorted(done + 1 - load, "right")), 1), left)
                # `take`, since a slice would be pickled with all its neighbours.
                task.append(
                    Piece(
                        job,
                        table.slice(0, count).take(np.arange(count)),
                        group.folder,
                        shard,
                        len(group.counts),
                    )
                )
                load, done = load + ends[count - 1] - done + 0.002, ends[count - 1]
                table, ends, left = table.slice(count), ends[count:], left - count
                if load >= 0.9:
                    yield task
                    task, load = [], 0.0
    if task:
        yield task
