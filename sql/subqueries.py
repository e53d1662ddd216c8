"""Refusing subqueries in which a name silently means another column than the one that was meant.

SQL looks for a name among a subquery's own tables, and then in the outer row. So if `bad` has no column `id`,
`id IN (SELECT id FROM bad)` compares each row's id with itself, and is true for every row.
"""

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from audiolake.base.errors import QueryError
from audiolake.sql import engine, pruning
from audiolake.sql.pruning import Tree

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Connection

Name = tuple[str, ...]  # a column as it is written, in lower case: ("id",) or ("bad", "id")
_COUNTERS = {"range", "generate_series"}  # table functions that serve to repeat an outer value
logger = logging.getLogger("audiolake")


def check(connection: "Connection", query: str) -> None:
    """Raise QueryError if a subquery takes a name from a table that cannot have been meant.

    Args:
        connection: A database that has the query's tables. None of their rows is read.
        query: SQL that DuckDB accepts. Statements other than SELECT are passed over.
    """
    whole = pruning.parse(connection, query)
    statements = [] if whole else connection.extract_statements(query)
    for tree in [whole, *(pruning.parse(connection, statement.query) for statement in statements)]:
        for subquery in _subqueries(connection, tree, ctes={}, sees_outer_row=False):
            if subquery.columns is not None:
                _check_conditions(subquery)
                _check_select_list(subquery)


class _Subquery:
    """A SELECT that can see an outer row. DuckDB is asked which names its own tables have."""

    def __init__(self, connection: "Connection", select: Tree, ctes: dict[str, Tree]) -> None:
        self.connection = connection
        self.select = select
        self.ctes = ctes
        self.tables = _joined_tables(select["from_table"])

    @cached_property
    def columns(self) -> list[str] | None:
        """The columns of its tables. None if it has no real table, or one that depends on the outer row."""
        if all(map(_has_no_data, self.tables)):
            return None
        columns = []
        for table in self.tables:
            of_table = self._describe("*", table)
            if of_table is None:
                return None
            columns += of_table
        return columns

    @cached_property
    def table_names(self) -> list[str]:
        names = [table.get("alias") or table.get("table_name") for table in self.tables]
        return [name for name in names if name]

    @cached_property
    def conditions(self) -> list[Tree]:
        """The terms that AND and OR join in its WHERE, HAVING, QUALIFY and ON."""
        clauses = [self.select.get(key) for key in ("where_clause", "having", "qualify")]
        clauses += _join_conditions(self.select["from_table"])
        return [term for clause in clauses if clause for term in _terms(clause)]

    def is_own(self, name: Name) -> bool:
        """Tell whether a name is found without looking at the outer row."""
        known = [*(self.columns or ()), *self.table_names]
        for item in self.select["select_list"]:
            if (item["alias"].lower(),) not in _names(item):  # `id AS id` does not define `id`
                known.append(item["alias"])
        if name[0] in map(str.lower, known):
            return True
        # Such as `current_date`, or a file's `filename`, which `*` does not list.
        spelling = ".".join(map(engine.quote_name, name))
        return any(self._describe(spelling, table) for table in self.tables)

    def reads_own_rows(self, expression: Tree) -> bool:
        """Tell whether an expression may depend on the subquery's own tables."""
        for node in pruning.nodes(expression):
            if node.get("class") in ("STAR", "SUBQUERY", "WINDOW", "POSITIONAL_REFERENCE"):
                return True
            if node.get("function_name") == "count_star":
                return True
        return any(map(self.is_own, _names(expression)))

    def _describe(self, select_list: str, table: Tree) -> list[str] | None:
        """Return the columns of a SELECT from one table alone, or None if DuckDB refuses it."""
        import duckdb

        probe = pruning.parse(self.connection, f"SELECT {select_list} FROM placeholder")
        assert probe is not None
        select = probe["statements"][0]["node"]
        select["from_table"] = table
        select["cte_map"]["map"] = list(self.ctes.values())
        try:
            return self.connection.sql(pruning.unparse(self.connection, probe)).columns
        except (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException):
            return None


def _subqueries(
    connection: "Connection", node: Any, *, ctes: dict[str, Tree], sees_outer_row: bool
) -> Iterator[_Subquery]:
    """Yield each SELECT that is inside an expression or on the right of a join, innermost first.

    Args:
        ctes: The tables that WITH has defined around `node`, by name.
    """
    if isinstance(node, list):
        for child in node:
            yield from _subqueries(connection, child, ctes=ctes, sees_outer_row=sees_outer_row)
    if not isinstance(node, dict):
        return
    for cte in node.get("cte_map", {}).get("map", ()):
        yield from _subqueries(connection, cte["value"], ctes=ctes, sees_outer_row=sees_outer_row)
        ctes = ctes | {cte["key"].lower(): cte}
    if node.get("subquery_type") == "EXISTS":
        node["subquery"]["node"]["select_list"] = []  # what it selects has no effect
    for key, child in node.items():
        opens_scope = node.get("class") == "SUBQUERY" or (node.get("type") == "JOIN" and key == "right")
        if key != "cte_map":
            yield from _subqueries(connection, child, ctes=ctes, sees_outer_row=sees_outer_row or opens_scope)
    if sees_outer_row and node.get("type") == "SELECT_NODE":
        yield _Subquery(connection, node, ctes)


