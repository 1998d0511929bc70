"""Take documents from Arrow record batches, whether they came from Parquet, Arrow or JSON."""

from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.documents import arrays, limits
from tokenmill.documents.arrays import is_list, list_lengths
from tokenmill.documents.fields import (
    MESSAGES,
    FieldPaths,
    KeyPath,
    extra_names,
    find_paths,
    follow,
    not_ids,
    not_text,
    text_name,
)
from tokenmill.documents.keeping import check_other_fields, kept_columns
from tokenmill.documents.kept_types import stored_type
from tokenmill.documents.reading import Damage, Reading, Refusal, Rows

_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_TEXT = (pa.string(), pa.large_string(), pa.string_view(), pa.null(), *_BYTES)


class NotText(ValueError):
    """The column that should hold the text has another type."""

    def __init__(self, kind: pa.DataType) -> None:
        super().__init__(f"holds {kind}, not text")
        self.kind = kind


def holds_ids(kind: pa.DataType) -> bool:
    return is_list(kind) and pa.types.is_integer(kind.value_type)


def shape(kind: pa.Schema | pa.DataType) -> Any:
    """Turn a schema into one row, so that fields are found in it as they are in parsed JSON.

    A struct becomes a dict, a list becomes a list of one item, and any other type stays as it is.
    """
    if isinstance(kind, pa.Schema | pa.StructType):
        return {field.name: shape(field.type) for field in kind}
    return [shape(kind.value_type)] if is_list(kind) else kind


def table_paths(reading: Reading, schema: pa.Schema) -> FieldPaths:
    """Find the needed fields in a table's schema. Those that it lacks are left out."""
    row = shape(schema)
    paths = find_paths(reading, [row])
    element = row if paths.explode is None else follow(row, paths.explode)
    if paths.explode is not None:
        if not isinstance(element, list):
            raise Refusal(f"{reading.options.explode!r} is not a list", "Correct `explode`")
        (element,) = element
    present = {
        name: (inner, path)
        for name, (inner, path) in paths.fields.items()
        if follow(element if inner else row, path) is not None
    }
    paths = replace(paths, fields=present)
    check_other_fields(reading, paths, row)
    if repeated := [p[0] for p in needed_paths(paths) if schema.names.count(p[0]) > 1]:
        raise Refusal(f"two columns are named {repeated[0]!r}", "Rename one")
    return paths


def needed_paths(paths: FieldPaths) -> list[KeyPath]:
    """List the keys that lead from the top of a row to each needed field."""
    wanted = [(True, paths.text), *paths.fields.values()]
    return [(paths.explode or ()) + path if inner else path for inner, path in wanted]


def column(top: pa.RecordBatch | pa.Array, path: KeyPath) -> pa.Array:
    for key in path:
        if isinstance(top, pa.RecordBatch):
            top = top.column(key)
        else:  # unlike `field`, `flatten` lets a null struct show in its fields
            top = top.flatten()[top.type.get_all_field_indices(key)[-1]]
    return top


def as_text(array: pa.Array) -> pa.LargeStringArray:
    """Convert a column to large strings, without copying the text or checking its UTF-8."""
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.large_string())
    if pa.types.is_dictionary(array.type):
        return as_text(array.dictionary).take(array.indices)
    if array.type not in _TEXT:
        raise NotText(array.type)
    if array.type in _BYTES:
        return array.cast(pa.large_binary()).view(pa.large_string())
    # Any cast imports `pyarrow.compute`, which would hold up a build's first batch.
    return array if array.type == pa.large_string() else array.cast(pa.large_string())


def field_columns(batch: pa.RecordBatch, paths: FieldPaths) -> tuple[pa.Array, dict[str, pa.Array]]:
    """Pick the text column and the other needed ones, each with a value for every document."""
    lists = column(batch, paths.explode) if paths.explode else None
    elements = batch if lists is None else lists.flatten()
    fields = {}
    for name, (inner, path) in paths.fields.items():
        fields[name] = column(elements if inner else batch, path)
        if lists is not None and not inner:
            fields[name] = arrays.take(fields[name], _owners(batch, paths))
    return column(elements, paths.text), fields


def _owners(batch: pa.RecordBatch, paths: FieldPaths) -> NDArray[np.int64]:
    """Give the number of the row that each document comes from."""
    rows = np.arange(len(batch))
    return rows.repeat(list_lengths(column(batch, paths.explode))) if paths.explode else rows


def rows_of(reading: Reading, paths: FieldPaths, batch: pa.RecordBatch) -> Rows:
    """Take the documents from a batch, without checking their text or ids.

    A column of the wrong type raises a ValueError that gives the cause.
    """
    content, fields = field_columns(batch, paths)
    absent = pa.nulls(len(content))
    extras = {name: fields[name] for name in extra_names(reading) if name in fields}
    if reading.options.messages:
        extras[MESSAGES], content = content, absent
    return Rows(
        content if reading.ids else as_text(content),
        {test: test.mask(fields[test.field]) for test in reading.filters},
        kept_columns(reading, {name: fields.get(name, absent) for name in reading.keep}),
        extras=extras,
    )


