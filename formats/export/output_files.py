"""Appending the workers' fragments to an export's files."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from audiolake.base.files import storage
from audiolake.formats.export.spool import Spooled
from audiolake.store.shards import TAR_END

FLUSHED_FROM = 1 << 20  # bytes: a fragment this large goes to the disk while the next ones are made
Fragment: TypeAlias = bytes | pa.Table | Spooled


class _GrowingFile(NamedTuple):
    writer: Any  # a binary file, or a ParquetWriter
    closer: ExitStack


class OutputFiles:
    """The files that are being written. Use it in a `with` block, which completes the last ones.

    Args:
        row_group_rows: The most rows in a row group of a Parquet file, or None for pyarrow's default.
    """

    def __init__(self, row_group_rows: int | None) -> None:
        self._row_group_rows = row_group_rows
        self._open: dict[str, _GrowingFile] = {}

    def append(self, fragments: Mapping[str, Fragment], *, starts_a_shard: bool) -> None:
        """Append one batch's fragments, by path. A shard's first batch completes the files that it lacks."""
        if starts_a_shard:
            for path in self._open.keys() - fragments.keys():
                self._complete(path)
        for path, fragment in fragments.items():
            if path not in self._open:
                self._open[path] = _create(path, fragment)
            writer = self._open[path].writer
            if isinstance(fragment, pa.Table):
                writer.write_table(fragment, self._row_group_rows)
            elif isinstance(fragment, Spooled):
                fragment.move_into(writer)
            else:
                writer.write(fragment)
                if len(fragment) >= FLUSHED_FROM:
                    storage.start_flush(path, writer, len(fragment))

    def _complete(self, path: str) -> None:
        file = self._open.pop(path)
        with file.closer:
            if path.endswith(".tar"):
                file.writer.write(TAR_END)

    def __enter__(self) -> "OutputFiles":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, trace: Any) -> None:
        if error is None:
            for path in list(self._open):
                self._complete(path)
        for file in self._open.values():
            file.closer.__exit__(kind, error, trace)


def _create(path: str, first_fragment: Fragment) -> _GrowingFile:
    closer = ExitStack()
    file = closer.enter_context(storage.create(path, flush=False))
    if isinstance(first_fragment, pa.Table):
        file = closer.enter_context(pq.ParquetWriter(file, first_fragment.schema, compression="zstd"))
    return _GrowingFile(file, closer)
