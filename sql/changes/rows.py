"""Updating, deleting, renaming and dropping."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from audiolake.sql import engine, pruning, query
from audiolake.sql.changes.draft import Draft, Facts
from audiolake.sql.changes.patch import check_settable, existing, patch, spelled
from audiolake.sql.selection import POSITION, Selection
from audiolake.store import parquet
from audiolake.store.errors import UsageError
from audiolake.store.schema import REQUIRED, TEXT_COLUMNS, settle


def update(values: Mapping[str, Any], tables: Mapping[str, Any], selection: Selection, draft: Draft) -> Facts:
    """Set columns to SQL expressions, all of which see the rows as they were."""
    if not values:
        raise UsageError('Name a column to set, as in text="lower(text)".')
    schema = draft.schema
    values = {spelled(schema, name): _sql(value) for name, value in values.items()}
    check_settable(schema, values)
    with engine.connect(schema) as connection:
        selection.attach(connection, "manifest", positions=True)
        query.attach(connection, tables)
        for text in values.values():
            if any(
                pruning.parse(connection, form) is None for form in (f"SELECT (\n{text}\n)", f"SELECT {text}")
            ):
                raise engine.mistake(
                    f"{text!r} is not one SQL expression. Put constant text in 'quotes'.", schema
                )
        # Numbered first: a new name must not hide the column that another expression reads.
        inner = ", ".join(f"(\n{text}\n) AS __new{i}" for i, text in enumerate(values.values()))
        outer = ", ".join(f"__new{i} AS {engine.name(name)}" for i, name in enumerate(values))
        select = f"SELECT {POSITION}, {outer} FROM (SELECT {POSITION}, {inner} FROM manifest)"
        reorders = re.search(
            r"JOIN|WINDOW|GROUP|ORDER|TOP_N|CTE|PRODUCT",
            str(engine.run(connection, f"EXPLAIN (FORMAT json) {select}")),
            re.I,
        )
        rows = patch(
            draft, connection, select, in_order=not reorders, every_row=len(selection) == draft.base.rows
        )
    if "id" in values:
        draft.check_ids()
    return {"rows": rows, "columns": list(values)}


def _sql(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, float):
        return f"'{value}'::DOUBLE"
    if not isinstance(value, str | int):
        raise UsageError(f"A new value is SQL text, a number or None, not {type(value).__name__}.")
    return str(value)


def delete(selection: Selection, draft: Draft) -> Facts:
    def without(tables: Iterator[pa.Table], rows: np.ndarray) -> Iterator[pa.Table]:
        for table in tables:
            yield table.filter(~np.isin(np.arange(len(table)), rows))
            rows = rows - len(table)

    for part, rows in selection.by_part():
        draft.rewrite([part], [] if rows is None else without(parquet.read(draft.base, part), rows))
    return {"rows": len(selection)}


def dedupe(by: str, selection: Selection, draft: Draft) -> Facts:
    if not len(selection):
        return {"rows": 0}
    column = engine.name(existing(draft.schema, by))
    with engine.connect(draft.schema) as connection:
        selection.attach(connection, "manifest", positions=True)
        later = f"{column} IS NOT NULL QUALIFY {POSITION} > min({POSITION}) OVER (PARTITION BY {column})"
        found = connection.sql(f"SELECT {POSITION} FROM manifest WHERE {later} ORDER BY 1").fetchnumpy()
    repeats = Selection(draft.base)
    repeats.positions = np.asarray(found[POSITION])
    return delete(repeats, draft)


def _free(draft: Draft, names: Sequence[str], verb: str) -> list[str]:
    names = [existing(draft.schema, name) for name in names]
    for name in names:
        if name in REQUIRED.names or name in draft.base.partition_by:
            why = "every store has it" if name in REQUIRED.names else "it partitions the table"
            raise UsageError(f"Cannot {verb} the column {name!r}: {why}. Copy it to a new name with update.")
    return names


def drop(names: Sequence[str], selection: Selection, draft: Draft) -> Facts:
    names = _free(draft, names, "drop")
    draft.schema = pa.schema(field for field in draft.schema if field.name not in names)
    return {"columns": names}


def rename(names: Mapping[str, str], selection: Selection, draft: Draft) -> Facts:
    names = dict(zip(_free(draft, list(names), "rename"), names.values(), strict=True))
    after = [names.get(name, name) for name in draft.schema.names]
    for new in names.values():
        if [name.lower() for name in after].count(new.lower()) > 1:
            raise UsageError(f"There is a column {new!r} already. Drop or rename it first.")
    kinds = (
        pa.string() if new in TEXT_COLUMNS else kind
        for new, kind in zip(after, draft.schema.types, strict=True)
    )
    draft.schema = settle(pa.schema(zip(after, kinds, strict=True)))
    for part in draft.base.parts:
        draft.rewrite([part], (table.rename_columns(after) for table in parquet.read(draft.base, part)))
    return {"columns": names}