def has_kept_types(reading: Reading, schema: pa.Schema) -> bool:
    """Tell whether a table's kept fields already have the types of their columns."""
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
    _, fields = field_columns(empty, table_paths(reading, schema))
    kept_columns(reading, {name: fields.get(name, pa.nulls(0)) for name in reading.keep})
    present = (name for name in reading.keep if name in fields)
    return all(
        stored_type(fields[name].type) in (reading.keep[name], pa.null()) for name in present
    )


def invalid_ids(lists: pa.Array) -> list[tuple[int, str]]:
    """List each row that is not a list of ids, with the reason."""
    values = lists.flatten()
    ids = arrays.integers(values)
    faults = dict.fromkeys(np.flatnonzero(~arrays.is_valid(lists)).tolist(), "the row is null")
    if values.null_count or ids.min(initial=0) < 0:
        valid = arrays.is_valid(values)
        wrong = np.flatnonzero(~valid | (ids < 0))
        owners = np.searchsorted(list_lengths(lists).cumsum(), wrong, "right")
        rows, firsts = np.unique(owners, return_index=True)
        for row, at in zip(rows.tolist(), wrong[firsts], strict=True):
            faults[row] = f"it holds {ids[at] if valid[at] else 'a null'}"
    return sorted(faults.items())


def _checked_rows(reading: Reading, paths: FieldPaths, batch: pa.RecordBatch, first: int) -> Rows:
    """Take the documents from a stored batch, and check their text or ids, as writers do not.

    `first` is the number of the batch's first row in its file.
    """
    name = text_name(reading)
    try:
        rows = rows_of(reading, paths, batch)
    except NotText as error:
        if not is_list(error.kind):
            raise not_text(name, str(error.kind)) from None
        inner = "strings" if error.kind.value_type in _TEXT else str(error.kind.value_type)
        raise not_text(
            name, f"{error.kind}, a list", "ids" if holds_ids(error.kind) else inner
        ) from None
    except pa.ArrowInvalid as error:
        raise Damage(f"a kept or filtered field is damaged ({str(error)[:100]})") from None
    except ValueError as error:
        raise Refusal(str(error), "Correct the filter") from None
    if reading.keep or rows.extras:
        rows = rows._replace(numbers=first + _owners(batch, paths))
    if not reading.ids:
        invalid = [(n, "the text is not valid UTF-8") for n, _ in arrays.invalid_utf8(rows.content)]
    elif holds_ids(rows.content.type):
        invalid = invalid_ids(rows.content)
    elif is_list(rows.content.type) and pa.types.is_null(rows.content.type.value_type):
        rows = rows._replace(content=rows.content.cast(pa.large_list(pa.int64())))
        invalid = invalid_ids(rows.content)
    elif is_list(rows.content.type):
        raise not_ids(f"{name!r} holds {rows.content.type.value_type} values", "")
    else:
        cause = f"{name!r} is {rows.content.type}, not token ids as in the first input"
        raise Refusal(cause, "Build text and token ids separately")
    if not invalid:
        return rows
    owners, good = _owners(batch, paths), np.ones(len(rows.content), np.bool_)
    for index, cause in invalid:
        place = f"row {first + owners[index] + 1}"
        damage = not_ids(cause, place) if reading.ids else Damage(cause, place=place)
        reading.lose(damage, "its document")
        good[index] = False
    return rows.keep(good)


def stored_rows(
    reading: Reading, paths: FieldPaths, batch: pa.RecordBatch, first: int
) -> Iterator[tuple[Rows, float]]:
    """Give a batch's documents in parts of bounded size, each with its share of the batch.

    A small dictionary can stand for gigabytes, so it is cut before it is decoded. One row can hold
    gigabytes, so it is cut after it is exploded.
    """
    for start, stop, share in _cuts(_decoded_offsets(batch, paths)):
        rows = _checked_rows(reading, paths, batch[start:stop], first + start)
        if reading.ids:
            yield rows, share
            continue
        for begin, end, part in _cuts(arrays.offsets_of(rows.content)):
            yield rows.each(itemgetter(slice(begin, end))), share * part


def _decoded_offsets(batch: pa.RecordBatch, paths: FieldPaths) -> NDArray[np.int64]:
    """Find where each row's text would begin if a dictionary column were decoded."""
    offsets = np.zeros(len(batch) + 1, np.int64)
    coded = None if paths.explode else column(batch, paths.text)
    if isinstance(coded, pa.DictionaryArray) and coded.type.value_type in _TEXT:
        sizes = np.append(np.diff(arrays.offsets_of(as_text(coded.dictionary))), 0)
        np.cumsum(sizes.take(arrays.integers(coded.indices), mode="clip"), out=offsets[1:])
    return offsets


def _cuts(offsets: NDArray[np.int64]) -> Iterator[tuple[int, int, float]]:
    """Cut rows into runs of about a chunk: the first row, the end, and the share of the bytes."""
    total, start, count = int(offsets[-1] - offsets[0]), 0, len(offsets) - 1
    if total < 2 * limits.CHUNK_BYTES:
        yield 0, count, 1.0
        return
    while start < count:
        stop = min(int(offsets.searchsorted(offsets[start] + limits.CHUNK_BYTES)), count)
        yield start, stop, int(offsets[stop] - offsets[start]) / total
        start = stop
