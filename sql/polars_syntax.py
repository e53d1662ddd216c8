"""Reading a Polars filter's syntax: the partitions it can match, and whether it is repeatable.

This is to Polars what `pruning` is to SQL. Anything that is not understood prunes nothing.
"""

import io
import json
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from audiolake.base.lazy import pq
from audiolake.sql.pruning import Tree, nodes
from audiolake.store.snapshot import Snapshot

if TYPE_CHECKING:
    import polars as pl

_PLAIN_FUNCTIONS = {
    "Boolean": {"IsIn", "IsBetween", "IsNull", "IsNotNull", "Not", "AllHorizontal", "AnyHorizontal"},
    "StringExpr": {"Contains", "StartsWith", "EndsWith", "Lowercase", "Uppercase", "LenChars", "LenBytes"},
    "StructExpr": {"FieldByName"},
}
_PICKS_BY_PLACE = {"Slice", "Gather", "First", "Last"}


def plain_tree(expression: "pl.Expr") -> Tree | None:
    """Return an expression's tree if it only compares a row's values with constants, else None."""
    tree = _serialized(expression)
    return tree if _is_plain(tree) else None


def is_row_wise(expression: "pl.Expr", schema: pa.Schema) -> bool:
    """Tell whether a filter looks at one row at a time. Polars moves only such a filter into a scan."""
    import polars as pl

    no_rows = io.BytesIO()
    pq.write_table(schema.empty_table(), no_rows)
    no_rows.seek(0)
    return not pl.scan_parquet(no_rows).filter(expression).explain().startswith("FILTER")


def is_random(expression: "pl.Expr") -> bool:
    """Tell whether an expression draws without a seed, or picks by place among values that have no order.

    >>> import polars as pl
    >>> speakers = pl.col("speaker").unique()
    >>> is_random(speakers), is_random(speakers.head(5)), is_random(speakers.sort().head(5))
    (False, True, False)
    """
    for node in nodes(_serialized(expression)):
        for name, arguments in node.items():
            draws = name == "Random" or (name == "Rank" and arguments["options"]["method"] == "Random")
            if draws and arguments.get("seed") is None:
                return True
            if name in _PICKS_BY_PLACE and _has_no_order(arguments):
                return True
    return False


def _has_no_order(tree: Any) -> bool:
    """Tell whether values come out of a hash table, and are not sorted afterwards."""
    match tree:
        case {"Sort": _}:
            return False
        case {"Unique": False} | {"Mode": {"maintain_order": False}} | {"ValueCounts": _}:
            return True
        case dict():
            return any(map(_has_no_order, tree.values()))
        case list():
            return any(map(_has_no_order, tree))
    return False


def _serialized(expression: "pl.Expr") -> Tree | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree: Tree = json.loads(expression.meta.serialize(format="json"))
    except Exception:  # a Python function inside it, which Polars may fail to pickle in any way
        return None
    return tree


def _is_plain(tree: Any) -> bool:
    match tree:
        case {"Column": _} | {"Literal": {"Scalar": _}} | {"Literal": {"Dyn": _}}:
            return True
        case {"BinaryExpr": {"left": left, "right": right}}:
            return _is_plain(left) and _is_plain(right)
        case {"Function": {"input": inputs, "function": dict(function)}}:
            ((family, details),) = function.items()
            name = next(iter(details), "") if isinstance(details, dict) else str(details)
            if name == "IsIn" and "Literal" not in inputs[1]:
                return False
            return name in _PLAIN_FUNCTIONS.get(family, ()) and all(map(_is_plain, inputs))
    return False


def matching_parts(snapshot: Snapshot, tree: Tree | None) -> np.ndarray:
    """Mark the files in which a filter can match, given its `plain_tree`."""
    import polars as pl

    if tree and tree.get("BinaryExpr", {}).get("op") in ("And", "LogicalAnd"):
        sides = tree["BinaryExpr"]
        return matching_parts(snapshot, sides["left"]) & matching_parts(snapshot, sides["right"])
    used = {node["Column"] for node in nodes(tree) if "Column" in node}
    if not used or not used <= set(snapshot.partition_by):
        return np.ones(len(snapshot.parts), bool)
    term = pl.Expr.deserialize(io.StringIO(json.dumps(tree)), format="json")
    matches = pl.DataFrame(snapshot.partitions()).select(term.cast(pl.Boolean).fill_null(False))
    return matches.to_series().to_numpy()
