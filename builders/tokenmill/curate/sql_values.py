"""Give DuckDB each value as its file meant it.

A narrow float is the decimal that it prints as, so a float32 of 0.65 is not less than 0.65. A NaN
is null, since to DuckDB it is the greatest number. JSON and CSV are typed by all their rows.
"""

import functools
import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.curate.database import literal, quoted

# What R, pandas and Excel write for a missing value, in lower case.
_MISSING = "('', 'na', 'n/a', '<na>', 'null', 'none', '#n/a', '#nv')"
_TRUE, _FALSE = "true|wahr", "false|falsch"
_DATE = r"\d{4}-\d\d-\d\d"


def as_meant(value: str, kind: Any, depth: int = 0) -> str:
    """Wrap the SQL `value`, whose DuckDB type is `kind`, to mend its floats at any depth."""
    if kind.id == "float":
        return f"nullif({value}::VARCHAR::DOUBLE, 'nan')"
    if kind.id == "double":
        return f"nullif({value}, 'nan')"
    if "FLOAT" not in str(kind) and "DOUBLE" not in str(kind):
        return value
    if kind.id in ("list", "array"):
        item = as_meant(f"_item{depth}", kind.children[0][1], depth + 1)
        return f"list_transform({value}, lambda _item{depth}: {item})"
    if kind.id == "map":
        entry = as_meant(f"_entry{depth}.value", kind.children[1][1], depth + 1)
        pair = f"lambda _entry{depth}: {{key: _entry{depth}.key, value: {entry}}}"
        return f"map_from_entries(list_transform(map_entries({value}), {pair}))"
    if kind.id != "struct":
        return value
    fields = (
        f"{quoted(name)} := {as_meant(f'({value}).{quoted(name)}', inner, depth)}"
        for name, inner in kind.children
    )
    return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({', '.join(fields)}) END"


def scannable_type(kind: pa.DataType) -> pa.DataType:
    """Return `kind` with float32 for each float16, which DuckDB does not read."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(scannable_type(field.type)) for field in kind])
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    if is_list or pa.types.is_fixed_size_list(kind):
        inner = scannable_type(kind.value_type)
        return kind if inner == kind.value_type else pa.large_list(inner)
    return pa.float32() if kind == pa.float16() else kind


def scannable_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([field.with_type(scannable_type(field.type)) for field in schema])


def scannable(table: pa.Table) -> pa.Table:
    """Convert `table` to `scannable_schema`. A float16 becomes the decimal that it prints as."""
    schema = scannable_schema(table.schema)
    columns = [
        pc.take(_printed_halves(), column.combine_chunks().view(pa.uint16()))
        if column.type == pa.float16()
        else column.cast(field.type)
        for column, field in zip(table.columns, schema, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=schema)


@functools.cache
def _printed_halves() -> pa.Array:
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    return pa.array(halves.astype(str).astype(np.float32))


def json_structure(database: Any, value: str, source: str) -> Any:
    """Find the structure that holds every row's JSON `value`, as `json_transform` takes it.

    Text stays text, whatever it looks like. So does a value that is a number only in some rows.
    """
    query = f"SELECT json_group_structure({value}::JSON) FROM {source} WHERE json_valid({value})"
    ((found,),) = database.execute(query).fetchall()
    return _plain_structure(json.loads(found or "null"))


def _plain_structure(structure: Any) -> Any:
    if isinstance(structure, dict) and structure:
        return {key: _plain_structure(inner) for key, inner in structure.items()}
    if isinstance(structure, list) and structure:
        return [_plain_structure(structure[0])]
    return "VARCHAR" if structure in ("JSON", "NULL") or not structure else structure


def from_json(value: str, structure: Any) -> str:
    return f"json_transform({value}, {literal(json.dumps(structure))})"


def typed_cells(database: Any, table: str, name: str, decimal_comma: bool) -> str:
    """Return SQL for a column of CSV cells, in the one type that all of them have, or as text.

    A word for a missing value is null only among values of another type: NA is also Namibia.
    """
    text = f"trim({quoted(name)})"
    cell = f"CASE WHEN lower({text}) NOT IN {_MISSING} THEN {text} END"
    number = r"[-+]?((0|[1-9]\d*)(P\d*)?|P\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)"
    readings = {
        r"[-+]?(0|[1-9]\d{0,17})": f"({cell})::BIGINT",
        r"[-+]?(0|[1-9]\d{0,37})": f"({cell})::HUGEINT",
        number.replace("P", r"\."): f"({cell})::DOUBLE",
        f"{_TRUE}|{_FALSE}": f"regexp_full_match({cell}, '{_TRUE}', 'i')",
        _DATE: f"({cell})::DATE",
        _DATE + r"[ T]\d\d:\d\d(:[\d.]+)?(Z|[-+][\d:]+)?": f"({cell})::TIMESTAMPTZ",
    }
    if decimal_comma:
        readings[number.replace("P", ",")] = f"replace({cell}, ',', '.')::DOUBLE"
    # A reading that fails in the first rows need not be tried on the rest.
    for rows in (f"(FROM {table} WHERE ({cell}) IS NOT NULL LIMIT 1000)", table):
        fits = (f"bool_and(regexp_full_match({cell}, {literal(p)}, 'i'))" for p in readings)
        (found,) = database.execute(f"SELECT {', '.join(fits)} FROM {rows}").fetchall()
        readings = {p: sql for (p, sql), fit in zip(readings.items(), found, strict=True) if fit}
        if not readings:
            return quoted(name)
    return next(iter(readings.values()))
