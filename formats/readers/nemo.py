"""NeMo manifests: JSON Lines with `audio_filepath`."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from audiolake.formats.parsing import jsonl, text
from audiolake.formats.source import Chunk, Embed, ReadOptions, Rows, references
from audiolake.formats.parsing.text import Block
from audiolake.formats.parsing.values import merged, set_aside, to_floats, to_text
from audiolake.store import storage
from audiolake.store.errors import DataError

PATH_FIELDS = ("audio_filepath", "audio_filename")


def detect(path: str) -> bool:
    return bool(jsonl.first_keys(path) & set(PATH_FIELDS))


def chunks(paths: Sequence[str], options: ReadOptions) -> Iterator[Chunk]:
    for path in paths:
        folders = [options.root] if options.root else [posixpath.dirname(path), os.getcwd()]
        for block in jsonl.blocks(path, options.encoding):
            yield Chunk(xxhash.xxh3_128_hexdigest(block.data), partial(_parse, block, folders, options))


def _parse(block: Block, folders: Sequence[str], options: ReadOptions, embed: Embed) -> Rows:
    rows = jsonl.parse(block)
    rows.folders = folders
    _drop_marked(rows)
    set_aside(rows, "audio")
    audio = references(
        merged(rows, PATH_FIELDS),
        start=to_floats(rows.get("offset")),
        duration=to_floats(rows.get("duration")),
    )
    rows.put("audio", audio)
    rows.drop(*PATH_FIELDS, "offset", "duration")
    present = set(rows.table.column_names)
    if "text_filepath" in present:
        _read_transcripts(rows, options.encoding)
    if "normalized_text" in present:
        rows.put("text", merged(rows, ["text", "normalized_text"]))
    if "lang" in present:
        rows.put("language", merged(rows, ["language", "lang"]))
        if "language" not in present:
            rows.drop("lang")
    return rows


def _drop_marked(rows: Rows) -> None:
    """NeMo leaves out rows with a true `_skipme`. They are listed, but are no fault."""
    marks = pc.utf8_lower(to_text(rows.get("_skipme"))).fill_null("")
    marked = pc.invert(pc.is_in(marks, pa.array(["", "0", "false"])))
    rows.leave_out(marked, "the manifest marks it with _skipme")


def _read_transcripts(rows: Rows, encoding: str | None) -> None:
    texts = to_text(rows.get("text")).to_pylist()
    problems: dict[int, str] = {}
    for index, name in enumerate(to_text(rows.get("text_filepath")).to_pylist()):
        if name and texts[index] is None:
            path = next(filter(storage.stat, (storage.join(folder, name) for folder in rows.folders)), None)
            try:
                if path is None:
                    raise DataError(f"the transcript {name} is missing. Correct the path or pass --root")
                texts[index] = text.read_text(path, encoding).strip()
            except DataError as error:
                problems[index] = str(error).rstrip(".")
    rows.put("text", pa.array(texts, pa.string()))
    rows.reject(np.isin(np.arange(len(texts)), list(problems)), problems.__getitem__)
