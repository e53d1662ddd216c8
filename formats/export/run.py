"""The export engine: workers turn pieces into fragments, and this process appends them to their files."""

import logging
import os
import posixpath
import re
import shutil
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from audiolake.formats.export import destination, pieces
from audiolake.formats.target import Fragments, Job, Piece, Writer, compressed
from audiolake.formats.writers import huggingface, kaldi, lhotse, nemo, table, webdataset
from audiolake.sql import engine
from audiolake.sql.changes.patch import existing
from audiolake.sql.selection import Selection
from audiolake.sql.upkeep.usage import uses
from audiolake.store import storage
from audiolake.store.audio.encode import check_coding
from audiolake.store.errors import UsageError, check_choice, check_positive
from audiolake.store.leases import Lease
from audiolake.store.pool import Pool
from audiolake.store.progress import Progress
from audiolake.store.shards import TAR_END

WRITERS: dict[str, Writer] = {
    "jsonl": table.JSONL,
    "parquet": table.PARQUET,
    "lhotse": lhotse.CUTS,
    "shar": lhotse.SHAR,
    "nemo": nemo.PLAIN,
    "nemo-tarred": nemo.TARRED,
    "webdataset": webdataset.WRITER,
    "hf": huggingface.PARQUET,
    "kaldi": kaldi.WRITER,
    "folder": huggingface.FOLDER,
}
_FILE_NAME = r"(?i)\.(jsonl?|ndjson|parquet|csv|tsv|tar|gz|zst)$"
AUDIO_GROUP_ROWS = 100
SPOOLED_FROM = 1 << 20
logger = logging.getLogger("audiolake")


class Exported(NamedTuple):
    path: str
    rows: int
    shards: int
    folders: dict[str | None, str]  # with `by`, each value's folder


def export(
    selection: Selection,
    out: str,
    *,
    format: str | None,
    columns: Sequence[str] | None,
    shards: int | None,
    by: str | None,
    seed: int | None,
    codec: str | None,
    sample_rate: int | None,
    overwrite: bool,
    pool: Pool,
) -> Exported:
    """`Dataset.export` explains the options. A `seed` shuffles."""
    snapshot, (parent, name) = selection.snapshot, posixpath.split(out)
    is_file = bool(re.search(_FILE_NAME, name))
    format = format or next(
        (f for f, writer in WRITERS.items() if name.lower().endswith(writer.suffixes)), None
    )
    if format is None:
        raise UsageError(f"Choose a --format: {', '.join(WRITERS)}.")
    check_choice("--format", format, WRITERS)
    check_positive("--shards", shards, whole=True)
    check_coding(codec, sample_rate)
    writer = WRITERS[format]
    if is_file and (by or (shards or 1) > 1 or not name.lower().endswith(writer.suffixes)):
        raise UsageError(
            f"This export as {format} cannot be the one file {name}. Name a folder, with no suffix."
        )
    if writer.is_table and (codec or sample_rate):
        raise UsageError(
            f"{format} holds no audio, so --codec and --sample-rate do nothing. Choose another format."
        )
    if destination.contains(snapshot.root, out):
        raise UsageError(f"{out} is inside the store. Export to another place.")
    chosen = [existing(snapshot.schema, column) for column in columns or snapshot.schema.names]
    chosen = list(dict.fromkeys(chosen if writer.is_table else ["id", "duration", "audio", *chosen]))
    by = by and existing(snapshot.schema, by)
    planned = pieces.groups(selection, by, shards, sized=writer.holds_audio)
    audio_folder = f"{name}.audio" if is_file else "_audio"
    inputs = [snapshot.root, *(_linked_under(selection, out) if overwrite else ())]
    beside = ([name] if writer.is_table else [audio_folder, name]) if is_file else None
    notes: set[str] = set()
    with (
        Lease(snapshot),
        destination.drafted(out, beside, overwrite=overwrite, inputs=inputs) as draft,
        tempfile.TemporaryDirectory(prefix="audiolake-") as spool,
        pool,
        Progress() as progress,
        _Files(AUDIO_GROUP_ROWS if writer.holds_audio else None) as files,
    ):
        progress.stage("Exporting", len(selection))
        job = Job(
            snapshot.root,
            draft,
            parent if is_file else out,
            audio_folder,
            name if is_file else None,
            codec,
            sample_rate,
        )
        reads_audio = writer.holds_audio or (not writer.is_table and _copies_audio(selection, job))
        tasks = pieces.tasks(job, selection, chosen, planned, by, seed, reads_audio=reads_audio)
        for results in pool.map(partial(_write, writer, spool if pool.shares_a_disk else None), tasks):
            for folder, rows, fragments, said in results:
                files.append({storage.join(draft, folder, name): data for name, data in fragments.items()})
                notes |= said
                progress.advance(rows)
        files.append({})
        for group in planned if writer.finish else ():
            assert writer.finish
            notes.update(
                writer.finish(
                    storage.join(draft, group.folder), storage.join(out, group.folder), group.counts
                )
            )
    for note in sorted(notes):
        logger.warning("%s", note)
    folders = {group.value: group.folder for group in planned if by}
    return Exported(out, len(selection), sum(len(group.counts) for group in planned), folders)


