"""The columns of a view's documents: those of the base, and over them the view's own.

A document that was joined from several parts has a value only where all its parts agree.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from tokenmill import storage
from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Names, Offsets, Tokens
from tokenmill.formats.view import COLUMNS
from tokenmill.tokens.kept_columns import (
    column_schema,
    conformed,
    first_columns,
    gather_columns,
    rows_at,
    take,
)
from tokenmill.tokens.placement import Placement

if TYPE_CHECKING:
    import pyarrow as pa

    from tokenmill.formats.column_file import ColumnFile

_schemas: WeakKeyDictionary[Tokens, bytes] = WeakKeyDictionary()  # serialised, of bases' sources


class OwnColumns:
    """The file `view.parquet`, which is opened when it is first read."""

    def __init__(self, blob: storage.Blob) -> None:
        self.blob = blob

    def __getstate__(self) -> dict[str, Any]:
        return {"blob": self.blob}

    @lazy
    def _file(self) -> "ColumnFile":
        from tokenmill.formats.column_file import ColumnFile

        return ColumnFile(self.blob, COLUMNS)

    @lazy
    def schema(self) -> "pa.Schema":
        return self._file.rows(0, 1).schema

    def at(self, rows: Offsets, names: Sequence[str]) -> "pa.Table":
        return rows_at(lambda ascending: self._file.take(ascending, names), rows)


class ViewColumns:
    """`base` is a whole split of the base, and `drawn` those of its sources that are in use."""

    def __init__(self, base: Tokens, drawn: Sequence[Tokens], own: OwnColumns | None) -> None:
        self._base, self._drawn, self.own = base, drawn, own

    @lazy
    def fields(self) -> list["pa.Field"]:
        fields = {field.name: field for field in column_schema(_unlike(self._drawn)) or ()}
        if self.own:
            fields |= {field.name: field for field in self.own.schema}
        return list(fields.values())

    def table(self, placement: Placement, names: Names = None) -> "pa.Table | None":
        """Return a row for each document of `placement`, or None if there is nothing to give."""
        fields = [field for field in self.fields if names is None or field.name in names]
        if not fields or not len(placement):
            return None
        if placement.firsts is None:
            return self._of_pieces(placement.numbers, placement.rows, fields)
        parts = placement.part_starts()
        rows = None if placement.rows is None else placement.rows[parts]
        table = self._of_pieces(placement.numbers[parts], rows, fields)
        if len(parts) == len(placement):
            return table
        return _where_agreed(table, parts.searchsorted(placement.firsts))

    def _of_pieces(
        self, numbers: Offsets, rows: Offsets | None, fields: list["pa.Field"]
    ) -> "pa.Table":
        import pyarrow as pa

        ours = [f.name for f in fields if self.own and f.name in self.own.schema.names]
        theirs = [f.name for f in fields if f.name not in ours]
        tables = []
        if theirs:
            tables.append(rows_at(lambda at: gather_columns(self._base, at, theirs), numbers))
        if self.own and ours and rows is not None:
            tables.append(self.own.at(rows, ours))
        found = {name: table[name] for table in tables if table for name in table.column_names}
        return conformed(pa.table(found), fields, len(numbers))


def _unlike(sources: Sequence[Tokens]) -> Sequence[Tokens]:
    """Keep one source for each schema. Each is read once, however many groups draw on it."""
    if len(sources) < 2:
        return sources
    by_schema: dict[bytes, Tokens] = {}
    for source in sources:
        if (schema := _schemas.get(source)) is None:
            first = first_columns(source)
            schema = _schemas[source] = first.schema.serialize().to_pybytes() if first else b""
        by_schema.setdefault(schema, source)
    return list(by_schema.values())


def _where_agreed(table: "pa.Table", bounds: Offsets) -> "pa.Table":
    """Reduce each run of rows to one. A column is null there unless the run has one value."""
    import pyarrow as pa
    import pyarrow.compute as pc

    firsts = bounds[:-1]
    leading = take(table, np.repeat(firsts, np.diff(bounds)))
    columns = []
    for own, lead in zip(table.columns, leading.columns, strict=True):
        if pa.types.is_nested(own.type) or pa.types.is_null(own.type):  # Arrow cannot compare these
            same = np.array(
                [a == b for a, b in zip(own.to_pylist(), lead.to_pylist(), strict=True)]
            )
        else:
            same = pc.equal(own, lead).fill_null(False).to_numpy()
        same[firsts] = True
        columns.append(own.take(pa.array(firsts, mask=~np.logical_and.reduceat(same, firsts))))
    return pa.Table.from_arrays(columns, schema=table.schema)
