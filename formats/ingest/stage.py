"""The first task: parse one chunk of a source and stage its rows."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from audiolake.formats.ingest.job import Job
from audiolake.formats.parsing.locate import default_ids, locate
from audiolake.formats.parsing.values import set_aside, to_channels, to_text
from audiolake.formats.source import REFERENCE, Chunk, Reject, Rows, references
from audiolake.store.audio.sniff import sniff
from audiolake.store.blob import Blob
from audiolake.store.errors import DataError
from audiolake.store.schema import (
    SUPERVISION,
    TEXT_COLUMNS,
    cast,
    check_names,
    fields_of,
    is_list,
    relist,
    storable,
    struct_of,
)

LINE = "__line"
MAX_SECONDS = 1e9


class Staged(NamedTuple):
    """A chunk whose rows wait in the receipt `name`."""

    name: str
    origin: str
    rows: int
    bytes: int
    schema: pa.Schema
    rejects: list[Reject]
    notes: set[str]
    keys: pa.Table  # each row's id, and the audio that has to be opened


def reference_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if field.type == REFERENCE]


def stage(job: Job, task: tuple[int, Chunk]) -> Staged:
    index, chunk = task
    name = f"rows-{index:08d}-{chunk.key}.arrow"
    # Only a chunk that packed audio is worth reusing. Others must look at their files again.
    if (earlier := job.find_receipt(name)) and earlier[1]["shards"]:
        table, facts = earlier
        rows = Rows(
            table, facts["origin"], rejects=[Reject(*r) for r in facts["rejects"]], notes=set(facts["notes"])
        )
    else:
        with job.shard_writer() as writer:

            def embed(data: bytes | memoryview, name: str) -> dict[str, Any]:
                blob = Blob(data)
                member = writer.add(blob, name, sniff(blob)[0] or "bin")
                return {"path": member.path, "offset": member.offset, "size": member.size}

            rows = chunk.parse(embed)
        if writer.shards and job.link:
            rows.notes.add(
                "Some audio lies in no file that could be linked, so it was copied into the store."
            )
        _complete(job, rows, writer.shards)
        facts = {"origin": rows.origin, "rejects": rows.rejects, "notes": sorted(rows.notes)}
        job.save_receipt(name, rows.table, writer.shards, **facts)
    table = rows.table
    keys = {"id": table["id"]}
    for column in reference_columns(table.schema):
        if job.touches_audio or not _is_declared(table[column]):
            keys[column] = table[column]
    schema = table.drop_columns(LINE).schema
    return Staged(
        name, rows.origin, len(table), table.nbytes, schema, rows.rejects, rows.notes, pa.table(keys)
    )


def _is_declared(column: pa.ChunkedArray) -> bool:
    """Tell whether the source states enough to do without opening any of this audio."""
    fields = fields_of(column)
    return (
        fields["duration"].null_count == column.null_count
        and not pc.any(pc.starts_with(fields["path"], "shards/")).as_py()
    )


def _complete(job: Job, rows: Rows, embedded: list[str]) -> None:
    """Give every row an id and findable audio, or reject it."""
    if len(rows.table):
        rows.reject(rows.get("audio").is_null(), "the row names no audio file. Give it a path")
    if not len(rows.table):
        rows.table = pa.schema({"id": pa.string(), "audio": REFERENCE, LINE: pa.int64()}).empty_table()
        return
    ids = to_text(rows.get("id"))
    ids = pc.if_else(pc.equal(ids, ""), None, ids)
    if ids.null_count:
        ids = pc.coalesce(ids, default_ids(rows.get("audio"), rows.folders))
    rows.put("id", pc.binary_join_element_wise(job.id_prefix, ids, "") if job.id_prefix else ids)
    for column in reference_columns(rows.table.schema):
        if job.trust_audio:  # a row with no start means its whole file, however long
            fields = fields_of(rows.get(column))
            fields["duration"] = pc.if_else(fields["start"].is_null(), None, fields["duration"])
            rows.put(column, references(**fields))
        _check_times(rows, column)
        locate(
            rows, column, look=job.touches_audio or not _is_declared(rows.table[column]), embedded=embedded
        )
    for name, value in job.constants:
        rows.put(name, pa.repeat(value, len(rows.table)))
    _type_supervisions(rows)
    for field in rows.table.schema:
        kind = pa.string() if field.name in TEXT_COLUMNS else storable(field.type)
        if kind != field.type:
            rows.put(field.name, cast(rows.get(field.name), kind))
    try:
        check_names([*rows.table.schema, pa.field("duration", pa.float64())])
    except DataError as error:
        raise DataError(f"{rows.origin}: {error}") from None
    rows.put(
        LINE,
        pa.nulls(len(rows.table), pa.int64()) if rows.lines is None else pa.array(rows.lines, pa.int64()),
    )


def _type_supervisions(rows: Rows) -> None:
    """Give supervisions from any source the table's own fields. Anything else of that name is set aside."""
    column = rows.get("supervisions")
    if is_list(column.type) and {"start", "duration"} <= set(fields := fields_of(column.flatten())):
        if "channel" in fields:
            fields["channel"] = to_channels(fields["channel"])
        kind = pa.struct(
            [*SUPERVISION, *((n, v.type) for n, v in fields.items() if n not in SUPERVISION.names)]
        )
        with suppress(pa.ArrowException):
            rows.put("supervisions", relist(column, struct_of(kind, len(fields["start"]), **fields)))
            return
    if column.null_count < len(column) and not (is_list(column.type) and not len(column.flatten())):
        set_aside(rows, "supervisions")
    elif "supervisions" in rows.table.column_names:
        rows.put("supervisions", pa.nulls(len(column), pa.list_(SUPERVISION)))


def _check_times(rows: Rows, column: str) -> None:
    fields = fields_of(rows.get(column))
    start, duration = fields["start"].fill_null(0.0).to_numpy(), fields["duration"].fill_null(1.0).to_numpy()
    good = (start >= 0) & (start < MAX_SECONDS) & (duration > 0) & (duration < MAX_SECONDS)

    def reason(index: int) -> str:
        what, value = (
            ("duration", duration[index]) if 0 <= start[index] < MAX_SECONDS else ("offset", start[index])
        )
        shown = "not a number" if np.isnan(value) else f"{value:g}"
        return (
            f"the {what} of {fields['path'][index]} is {shown}, which no audio can have. Give it in seconds"
        )

    rows.reject(~good, reason)
