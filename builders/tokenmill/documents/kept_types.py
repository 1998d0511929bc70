"""The types of kept fields: the narrowest Arrow type that holds every value exactly.

Types only widen. A field begins as null. Numbers go up a ladder of int64, uint64, double and
decimal; lists and objects widen inside; and whatever is mixed ends as text, in which a value that
is not a string is written as JSON. NaN is null at any depth. A column of a stored table keeps its
own type for as long as every file agrees with it.
"""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill.documents import arrays
from tokenmill.documents.json_parsing import Utf8
from tokenmill.ragged import arrow_numbers

EXACT_FLOATS = 2**53  # a double rounds larger integers
_BIG_INTEGER = pa.decimal128(38, 0)
_NUMBERS = (pa.int64(), pa.uint64(), pa.float64(), _BIG_INTEGER)
_INTEGER_RANGES = {
    pa.int64(): range(-(2**63), 2**63),
    pa.uint64(): range(2**64),
    pa.float64(): range(-EXACT_FLOATS, EXACT_FLOATS + 1),
    _BIG_INTEGER: range(1 - 10**38, 10**38),
}
# An object with more keys than this, or deeper than this, is a document of its own and stays JSON.
_MOST_KEYS, _MOST_DEPTH = 256, 16
_NOT_IN_KEYS = re.compile(r"[<>]|[,:] ")  # these would make a type's name ambiguous


def wider(kind: pa.DataType, values: Iterable[Any], depth: int = 0) -> pa.DataType:
    """Widen `kind` until it holds these Python values too."""
    present = [value for value in values if value is not None and value == value]
    sorts, is_new = set(map(type, present)), pa.types.is_null(kind)
    if not present:
        return kind
    if sorts == {bool} and (is_new or pa.types.is_boolean(kind)):
        return pa.bool_()
    if sorts <= {int, float}:
        return next((each for each in _numbers_from(kind) if _holds(each, present)), pa.string())
    if sorts == {list} and (is_new or pa.types.is_list(kind)) and depth < _MOST_DEPTH:
        inner = kind if is_new else kind.value_type
        return pa.list_(wider(inner, chain.from_iterable(present), depth + 1))
    if sorts == {dict} and (is_new or pa.types.is_struct(kind)) and depth < _MOST_DEPTH:
        known = {} if is_new else {field.name: field.type for field in kind}
        return _wider_struct(known, present, depth)
    return pa.string()


def _numbers_from(kind: pa.DataType) -> Sequence[pa.DataType]:
    """List the types of numbers that a column of `kind` can widen to."""
    if kind in _NUMBERS:
        return _NUMBERS[_NUMBERS.index(kind) :]
    if pa.types.is_floating(kind):
        return _numbers_from(pa.float64())
    return _NUMBERS if pa.types.is_null(kind) or pa.types.is_integer(kind) else ()


def _holds(kind: pa.DataType, numbers: list[Any]) -> bool:
    integers = [number for number in numbers if type(number) is int]
    if len(integers) < len(numbers) and kind != pa.float64():
        # pandas writes 3 as 3.0 in a column with gaps, so a big id may stand beside such a float.
        if kind != _BIG_INTEGER or any(number % 1 for number in numbers):
            return False
        integers = list(map(int, numbers))
    fitting = _INTEGER_RANGES[kind]
    return min(integers, default=0) in fitting and max(integers, default=0) in fitting


def _wider_struct(
    known: dict[str, pa.DataType], objects: list[dict[str, Any]], depth: int
) -> pa.DataType:
    new = set().union(*objects) - known.keys()
    keys = sorted([*known, *new]) if new else list(known)
    # Parquet stores no empty struct, and SQL tells no upper case from lower.
    if not 0 < len(keys) <= _MOST_KEYS or len(set(map(str.casefold, keys))) < len(keys):
        return pa.string()
    if any(not key or not key.isprintable() or _NOT_IN_KEYS.search(key) for key in new):
        return pa.string()
    return pa.struct(
        (key, wider(known.get(key, pa.null()), (each.get(key) for each in objects), depth + 1))
        for key in keys
    )


