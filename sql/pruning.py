"""Reading SQL's syntax: the partitions it can match, the columns it reads, and whether it is repeatable.

Anything that is not understood prunes nothing: the engines still skip row groups by their statistics.
"""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from audiolake.sql import engine
from audiolake.store.snapshot import Snapshot

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

Tree = dict[str, Any]
# fmt: off
_VOLATILE = {
    "random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "now", "today", "age", "get_current_time",
    "get_current_timestamp", "transaction_timestamp", "localtime", "localtimestamp", "current_date",
    "current_time", "current_timestamp", "current_localtime", "current_localtimestamp",
    "ago", "current_connection_id", "current_query_id", "current_transaction_id", "txid_current",
}
# Those that need no brackets. Any other name without them is a column, such as a speaker's `age`.
_VOLATILE_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
# Aggregates that keep their rows' order, or break ties by it.
_ORDER_DEPENDENT = {
    "first", "last", "any_value", "arbitrary", "list", "array_agg", "string_agg", "group_concat", "listagg",
    "mode", "arg_min", "arg_max", "argmin", "argmax", "min_by", "max_by", "arg_min_null", "arg_max_null",
    "approx_quantile", "approx_top_k", "reservoir_quantile",
}
# fmt: on
_LIMITS = {"LIMIT_MODIFIER", "LIMIT_PERCENT_MODIFIER"}
_last_parsed: tuple[str | None, str] = None, ""  # several checks in turn ask about one query


def parse(connection: "Connection", query: str) -> Tree | None:
    """Return the syntax tree of a single SELECT, or None for anything else."""
    global _last_parsed
    parsed, as_json = _last_parsed
    if parsed != query:
        as_json = engine.one_value(connection, "SELECT json_serialize_sql(?)", [query])
        _last_parsed = query, as_json
    tree = json.loads(as_json)
    return tree if not tree["error"] and len(tree["statements"]) == 1 else None


def unparse(connection: "Connection", tree: Tree) -> str:
    """Return the SQL text of a syntax tree."""
    return str(engine.one_value(connection, "SELECT json_deserialize_sql(?::JSON)", [json.dumps(tree)]))


def nodes(tree: Any) -> Iterator[Tree]:
    """Yield every dict in a tree of dicts and lists."""
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            yield node
            waiting += reversed(node.values())
        elif isinstance(node, list):
            waiting += reversed(node)


def is_repeatable(tree: Tree) -> bool:
    """Tell whether an expression depends on its row alone: no subquery, clock or random number."""
    return not is_random(tree) and not any(node.get("class") == "SUBQUERY" for node in nodes(tree))


def is_random(tree: Tree) -> bool:
    """Tell whether SQL reads the clock, draws random numbers, or samples a table without a seed."""
    for node in nodes(tree):
        words = {word.lower() for word in node.get("column_names", ())}
        is_volatile = node.get("function_name", "").lower() in _VOLATILE or words & _VOLATILE_WORDS
        is_unseeded_sample = node.get("sample") and node["sample"].get("seed", -1) < 0
        if is_volatile or is_unseeded_sample:
            return True
    return False


def depends_on_row_order(tree: Tree | None) -> bool:
    """Tell whether SQL may give other rows or values when its rows arrive in another order.

    LIMIT, DISTINCT ON, window functions and aggregates such as `first` all pick among ties as rows come.
    """
    if tree is None:
        return True
    for node in nodes(tree):
        picks_rows = str(node.get("type")) in _LIMITS or node.get("distinct_on_targets") or node.get("sample")
        joins_by_order = node.get("ref_type") in ("POSITIONAL", "ASOF")
        if picks_rows or joins_by_order:
            return True
        if node.get("class") == "WINDOW":
            has_no_ties = any(term["expression"].get("column_names") == ["id"] for term in node["orders"])
            if not has_no_ties:
                return True
        elif node.get("function_name", "").lower() in _ORDER_DEPENDENT:
            return True
    return False


