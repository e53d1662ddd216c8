"""The table itself, as JSON Lines or Parquet. Its audio values point at the bytes where they lie."""

import pyarrow as pa
import pyarrow.compute as pc

from audiolake.formats.target import Fragments, Piece, Writer, table_lines
from audiolake.store.schema import AUDIO, audio_columns, fields_of, flat, struct_of


def _rooted(piece: Piece) -> pa.Table:
    table = piece.table
    for name in audio_columns(table.schema):
        column = flat(table[name])
        fields = fields_of(column)
        absolute = pc.binary_join_element_wise(piece.job.root, fields["path"], "/")
        fields["path"] = pc.if_else(pc.starts_with(fields["path"], "shards/"), absolute, fields["path"])
        table = table.set_column(
            table.column_names.index(name), name, struct_of(AUDIO, len(column), column.is_null(), **fields)
        )
    return table


def _jsonl(piece: Piece) -> Fragments:
    return {piece.name("manifest", ".jsonl"): table_lines(_rooted(piece))}


def _parquet(piece: Piece) -> Fragments:
    return {piece.name("manifest", ".parquet"): _rooted(piece)}


JSON_SUFFIXES = tuple(base + end for base in (".jsonl", ".json", ".ndjson") for end in ("", ".gz", ".zst"))
JSONL = Writer(_jsonl, suffixes=JSON_SUFFIXES, is_table=True)
PARQUET = Writer(_parquet, suffixes=(".parquet",), is_table=True)
