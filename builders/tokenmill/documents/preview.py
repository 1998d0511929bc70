"""What a file's first rows show, before any is read in earnest: its fields, ids and masks."""

import contextlib
from collections.abc import Generator, Iterable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tokenmill import storage
from tokenmill.documents import kinds
from tokenmill.documents.fields import ID_NAMES, PADDING_MASK, extra_names, find, follow, text_name
from tokenmill.documents.kinds import Kind
from tokenmill.documents.opening import open_file
from tokenmill.documents.options import ReadOptions, ReadReport
from tokenmill.documents.reading import Damage, Reading
from tokenmill.documents.units import Piece
from tokenmill.errors import UsageError


def id_field(file: storage.File, options: ReadOptions) -> str | None:
    """Name the field of token ids that stands in place of text in this file, if there is one."""
    kind = kinds.named_kind(file.name)
    if not (kind.value.has_lists or (kind is Kind.TEXT and options.text_field)):
        return None
    with contextlib.closing(_first_rows(_reading(file, options))) as rows:
        return id_field_in(rows, options)


def id_field_in(rows: Iterable[Any], options: ReadOptions) -> str | None:
    """Name the field of token ids in parsed rows, or in the `shape` of a table."""
    if options.explode is not None or options.messages:
        return None
    names = [options.text_field] if options.text_field else ["text", *ID_NAMES]
    seen: dict[str, Any] = {}
    with contextlib.suppress(Damage):  # reading the rows in earnest will report it
        for row in rows:
            for name in names:
                if (path := find(name, row)) and seen.get(name) in (None, []):
                    seen[name] = follow(row, path)
            if seen.get(names[0]) not in (None, []):
                break
    first = next((name for name in names if name in seen), None)
    return first if first and _holds_ids(first, seen[first]) else None


def mask_fields(file: storage.File, options: ReadOptions, ids: str) -> list[str]:
    """List the masks that the first row of this file has beside its field of `ids`."""
    reading = _reading(file, replace(options, text_field=ids))
    reading.ids = True
    with contextlib.suppress(Damage), contextlib.closing(_first_rows(reading)) as rows:
        return masks_in(next(rows, None), reading)
    return []


def masks_in(row: Any, reading: Reading) -> list[str]:
    """List the masks that a row has beside its ids. Refuse one that could mean two things."""

    def value_of(name: str) -> Any:
        return follow(row, path) if (path := find(name, row)) else None

    masks = [name for name in extra_names(reading) if isinstance(value_of(name), list)]
    outer, dot, _ = (ids := text_name(reading)).rpartition(".")
    vague = value_of(name := f"{outer}{dot}mask")
    if all(mask.endswith(PADDING_MASK) for mask in masks) and _masks_some(vague, value_of(ids)):
        raise UsageError(
            f"The ids come with {name!r}, in which some tools give 1 to a target and others 0. "
            "Rename it loss_mask if 1 is a target, or attention_mask if 0 is padding. Otherwise "
            "invert or remove it."
        )
    return masks


def _masks_some(flags: Any, ids: Any) -> bool:
    """Tell whether `flags` has a value for each id, not all 1. A table shows only its type."""
    if not (isinstance(flags, list) and isinstance(ids, list) and len(flags) == len(ids)):
        return False
    return any(flag != 1 and not isinstance(flag, str | list | dict) for flag in flags)


def _holds_ids(name: str, value: Any) -> bool:
    """Tell whether a field's first value is a list of integers.

    A field that is named for ids also counts if it is empty or holds floats, so that its rows are
    judged as ids.
    """
    item = value[0] if isinstance(value, list) and value else None
    kind = item if isinstance(item, pa.DataType) else None
    if type(item) is int or (kind is not None and pa.types.is_integer(kind)):
        return True
    if name not in ID_NAMES or not isinstance(value, list):
        return False
    if kind is not None:
        return bool(pa.types.is_null(kind) or pa.types.is_floating(kind))
    return isinstance(item, float | None)


def first_rows(file: storage.File, options: ReadOptions) -> list[Any]:
    """Parse the rows at the start of a file, or give the `shape` of a table as one row."""
    reading = _reading(file, options)
    try:
        return list(_first_rows(reading))
    except Damage as damage:
        reading.lose(damage)
        return []


def _reading(file: storage.File, options: ReadOptions) -> Reading:
    return Reading(Piece(file, 0, file.size), options, ReadReport(), has_flags=False)


def _first_rows(reading: Reading) -> Generator[Any, None, None]:
    """Give parsed objects, or the one row that is the `shape` of a table. Plain text has none."""
    with open_file(reading, preview=True) as opened:
        assert opened is not None
        yield from opened.reader.first_rows()