def from_python(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Make an array of Python values, which `kind` must hold."""
    values = [None if value != value else value for value in values]
    if all(value is None for value in values):
        return pa.nulls(len(values), kind)
    missing = arrays.from_flags(np.array([value is None for value in values]))
    if pa.types.is_list(kind):
        items = from_python([item for each in values for item in each or ()], kind.value_type)
        return _lists([len(each or ()) for each in values], items, missing)
    if pa.types.is_struct(kind):
        inner = [from_python([(v or {}).get(f.name) for v in values], f.type) for f in kind]
        return pa.StructArray.from_arrays(inner, fields=list(kind), mask=missing)
    if kind == _BIG_INTEGER:
        values = [None if value is None else int(value) for value in values]
    return arrays.from_bytes(list(map(_as_text, values))).cast(kind)


def _as_text(value: Any) -> bytes | None:
    """Write a value as text, which Arrow can parse. A date or the like is written as it prints."""
    if value is None:
        return None
    if isinstance(value, dict | list | int | float):
        value = json.dumps(_without_nan_values(value), ensure_ascii=False, default=str)
    return Utf8.of(str(value)).data


def _without_nan_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan_values(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_without_nan_values, value))
    return None if value != value else value


def _lists(lengths: Any, items: pa.Array, missing: pa.Array) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return pa.ListArray.from_arrays(arrow_numbers(offsets).cast(pa.int32()), items, mask=missing)


def stored_type(kind: pa.DataType) -> pa.DataType:
    """Give the type in which a table's column is kept: its own, in the plainest layout."""
    if pa.types.is_dictionary(kind):
        return stored_type(kind.value_type)
    if arrays.is_list(kind):
        return pa.list_(stored_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct((field.name, stored_type(field.type)) for field in kind)
    if pa.types.is_float16(kind):
        return pa.float32()
    return pa.string() if kind in (pa.large_string(), pa.string_view()) else kind


def from_arrow(values: pa.Array, kind: pa.DataType) -> pa.Array | list[Any]:
    """Cast a column to `kind`. If Arrow might change a value, give its Python values instead."""
    own, types = stored_type(values.type), pa.types
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    values = values.cast(own)
    values.validate(full=True)
    if own == pa.float32() and kind != own:  # by its digits, so that 0.65 stays 0.65
        values, own = values.cast(pa.string()).cast(pa.float64()), pa.float64()
    if own == kind:
        return _without_nan(values)
    is_exact = (
        (types.is_integer(own) and kind in _NUMBERS)
        or (types.is_timestamp(own) and types.is_timestamp(kind) and own.tz == kind.tz)
        or (types.is_decimal(own) and types.is_decimal(kind))
    )
    if is_exact:
        with contextlib.suppress(pa.ArrowInvalid):  # a cast refuses to round or overflow
            return values.cast(kind)
    return list(values.to_pylist())


def _without_nan(values: pa.Array) -> pa.Array:
    import pyarrow.compute as pc  # a slow import

    kind = values.type
    if not any(pc.any(pc.is_nan(floats)).as_py() for floats in float_leaves(values)):
        return values
    if pa.types.is_list(kind):
        return _lists(arrays.list_lengths(values), _without_nan(values.flatten()), values.is_null())
    if pa.types.is_struct(kind):
        inner = list(map(_without_nan, values.flatten()))
        return pa.StructArray.from_arrays(inner, fields=list(kind), mask=values.is_null())
    return pc.if_else(pc.is_nan(values), pa.nulls(len(values), kind), values)


def float_leaves(values: pa.Array) -> Iterator[pa.Array]:
    """Give the arrays of floats that a column holds, at any depth."""
    if pa.types.is_floating(values.type):
        yield values
    elif pa.types.is_list(values.type):
        yield from float_leaves(values.flatten())
    elif pa.types.is_struct(values.type):
        for inner in values.flatten():
            yield from float_leaves(inner)


def parse_type(name: str) -> pa.DataType | None:
    """Turn `str(kind)` back into the type. It is None for a rare one that no JSON gives."""
    if name.startswith("list<item: "):
        inner = parse_type(name[len("list<item: ") : -1])
        return None if inner is None else pa.list_(inner)
    if name.startswith("struct<"):
        pairs = (part.partition(": ") for part in _top_level(name[len("struct<") : -1]))
        fields = {key: parse_type(inner) for key, _, inner in pairs}
        return None if any(kind is None for kind in fields.values()) else pa.struct(fields)
    if name == str(_BIG_INTEGER):
        return _BIG_INTEGER
    with contextlib.suppress(ValueError):
        return pa.type_for_alias(name)
    return None


def _top_level(fields: str) -> list[str]:
    """Split a struct's fields at the commas that no inner type encloses."""
    parts: list[str] = []
    for part in fields.split(", "):
        if parts and (parts[-1].count("<") > parts[-1].count(">") or ": " not in part):
            parts[-1] += f", {part}"
        else:
            parts.append(part)
    return parts
