"""Parse JSON in Python, within the limits on nesting and memory, and say why it is not valid."""

import json
import re
from collections.abc import Iterable
from typing import Any

from tokenmill.documents import limits
from tokenmill.documents.json_strings import without_long_strings

_SPACE = re.compile("[ \t\r\n\ufeff]*")  # joining files leaves byte order marks inside


def _integer(digits: str) -> int | float:
    return int(digits) if len(digits) < 40 else float(digits)  # `int` refuses long ones


_DECODER = json.JSONDecoder(parse_int=_integer)


class TooDeep(ValueError):
    def __str__(self) -> str:
        return f"the JSON is nested more than {limits.NESTING} levels deep"


def skip_space(text: str, at: int) -> int:
    return _SPACE.match(text, at).end()  # type: ignore[union-attr]


def parse_value(text: str, at: int, decoder: json.JSONDecoder = _DECODER) -> tuple[Any, int]:
    """The JSON value that starts at `at`, and where it ends."""
    try:
        value, end = decoder.raw_decode(text, at)
    except RecursionError:
        raise TooDeep from None
    level = [value]
    for _ in range(limits.NESTING + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        if not nested:
            return value, end
        level = [inner for item in nested for inner in _children(item)]
    raise TooDeep


def _children(item: dict[str, Any] | list[Any]) -> Iterable[Any]:
    return item.values() if isinstance(item, dict) else item


def invalid_json(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"it is not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    return str(error)


def parse_line(line: bytes) -> list[Any]:
    """Usually one value. Joining files that lack a final newline puts two on a line."""
    return parse_huge(line) if len(line) > limits.HUGE_BYTES else _values(line.decode())


def parse_huge(data: bytes | bytearray) -> list[Any]:
    """The values in `data`, whose long strings come as `Utf8`."""

    def constant(name: str) -> Any:
        return next(taken) if name == "NaN" else float(name)

    try:
        text, taken = without_long_strings(data)
        return _values(text, json.JSONDecoder(parse_int=_integer, parse_constant=constant))
    except json.JSONDecodeError as error:  # its column is not the file's
        raise ValueError(f"it is not valid JSON ({error.msg.removesuffix(' at')})") from None


def _values(text: str, decoder: json.JSONDecoder = _DECODER) -> list[Any]:
    values, at = [], 0
    while (at := skip_space(text, at)) < len(text):
        value, at = parse_value(text, at, decoder)
        values.append(value)
    return values