def _linked_under(selection: Selection, out: str) -> list[str]:
    """Return some of the store's linked audio that replacing `out` would destroy."""
    starts = (engine.literal(path + end) for path in (out, storage.real(out)) for end in ("/", ".audio/"))
    under = " OR ".join(f"starts_with(path, {start})" for start in starts)
    with Selection(selection.snapshot).connect() as connection:
        query = f"SELECT path FROM ({uses(selection.snapshot.schema)}) WHERE {under} LIMIT 1"
        return [path for (path,) in engine.run(connection, query)]


def _copies_audio(selection: Selection, job: Job) -> bool:
    with selection.connect() as connection:
        return bool(
            job.codec
            or job.sample_rate
            or engine.run(connection, "SELECT 1 FROM manifest WHERE audio.offset > 0 LIMIT 1")
        )


def _write(
    writer: Writer, spool: str | None, task: list[Piece]
) -> list[tuple[str, int, Fragments, set[str]]]:
    results = []
    for piece in map(pieces.read, task):
        fragments = writer.write(piece)
        if any(".json" in name for name in fragments) or writer is webdataset.WRITER:
            piece.note_what_json_changes()
        packed = {name: _packed(name, data, spool) for name, data in fragments.items()}
        results.append((piece.folder, len(piece.table), packed, piece.notes))
    return results


def _packed(name: str, data: bytes | pa.Table, spool: str | None) -> bytes | pa.Table | str:
    """Compress a fragment. A large one goes back as a file's path, which costs less than a pipe."""
    data = compressed(name, data) if isinstance(data, bytes) else data
    if spool is None or not isinstance(data, bytes) or len(data) < SPOOLED_FROM:
        return data
    storage.write(path := os.path.join(spool, uuid.uuid4().hex), data, flush=False)
    return path


class _Files:
    """The files being written. One is complete when a piece comes that adds nothing to it."""

    def __init__(self, group_rows: int | None) -> None:
        self._group_rows = group_rows
        self._open: dict[str, tuple[ExitStack, Any]] = {}

    def append(self, fragments: Fragments) -> None:
        for path in self._open.keys() - fragments.keys():
            stack, file = self._open.pop(path)
            with stack:
                if path.endswith(".tar"):
                    file.write(TAR_END)
        for path, data in fragments.items():
            if path not in self._open:
                stack = ExitStack()
                file = stack.enter_context(storage.create(path, flush=False))
                if isinstance(data, pa.Table):
                    file = stack.enter_context(pq.ParquetWriter(file, data.schema, compression="zstd"))
                self._open[path] = stack, file
            if isinstance(data, pa.Table):
                self._open[path][1].write_table(data, self._group_rows)
            elif isinstance(data, str):
                with open(data, "rb") as spooled:
                    shutil.copyfileobj(spooled, self._open[path][1], 1 << 20)
                os.unlink(data)
            else:
                self._open[path][1].write(data)

    def __enter__(self) -> "_Files":
        return self

    def __exit__(self, *failure: Any) -> None:
        for stack, _ in self._open.values():
            stack.__exit__(*failure)
