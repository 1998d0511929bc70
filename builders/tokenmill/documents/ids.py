"""Rows of token ids from Parquet and Arrow files, copied as they are."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.documents import arrays, limits
from tokenmill.documents.fields import ID_NAMES, Path, find, follow
from tokenmill.documents.kinds import Kind, named_kind
from tokenmill.documents.options import ReadOptions, ReadReport
from tokenmill.documents.reader import table_source
from tokenmill.documents.reading import Damage, Reading
from tokenmill.documents.tables import column, list_lengths, shape
from tokenmill.documents.units import Piece, Unit
from tokenmill.errors import DataError

IdRows = tuple[NDArray[np.integer[Any]], NDArray[np.int64]]


def id_field(file: storage.File, options: ReadOptions) -> str | None:
    """The field of token ids that stands in place of text in this file, if there is one."""
    kind = named_kind(file.name)
    if kind not in (Kind.PARQUET, Kind.ARROW) or options.explode is not None:
        return None
    try:
        schema = table_source(
            Reading(Piece(file, 0, file.size), options, ReadReport()), kind
        ).schema
    except Damage:
        return None  # reading it will say why
    row = shape(schema)
    names = [options.text_field] if options.text_field else ["text", *ID_NAMES]
    name = next((name for name in names if find(name, row)), None)
    return name if name and _id_path(name, row) else None


def _id_path(name: str, row: Any) -> Path | None:
    path = find(name, row)
    kind = follow(row, path) if path else None
    holds_ids = isinstance(kind, list) and isinstance(kind[0], pa.DataType)
    return path if holds_ids and pa.types.is_integer(kind[0]) else None  # type: ignore[index]


def id_rows(lists: pa.Array, name: str, first_row: int = 0) -> IdRows:
    """All ids end to end, and each row's length. `name` and `first_row` are for errors."""
    try:
        return _id_rows(lists, first_row)
    except Damage as damage:
        raise DataError(f"{name}, {damage.place}: {damage.cause}.\n{damage.way_out}") from None


def _id_rows(lists: pa.Array, first_row: int) -> IdRows:
    values, lengths = lists.flatten(), list_lengths(lists)
    ids = arrays.integers(values)
    faults = [(row, "the row is null") for row in np.flatnonzero(~arrays.is_valid(lists))[:1]]
    if values.null_count or ids.min(initial=0) < 0:
        valid = arrays.is_valid(values)
        at = int(np.argmax(~valid | (ids < 0)))
        row = np.searchsorted(lengths.cumsum(), at, "right")
        faults.append((row, f"it holds {ids[at] if valid[at] else 'a null'}"))
    if faults:
        row, cause = min(faults)
        way_out = "Token ids are copied as they are, so remove or mend such rows first."
        raise Damage(f"{cause}, where token ids should be", way_out, f"row {first_row + row + 1}")
    return ids, lengths


def read_id_unit(unit: Unit, field: str, report: ReadReport) -> Iterator[IdRows]:
    held: list[IdRows] = []
    size = 0
    for piece in unit.pieces:
        reading = Reading(piece, ReadOptions(text_field=field), report, may_skip=False)
        try:
            for rows in _read_piece(reading, field):
                held.append(rows)
                if (size := size + rows[0].nbytes + rows[1].nbytes) >= limits.BATCH_BYTES // 2:
                    yield _joined(held)
                    held, size = [], 0
        except Damage as damage:
            reading.lose(damage)
    if size:
        yield _joined(held)


def _read_piece(reading: Reading, field: str) -> Iterator[IdRows]:
    kind = named_kind(reading.file.name)
    source = table_source(reading, kind) if kind in (Kind.PARQUET, Kind.ARROW) else None
    if not source or not (path := _id_path(field, shape(source.schema))):
        raise Damage(
            f"it has no field {field!r} of token ids, as the first input has",
            "Build text and token ids separately.",
        )
    for batch in source.batches([path]):
        reading.advance(round(batch.size), round(batch.fetched))
        yield _id_rows(column(batch.rows, path), batch.first_row)


def _joined(parts: list[IdRows]) -> IdRows:
    ids, lengths = zip(*parts, strict=True)
    # NumPy would make floats of int64 beside uint64.
    dtype = ids[0].dtype if len({part.dtype for part in ids}) == 1 else np.uint64
    return np.concatenate(ids, dtype=dtype, casting="unsafe"), np.concatenate(lengths)
