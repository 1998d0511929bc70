"""The kept columns of documents that lie anywhere, and of several sources together."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tokenmill.formats.built import ShardTokens
from tokenmill.formats.column_values import python_rows
from tokenmill.formats.concat import Concat, as_type, joined_columns
from tokenmill.formats.concat import take as take
from tokenmill.formats.protocol import Names, Offsets, Tokens
from tokenmill.tokens.compose import Restated
from tokenmill.tokens.wrapper import Wrapper

if TYPE_CHECKING:
    import pyarrow as pa

_NEAR = 1024  # documents between two that are wanted, up to which both are read at once
_MOST, _BYTES_A_READ = 1 << 17, 32 << 20  # in one read


def columns_at(
    tokens: Tokens, documents: Offsets, names: Sequence[str] | None = None
) -> "pa.Table | None":
    """Read the kept columns of `documents`, which may be in any order, as one row each."""
    if not len(documents) or tokens.num_documents is None:
        return None
    return rows_at(lambda ascending: gather_columns(tokens, ascending, names), documents)


def rows_at(read: Callable[[Offsets], "pa.Table | None"], rows: Offsets) -> "pa.Table | None":
    """Gather `rows` in the order given, from a `read` that takes them in ascending order."""
    if (rows[1:] > rows[:-1]).all():
        return read(rows)
    ascending, back = np.unique(rows, return_inverse=True)
    table = read(ascending)
    return None if table is None else take(table, back)


@functools.singledispatch
def gather_columns(tokens: Tokens, ascending: Offsets, names: Names) -> "pa.Table | None":
    """Read the columns of some documents, through `column_table` unless the type has a better way.

    A read takes more rows each time until it is `_BYTES_A_READ` long, so wide rows come in few.
    """
    gaps = np.append(np.flatnonzero(np.diff(ascending) > _NEAR) + 1, len(ascending))
    runs, low, most = [], 0, _NEAR
    while low < len(ascending):
        first = int(ascending[low])
        high = min(gaps[gaps.searchsorted(low, "right")], ascending.searchsorted(first + most))
        table = tokens.column_table(first, last := int(ascending[high - 1]) + 1, names)
        if table is not None:
            most = min(max(_BYTES_A_READ * len(table) // (table.nbytes or 1), 1), 4 * most, _MOST)
            if last - first > high - low:
                table = take(table, ascending[low:high] - first)
        runs.append((table, int(high) - low))
        low = int(high)
    return joined_columns(runs)


gather_columns.register(ShardTokens, ShardTokens.columns_at)


@gather_columns.register(Concat)
def _of_parts(tokens: Concat, ascending: Offsets, names: Names) -> "pa.Table | None":
    runs, low = [], 0
    while low < len(ascending):
        part, first = tokens.part_with(int(ascending[low]))
        high = int(ascending.searchsorted(first + (part.num_documents or 0)))
        runs.append((gather_columns(part, ascending[low:high] - first, names), high - low))
        low = high
    return joined_columns(runs)


@gather_columns.register(Wrapper)
def _of_base(tokens: Wrapper, ascending: Offsets, names: Names) -> "pa.Table | None":
    kind = type(tokens)
    is_restated = kind is Restated and not cast(Restated, tokens).has_bounds
    if is_restated or kind.column_table is Wrapper.column_table:
        return gather_columns(tokens.base, ascending, names)
    return gather_columns.dispatch(object)(tokens, ascending, names)


def conformed(table: "pa.Table | None", fields: Sequence["pa.Field"], rows: int) -> "pa.Table":
    """Give `table` exactly these `fields`, in their types. A column that it lacks is null."""
    import pyarrow as pa

    present = () if table is None else table.column_names
    typed = [
        as_type(table[f.name], f.type)
        if table is not None and f.name in present
        else pa.nulls(rows, f.type)
        for f in fields
    ]
    return pa.Table.from_arrays(typed, schema=pa.schema(fields))


def first_columns(tokens: Tokens) -> "pa.Table | None":
    """Read the columns of the first document, which show the names and types of all."""
    return tokens.column_table(0, 1) if tokens.num_documents else None


def column_schema(sources: Iterable[Tokens]) -> "pa.Schema | None":
    """List every column that any of `sources` has, in a type that holds all its values."""
    table = joined_columns([(first, 1) for first in map(first_columns, sources) if first])
    return table and table.schema


def column_values(tokens: Tokens, documents: Sequence[int]) -> list[dict[str, Any]]:
    """Read the kept columns of each of `documents` as a dict."""
    table = columns_at(tokens, np.array(documents, np.int64))
    return [{} for _ in documents] if table is None else python_rows(table)
