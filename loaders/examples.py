"""Single examples by index, as dicts of plain values and numpy arrays."""

import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from audiolake.base.errors import AudioError, UsageError, check_choice
from audiolake.sql import engine, lookup
from audiolake.sql.selection import Selection
from audiolake.store import arrays, clips
from audiolake.store.clips import Channels, Clip
from audiolake.store.rows import RowReader
from audiolake.store.schema import array_columns, audio_columns, decoded_columns

Example = dict[str, Any]
UNKNOWN_RATE = 0
_NO_AUDIO = -1
_MAPPED_DISCOUNT = 4  # opening a column again costs more than reading one row, so more are kept open
_CLIPS_TO_TRY = 20  # for a rate, in each selection


def samples_of(example: Example, column: str) -> np.ndarray:
    """Return an example's decoded audio, for a transform that cannot do without it."""
    samples = example.get(column)
    if not isinstance(samples, np.ndarray):
        raise UsageError(f"This transform needs the audio column {column!r}. Add it to columns=.")
    return np.asarray(samples)


def choose_columns(known: Sequence[str], columns: Sequence[str] | str | None) -> list[str]:
    """Return the columns asked for, or all. `id` is always among them."""
    if isinstance(columns, str):
        columns = [columns]
    chosen = known if columns is None else columns
    for name in chosen:
        check_choice("column", name, known)
    return list(dict.fromkeys(["id", *chosen]))


def rates_of(selection: Selection, column: str) -> list[int]:
    """Return the sample rates in an audio column, with UNKNOWN_RATE for audio that was never measured."""
    audio = engine.quote_name(column)
    rate = (
        f"CASE WHEN {audio} IS NULL THEN {_NO_AUDIO} ELSE coalesce({audio}.sample_rate, {UNKNOWN_RATE}) END"
    )
    return [value for value in selection.distinct(rate) if value != _NO_AUDIO]


def first_rate(selections: Sequence[Selection], column: str) -> int:
    """Return the rate of the first readable clip in an audio column that was never measured."""
    quoted = engine.quote_name(column)
    query = f"SELECT id, {quoted} FROM manifest WHERE {quoted} IS NOT NULL LIMIT {_CLIPS_TO_TRY}"
    first_failure = None
    for selection in selections:
        if column not in audio_columns(selection.snapshot.schema):
            continue
        root = selection.snapshot.root
        selection.check(["id", column])
        with selection.connect() as connection:
            rows = engine.run(connection, query)
        for id, audio in rows:
            try:
                return Clip(root, audio, cropped=True).rate
            except AudioError as error:
                first_failure = first_failure or clips.row_error(root, id, audio, error)
    if first_failure:
        raise first_failure
    return 1  # the column is null throughout, so any rate will do


def mixed_rates(column: str, rates: Sequence[int]) -> UsageError:
    """Return the error for a column whose clips cannot share a batch."""
    return UsageError(
        f"The column {column!r} has mixed sample rates: {', '.join(map(str, sorted(rates)))} Hz. "
        "Pass sample_rate= to resample them, or filter on audio.sample_rate."
    )


class Examples:
    """A selection's rows by index, with audio and arrays read. It can be forked or pickled into workers.

    Args:
        selection: The rows.
        sample_rate: Resample to this. None keeps each clip's own rate.
        channels: "mono", "all", or the number of one channel. None keeps what the row has.
        columns: What an example holds; by default everything.
    """

    def __init__(
        self,
        selection: Selection,
        sample_rate: int | None = None,
        channels: Channels | None = None,
        columns: Sequence[str] | None = None,
    ) -> None:
        self.selection = selection
        self.sample_rate = sample_rate
        self.channels = channels
        self.columns = choose_columns(selection.snapshot.schema.names, columns)
        self.schema = pa.schema(map(selection.snapshot.schema.field, self.columns))
        self.audio_columns = decoded_columns(self.schema)
        self.array_columns = array_columns(self.schema)
        self._rows = RowReader(selection.snapshot, mapped_discount=_MAPPED_DISCOUNT)
        self._length = len(selection)  # resolves the filter now, before any fork

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Example:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no row {index}: the dataset has {len(self)} rows.")
        positions = self.selection.positions
        return self.at(index % len(self) if positions is None else int(positions[index]))

    def get(self, id: str) -> Example:
        """Return the example with an id, or raise MissingRowError."""
        return self.at(lookup.position_of(self.selection, id, self._finder))

    @cached_property
    def _finder(self) -> lookup.IdFinder:
        return lookup.IdFinder(self._rows)

    def at(self, position: int) -> Example:
        """Return the example at a position in the whole table, rather than in the selection."""
        row = self._rows.row(position, self.columns)
        root = self.selection.snapshot.root
        arrays.decode_row(root, row, self.array_columns)
        return clips.decode_row(root, row, self.audio_columns, self.sample_rate, self.channels)
