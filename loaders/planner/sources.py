"""One selection as an endless stream of rows, with the lengths that planning needs."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from audiolake.base.arrow import is_list
from audiolake.base.errors import DataError, QueryError, UsageError
from audiolake.base.files import storage
from audiolake.base.hashing import digest
from audiolake.base.units import END_TOLERANCE
from audiolake.loaders.blend import Leaf
from audiolake.loaders.planner import hashing
from audiolake.loaders.planner.budget import TOLERANCE, Budget, Lengths
from audiolake.loaders.planner.rules import MOST_TOKENS
from audiolake.sql import arrays, engine, pruning
from audiolake.store.rows import RowReader
from audiolake.store.schema import array_columns, clip_columns

CHUNK = 1 << 18  # rows that are examined at a time
# Audio that was never measured may turn out a little longer than declared.
DURATION_WITH_SLACK = (
    f"duration + CASE WHEN audio.path IS NOT NULL AND audio.frames IS NULL THEN {END_TOLERANCE} ELSE 0 END"
)
AUDIO_SECONDS = "coalesce(audio.frames / audio.sample_rate, audio.end_seconds - audio.start_seconds)"
_CLIP_SECONDS = AUDIO_SECONDS.replace("audio.", "clip.")
SAME_SECONDS = 0.01  # lengths this close count as equal, so that a query may round them
TOKEN_COLUMNS = ("num_tokens", "tokens")  # where tokens are counted unless `tokens=` is given


def chunk_slices(count: int) -> Iterator[slice]:
    """Cut `count` rows into slices that are small enough to compute on."""
    return (slice(start, start + CHUNK) for start in range(0, count, CHUNK))


def length_sql(schema: pa.Schema, column_or_sql: str) -> str:
    """Return SQL for a count of tokens. A column of lists or arrays counts by their lengths."""
    if column_or_sql not in schema.names:
        return column_or_sql
    column = engine.quote_name(column_or_sql)
    if column_or_sql in array_columns(schema):
        return f"{column}.frames"
    return f"len({column})" if is_list(schema.field(column_or_sql).type) else column


class _JudgedRows(NamedTuple):
    """What the settings make of one chunk of rows."""

    chunk: slice
    seconds: np.ndarray  # as planned
    is_too_long: np.ndarray
    is_too_short: np.ndarray
    is_kept: np.ndarray


class SourceStream:
    """The rows of a selection that the settings keep. A row's index is its number in the selection.

    Args:
        leaf: The selection, with its name and its way of drawing.
        budget: Decides which rows are too long.
        reads_audio: Whether the batches will hold audio.

    Attributes:
        rows: How many rows are kept.
        kept: Their indices, or None if all are kept.
        seconds: Their total length.
        mean: The mean seconds of a drawn row.
        too_long, too_short: How many rows of the selection are so, whether or not they are kept.
        first_too_long: The index of the first row that is too long, if there is one.
        first_without_duration: The same for a row of duration 0, such as one of text alone.
    """

    def __init__(self, leaf: Leaf, budget: Budget, *, reads_audio: bool) -> None:
        self.leaf = leaf
        self.name = leaf.name
        self.selection = leaf.selection
        self.budget = budget
        self.label = f"The source {leaf.name!r}" if leaf.name else "The dataset"  # starts a message
        self.key = hashing.key_of(budget.settings.seed, leaf.name)
        self._refuse_empty_selection()

        numbers = self.selection.numbers
        self._duration_sql = DURATION_WITH_SLACK if reads_audio else "duration"
        schema = self.selection.snapshot.schema
        self._clips_sql = _clip_seconds_sql(schema, budget.settings.counted_clips or ())
        self._uncropped: np.ndarray | None = None  # under `crop`, the seconds of each row's clips
        if self._clips_sql and budget.settings.crop:
            self._uncropped = numbers(self._clips_sql)
        elif self._clips_sql:
            self._duration_sql = _with_clips(self._duration_sql, self._clips_sql, schema)
        self._durations = numbers(self._duration_sql)
        counts_tokens = budget.settings.counts_tokens or budget.settings.token_budget
        self._tokens = self.numbers(self._token_count_sql()) if counts_tokens else None
        self._weights = numbers(self.as_sql(leaf.row_weights)) if leaf.row_weights else None
        self._count_rows()

        self.kept: np.ndarray | None = None
        if self.rows < len(self._durations):
            self.kept = self.shared("kept", np.int64, self._find_kept)
        self._running_weights: np.ndarray | None = None
        if self._weights is not None:
            self._running_weights = self.shared("totals", np.float64, self._add_up_weights)

    @property
    def draws_single_rows(self) -> bool:
        """Whether each row is drawn independently of the others, rather than pass by pass."""
        return self.leaf.replacement or self._weights is not None

    def is_remote(self) -> bool:
        """Tell whether the audio is read over a network, judging by the store and its first row."""
        return self._is_remote

    @cached_property
    def _is_remote(self) -> bool:
        if storage.is_remote(self.selection.snapshot.root):
            return True
        audio = self._row(0, "audio")["audio"]
        return audio is not None and storage.is_remote(audio["path"])

    def pick(self, positions: np.ndarray) -> np.ndarray:
        """Return the indices of the rows at these ascending positions in the stream."""
        key = ~self.key  # `self.key` itself makes the examples' random keys
        if self.draws_single_rows:
            chances = hashing.uniform(hashing.hashed(key, positions))
            if self._running_weights is not None:  # a row that is not kept has no weight
                return self._running_weights.searchsorted(chances * self._running_weights[-1], "right")
            rows = (chances * self.rows).astype(np.int64)
        elif self.budget.settings.shuffle:
            rows = hashing.permuted(key, self.rows, positions)
        else:
            rows = positions % self.rows
        return rows if self.kept is None else self.kept[rows]

    def lengths(self, indices: np.ndarray | slice) -> Lengths:
        """Return the rows' planned seconds, and their tokens if those count."""
        tokens = None if self._tokens is None else self._tokens[indices]
        if tokens is not None and self.budget.settings.token_budget:
            tokens = self.budget.planned_tokens(tokens)
        uncropped = None if self._uncropped is None else self._uncropped[indices]
        return Lengths(self.budget.planned(self._durations[indices], uncropped), tokens)

    def numbers(self, expression: str) -> np.ndarray:
        """Evaluate a setting's SQL for each row of the selection. An error names the source."""
        try:
            return self.selection.numbers(expression)
        except QueryError as error:
            raise QueryError(f"{self.label}: {error}") from None

    def id_of(self, index: int) -> str:
        return str(self._row(index, "id")["id"])

    def random_part(self) -> str | None:
        """Describe a filter or SQL setting that another process could resolve differently, if any."""
        if self.selection.is_random:
            return f"{self.label} has a filter or query"
        settings = self.budget.settings
        texts = {
            "tokens": settings.tokens if settings.counts_tokens else None,
            "row_weights": self.leaf.row_weights,
            "length": settings.token_budget.length if settings.token_budget else None,
        }
        for name, text in texts.items():
            if text and is_random_sql(self.as_sql(text)):
                return f"{self.label} has {name}={text!r}, SQL"
        return None

    def first_with_other_duration(self) -> str | None:
        """Return the id of a row whose `duration` is not its audio's length. Only a query can make one."""
        if not self.selection.snapshot.sources:
            return None
        differences = self.selection.numbers(f"abs({AUDIO_SECONDS} - duration)")
        for chunk in chunk_slices(len(differences)):
            differs = differences[chunk] > SAME_SECONDS
            if differs.any():
                return self.id_of(chunk.start + int(differs.argmax()))
        return None

    def shared(
        self, name: object, dtype: type, build: arrays.Builder, length: int | None = None
    ) -> np.ndarray:
        """Return an array that is derived from the kept rows. The ranks of one machine build it only once.

        Args:
            name: Tells this array from the source's others.
            dtype: The type of its elements.
            build: Yields the array in pieces.
            length: The array's, if it is known.
        """
        settings = self.budget.settings
        key = self.selection.key and digest(
            self.selection.key,
            self.rows,
            self.budget.whole_audio,
            name,
            self._duration_sql,
            self._clips_sql,
            self.leaf.row_weights,
            self.budget.longest,
            settings.stretch,
            settings.too_long,
            settings.too_short,
            settings.crop,
            settings.tokens,
            self.budget.bins,
            self.budget.most_tokens,
            settings.token_budget.length if settings.token_budget else None,
        )
        return arrays.shared(key, dtype, build, length)

    def _row(self, index: int, column: str) -> dict[str, Any]:
        position = int(self.selection.positions_of(np.array([index]))[0])
        return RowReader(self.selection.snapshot).row(position, [column])

    def as_sql(self, column_or_sql: str) -> str:
        is_column = column_or_sql in self.selection.snapshot.schema.names
        return engine.quote_name(column_or_sql) if is_column else column_or_sql

    def _token_count_sql(self) -> str:
        schema = self.selection.snapshot.schema
        if self.budget.settings.token_budget:
            length = self.budget.settings.token_budget.length
            _refuse_lists_of_lists(schema, length)
            return length_sql(schema, length)
        usual_columns = [name for name in TOKEN_COLUMNS if name in schema.names]
        if not self.budget.settings.tokens and not usual_columns:
            raise UsageError(
                f"{self.label} has no column `num_tokens` or `tokens` for the bins' token counts. "
                'Pass tokens= with a column or SQL, such as "length(text)".'
            )
        return length_sql(schema, self.budget.settings.tokens or usual_columns[0])

    def _judge_rows(self) -> Iterator[_JudgedRows]:
        budget = self.budget
        settings = budget.settings
        crop = settings.crop or 0
        for chunk in chunk_slices(len(self._durations)):
            durations = self._durations[chunk]
            self._refuse_rows_without_length(chunk)
            lengths = self.lengths(chunk)
            # `too_long="crop"` has shortened `lengths` already, so it cannot show which rows were too long.
            seconds = lengths.seconds if budget.crops_audio else np.maximum(durations, crop)
            if self._uncropped is not None:
                seconds = self._uncropped[chunk] + (crop if budget.crops_audio else seconds)
            is_too_long = seconds > budget.longest + TOLERANCE
            if lengths.tokens is not None:
                is_too_long |= budget.capacity(budget.cost(lengths), budget.buckets(lengths)) == 0
            is_too_short = durations < crop - TOLERANCE

            is_kept = np.ones(len(durations), bool)
            if settings.too_long == "drop":
                is_kept &= ~is_too_long
            if settings.too_short == "drop":
                is_kept &= ~is_too_short
            yield _JudgedRows(chunk, lengths.seconds, is_too_long, is_too_short, is_kept)

    def _refuse_rows_without_length(self, chunk: slice) -> None:
        settings = self.budget.settings
        durations = self._durations[chunk]
        self.refuse_rows(chunk, ~(durations >= 0) | np.isinf(durations), "has no duration above 0")
        if settings.max_duration and not settings.batch_size:
            self.refuse_rows(
                chunk,
                durations == 0,
                "has no duration above 0, so max_duration would let a batch hold any number of such rows",
                "Give batch_size too, or count tokens with batching=al.Tokens or al.Pack",
            )
        if settings.token_budget:
            assert self._tokens is not None
            is_count = (self._tokens[chunk] > 0) & (self._tokens[chunk] <= MOST_TOKENS)
            cause = f"has no length from 1 to {MOST_TOKENS:,} in {settings.token_budget.length!r}"
            self.refuse_rows(chunk, ~is_count, cause, "Correct it, use coalesce(), or filter it out")

    def _count_rows(self) -> None:
        """Set the counts and lengths that the class describes, in one pass over the rows."""
        self.rows = self.too_long = self.too_short = 0
        self.first_too_long: int | None = None
        self.first_without_duration: int | None = None
        microseconds = 0
        total_weight = weighted_seconds = 0.0
        for judged in self._judge_rows():
            self.rows += int(np.count_nonzero(judged.is_kept))
            self.too_short += int(np.count_nonzero(judged.is_too_short))
            self.too_long += int(np.count_nonzero(judged.is_too_long))
            if self.too_long and self.first_too_long is None:
                self.first_too_long = judged.chunk.start + int(judged.is_too_long.argmax())
            has_no_duration = self._durations[judged.chunk] == 0
            if self.first_without_duration is None and has_no_duration.any():
                self.first_without_duration = judged.chunk.start + int(has_no_duration.argmax())
            microseconds += int((judged.seconds * 1e6 + 0.5).astype(np.int64).sum(where=judged.is_kept))
            if self._weights is not None:  # cumsum adds in one order on every machine, and sum does not
                weights = self._kept_weights(judged)
                total_weight += np.cumsum(weights)[-1]
                weighted_seconds += np.cumsum(weights * judged.seconds)[-1]

        if not self.rows:
            raise DataError(
                f"{self.label} has no rows left: all are too long or too short. Keep or pad them."
            )
        self.seconds = Fraction(max(microseconds, 1), 1_000_000)
        if self._weights is None:
            self.mean = self.seconds / self.rows
        elif total_weight:
            self.mean = Fraction(weighted_seconds / total_weight)
        else:
            raise DataError(
                f"{self.label} has a total of 0 in {self.leaf.row_weights!r}. Raise some weights."
            )

    def _kept_weights(self, judged: _JudgedRows) -> np.ndarray:
        """Return a chunk's `row_weights`, with 0 for the rows that are not kept."""
        assert self._weights is not None
        weights = self._weights[judged.chunk]
        cause = f"has no weight from 0 up in {self.leaf.row_weights!r}"
        self.refuse_rows(judged.chunk, ~(weights >= 0) | np.isinf(weights), cause)
        return np.where(judged.is_kept, weights, 0.0)

    def _find_kept(self) -> Iterator[np.ndarray]:
        for judged in self._judge_rows():
            yield judged.chunk.start + np.flatnonzero(judged.is_kept)

    def _add_up_weights(self) -> Iterator[np.ndarray]:
        total = 0.0
        for judged in self._judge_rows():
            running = total + np.cumsum(self._kept_weights(judged))
            yield running
            total = running[-1]

    def _refuse_empty_selection(self) -> None:
        if len(self.selection):
            return
        filters = " and ".join(map(str, self.selection.filters))
        cause = f"no row meets {filters}. Loosen the filter" if filters else "the store is empty. Ingest some"
        raise DataError(f"{self.label} has no rows: in {self.selection.snapshot.root}, {cause}.")

    def refuse_rows(
        self, chunk: slice, is_bad: np.ndarray, cause: str, remedy: str = "Correct it, or filter it out"
    ) -> None:
        """Name the first bad row of a chunk of the selection, if there is one."""
        if is_bad.any():
            id = self.id_of(chunk.start + int(is_bad.argmax()))
            raise DataError(f"{self.label}: the row {id!r} {cause}. {remedy}.")


