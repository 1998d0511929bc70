"""A user's SQL expression: parse it, check that it has one lasting value a document, and spell it.

`meta.url` may be a column of that name, a field of a struct, or a key in a column of JSON text.
The caller's `resolve` settles which, and notes the columns that are used.
"""

import copy
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tokenmill.curate.database import quoted
from tokenmill.errors import UsageError

# From the parts of a name as written, to the parts that DuckDB should see. None if it is no column.
Resolve = Callable[[Sequence[str]], Sequence[str] | None]
Node = dict[str, Any]

NUMBER = ".number"  # the column that numbers the documents of a split

_SEVERAL_ROWS = {"unnest", "unlist", "generate_subscripts", "regexp_split_to_table"}
_BY_CHANCE = {"random", "setseed", "uuid", "uuidv4", "uuidv7", "gen_random_uuid"}
_BY_THE_CLOCK = {
    *("now", "today", "ago", "transaction_timestamp", "get_current_time", "get_current_timestamp"),
    *("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"),
    *("current_localtime", "current_localtimestamp"),
}
_PEERS_AGREE = {"rank", "dense_rank", "rank_dense", "percent_rank", "cume_dist"}
_OPERANDS = {"COMPARISON": ("left", "right"), "BETWEEN": ("input", "lower", "upper")}
_WIDE_INTEGERS = {"bigint", "ubigint", "hugeint", "uhugeint"}
_NUMBERS = _WIDE_INTEGERS | {
    *("tinyint", "smallint", "integer", "utinyint", "usmallint", "uinteger"),
    *("float", "double", "decimal"),
}


@dataclass(frozen=True)
class Expression:
    database: Any
    node: Node
    suffix: str = ""  # of a term of ORDER BY: its direction, and where nulls go

    @property
    def has_window(self) -> bool:
        return any(part.get("class") == "WINDOW" for part in _parts(self.node))

    def spelled(self, source: str) -> str:
        """Return the SQL, for a query whose FROM is `source`."""
        node = copy.deepcopy(self.node)
        for part in reversed(list(_parts(node))):
            self._compare_text_as_numbers(part, source)
        return _sql(self.database, node)

    def _compare_text_as_numbers(self, part: Node, source: str) -> None:
        """Make '2.6' = 3 false. DuckDB would round the text to the number's type."""
        operands = [part[key] for key in _OPERANDS.get(part.get("class", ""), ())]
        if part.get("type") in ("COMPARE_IN", "COMPARE_NOT_IN"):
            operands = part["children"]
        kinds = [self._kind(operand, source) for operand in operands]
        if "varchar" in kinds and _NUMBERS.intersection(kinds):
            # A double cannot tell 64-bit integers apart.
            exact = "DECIMAL(38, 18)" if _WIDE_INTEGERS.intersection(kinds) else "DOUBLE"
            for operand, kind in zip(operands, kinds, strict=True):
                if kind == "varchar":
                    cast = _node_of(self.database, f"x::{exact}") | {"child": dict(operand)}
                    operand.clear()
                    operand.update(cast)

    def _kind(self, node: Node, source: str) -> str | None:
        import duckdb

        if written := node.get("literal"):  # a list for IN may have thousands
            is_wide = written["kind"] == "INTEGER" and len(written["text"]) > 15
            return "bigint" if is_wide else "integer" if _is_number(written) else None
        try:
            query = f"SELECT {_sql(self.database, node)} FROM {source}"
            return str(self.database.sql(query).types[0].id)
        except duckdb.BinderException:  # a lambda's variable; the whole query reports other faults
            return None


def _is_number(written: Node) -> bool:
    return written["kind"] in ("INTEGER", "NUMERIC")


def parse_expression(database: Any, text: object, flag: str, resolve: Resolve) -> Expression:
    node = _statement(database, "SELECT ", text, flag, "select_list")
    if len(node["select_list"]) > 1:
        raise _not_one(flag)
    return Expression(database, _checked(database, node["select_list"][0], flag, resolve))


def parse_compound_key(database: Any, text: object, flag: str, resolve: Resolve) -> Expression:
    """Parse one expression or several, as in `owner, repo`, as a key that is null if any is."""
    nodes = _statement(database, "SELECT ", text, flag, "select_list")["select_list"]
    parts = [_checked(database, node, flag, resolve) for node in nodes]
    if len(parts) == 1:
        return Expression(database, parts[0])
    spelled = [_sql(database, part) for part in parts]
    known = " AND ".join(f"{sql} IS NOT NULL" for sql in spelled)
    fields = ", ".join(f"part{n} := {sql}" for n, sql in enumerate(spelled))
    key = _node_of(database, f"CASE WHEN {known} THEN struct_pack({fields}) END")
    return Expression(database, key)


def parse_order(database: Any, text: object, flag: str, resolve: Resolve) -> list[Expression]:
    """Parse the terms of an ORDER BY, such as `repo, score DESC`."""
    modifiers = _statement(database, "SELECT 1 ORDER BY ", text, flag, "modifiers")["modifiers"]
    if len(modifiers) > 1:
        raise _not_one(flag)
    terms = []
    for term in modifiers[0]["orders"]:
        if term["expression"]["class"] == "CONSTANT":
            raise UsageError(f"{flag} is a constant, which orders nothing. Name a column.")
        suffix = "DESC" if term["type"] == "DESCENDING" else "ASC"
        suffix += " NULLS FIRST" if term["null_order"] == "NULLS FIRST" else " NULLS LAST"
        node = _checked(database, term["expression"], flag, resolve)
        terms.append(Expression(database, node, suffix))
    return terms


