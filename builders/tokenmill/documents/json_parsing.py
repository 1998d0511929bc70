"""Parse JSON in Python, within the limits on nesting and memory, and say why it is not valid.

One emoji makes a `str` take four bytes a character, both for the JSON and for the string in it. So
in a huge value, each long string goes to UTF-8 a slice at a time, and leaves a NaN in its place.
The parser asks for the value of each NaN in order, and so puts it back. Memory is twice the JSON.
"""

import codecs
import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tokenmill.documents import limits

_SURROGATE = re.compile("[\ud800-\udfff]")
_STRING_OR_NAN = re.compile(rb'"((?:[^"\\]++|\\.)*+)("\s*+:|")?|NaN', re.DOTALL)
_WHOLE_ESCAPES = re.compile(rb"(?:[^\\]++|\\u....|\\[^u])*+", re.DOTALL)
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+(")?|([\[{])|([\]}])', re.DOTALL)
_LONG_BYTES = 256
_FEW_BYTES = 1 << 13  # in which counting brackets costs less than walking what they hold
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
    """Parse the JSON value that starts at `at`. Return it, and where it ends."""
    try:
        value, end = decoder.raw_decode(text, at)
    except RecursionError:
        raise TooDeep from None
    if (
        end - at < _FEW_BYTES
        and text.count("[", at, end) + text.count("{", at, end) <= limits.NESTING
    ):
        return value, end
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
    """Parse a line's values: usually one, or two where files with no final newline were joined."""
    return parse_huge(line) if len(line) > limits.HUGE_BYTES else _values(line.decode())


def parse_huge(data: bytes | bytearray) -> list[Any]:
    """Parse the values in `data`, and give their long strings as `Utf8`."""

    def constant(name: str) -> Any:
        return next(taken) if name == "NaN" else float(name)

    try:
        text, taken = _without_long_strings(data)
        return _values(text, json.JSONDecoder(parse_int=_integer, parse_constant=constant))
    except json.JSONDecodeError as error:  # its column is not the file's
        raise ValueError(f"it is not valid JSON ({error.msg.removesuffix(' at')})") from None


def _values(text: str, decoder: json.JSONDecoder = _DECODER) -> list[Any]:
    values, at = [], 0
    while (at := skip_space(text, at)) < len(text):
        value, at = parse_value(text, at, decoder)
        values.append(value)
    return values


@dataclass(frozen=True)
class Utf8:
    """A string as its UTF-8 bytes, which take a quarter of the memory that a `str` may."""

    data: bytes
    surrogates: int  # how many lone ones became U+FFFD

    @classmethod
    def of(cls, text: str) -> "Utf8":
        try:
            return cls(text.encode(), 0)
        except UnicodeEncodeError:
            text, count = _SURROGATE.subn("\ufffd", text)
            return cls(text.encode(), count)


def value_end(data: bytearray) -> int | None:
    """Find the end of the string, list or object that `data` begins with, if that is in `data`."""
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token.lastindex is None:
            break
        depth += bool(token[2]) - bool(token[3])
        if not depth:
            return token.end()
    return None


def _without_long_strings(data: bytes | bytearray) -> tuple[str, Iterator[Any]]:
    """Put a NaN for each long string value. Return the JSON, and what each NaN in it stands for."""
    rest, at, view = bytearray(), 0, memoryview(data)
    values: list[Any] = []
    for token in _STRING_OR_NAN.finditer(data):
        start, stop = token.span(1)
        if start < 0:
            values.append(float("nan"))
        elif stop - start >= _LONG_BYTES and token[2] == b'"':
            values.append(_unescaped(view[start:stop]))
            rest += view[at : token.start()]
            rest += b"NaN"
            at = token.end()
    rest += view[at:]
    return rest.decode(), iter(values)


def _unescaped(body: memoryview) -> Utf8:
    """Decode the inside of a JSON string to UTF-8, a slice at a time."""
    decoder, out = codecs.getincrementaldecoder("utf-8")(), io.BytesIO()
    at = surrogates = 0
    while at < len(body):
        stop = len(body)
        if stop - at > (step := max(limits.CHUNK_BYTES, _LONG_BYTES)):
            stop = _WHOLE_ESCAPES.match(body, at, at + step).end()  # type: ignore[union-attr]
        text = json.loads(f'"{decoder.decode(body[at:stop], stop == len(body))}"')
        if stop < len(body) and "\ud800" <= text[-1] <= "\udbff" and not decoder.getstate()[0]:
            text, stop = text[:-1], stop - len(r"\ud800")  # its other half may be next
        part = Utf8.of(text)
        out.write(part.data)
        at, surrogates = stop, surrogates + part.surrogates
    return Utf8(out.getvalue(), surrogates)