def tables_read(tree: Tree | None) -> set[str]:
    """Return the names of the tables that SQL reads, in lower case."""
    return {node["table_name"].lower() for node in nodes(tree) if node.get("type") == "BASE_TABLE"}


def columns_read(tree: Tree | None, schema: pa.Schema) -> set[str]:
    """Return the columns that SQL may read, with "audio.size" for one field of a struct. In doubt, all."""
    everything = set(schema.names)
    if tree is None:
        return everything
    spellings = _spellings(schema)
    tables = {"manifest"} | {node["alias"].lower() for node in nodes(tree) if node.get("table_name")}
    columns = set()
    for node in nodes(tree):
        words = [word.lower() for word in (*node.get("column_names", ()), *node.get("using_columns", ()))]
        names_a_whole_row = bool(words) and words[-1] in tables
        if names_a_whole_row or _reads_without_names(node):
            return everything
        for i, word in enumerate(words):
            if word in spellings:
                with_field = ".".join(words[i : i + 2])
                columns.add(spellings.get(with_field, spellings[word]))
    return columns


def _spellings(schema: pa.Schema) -> dict[str, str]:
    """Return each column and each field of a struct, such as "audio.size", by its name in lower case."""
    names = list(schema.names)
    for field in schema:
        if pa.types.is_struct(field.type):
            names += [f"{field.name}.{child.name}" for child in field.type]
    return {name.lower(): name for name in names}


def _reads_without_names(node: Tree) -> bool:
    """Tell whether a node is `*`, `#1`, a natural join, or a table whose columns are renamed."""
    is_unnamed = node.get("class") in ("STAR", "POSITIONAL_REFERENCE") or node.get("ref_type") == "NATURAL"
    return is_unnamed or bool(node.get("column_name_alias"))


def parts_for_sql(connection: "Connection", snapshot: Snapshot, query: str) -> np.ndarray:
    """Mark the files that a query needs, by running its conditions on the files' partition values."""
    numbers = np.arange(len(snapshot.parts))
    needed = np.ones(len(numbers), bool)
    if not snapshot.partition_by or not snapshot.parts:
        return needed
    terms = [
        term for term in _conditions(parse(connection, query)) if _reads_only(term, snapshot.partition_by)
    ]
    probe = parse(connection, "SELECT __part FROM __partitions WHERE true")
    assert probe is not None
    connection.register("__partitions", snapshot.partitions().append_column("__part", [numbers]))
    for term in terms:
        probe["statements"][0]["node"]["where_clause"] = term
        matching = [number for (number,) in engine.run(connection, unparse(connection, probe))]
        needed &= np.isin(numbers, matching)
    return needed


def _conditions(tree: Tree | None) -> list[Tree]:
    """Return the terms that AND joins in a WHERE, if the query reads `manifest` once and straight into it."""
    if tree is None:
        return []
    select = tree["statements"][0]["node"]
    source = select.get("from_table") or {}
    tables = [node for node in nodes(tree) if node.get("type") in ("BASE_TABLE", "TABLE_FUNCTION")]
    if tables != [source] or source.get("table_name", "").lower() != "manifest":
        return []
    is_renamed = source["column_name_alias"] or select["cte_map"]["map"]
    is_sampled = source["sample"] or select["sample"]
    where = select["where_clause"]
    if is_renamed or is_sampled or not where:
        return []
    return list(where["children"]) if where["type"] == "CONJUNCTION_AND" else [where]


def _reads_only(term: Tree, columns: Sequence[str]) -> bool:
    """Tell whether an expression depends on some of `columns`, and on nothing else."""
    used = {
        ".".join(node["column_names"]).lower() for node in nodes(term) if node.get("class") == "COLUMN_REF"
    }
    has_star = any(node.get("class") == "STAR" for node in nodes(term))
    return bool(used) and used <= {name.lower() for name in columns} and is_repeatable(term) and not has_star
