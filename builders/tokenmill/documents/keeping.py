"""Make columns of the kept fields of rows, and stop at a row that the columns cannot hold."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from tokenmill import storage
from tokenmill.documents import kept_types
from tokenmill.documents.fields import FieldPaths, KeyPath, extra_names, follow
from tokenmill.documents.kept import ColumnsOutgrown
from tokenmill.documents.reading import Reading
from tokenmill.report import printable

_RowNamer = Callable[[int], str]  # names a value's row, from its index

_WAY_OUT = (
    "A loader and a build with --part settle their columns before they start. Build without "
    "--part, which widens them as it goes; or give the field one type, or do not keep it."
)


def kept_columns(
    reading: Reading, found: Mapping[str, pa.Array | list[Any]], place: _RowNamer | None = None
) -> dict[str, pa.Array]:
    """Give each kept field, found as Arrow or Python values, the type of its column."""
    columns, outgrown, where = {}, {}, ""
    for name, kind in reading.keep.items():
        values = found[name]
        if isinstance(values, pa.Array):
            if pa.types.is_null(kind) and not pa.types.is_null(values.type):
                outgrown[name] = kept_types.stored_type(values.type)
                continue
            values = kept_types.from_arrow(values, kind)
        if isinstance(values, pa.Array):
            columns[name] = values
        elif (wider := kept_types.wider(kind, values)) == kind:
            columns[name] = kept_types.from_python(values, kind)
        else:
            if place and not outgrown:
                unfit = (n for n, v in enumerate(values) if kept_types.wider(kind, [v]) != kind)
                where = place(next(unfit, 0))
            outgrown[name] = wider
    for name, wider in outgrown.items():
        cause = f"the kept field {name!r} needs {wider}, and its column is {reading.keep[name]}"
        raise _outgrown(reading, where, cause, outgrown)
    return columns


def check_other_fields(reading: Reading, paths: FieldPaths, row: Any) -> None:
    """Under `--keep '*'`, stop at a row or a table's shape that has a field with no column yet."""
    if not reading.keeps_rest:
        return
    elements = [row] if paths.explode is None else follow(row, paths.explode)
    read = [paths.text, *(paths.fields[n][1] for n in extra_names(reading) if n in paths.fields)]
    names = [] if paths.explode is None else list(_other_paths(row, [paths.explode]))
    for element in elements if isinstance(elements, list) else ():
        names += _other_paths(element, read)
    kept = {paths.fields[name][1] for name in reading.keep if name in paths.fields}
    new = [n for path in names if path not in kept and (n := ".".join(path)) not in reading.keep]
    if new:
        cause = f"the field {new[0]!r} has no column"
        raise _outgrown(reading, "", cause, dict.fromkeys(new, pa.null()))


def _other_paths(row: Any, read: Iterable[KeyPath], above: KeyPath = ()) -> Iterator[KeyPath]:
    """List a row's named fields but those that are `read`. An object that holds one is entered."""
    for key, value in row.items() if isinstance(row, dict) else ():
        inner = [path[1:] for path in read if path[:1] == (key,)]
        if inner and () not in inner:
            yield from _other_paths(value, inner, (*above, key))
        elif not inner and key.strip():
            yield (*above, key)


def _outgrown(
    reading: Reading, place: str, cause: str, types: dict[str, pa.DataType]
) -> ColumnsOutgrown:
    where = ", ".join(filter(None, (storage.shown(reading.file.url), place)))
    error = ColumnsOutgrown(f"{printable(f'{where}: {cause:.400}.')}\n{_WAY_OUT}")
    error.cause, error.types = printable(f"{where}: {cause:.400}"), types
    return error
