"""Running a function over decoded audio, with a receipt for each finished task."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import CodeType
from typing import Any

import numpy as np
import pyarrow as pa

from audiolake.sql.changes import merge
from audiolake.sql.changes.draft import Facts, latest, transact
from audiolake.sql.changes.patch import check_settable, existing
from audiolake.sql.selection import Selection
from audiolake.store import clips, leases, storage
from audiolake.store.errors import DataError, UsageError
from audiolake.store.pool import Pool
from audiolake.store.progress import Progress
from audiolake.store.schema import audio_columns, conform, unify_schemas
from audiolake.store.snapshot import Snapshot, digest

TASK_ROWS = 256
TASK_SECONDS = 600
logger = logging.getLogger("audiolake")


@dataclass(frozen=True)
class Work:
    function: Callable[[Any], Any]
    batch_size: int | None = None  # None: the function takes one example
    sample_rate: int | None = None
    channels: clips.Channels | None = None
    columns: Sequence[str] | None = None
    skips: bool = False


def compute(
    selection: Selection, work: Work, pool: Pool, operation: str, restart: bool
) -> tuple[Snapshot, Facts]:
    selection = latest(selection)
    snapshot = selection.snapshot
    columns = [existing(snapshot.schema, name) for name in work.columns or snapshot.schema.names]
    columns = list(dict.fromkeys(["id", "duration", *columns]))
    key = digest(_identity(work.function), work.batch_size, work.sample_rate, work.channels, work.skips)
    folder = storage.join(snapshot.root, "staging", f"map-{key}")
    receipts: list[str] = []
    schema, reused, skipped = pa.schema({"id": pa.string()}), 0, 0
    with leases.writing(snapshot.root, snapshot.version), storage.hold(folder):
        with pool, Progress() as progress:
            progress.stage("Computing", len(selection))
            run = partial(_run, work, snapshot.root, folder, restart)
            for path, found, rows, failures, was_done in pool.map(
                run, _tasks(selection, columns, work.batch_size)
            ):
                check_settable(snapshot.schema, found.names)
                receipts.append(path)
                schema, reused, skipped = (
                    unify_schemas([schema, found]),
                    reused + rows * was_done,
                    skipped + len(failures),
                )
                for failure in failures:
                    logger.warning("Skipped: %s", failure)
                progress.advance(rows)
        if reused:
            logger.warning(
                "Kept %s rows of an interrupted run; restart=True computes them anew.", f"{reused:,}"
            )

        def results() -> pa.RecordBatchReader:
            batches = (batch for path in receipts for batch in conform(_read(path), schema).to_batches())
            return pa.RecordBatchReader.from_batches(schema, batches)

        facts: Facts = {"rows": 0, "columns": []}
        if len(selection) > skipped:
            # By id and without the filters, which the new columns or other writers may have outdated.
            snapshot, facts = transact(
                Selection(snapshot), operation, partial(merge.merge, results, "id", "fail")
            )
        storage.remove_tree(folder)
    return snapshot, facts | {"skipped": skipped, "reused": reused}


def _identity(value: Any, depth: int = 0) -> Any:
    """Describe a function by its code and the plain values that it uses. Other objects count by type."""
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    inner = partial(_identity, depth=depth + 1)
    if depth > 6:
        return None
    if isinstance(value, tuple):
        return list(map(inner, value))
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, inner(value.co_consts)
    if isinstance(value, partial):
        return inner((value.func, value.args, tuple(value.keywords.items())))
    if code := getattr(value, "__code__", None):
        used = tuple(value.__globals__.get(name) for name in code.co_names)
        cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
        return inner((code, value.__defaults__, cells, used, getattr(value, "__self__", None)))
    if callable(value) and not isinstance(value, type):
        return type(value).__qualname__, inner(tuple(getattr(value, "__dict__", {}).items()))
    return type(value).__qualname__


def _tasks(selection: Selection, columns: Sequence[str], batch_size: int | None) -> Iterator[pa.Table]:
    unit = batch_size or 1
    most = min(TASK_ROWS, max(len(selection) // 20, 1))  # so that a small run has checkpoints too
    for table in selection.tables(columns):
        ends, start = np.cumsum(table["duration"].to_numpy()), 0
        while start < len(table):
            fitting = int(ends.searchsorted(ends[start] + TASK_SECONDS)) - start
            count = max(min(fitting, most) // unit, 1) * unit
            yield table.take(np.arange(start, min(start + count, len(table))))  # a slice would pickle all
            start += count


def _read(path: str) -> pa.Table:
    return pa.ipc.open_stream(storage.read(path)).read_all()


def _run(
    work: Work, root: str, folder: str, restart: bool, table: pa.Table
) -> tuple[str, pa.Schema, int, list[str], bool]:
    rows = table.to_pylist()
    path = storage.join(folder, digest(rows))
    if not restart and storage.stat(path) and len(earlier := _read(path)) == len(rows):
        return path, earlier.schema, len(rows), [], True
    ids, results, failures = [], [], []
    audio = audio_columns(table.schema)
    fixed = ["duration", *(name for c in audio for name in (c, clips.rate_key(c)))]
    for start in range(0, len(rows), work.batch_size or 1):
        examples = []
        for row in rows[start : start + (work.batch_size or 1)]:
            try:
                examples.append(clips.decode_row(root, dict(row), audio, work.sample_rate, work.channels))
            except DataError as error:
                if not work.skips:
                    raise
                failures.append(str(error))
        if examples:
            ids += [example["id"] for example in examples]
            given = [{name: example.get(name) for name in fixed} for example in examples]
            for before, result in zip(given, _call(work, examples), strict=True):
                # A function may return its whole example, with what it added.
                results.append({n: v for n, v in result.items() if n not in before or v is not before[n]})
    names = dict.fromkeys(name for result in results for name in result if name != "id")
    columns = {"id": pa.array(ids, pa.string())}
    for name in names:
        try:
            columns[name] = pa.array([_plain(result.get(name)) for result in results])
        except (pa.ArrowException, OverflowError) as error:
            raise UsageError(
                f"The function's {name!r} fits no column, near the row {ids[0]!r} ({error}). Return one type."
            ) from None
    found = pa.table(columns)
    with storage.create(path) as file, pa.ipc.new_stream(file, found.schema) as writer:
        writer.write_table(found)
    return path, found.schema, len(rows), failures, False


def _call(work: Work, examples: list[dict[str, Any]]) -> list[Mapping[str, Any]]:
    first = examples[0]["id"]
    try:
        result = work.function(examples) if work.batch_size else [work.function(examples[0])]
    except Exception as error:
        error.add_note(
            f"Raised {'in the batch that starts ' if work.batch_size else ''}at the row {first!r}."
        )
        raise
    if isinstance(result, Mapping) and all(len(values) == len(examples) for values in result.values()):
        result = [{name: values[i] for name, values in result.items()} for i in range(len(examples))]
    if (
        not isinstance(result, list)
        or len(result) != len(examples)
        or not all(isinstance(r, Mapping) for r in result)
    ):
        raise UsageError(
            f"The function must return a dict of new columns for each example, and did not at {first!r}."
        )
    return result


def _plain(value: Any) -> Any:
    """Turn tensors and arrays of any shape into what Arrow takes, keeping their precision."""
    value = value.detach().cpu().numpy() if hasattr(value, "detach") else value
    if isinstance(value, np.ndarray) and value.ndim != 1:
        return list(map(_plain, value)) if value.ndim else value[()]
    return value
