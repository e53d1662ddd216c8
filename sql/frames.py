"""Polars as audiolake runs it."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from audiolake.sql import engine
from audiolake.store import aws, storage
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
    paths = [snapshot.locate(part) for part in parts]
    return pl.scan_parquet(
        paths,
        schema=blank.schema,
        glob=False,
        hive_partitioning=False,
        missing_columns="insert",
        extra_columns="ignore",
        cast_options=pl.ScanCastOptions(missing_struct_fields="insert", extra_struct_fields="ignore"),
        **_remote(paths[0]),
    )


def _remote(root: str) -> dict[str, Any]:
    """Set up Polars' own S3 client. It asks for the keys when it runs, so a saved plan holds none."""
    if not storage.is_remote(root):
        return {}
    settings = aws.settings(root)
    retries = {
        "max_retries": settings.attempts - 1,
        "retry_init_backoff_ms": round(1000 * aws.FIRST_PAUSE),
        "retry_max_backoff_ms": round(1000 * aws.LONGEST_PAUSE),
        "retry_timeout_ms": round(1000 * settings.attempts * (settings.timeout + aws.LONGEST_PAUSE)),
    }
    return {
        "storage_options": settings.place() | settings.transport() | retries,
        "credential_provider": partial(_keys, root) if settings.keys else None,
    }


def _keys(root: str) -> tuple[dict[str, str], int]:
    return dict(aws.settings(root).keys), int(time.time()) + 60


@contextmanager
def translated(schema: pa.Schema) -> Iterator[None]:
    """Turn Polars' errors into ours."""
    import polars as pl

    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise engine.mistake(str(error).split("\n\nResolved plan")[0].strip(), schema) from None
    except OSError as error:
        remote = re.search(r"\(path: (s3://.*)\)", str(error))
        if isinstance(error, FileNotFoundError):
            file = remote[1] if remote else error
            raise DataError(f"A file of the table is missing ({file}). Restore it from a copy.") from None
        if remote:
            raise aws.failure(remote[1], error) from None
        raise