def _refuse_lists_of_lists(schema: pa.Schema, length: str) -> None:
    """Codes are usually [codebooks, time] and features [time, bins], and a list does not say which it is."""
    if length not in schema.names:
        return
    kind = schema.field(length).type
    if is_list(kind) and is_list(kind.value_type):
        column = engine.quote_name(length)
        raise UsageError(
            f"The length {length!r} holds lists of lists, so it is not known which of them runs along time. "
            f"Write 'len({column})' for the outer list, or 'len({column}[1])' for the inner."
        )


def _clip_seconds_sql(schema: pa.Schema, counted: Sequence[str]) -> str:
    """Return SQL for the seconds of a row's counted clips, or "" if the source has none."""
    names = [name for name in counted if name in clip_columns(schema)]
    lists = [f"[{_CLIP_SECONDS} FOR clip IN {engine.quote_name(name)}]" for name in names]
    return " + ".join(f"coalesce(list_sum({seconds}), 0)" for seconds in lists)


def _with_clips(duration: str, clips: str, schema: pa.Schema) -> str:
    """Add up SQL for a row's duration and for its clips' seconds."""
    # The duration of a row with neither audio nor a timed array is that of its clips already.
    timed = ["audio.path", *(f"{engine.quote_name(name)}.rate" for name in array_columns(schema))]
    lasts_as_clips = " AND ".join(f"{field} IS NULL" for field in timed)
    return f"CASE WHEN {lasts_as_clips} THEN greatest({duration}, {clips}) ELSE {duration} + {clips} END"


@lru_cache(maxsize=64)  # a blend's sources share their expressions
def is_random_sql(expression: str) -> bool:
    with engine.connect() as connection:
        tree = pruning.parse(connection, f"SELECT (\n{expression}\n)")
    return tree is not None and pruning.is_random(tree)
