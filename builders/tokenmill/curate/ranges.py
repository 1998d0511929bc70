"""Ranges files: JSON lines that each name a half-open stretch of a token sequence.

A row gives `bin_byte_start` and `bin_byte_end` (token offsets times the width of an id), or
`token_start` and `token_end`, or both if they agree. Rows come in any order; those that touch or
overlap are merged by one sort, at 16 bytes a row. One wrong bound would shift or drop the wrong
tokens, so a row that is not understood is an error and never passed over.
"""

import contextlib
import json
import re
from array import array
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.formats.protocol import Offsets, Tokens
from tokenmill.report import log
from tokenmill.tokens.placement import joined_ranges

_BYTES = ("bin_byte_start", "bin_byte_end")
_TOKENS = ("token_start", "token_end")
_DIGITS = re.compile(r"\s*-?\d{1,19}\s*", re.ASCII)


def read_ranges(location: str, tokens: Tokens) -> Offsets:
    """Read a file's ranges in tokens, as an n x 2 array: ascending, apart and not empty."""
    bounds, number = array("q"), 0
    for number, line in _lines(location):
        try:
            row = _parse(line)
            if "_meta" in row:
                _check_origin(row["_meta"], tokens)
            else:
                bounds.extend(_token_range(row, tokens))
        except ValueError as error:
            raise DataError(f"{storage.public(location)}, line {number:,}: {error}") from None
    if not number:
        log.warning("%s is empty, so nothing is skipped.", storage.public(location))
    return np.column_stack(joined_ranges(*np.array(bounds, np.int64).reshape(-1, 2).T))


def stated_origin(location: str) -> Mapping[str, Any]:
    """Return what a file that we wrote says of the data that its ranges were found in."""
    for _, line in _lines(location):
        with contextlib.suppress(ValueError):  # `read_ranges` reports it
            meta = _parse(line).get("_meta")
            return meta if isinstance(meta, dict) and meta.get("tool") == "tokenmill" else {}
        break
    return {}


def header_line(tokens: Tokens, **facts: object) -> bytes:
    """Make the first row of a file of ranges, which names the data that they were found in."""
    meta = {"tool": "tokenmill", "tokens": len(tokens), "dtype": tokens.dtype.name, **facts}
    return json.dumps({"_meta": meta}).encode() + b"\n"


def range_lines(starts: Offsets, stops: Offsets, width: int, **more: Offsets) -> bytes:
    """Make a row for each range of tokens, with a further key for each array in `more`."""
    keys = (*_BYTES, *_TOKENS, *more)
    template = "{" + ", ".join(f'"{key}": %d' for key in keys) + "}\n"
    table = np.column_stack([starts * width, stops * width, starts, stops, *more.values()])
    return ((template * len(table)) % tuple(table.ravel().tolist())).encode()


def _lines(location: str) -> Iterator[tuple[int, str]]:
    from tokenmill.documents import read_lines
    from tokenmill.documents.reading import EncodingError

    lines = (line.strip() for batch in read_lines(location) for line in batch.to_pylist())
    try:
        yield from ((number, line) for number, line in enumerate(lines, 1) if line)
    except EncodingError as error:
        # Its own advice is --encoding, which the commands that read ranges do not have.
        raise DataError(f"{error.cause}\nA ranges file is JSON lines: save it as UTF-8.") from error


def _folded_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for key, value in pairs:
        name = key.strip().lower()
        if name in row and name in _BYTES + _TOKENS and row[name] != value:
            raise ValueError(f"{name} is given twice, with different values.")
        row[name] = value
    return row


_DECODER = json.JSONDecoder(object_pairs_hook=_folded_keys)


def _parse(line: str) -> dict[str, Any]:
    try:
        row = _DECODER.decode(line)
    except (json.JSONDecodeError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise ValueError(
            f"{line[:60]!r} is not a JSON object. A ranges file has one on each line, "
            'such as {"bin_byte_start": 0, "bin_byte_end": 128}.'
        )
    return row


def _check_origin(meta: object, tokens: Tokens) -> None:
    if not isinstance(meta, dict) or meta.get("tool") != "tokenmill":
        return
    if (found := meta.get("tokens", len(tokens))) != len(tokens):
        raise ValueError(
            f"these ranges were found in data of {found} tokens, but this data has {len(tokens)}. "
            "Give --skip the path, split and source that overlap was run on."
        )


def _whole_number(row: Mapping[str, Any], key: str) -> int:
    value = row[key]
    if (
        type(value) is int
        or (isinstance(value, float) and value.is_integer() and abs(value) < 2**53)
        or (isinstance(value, str) and _DIGITS.fullmatch(value))
    ):
        return int(value)
    raise ValueError(f"{key} is {json.dumps(value)[:40]}, not a whole number.")


def _token_range(row: Mapping[str, Any], tokens: Tokens) -> tuple[int, int]:
    found = set()
    for keys, scale, unit in ((_BYTES, tokens.dtype.itemsize, "bytes"), (_TOKENS, 1, "tokens")):
        if keys[0] not in row or keys[1] not in row:
            continue
        start, stop = _whole_number(row, keys[0]), _whole_number(row, keys[1])
        if start > stop:
            raise ValueError(f"the range from {start:,} to {stop:,} ends before it starts.")
        if start < 0 or stop > len(tokens) * scale:
            raise ValueError(
                f"the range from {start:,} to {stop:,} lies outside the data, which has "
                f"{len(tokens) * scale:,} {unit}. Check that the ranges were made for this file."
            )
        if start % scale or stop % scale:
            raise ValueError(
                f"the range from byte {start:,} to {stop:,} cuts a {tokens.dtype.name} token in "
                "two. Ranges are half-open: the end is the first byte that is kept."
            )
        found.add((start // scale, stop // scale))
    if not found:
        raise ValueError(
            f"a row needs {' and '.join(_BYTES)} (or {' and '.join(_TOKENS)}), "
            f"but its keys are: {', '.join(row)[:200] or 'none'}."
        )
    if len(found) > 1:
        raise ValueError(
            f"the range in bytes and the range in tokens disagree for {tokens.dtype.name} data. "
            "Check --dtype, or keep only one of the two."
        )
    return found.pop()
