"""Groups a source's rows into blocks that lie together in storage, so that few, large reads fetch them."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from audiolake.loaders.planner import hashing, sources
from audiolake.loaders.planner.sources import SourceStream
from audiolake.loaders.planner.storage_order import in_storage_order
from audiolake.sql import engine
from audiolake.sql.selection import POSITION
from audiolake.store.schema import array_columns, clip_columns

# A segment counts for its share of its recording. A size that was never measured is guessed as 16 kHz WAV.
# Asking whether `audio` itself is null would read all of its fields.
_AUDIO_BYTES = """coalesce(
    audio.size * least(coalesce(audio.frames / nullif(audio.total_frames, 0), 1), 1),
    CASE WHEN audio.path IS NOT NULL THEN duration * 32000 END)"""
_IS_WHOLE_FILE = "audio.frames = audio.total_frames AND audio.size > 0"
_ARRAY_BYTES = "{0}.size * coalesce({0}.frames / nullif({0}.shape[{0}.time_axis + 1], 0), 1)"
_CLIPS_BYTES = """list_sum([
    clip.size * least(coalesce(clip.frames / nullif(clip.total_frames, 0), 1), 1) FOR clip IN {0}])"""
_BARE_ROW_BYTES = 1024  # stands for a row that has nothing in a shard, so that such rows fill blocks too


def _columns_read(source: SourceStream) -> list[str]:
    """Return those of a source's columns whose bytes make up its blocks."""
    schema = source.selection.snapshot.schema
    present = ("audio", *array_columns(schema), *clip_columns(schema))
    return [name for name in source.budget.settings.blocks_of or ["audio"] if name in present]


def _row_bytes(source: SourceStream) -> np.ndarray:
    """Return how much is read for each row of a source's selection."""
    templates = {"audio": _AUDIO_BYTES} | dict.fromkeys(
        clip_columns(source.selection.snapshot.schema), _CLIPS_BYTES
    )
    columns = _columns_read(source)
    sizes = [templates.get(name, _ARRAY_BYTES).format(engine.quote_name(name)) for name in columns]
    total = " + ".join(f"coalesce({size}, 0)" for size in sizes) or "0"
    row_bytes = f"ceil(coalesce(nullif({total}, 0), {_BARE_ROW_BYTES}))"
    if columns == ["audio"]:  # the same value, with less arithmetic for a whole file
        row_bytes = f"CASE WHEN {_IS_WHOLE_FILE} THEN audio.size ELSE {row_bytes} END"
    return source.selection.numbers(row_bytes)


def _place_sql(source: SourceStream) -> str:
    """Select the `path` and `start` of the first thing that a row has. A row with nothing is its own file."""
    lists = clip_columns(source.selection.snapshot.schema)
    names = [engine.quote_name(name) + ("[1]" if name in lists else "") for name in _columns_read(source)]
    paths = "".join(f"{name}.path, " for name in names)
    starts = "".join(f"WHEN {name}.path IS NOT NULL THEN {name}.offset " for name in names)
    start = f"CASE {starts} ELSE {POSITION} END" if names else POSITION
    return f"coalesce({paths}'') AS path, {start} AS start"


def mean_bytes(source: SourceStream) -> int:
    """Return the mean size of a row's encoded audio, and of the arrays that are loaded."""
    sizes = _row_bytes(source)
    total = sum(int(sizes[chunk].astype(np.int64).sum()) for chunk in sources.chunk_slices(len(sizes)))
    return max(total // len(sizes), 1)


class _BlockOrder(NamedTuple):
    """The blocks in the order of one pass."""

    ends: np.ndarray  # where each block ends within the pass
    shifts: np.ndarray  # what to add to a position in that block to get its position in storage


class Blocks:
    """An endless stream of a source's rows, block by block. Each pass takes the blocks in a new order.

    Args:
        source: The rows.
        block_bytes: About how many bytes a block holds. A file's segments always stay in one block.
    """

    def __init__(self, source: SourceStream, block_bytes: int) -> None:
        self._source = source
        self._block_bytes = block_bytes
        # One number for each row, in the order of storage. See `_pack`.
        columns = _columns_read(source)
        kind = np.uint32 if len(source.selection) <= 1 << 31 else np.int64
        name = ("stored", columns, kind.__name__)
        self._stored = source.shared(name, kind, self._sort_by_storage, length=source.rows)
        starts = source.shared(("blocks", columns, block_bytes), np.int64, self._find_block_starts)
        self._bounds = np.append(starts, source.rows)
        self._block_count = len(starts)
        self._order_of_pass = lru_cache(maxsize=2)(self._shuffle_blocks)

    def pick(self, positions: np.ndarray) -> np.ndarray:
        """Return the indices of the rows at these ascending positions in the stream."""
        passes, offsets = np.divmod(positions, self._source.rows)
        if self._block_count > 1:
            pass_bounds = np.flatnonzero(np.diff(passes, prepend=-1, append=-1)).tolist()
            for start, stop in pairwise(pass_bounds):
                order = self._order_of_pass(int(passes[start]))
                blocks = order.ends.searchsorted(offsets[start:stop], "right")
                offsets[start:stop] += order.shifts[blocks]
        return _row_indices(self._stored[offsets])

    def _shuffle_blocks(self, pass_number: int) -> _BlockOrder:
        key = hashing.key_of(int(self._source.key), pass_number)
        order = hashing.shuffled(key, self._block_count)
        ends = np.cumsum(np.diff(self._bounds)[order])
        return _BlockOrder(ends, shifts=self._bounds[order + 1] - ends)

    def _sort_by_storage(self) -> Iterator[np.ndarray]:
        """Yield the kept rows, packed, in the order of their audio's or arrays' path and offset."""
        kept = self._source.kept
        previous_file = np.zeros(1, np.uint64)
        for indices, files in in_storage_order(self._source.selection, _place_sql(self._source)):
            if kept is not None:
                nearest = np.minimum(kept.searchsorted(indices), len(kept) - 1)
                is_kept = kept[nearest] == indices
                indices, files = indices[is_kept], files[is_kept]
            files = np.concatenate([previous_file, files])
            yield _pack(indices, continues_file=files[1:] == files[:-1])
            previous_file = files[-1:]

    def _find_block_starts(self) -> Iterator[np.ndarray]:
        """Yield where blocks start: at the first new file after each multiple of the block size."""
        row_bytes = _row_bytes(self._source)
        bytes_before = 0
        previous_block = -1
        for chunk in sources.chunk_slices(len(self._stored)):
            stored = self._stored[chunk]
            sizes = row_bytes[_row_indices(stored)].astype(np.int64)
            byte_ends = bytes_before + np.cumsum(sizes)
            file_starts = np.flatnonzero(_starts_file(stored))
            blocks = (byte_ends - sizes)[file_starts] // self._block_bytes
            blocks = np.concatenate([[previous_block], blocks])
            yield chunk.start + file_starts[np.diff(blocks) > 0]
            bytes_before = int(byte_ends[-1])
            previous_block = int(blocks[-1])


def _pack(indices: np.ndarray, continues_file: np.ndarray) -> np.ndarray:
    """Put a row's index and one flag into one number. The flag says that the row before has the same file."""
    return (indices << 1) | continues_file


def _row_indices(packed: np.ndarray) -> np.ndarray:
    return (packed >> 1).astype(np.int64)


def _starts_file(packed: np.ndarray) -> np.ndarray:
    return (packed & 1) == 0
