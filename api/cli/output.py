"""Printing a query's result for other programs, as it streams."""

import logging
import re
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from audiolake.base.lazy import pc
from audiolake.sql import engine

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation as Relation

BATCH_ROWS = 8192
QUOTED_CHARACTERS = 80  # of a cell, in a warning
_NUMBER_TYPES = r"int$|integer|double|float|decimal"
_FORMULA = r"^[=+\-@\t\r]"  # a spreadsheet computes a cell that starts so
_NEEDS_QUOTES = r'^$|[",\r\n]'
_SPREADSHEET_NEEDS_QUOTES = r'^$|[",;\t\r\n]'  # some split a line at semicolons or tabs
logger = logging.getLogger("audiolake")


def as_text(result: "Relation", *, rounded: bool = False) -> "Relation":
    """Turn every column into text, and nested ones into JSON. `rounded` keeps ten digits of a double."""

    def text(number: int, kind: str) -> str:
        if kind in ("struct", "list", "array", "map"):
            return f"to_json(#{number})::VARCHAR"
        if rounded and kind == "double":  # hide the last bits of a sum
            return f"printf('%.10g', #{number})::DOUBLE::VARCHAR"
        return f"#{number}::VARCHAR"

    return result.project(", ".join(text(i, kind.id) for i, kind in enumerate(result.types, 1)))


def numeric_columns(result: "Relation") -> set[int]:
    """Return the indices of the columns that hold numbers."""
    return {index for index, kind in enumerate(result.types) if re.search(_NUMBER_TYPES, kind.id)}


def _write_lines(lines: pa.Array) -> None:
    whole = pa.LargeListArray.from_arrays([0, len(lines)], lines.cast(pa.large_string()))
    if len(lines):
        sys.stdout.buffer.write(pc.binary_join(whole, pa.scalar("\n", pa.large_string()))[0].as_buffer())
        sys.stdout.buffer.write(b"\n")


class _Cells(NamedTuple):
    """A run of one column's cells, as text."""

    texts: pa.Array
    is_formula: pa.Array


def _cell_batches(result: "Relation") -> Iterator[list[_Cells]]:
    """Yield the header, then the rows, a batch at a time."""

    def cells(texts: pa.Array, is_numeric: bool) -> _Cells:
        formula = "^-(inf|nan)" if is_numeric else _FORMULA  # spreadsheets have no such numbers
        return _Cells(texts, pc.match_substring_regex(texts, formula))

    numbers = numeric_columns(result)
    batches = as_text(result).to_arrow_reader(BATCH_ROWS)
    yield [cells(pa.array([name]), is_numeric=False) for name in result.columns]
    for batch in batches:
        yield [cells(texts, index in numbers) for index, texts in enumerate(batch.columns)]


def _write_csv(columns: Sequence[pa.Array], needs_quotes: str) -> None:
    """Null is an empty field, and empty text a quoted one."""
    fields = []
    for column in columns:
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
        fields.append(
            pc.if_else(pc.match_substring_regex(column, needs_quotes), quoted, column).fill_null("")
        )
    _write_lines(pc.binary_join_element_wise(*fields, ","))


def print_csv(result: "Relation") -> None:
    """Print every value exactly, and warn once if a spreadsheet would take one for a formula."""
    has_warned = False
    for batch in _cell_batches(result):
        for name, cells in zip(result.columns, batch, strict=True):
            if not has_warned and cells.is_formula.true_count:
                logger.warning(
                    "The column %r has %r, which a spreadsheet would run as a formula. "
                    "To open the result in one, use --format spreadsheet.",
                    name,
                    cells.texts.filter(cells.is_formula)[0].as_py()[:QUOTED_CHARACTERS],
                )
                has_warned = True
        _write_csv([cells.texts for cells in batch], _NEEDS_QUOTES)


def print_spreadsheet(result: "Relation") -> None:
    """Print CSV with an apostrophe before each cell that a spreadsheet would take for a formula."""
    for batch in _cell_batches(result):
        columns = [
            pc.if_else(cells.is_formula, pc.binary_join_element_wise("'", cells.texts, ""), cells.texts)
            for cells in batch
        ]
        _write_csv(columns, _SPREADSHEET_NEEDS_QUOTES)


def print_jsonl(result: "Relation") -> None:
    """Print each row as one JSON object."""
    fields = ", ".join(f"{engine.quote_text(name)}, #{i}" for i, name in enumerate(result.columns, 1))
    for batch in result.project(f"json_object({fields})::VARCHAR").to_arrow_reader(BATCH_ROWS):
        _write_lines(batch.column(0))