def parse_key(database: Any, text: str, resolve: Resolve) -> tuple[str, Expression]:
    """Parse `COLUMN = SQL`, either way round, or `SQL AS COLUMN` into a column and its SQL."""
    node = _statement(database, "SELECT ", text, "--on", "select_list")["select_list"][0]
    name = node["alias"]
    if not name and node["type"] == "COMPARE_EQUAL":
        column, node = node["left"], node["right"]
        if column["class"] != "COLUMN_REF":
            column, node = node, column
        name = ".".join(column.get("column_names", ()))
    if not name:
        raise UsageError(
            f"--on is {text!r}, which is no column of the data. To match by an expression, name "
            "the file's column too: --on \"domain = split_part(url, '/', 3)\"."
        )
    return name, Expression(database, _checked(database, node, "--on", resolve))


def _statement(database: Any, prefix: str, text: object, flag: str, own: str) -> Node:
    """Parse `prefix` and `text` as a query that is `SELECT 1` but for the clause `own`."""
    if not isinstance(text, str) or not text.strip():
        raise UsageError(f"{flag} is {text!r}; it must be an SQL expression, such as score >= 3.")
    tree = _parsed(database, prefix + text.encode(errors="replace").decode())
    if tree["error"]:
        raise UsageError(f"{flag} is not valid SQL: {tree['error_message']}.")
    node: Node = tree["statements"][0]["node"]
    usual = _parsed(database, "SELECT 1")["statements"][0]["node"]
    free = (own, "select_list", "from_table")
    same = (node.get(key) == value for key, value in usual.items() if key not in free)
    is_plain = all(same) and node["from_table"]["type"] == usual["from_table"]["type"]
    if len(tree["statements"]) > 1 or not is_plain:
        raise _not_one(flag)
    return node


def _not_one(flag: str) -> UsageError:
    return UsageError(f"{flag} takes one SQL expression, such as score >= 3, and no more.")


def _checked(database: Any, node: Node, flag: str, resolve: Resolve) -> Node:
    for part in list(_parts(node)):
        kind = part.get("class")
        if kind in ("SUBQUERY", "STAR"):
            raise UsageError(
                f"{flag} cannot hold a subquery or a star, and reads no file. For other tables, "
                "use --join. To compare a document with the rest, use a window: avg(score) OVER ()."
            )
        if kind == "COLUMN_REF":
            if (names := resolve(part["column_names"])) is None:
                _check_function(part["column_names"][-1].lower(), 0, flag)  # as in current_date
            else:
                part["column_names"] = list(names)
        elif kind == "FUNCTION":
            subject = [part[key] for key in ("catalog", "schema") if part.get(key)]  # url.lower()
            resolve(subject)
            count = len(part.get("arguments") or ()) + len(subject[:1])
            _check_function(part["function_name"].lower(), count, flag)
        elif kind == "WINDOW":
            _break_ties(database, part)
    return node | {"alias": ""}


def _check_function(name: str, arguments: int, flag: str) -> None:
    if name in _SEVERAL_ROWS:
        raise UsageError(
            f"{flag} uses {name}, which gives several rows for one document. Use a function of "
            "the whole list, as in list_contains(tags, 'math')."
        )
    if name in _BY_CHANCE:
        way_out = "Take a sample with --tokens and --seed, or use hash(source, document) % 2 = 0."
        if flag == "--order-by":
            way_out = "Shuffle by a hash: hash(source, document)."
        raise UsageError(f"{flag} uses {name}(), so each run would make another view. {way_out}")
    if name in _BY_THE_CLOCK or (name == "age" and arguments == 1):
        raise UsageError(
            f"{flag} uses {name}, which depends on the clock, so each run would make another "
            "view. Write the date out: DATE '2025-01-31'."
        )


def _break_ties(database: Any, window: Node) -> None:
    """Put documents that tie in their own order, wherever a window would tell them apart."""
    by_rows = window["start"].endswith("_ROWS") or window["end"].endswith("_ROWS")
    by_place = window["type"] != "WINDOW_AGGREGATE" and window["function_name"] not in _PEERS_AGREE
    has_range = any(window[end].startswith("EXPR") for end in ("start", "end")) and not by_rows
    whole = not window["orders"] and not by_rows and window["function_name"].endswith("_value")
    if (by_rows or by_place) and not has_range and not whole:
        window["orders"] += _node_of(database, f"rank() OVER (ORDER BY {quoted(NUMBER)})")["orders"]


def _parsed(database: Any, sql: str) -> Any:
    return json.loads(
        database.execute("SELECT json_serialize_sql(?::VARCHAR)", [sql]).fetchall()[0][0]
    )


def _node_of(database: Any, sql: str) -> Node:
    node: Node = _parsed(database, f"SELECT {sql}")["statements"][0]["node"]["select_list"][0]
    return node


def _sql(database: Any, node: Node) -> str:
    tree = _parsed(database, "SELECT 1")
    tree["statements"][0]["node"]["select_list"] = [node]
    ((sql,),) = database.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()
    return f"({sql.removeprefix('SELECT ')})"


def _parts(value: Any) -> Iterator[Node]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        yield from _parts(inner)
