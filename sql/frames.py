"""Scanning a table with Polars, and translating its errors."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import TYPE_CHECKING

import pyarrow as pa

from audiolake.base.errors import DataError, UsageError
from audiolake.base.files import clouds, failures, storage
from audiolake.sql import engine
from audiolake.store.snapshot import Part, Snapshot

if TYPE_CHECKING:
    import polars as pl

_runtime_owner: int | None = None  # the process in which Polars started its threads
_parent_had_polars = False


def scan(snapshot: Snapshot, parts: Sequence[Part]) -> "pl.LazyFrame":
    """Return the rows of `parts`, in order, with the snapshot's columns."""
    import polars as pl

    blank = pl.DataFrame(pa.Table.from_batches([], snapshot.schema))
    if not parts:
        return blank.lazy()

    def logged_values(part: Part) -> tuple[str | None, ...]:
        """Return the partition values that only the log has, because the file lacks their columns."""
        return () if part.has_partition_columns else part.partition

    runs = []
    for values, run in groupby(parts, logged_values):
        frame = _scan_files([snapshot.locate(part) for part in run], blank.schema)
        for name, value in zip(snapshot.partition_by, values, strict=False):
            typed = pa.scalar(value, pa.string()).cast(snapshot.schema.field(name).type)
            frame = frame.with_columns(pl.lit(typed.as_py(), blank.schema[name]).alias(name))
        runs.append(frame)
    return runs[0] if len(runs) == 1 else pl.concat(runs)


def _scan_files(paths: list[str], schema: "pl.Schema") -> "pl.LazyFrame":
    import polars as pl

    remote_arguments = clouds.polars_arguments(paths[0]) if storage.is_remote(paths[0]) else {}
    return pl.scan_parquet(
        paths,
        schema=schema,
        glob=False,
        hive_partitioning=False,
        missing_columns="insert",
        extra_columns="ignore",
        cast_options=pl.ScanCastOptions(missing_struct_fields="insert", extra_struct_fields="ignore"),
        **remote_arguments,
    )


def may_hang() -> bool:
    """Tell whether this process was forked from one that may have run Polars, if only in the user's code."""
    return _parent_had_polars


def _note_fork() -> None:
    global _parent_had_polars
    _parent_had_polars = "polars" in sys.modules


os.register_at_fork(after_in_child=_note_fork)


def refuse_after_fork(work: str, remedy: str) -> None:
    """Call this before Polars runs. In a forked child, it would wait for ever for its parent's threads.

    Args:
        work: What needs Polars, to start a sentence.
        remedy: What the user can do besides leaving out the fork.
    """
    global _runtime_owner
    if _runtime_owner not in (None, os.getpid()):
        raise UsageError(
            f"{work} cannot run in a process forked from one that has run Polars. {remedy}, "
            "or start the process with the 'spawn' method: multiprocessing.get_context('spawn')."
        )
    _runtime_owner = os.getpid()


@contextmanager
def translated(schema: pa.Schema) -> Iterator[None]:
    """Run Polars in the block, with its errors turned into ours. `schema` helps to explain a mistake."""
    import polars as pl

    refuse_after_fork("A Polars filter", remedy="Write the filter in SQL")
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise engine.mistake(str(error).split("\n\nResolved plan")[0].strip(), schema) from None
    except OSError as error:
        remote = re.search(r"\(path: ((?:s3|gs|az)://.*)\)", str(error))
        if isinstance(error, FileNotFoundError):
            file = remote[1] if remote else error
            raise DataError(f"A file of the table is missing ({file}). Restore it from a copy.") from None
        if remote:
            raise failures.describe(remote[1], error) from None
        raise
