"""Printing a query's result, as it streams."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
from rich.cells import cell_len

from audiolake.sql import engine

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation as Relation

TABLE_ROWS = 1000
CELL_WIDTH = 80


def visible(text: str) -> str:
    """Spell out control characters, so that a transcript cannot steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def print_rows(header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[bool] = ()) -> None:
    """Print aligned columns; those marked in `right` align to the right."""
    lines = [[visible(str(cell)) for cell in row] for row in (header, *rows)]
    if sys.stdout.isatty():
        lines = [
            [cell if len(cell) <= CELL_WIDTH else cell[: CELL_WIDTH - 1] + "…" for cell in row]
            for row in lines
        ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        flags = right or [False] * len(line)
        print("  ".join(g + c if r else c + g for c, g, r in zip(line, gaps, flags, strict=True)).rstrip())


def _as_text(result: "Relation", *, rounded: bool = False) -> "Relation":
    def text(number: int, kind: str) -> str:
        if kind in ("struct", "list", "array", "map"):
            return f"to_json(#{number})::VARCHAR"
        if rounded and kind == "double":  # hide the last bits of a sum
            return f"printf('%.10g', #{number})::DOUBLE::VARCHAR"
        return f"#{number}::VARCHAR"

    return result.project(", ".join(text(i, kind.id) for i, kind in enumerate(result.types, 1)))


def print_table(result: "Relation") -> None:
    rows = _as_text(result, rounded=True).limit(TABLE_ROWS + 1).fetchall()
    numeric = [bool(re.search(r"int$|integer|double|float|decimal", kind.id)) for kind in result.types]
    print_rows(
        result.columns, (["NULL" if c is None else c for c in row] for row in rows[:TABLE_ROWS]), numeric
    )
    if len(rows) > TABLE_ROWS:
        print(
            f"Only the first {TABLE_ROWS:,} rows are shown. --format csv or jsonl prints all.",
            file=sys.stderr,
        )


def _write_lines(lines: pa.Array) -> None:
    whole = pa.LargeListArray.from_arrays([0, len(lines)], lines.cast(pa.large_string()))
    if len(lines):
        sys.stdout.buffer.write(pc.binary_join(whole, pa.scalar("\n", pa.large_string()))[0].as_buffer())
        sys.stdout.buffer.write(b"\n")


def print_csv(result: "Relation") -> None:
    """Null is an empty field, and empty text a quoted one."""

    def write(columns: Sequence[pa.Array]) -> None:
        cells = []
        for column in columns:
            quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
            cells.append(
                pc.if_else(pc.match_substring_regex(column, r'^$|[",\r\n]'), quoted, column).fill_null("")
            )
        _write_lines(pc.binary_join_element_wise(*cells, ","))

    batches = _as_text(result).to_arrow_reader(8192)
    write([pa.array([name]) for name in result.columns])
    for batch in batches:
        write(batch.columns)


def print_jsonl(result: "Relation") -> None:
    fields = ", ".join(f"{engine.literal(name)}, #{i}" for i, name in enumerate(result.columns, 1))
    for batch in result.project(f"json_object({fields})::VARCHAR").to_arrow_reader(8192):
        _write_lines(batch.column(0))


PRINTERS: dict[str, Callable[["Relation"], None]] = {
    "table": print_table,
    "csv": print_csv,
    "jsonl": print_jsonl,
}
