"""Making the bytes of JSON Lines, tar members and compressed files. The results can be concatenated."""

import base64
import io
import tarfile
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO, cast

import orjson
import pyarrow as pa

from audiolake.sql import frames
from audiolake.store.shards import tar_padding

SLICE_ROWS = 4096  # written as JSON at a time: so few that Polars' copies stay in the CPU's cache
JSON_SUFFIXES = tuple(base + end for base in (".jsonl", ".json", ".ndjson") for end in ("", ".gz", ".zst"))
_CODECS_AND_LEVELS = {"gz": ("gzip", 4), "zst": ("zstd", 3)}


def to_json(record: Mapping[str, Any]) -> bytes:
    """Return one JSON object, with bytes as Base64.

    >>> to_json({"id": "a", "key": b"hi"})
    b'{"id":"a","key":"aGk="}'
    """
    return orjson.dumps(record, default=lambda data: base64.b64encode(data).decode())


def json_lines(records: Iterable[Mapping[str, Any]]) -> bytes:
    return b"".join(to_json(record) + b"\n" for record in records)


def table_lines(table: pa.Table) -> bytes:
    """Return a table as JSON Lines. This is much faster than `json_lines`."""
    import polars as pl

    if any("binary" in str(kind) for kind in table.schema.types):  # Polars cannot write bytes as JSON
        return json_lines(table.to_pylist())
    frames.refuse_after_fork("An export to JSON", remedy="Export from the first process")
    file = _Pieces()
    for rows in pl.DataFrame(table).iter_slices(SLICE_ROWS):
        rows.write_ndjson(cast(BinaryIO, file))
    return b"".join(file.pieces)


class _Pieces(io.RawIOBase):
    """Keeps what is written. A BytesIO would copy it as it grows, and hold the GIL meanwhile."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []

    def write(self, data: Any) -> int:
        self.pieces.append(bytes(data))
        return len(data)


def tar_member(name: str, data: bytes) -> bytes:
    """Return a file as a tar holds it, with a PAX header only if the name needs one."""
    info = tarfile.TarInfo(name)
    info.size = len(data)
    return b"".join((info.tobuf(tarfile.PAX_FORMAT), data, tar_padding(len(data))))


def compress_for(file_name: str, data: bytes) -> bytes:
    """Compress data if the file's name ends in .gz or .zst."""
    suffix = file_name.rpartition(".")[2].lower()
    if suffix not in _CODECS_AND_LEVELS:
        return data
    codec, level = _CODECS_AND_LEVELS[suffix]
    return bytes(pa.Codec(codec, level).compress(data, asbytes=True))
