"""Step 2: open each distinct audio file once, measure it, and copy it into a shard unless it is linked."""

import posixpath
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from audiolake.audio.codecs import landmarks, ogg
from audiolake.audio.encode import transcode
from audiolake.audio.probe import probe
from audiolake.audio.sniff import sniff
from audiolake.base.cache import Cache
from audiolake.base.errors import AudioError
from audiolake.base.files import mounts, storage
from audiolake.base.files.blob import Blob, FileBlob, open_blob
from audiolake.formats.ingest.file_index import MEASURED
from audiolake.formats.ingest.options import IngestOptions
from audiolake.formats.ingest.state import IngestState
from audiolake.formats.parsing.disk_space import check_room
from audiolake.formats.reader import Reject
from audiolake.store.shards import ShardWriter, is_packed

MIN_TASK_BYTES = 4 << 20
TASKS_PER_JOB = 2


def pack_audio(state: IngestState) -> None:
    """Pack the audio of the rows that are not dropped, and record the results in the file index."""
    options = state.options
    totals = state.files.list_files()
    state.progress.stage("Measuring audio" if options.link else "Packing audio", totals.files)
    # A small corpus gets smaller shards, so that every process has work.
    even_share = totals.bytes // (TASKS_PER_JOB * state.pool.jobs)
    task_bytes = min(max(even_share, MIN_TASK_BYTES), options.shard_size)
    for measured in state.pool.map(partial(pack_files, options), state.files.tasks(task_bytes)):
        if options.stops_on_error and _has_errors(measured):
            state.skipped.add(_first_failure(state, measured))  # raises, before more audio is packed
        state.files.add_measured(measured)
        state.progress.advance(len(measured))
    state.files.join_rows_to_measured()


def _has_errors(measured: pa.Table) -> bool:
    return bool(measured["error"].null_count < len(measured))


def _first_failure(state: IngestState, measured: pa.Table) -> Reject:
    failed = measured.filter(pc.is_valid(measured["error"]))
    use = state.files.first_use(failed["file"][0].as_py())
    reason = f"{use.path}: {failed['error'][0].as_py()}. Repair or replace the file"
    return Reject(state.parsed.where(use.row), use.id, reason)


def pack_files(options: IngestOptions, files: pa.Table) -> pa.Table:
    """Return a MEASURED row for each of `files`, with its `file` number."""
    entries = [_really(options, entry) for entry in files.drop_columns("file").to_pylist()]
    name = f"audio-{xxhash.xxh3_128_hexdigest(ascii((options.link, entries)).encode())}.arrow"
    receipt = options.find_receipt(name)
    if receipt and not _has_errors(receipt.table):  # a file that failed is tried again
        return receipt.table.append_column("file", files["file"])
    if not options.link and not options.transcodes:
        bytes_to_copy = sum(entry["size"] for entry in entries if not is_packed(entry["path"]))
        check_room(options.root, bytes_to_copy, "the audio")
    landmark_cache = None if options.transcodes else landmarks.ingest_cache()
    with options.shard_writer() as writer:
        rows = [_pack_file(options, writer, landmark_cache, **entry) for entry in entries]
    measured = pa.Table.from_pylist(rows, MEASURED)
    options.save_receipt(name, measured, writer.shards, facts={})
    return measured.append_column("file", files["file"])


def _really(options: IngestOptions, entry: dict[str, Any]) -> dict[str, Any]:
    """Return a file with the place where its bytes really are, if it is a member of a mounted archive."""
    place = mounts.find(entry["path"])
    if place is None:
        return entry
    size = max(min(entry["size"], place.size - entry["offset"]), 0)
    real = entry | {"path": place.path, "offset": place.offset + entry["offset"], "size": size}
    in_store = place.path.removeprefix(f"{options.root}/")
    return real | {"path": in_store, "mtime": None} if is_packed(in_store) else real


def _can_link(path: str) -> bool:
    index = mounts.current()
    return index is None or not index.is_temporary(path)


def _pack_file(
    options: IngestOptions,
    writer: ShardWriter,
    landmark_cache: Cache | None,
    path: str,
    offset: int,
    size: int,
    mtime: int | None,
    undeclared: bool,
) -> dict[str, Any]:
    """Return the MEASURED row of one file. `undeclared` means that some row states no duration for it."""
    row: dict[str, Any] = {"path": path, "offset": offset, "size": size, "mtime": mtime}
    try:
        blob = open_blob(storage.join(options.root, path), offset, size)
        if not blob.size:
            raise AudioError("the file is empty")
        row["format"] = sniff(blob)[0]
        if options.probe or options.transcodes or undeclared:
            source = probe(blob, landmark_cache)
            row["source_rate"] = source.sample_rate
            with transcode(blob, source, options.codec, options.sample_rate, options.bitrate) as (
                coded,
                header,
            ):
                row |= header._asdict() | {"total_frames": header.frames}
                if coded is not blob:
                    make_repeatable(coded, header.format)
                    return _add_to_shard(writer, coded, row)
        if is_packed(path) or (options.link and _can_link(path)):
            return row | {"checksum": blob.checksum()}
        return _add_to_shard(writer, blob, row)
    except AudioError as error:
        return {"error": str(error)}


def make_repeatable(transcoded: Blob, format: str) -> None:
    """Give the same audio the same bytes every time, so that a rerun can tell which rows have changed."""
    if format == "opus":
        assert isinstance(transcoded, FileBlob)
        with open(transcoded.path, "r+b") as file:
            ogg.fix_serial_number(file)


def _add_to_shard(writer: ShardWriter, blob: Blob, row: dict[str, Any]) -> dict[str, Any]:
    """Append a file to a shard, and return its MEASURED row with the new place."""
    stem = posixpath.splitext(posixpath.basename(row["path"]))[0]
    member = writer.add(blob, stem, row["format"] or "bin")
    return row | member._asdict() | {"mtime": None}
