"""Users' SQL over a corpus's documents, with files and the network shut off.

First parse every expression, which notes the columns that they name. Then `documents` gives the
FROM of a query over one split. Only those columns are read, and text is decoded only if named.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tokenmill.curate import joining, sql_values
from tokenmill.curate.candidates import Candidates
from tokenmill.curate.database import connect, literal, quoted
from tokenmill.curate.document_rows import (
    DOCUMENT,
    SOURCE,
    SPLIT,
    TEXT,
    TOKENS,
    document_rows,
)
from tokenmill.curate.expressions import (
    Expression,
    parse_compound_key,
    parse_expression,
    parse_key,
    parse_order,
)
from tokenmill.curate.joining import Join
from tokenmill.documents.fields import field_names, find, follow
from tokenmill.errors import DataError, UsageError
from tokenmill.report import log
from tokenmill.splits import TRAIN
from tokenmill.storage import shown

if TYPE_CHECKING:
    from tokenmill.tokenizer.decoding import Decoder

MATCHED = ".matched"  # the column that is 1 for a document that has a row in the joined file

_OWN = (SOURCE, DOCUMENT, TOKENS)
_IF_NOT_KEPT = (SPLIT, TEXT)  # a kept or joined column of the same name comes first
_INTEGERS = ("tinyint", "smallint", "integer", "bigint", "hugeint")


class DocumentSql:
    """`tokenizer` decodes the text of data that does not hold its own."""

    def __init__(self, database: Any, splits: Sequence[Candidates], tokenizer: Any) -> None:
        self.database, self._splits, self._tokenizer = database, splits, tokenizer
        fields = (field for split in reversed(splits) for field in split.fields)
        self._kept = {field.name.casefold(): field for field in fields}
        self._used: dict[str, pa.Field] = {}
        self._derived: dict[str, str] = {}  # the SQL of further columns, by name
        self._structures: dict[str, Any] = {}  # of the columns of JSON text
        self._decoder: Decoder | None = None
        self._join: Join | None = None
        self._keys: dict[str, Expression] = {}  # by the joined file's column
        self._ambiguous: set[str] = set()  # the names that are both kept and joined
        self.joined: dict[str, str] = {}  # the joined file's other columns, by folded name

    @property
    def names_text(self) -> bool:
        return self._decoder is not None

    def names(self) -> list[str]:
        kept = [field.name for field in self._kept.values()]
        return list(dict.fromkeys([*_OWN, *kept, *self.joined.values(), *_IF_NOT_KEPT]))

    def expression(self, text: object, flag: str) -> Expression:
        return self._noted(parse_expression(self.database, text, flag, self._resolve))

    def key(self, text: object, flag: str) -> Expression:
        return self._noted(parse_compound_key(self.database, text, flag, self._resolve))

    def order(self, text: object, flag: str) -> list[Expression]:
        return list(map(self._noted, parse_order(self.database, text, flag, self._resolve)))

    def _noted(self, expression: Expression) -> Expression:
        if expression.has_window:  # threads would add floats up in a different order each time
            self.database.execute("SET threads = 1")
        return expression

    def _resolve(self, parts: Sequence[str]) -> Sequence[str] | None:
        for size in range(len(parts), 0, -1):
            name, inner = ".".join(parts[:size]).casefold(), parts[size:]
            if name in self._ambiguous:
                raise UsageError(
                    f"Both the data and the file of --join have a column {name!r}. Rename the "
                    "file's, or pass it to --on as well."
                )
            if name in self.joined:
                return [self.joined[name], *inner]
            if (field := self._kept.get(name)) is not None:
                self._used[field.name] = field
                if inner and field.type in (pa.string(), pa.large_string()):
                    return [self._json_key(field, ".".join(inner))]
                if inner and pa.types.is_struct(field.type):
                    keys = dict.fromkeys(child.name for child in field.type)
                    if inner[0].casefold() not in map(str.casefold, keys):
                        raise _no_field(field.name, inner[0], keys)
                return [field.name, *inner]
            if name == TEXT and self._decoder is None:
                self._decoder = self._splits[0].decoder(self._tokenizer)
            if name in (*_OWN, *_IF_NOT_KEPT):
                return parts
        return None

    def _json_key(self, field: pa.Field, key: str) -> str:
        """Derive a column from a key in a column of JSON text, and return its name."""
        column = quoted(field.name)
        if field.name not in self._structures:
            with document_rows(self._splits, [field], None).scanned(self.database, "documents"):
                found = sql_values.json_structure(self.database, column, "documents")
            self._structures[field.name] = found
        structure = self._structures[field.name]
        if not (path := find(key, structure)):
            raise _no_field(field.name, key, structure)
        pointer = "".join("/" + part.replace("~", "~0").replace("/", "~1") for part in path)
        value = f"json_extract({column}, {literal(pointer)})"
        name = f"{field.name}.{key}".casefold()
        self._derived[name] = sql_values.from_json(value, follow(structure, path))
        return name

    def load_join(self, scratch: str, join: Join) -> None:
        own = {name.casefold() for name in (*_OWN, *self._kept)}
        for key in join.on:
            if key.casefold() in (*own, SPLIT):
                self._keys[key] = self.expression(quoted(key), "--on")
            elif key.replace(".", "_").isidentifier():
                raise UsageError(f"--on is {key!r}. The columns are: {', '.join(self.names())}.")
            else:
                name, expression = parse_key(self.database, key, self._resolve)
                self._keys[name] = expression
        keys, plain = ({key.casefold() for key in each} for each in (self._keys, join.on))
        if DOCUMENT in keys and len(keys - {SPLIT}) == 1 and len(self._splits[0].sources) > 1:
            raise UsageError("Each source numbers its documents from 0. Pass --on source as well.")
        if DOCUMENT in keys and keys <= {SOURCE, DOCUMENT} and len(self._splits) > 1:
            raise UsageError(
                "Each split numbers its documents from 0. Give the file a column `split` and pass "
                "--on split as well. If the file is of training documents alone, `select` also "
                "takes --keep-validation."
            )
        for name in joining.load(self.database, scratch, join, list(self._keys)):
            if name.casefold() in plain or name.casefold() in keys & own:
                continue
            if name.casefold() in own:
                self._ambiguous.add(name.casefold())
            else:
                self.joined[name.casefold()] = name
        self._join = join

    @property
    def ambiguous(self) -> list[str]:
        """The names that both the data and the joined file have, and that are no keys."""
        return sorted(self._ambiguous)

    @contextlib.contextmanager
    def documents(self, split: Candidates) -> Iterator[str]:
        """Yield the FROM of a query that has a row for each document of `split`."""
        self.database.execute("SET enable_external_access = false")
        rows = document_rows([split], list(self._used.values()), self._decoder)
        with rows.scanned(self.database, "documents"):
            outputs = ["*", *(f"{sql} AS {quoted(name)}" for name, sql in self._derived.items())]
            if SPLIT not in self._kept and SPLIT not in self.joined:
                outputs.append(f"{literal(split.split)} AS {SPLIT}")
            source = self._as_meant(f"(SELECT {', '.join(outputs)} FROM documents)")
            if self._join:
                yield self._with_join(source, self._join, check=split is self._splits[0])
            else:
                yield f"(SELECT *, 1::TINYINT AS {quoted(MATCHED)} FROM {source})"

    def _as_meant(self, source: str) -> str:
        table = self.database.sql(f"FROM {source}")
        columns = zip(map(quoted, table.columns), table.types, strict=True)
        outputs = ", ".join(f"{sql_values.as_meant(n, kind)} AS {n}" for n, kind in columns)
        return f"(SELECT {outputs} FROM {source})"

    def _with_join(self, source: str, join: Join, check: bool) -> str:
        keys = [f'{key.spelled(source)} AS ".key{n}"' for n, key in enumerate(self._keys.values())]
        ours = f"(SELECT *, {', '.join(keys)} FROM {source}) ours"
        theirs = f"{self._as_meant(joining.TABLE)} theirs"
        pairs = []
        for number, name in enumerate(self._keys):
            pair = f'ours.".key{number}"', f"theirs.{quoted(name)}"
            kinds = self.database.sql(f"SELECT {', '.join(pair)} FROM {ours}, {theirs}").types
            pairs.append((pair[0], _comparable(pair[1], kinds[1], kinds[0])))
        if check:
            self._refuse_repeats(join, theirs, [key for _, key in pairs])
        outputs = ["ours.*", *(f"theirs.{quoted(name)}" for name in self.joined.values())]
        outputs.append(f"({pairs[0][1]} IS NOT NULL)::TINYINT AS {quoted(MATCHED)}")
        equal = " AND ".join(map(" = ".join, pairs))
        return f"(SELECT {', '.join(outputs)} FROM {ours} LEFT JOIN {theirs} ON {equal})"

    def _refuse_repeats(self, join: Join, table: str, keys: Sequence[str]) -> None:
        known = " AND ".join(f"{key} IS NOT NULL" for key in keys)
        groups = f"SELECT {', '.join(keys)} FROM {table} WHERE {known} GROUP BY ALL"
        query = f"SELECT COLUMNS(*)::VARCHAR FROM ({groups} HAVING count(*) > 1 LIMIT 1)"
        for repeated in self.database.execute(query).fetchall():
            raise DataError(
                f"{shown(join.location)} has several rows for "
                f"{', '.join(map(repr, repeated)):.200}, so a document would get several values. "
                "Keep one row for each key."
            )

    def explained(self, error: Exception) -> Exception:
        """Turn a failure of DuckDB into an error that says what to do."""
        import duckdb

        cause = str(error).split("\n")[0].removeprefix("Binder Error: ").rstrip(".!")
        if not isinstance(error, duckdb.ProgrammingError | duckdb.BinderException):
            return DataError(
                f"The expression failed on a document: {cause}. Mend that value, or make it null "
                "with TRY_CAST or TRY()."
            )
        if "GROUP BY" in cause or "aggregate" in cause:
            return UsageError(
                "An aggregate gives no value for a single document. Make it a window, as in "
                "score > median(score) OVER ()."
            )
        return UsageError(
            f"{cause}. The columns are: {', '.join(self.names())}. `tokenmill build --keep FIELD` "
            "stores more, and `tokenmill annotate --signals` adds quality signals such as words "
            "and flaw."
        )


def _no_field(column: str, key: str, structure: Any) -> UsageError:
    return UsageError(
        f"The column {column!r} has no field {key!r}; its fields are {field_names([structure])}."
    )


def _comparable(key: str, kind: Any, wanted: Any) -> str:
    """Return SQL for the joined file's `key` that equals only the same value of type `wanted`."""
    if wanted.id == "varchar":
        return f"{key}::VARCHAR"
    if kind.id != "varchar":
        return key
    if wanted.id.removeprefix("u") in _INTEGERS:  # a plain cast would round 2.6 to 3
        return rf"TRY_CAST(regexp_extract({key}, '^\s*([-+]?\d+)(\.0*)?\s*$', 1) AS HUGEINT)"
    return f"TRY_CAST({key} AS {wanted})"


@contextlib.contextmanager
def document_sql(
    splits: Sequence[Candidates], join: Join | None, tokenizer: Any
) -> Iterator[DocumentSql]:
    """Open a database for one command. The training split is the first of `splits`."""
    import duckdb

    with connect() as (database, scratch):
        database.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
        sql = DocumentSql(database, splits, tokenizer)
        try:
            if join:
                sql.load_join(scratch, join)
            yield sql
        except (duckdb.OutOfMemoryException, duckdb.IOException):
            raise
        except (duckdb.Error, pa.ArrowException) as error:
            raise sql.explained(error) from None


def check_matches(split: Candidates, matched: int) -> None:
    """Refuse a join that found no training document, and say how many documents it missed."""
    is_train = split.split == TRAIN
    if not matched and is_train:
        raise DataError("No document has a row in the file of --join. Check the column of --on.")
    if missed := len(split) - matched:
        log.warning(
            "%s no row in the file of --join, so its columns are null there%s.",
            "1 document has" if missed == 1 else f"{missed:,} documents have",
            "" if is_train else f" (in the split {split.split})",
        )
