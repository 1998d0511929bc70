"""Move between Arrow arrays, NumPy arrays and bytes through their buffers.

`pa.array`, `pa.scalar` and `to_numpy` import pandas, which would add a third of a second to every
worker. Nothing on the reading path calls them, or passes a Python value to a compute function.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.ragged import arrow_numbers


def strings(data: Any, offsets: NDArray[np.int64]) -> pa.LargeStringArray:
    """Make a view of `data` cut at `offsets`, without checking that it is UTF-8."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def from_bytes(items: Sequence[bytes | None]) -> pa.LargeStringArray:
    """Make strings of these bytes, without checking that they are UTF-8."""
    present = [item or b"" for item in items]
    offsets = np.zeros(len(items) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, present), np.int64, len(items)), out=offsets[1:])
    valid = _bits(np.array([item is not None for item in items])) if None in items else None
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(b"".join(present))]
    return pa.Array.from_buffers(pa.large_string(), len(items), buffers)


def offsets_of(texts: pa.LargeStringArray) -> NDArray[np.int64]:
    if not len(texts):
        return np.zeros(1, np.int64)
    return np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, texts.offset * 8)


def text_bytes(texts: pa.LargeStringArray) -> int:
    offsets = offsets_of(texts)
    return int(offsets[-1] - offsets[0])


def integers(array: pa.Array) -> NDArray[Any]:
    """Give a NumPy view of an integer array. Where it holds null, the value is arbitrary."""
    dtype = np.dtype(str(array.type))
    if not len(array):
        return np.zeros(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def floats(array: pa.Array) -> NDArray[np.float64]:
    """Give an array of floats as doubles. Where it holds null, the value is arbitrary."""
    return integers(array.cast(pa.float64()).view(pa.int64())).view(np.float64)


def is_valid(array: pa.Array) -> NDArray[np.bool_]:
    if array.null_count in (0, len(array)):
        return np.full(len(array), not array.null_count)
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(np.bool_)


def keep(array: pa.Array, mask: NDArray[np.bool_]) -> pa.Array:
    if mask.all():
        return array
    return array.filter(from_flags(mask))


def from_flags(flags: NDArray[np.bool_]) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), len(flags), [None, _bits(flags)])


def with_nulls(numbers: NDArray[Any], valid: NDArray[np.bool_]) -> pa.Array:
    """Wrap numbers as an Arrow array, with a null wherever `valid` is false."""
    whole = arrow_numbers(numbers)
    return pa.Array.from_buffers(whole.type, len(whole), [_bits(valid), whole.buffers()[1]])


def is_list(kind: pa.DataType) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, lists) and not pa.types.is_map(kind)


def list_lengths(lists: pa.Array) -> NDArray[np.int64]:
    """Give the length of each list. That of a null is 0."""
    lengths = integers(lists.value_lengths()).astype(np.int64)
    return np.where(is_valid(lists), lengths, 0)


def take(array: pa.Array, rows: NDArray[np.int64]) -> pa.Array:
    return array.take(arrow_numbers(rows))


def id_lists(rows: Sequence[NDArray[np.int64] | None]) -> pa.LargeListArray:
    """Make a column of lists from rows of integers, of which some may be missing."""
    offsets = np.cumsum([0, *(0 if row is None else len(row) for row in rows)], dtype=np.int64)
    ids = np.concatenate([np.zeros(0, np.int64), *(row for row in rows if row is not None)])
    buffers = [_bits(np.array([row is not None for row in rows], np.bool_)), pa.py_buffer(offsets)]
    kind = pa.large_list(pa.int64())
    return pa.Array.from_buffers(kind, len(rows), buffers, children=[arrow_numbers(ids)])


def objects(values: Sequence[Any]) -> NDArray[Any]:
    """Put Python values in an array, which can be cut and filtered as other columns are."""
    return np.fromiter(values, object, len(values))


def invalid_utf8(texts: pa.LargeStringArray) -> list[tuple[int, int]]:
    """List each string that is not UTF-8: its index, and the offset of its first bad byte."""
    try:
        texts.validate(full=True)
        return []
    except pa.ArrowInvalid:
        found = []
    for index, item in enumerate(texts.view(pa.large_binary()).to_pylist()):
        try:
            (item or b"").decode()
        except UnicodeDecodeError as error:
            found.append((index, error.start))
    return found


def _bits(mask: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))
