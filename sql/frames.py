"""Polars as audiolake runs it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pyarrow as pa

from audiolake.sql import engine
from audiolake.store.errors import DataError
from audiolake.store.snapshot import Part, Snapshot

if TYPE_CHECKING:
    import polars as pl


def scan(snapshot: Snapshot, parts: Sequence[Part]) -> "pl.LazyFrame":
    """Return the rows of `parts`, in order, with the snapshot's columns."""
    import polars as pl

    blank = pl.DataFrame(pa.Table.from_batches([], snapshot.schema))
    if not parts:
        return blank.lazy()
    return pl.scan_parquet(
        [snapshot.locate(part) for part in parts],
        schema=blank.schema,
        glob=False,
        hive_partitioning=False,
        missing_columns="insert",
        extra_columns="ignore",
        cast_options=pl.ScanCastOptions(missing_struct_fields="insert", extra_struct_fields="ignore"),
    )


@contextmanager
def translated(schema: pa.Schema) -> Iterator[None]:
    """Turn Polars' errors into ours."""
    import polars as pl

    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise engine.mistake(str(error).split("\n\nResolved plan")[0].strip(), schema) from None
    except FileNotFoundError as error:
        raise DataError(f"A file of the table is missing ({error}). Restore it from a copy.") from None