def _check_conditions(subquery: _Subquery) -> None:
    """Refuse a condition that compares a column with itself, once with its table's name and once without."""
    for term in subquery.conditions:
        names = _names(term)
        for name in _unqualified(names):
            is_also_qualified = any(other[1:] == name for other in names)
            equals_itself = _compares_two_names(term) and names == [name, name]
            if not is_also_qualified and not equals_itself:
                continue
            if not subquery.reads_own_rows(term):
                raise QueryError(_missing_column(subquery, name[0]))
            has_one_table = len(subquery.tables) == 1  # a join's USING column differs from each table's
            if has_one_table and _compares_two_names(term) and all(map(subquery.is_own, names)):
                _check_not_same_column(subquery, names)


def _check_not_same_column(subquery: _Subquery, names: list[Name]) -> None:
    """Refuse `bad.id = id`, but not a struct's field beside a column, as in `audio.path = path`."""
    tables = {name[0] for name in names if len(name) > 1}
    if tables <= set(map(str.lower, subquery.table_names)):
        column = names[0][-1]
        raise QueryError(
            f"A subquery compares the column {column} of {_label(subquery)} with itself, since a name alone "
            "means the subquery's own column. For the outer row's, write its table's name too, as in "
            f"manifest.{column}."
        )


def _compares_two_names(term: Tree) -> bool:
    return bool(
        term["class"] == "COMPARISON" and term["left"]["class"] == term["right"]["class"] == "COLUMN_REF"
    )


def _check_select_list(subquery: _Subquery) -> None:
    """Refuse a subquery that selects the outer row's column as if it were its own."""
    items = subquery.select["select_list"]
    for item in items:
        outer_names = [name for name in _unqualified(_names(item)) if not _is_matched(subquery, name)]
        if not outer_names or subquery.reads_own_rows(item):
            continue
        message = _missing_column(subquery, outer_names[0][0])
        if item["class"] == "COLUMN_REF":
            raise QueryError(message)
        if any(map(subquery.reads_own_rows, items)):
            continue
        if not any(_is_correlation(subquery, term) for term in subquery.conditions):
            raise QueryError(message)
        logger.warning("%s", message)  # a value computed for the rows that have a match may be meant


def _is_matched(subquery: _Subquery, name: Name) -> bool:
    """Tell whether a condition equates an outer column with the subquery's own, so that either will do."""
    for term in subquery.conditions:
        is_named = any(other[-1:] == name for other in _names(term))
        if is_named and term["type"] == "COMPARE_EQUAL" and _is_correlation(subquery, term):
            return True
    return False


def _is_correlation(subquery: _Subquery, term: Tree) -> bool:
    """Tell whether a condition reads both the subquery's tables and the outer row."""
    return subquery.reads_own_rows(term) and not all(map(subquery.is_own, _names(term)))


def _missing_column(subquery: _Subquery, column: str) -> str:
    return (
        f"{_label(subquery)} has no column {column}, so the subquery would take {column} from the outer row "
        f"instead. Its columns are: {', '.join(subquery.columns or ())}. Use one of those, or give it that "
        "column: a text file needs a header line, and a pandas index needs reset_index(). If you mean the "
        f"outer row's, write its table's name too, as in manifest.{column}."
    )


def _label(subquery: _Subquery) -> str:
    names = [table["table_name"] for table in subquery.tables if table.get("table_name")]
    return " with ".join(f"`{name}`" for name in names or subquery.table_names) or "A subquery's table"


def _names(expression: Tree) -> list[Name]:
    """Return the columns that an expression names, without the parameters of its lambdas."""
    names = []
    parameters: set[str] = set()
    for node in pruning.nodes(expression):
        if node.get("class") == "COLUMN_REF":
            names.append(tuple(word.lower() for word in node["column_names"]))
        elif node.get("class") == "LAMBDA" and _names(node["expr"]):  # not JSON's `column -> 'key'`
            parameters.update(name[0] for name in _names(node["lhs"]))
    return [name for name in names if name[0] not in parameters]


def _unqualified(names: list[Name]) -> list[Name]:
    return [name for name in names if len(name) == 1]


def _terms(condition: Tree) -> list[Tree]:
    if condition["class"] != "CONJUNCTION":
        return [condition]
    return [term for child in condition["children"] for term in _terms(child)]


def _joined_tables(source: Tree) -> list[Tree]:
    if source["type"] != "JOIN":
        return [source]
    return _joined_tables(source["left"]) + _joined_tables(source["right"])


def _join_conditions(source: Tree) -> list[Tree | None]:
    if source["type"] != "JOIN":
        return []
    return [source.get("condition"), *_join_conditions(source["left"]), *_join_conditions(source["right"])]


def _has_no_data(table: Tree) -> bool:
    return table["type"] == "EMPTY" or table.get("function", {}).get("function_name") in _COUNTERS
