"""Bringing another table's columns in, by id."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from audiolake.sql import engine, query
from audiolake.sql.changes.draft import Draft, Facts
from audiolake.sql.changes.patch import check_settable, patch, spelled
from audiolake.sql.selection import POSITION, Selection
from audiolake.store.errors import DataError, UsageError, check_choice
from audiolake.store.schema import audio_columns

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

SHOWN = 5
logger = logging.getLogger("audiolake")


def merge(table: Callable[[], Any], on: str, on_duplicate: str, selection: Selection, draft: Draft) -> Facts:
    """Set the rows whose id is in the column `on` of `table()`. The other rows keep what they have."""
    check_choice("--on-duplicate", on_duplicate, ("fail", "first", "last"))
    with engine.connect(draft.schema) as connection:
        query.attach(connection, {"given": table()})
        names = connection.sql("FROM given").columns
        key = next((name for name in names if name.strip().lower() == on.lower()), None)
        if key is None:
            raise UsageError(
                f"The table has no column {on!r}. Name its ids with --on, from: {', '.join(names)}."
            )
        columns = {
            spelled(draft.schema, name): name for name in names if name != key and name.lower() != "id"
        }
        ignored = [name for name in ("duration", *audio_columns(draft.schema)) if columns.pop(name, None)]
        if not columns:
            raise UsageError(f"The table has no column to merge, only: {', '.join(names)}.")
        check_settable(draft.schema, columns)
        values = ", ".join(f"{engine.name(old)} AS c{i}" for i, old in enumerate(columns.values()))
        engine.run(
            connection, f"CREATE TABLE new AS SELECT {engine.name(key)}::VARCHAR AS id, {values} FROM given"
        )
        repeated = _drop_repeats(connection, len(columns), on_duplicate)
        selection.attach(connection, "manifest", positions=True)
        unmatched, examples = _count(connection, "SELECT id FROM new ANTI JOIN manifest USING (id)")
        values = ", ".join(f"new.c{i} AS {engine.name(name)}" for i, name in enumerate(columns))
        ((given,),) = engine.run(connection, "SELECT count(*) FROM new")
        if given and unmatched == given:
            raise DataError(
                f"None of the table's {given:,} ids is among the rows. They look like {examples}. Check --on."
            )
        select = f"SELECT {POSITION}, {values} FROM manifest JOIN new USING (id)"
        rows = patch(draft, connection, select, every_row=given - unmatched == draft.base.rows)
    facts = {"rows": rows, "columns": list(columns), "unmatched": unmatched, "repeated": repeated[0]}
    return facts | {
        "_ignored": ignored,
        "untouched": len(selection) - rows,
        "_unmatched": examples,
        "_repeated": repeated[1],
    }


def warn(facts: Facts) -> None:
    for name in facts["_ignored"]:
        logger.warning("The column %r is measured from the audio, so it was not merged.", name)
    if facts["unmatched"]:
        logger.warning(
            "%s ids match no row and were left out, such as %s.",
            f"{facts['unmatched']:,}",
            facts["_unmatched"],
        )
    if facts["repeated"]:
        logger.warning(
            "%s ids are repeated in the table, such as %s.", f"{facts['repeated']:,}", facts["_repeated"]
        )


def _count(connection: "Connection", ids: str) -> tuple[int, str]:
    ((count, some),) = engine.run(connection, f"SELECT count(*), min(id, {SHOWN}) FROM ({ids})")
    return count, ", ".join(map(repr, some or [None]))


def _drop_repeats(connection: "Connection", width: int, on_duplicate: str) -> tuple[int, str]:
    engine.run(
        connection,
        "CREATE TABLE twice AS SELECT id FROM new GROUP BY 1 HAVING count(*) > 1 AND id IS NOT NULL",
    )
    repeated = _count(connection, "FROM twice")
    if repeated[0]:
        rows = "new SEMI JOIN twice USING (id)"
        values = ", ".join(f"c{i}" for i in range(width))
        distinct = f"SELECT DISTINCT id, {values} FROM {rows}"
        count, examples = _count(connection, f"SELECT id FROM ({distinct}) GROUP BY 1 HAVING count(*) > 1")
        if count and on_duplicate == "fail":
            raise DataError(
                f"{count:,} ids are repeated with different values, such as {examples}. "
                "Remove the repeats, or pass --on-duplicate first or last."
            )
        kept = f"SELECT {'max' if on_duplicate == 'last' else 'min'}(new.rowid) FROM {rows} GROUP BY id"
        engine.run(connection, f"DELETE FROM new WHERE id IN (FROM twice) AND rowid NOT IN ({kept})")
    return repeated
