"""Documents from a JSON array, or from objects that are spread over several lines.

The elements of a top-level array are parsed one at a time from a window of text, which doubles
when a value does not fit. Memory is a batch plus the largest element, whatever the file's size.
"""

import codecs
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from tokenmill.documents import kinds, limits
from tokenmill.documents.fields import find_paths, text_name
from tokenmill.documents.json_parsing import (
    TooDeep,
    Utf8,
    parse_huge,
    parse_value,
    skip_space,
    value_end,
)
from tokenmill.documents.python_rows import Collector
from tokenmill.documents.reading import Damage, Reading, Rows, too_long

_SPREAD = re.compile(rb"\s*(?:\[|\{[ \t]*[\r\n])")
_OPEN_FIRST_LINE = re.compile(rb"\s*\{[^\r\n]*[,\[{][ \t]*[\r\n]")
_LONGEST_TOKEN = 16  # of those that are an error until whole, such as -Infinity or an escape


def is_spread(name: str, head: bytes) -> bool:
    """Tell whether JSON that begins with `head` is an array, or has objects of several lines."""
    return bool(
        _SPREAD.match(head) or (kinds.suffix(name) == ".json" and _OPEN_FIRST_LINE.match(head))
    )


def read_json_values(reading: Reading, chunks: Iterator[bytes]) -> Iterator[Rows]:
    window = _TextWindow(reading, chunks)
    rows = _rows(window, text_name(reading))
    seen: list[tuple[Any, int]] = []

    def probe() -> Iterator[Any]:
        for row, line in rows:
            seen.append((row, line))
            if isinstance(row, dict):
                yield row
            if window.consumed > limits.PROBE_BYTES:
                return

    collector = Collector(reading, find_paths(reading, probe()))
    yield from collector.gather(itertools.chain(seen, rows))


def _rows(window: "_TextWindow", name: str) -> Iterator[tuple[Any, int]]:
    while mark := window.peek():
        if mark != "[":
            yield window.value()
            continue
        window.step()
        more = window.peek() != "]"
        while more:
            row, line = window.value()
            yield ({name: row} if isinstance(row, str | Utf8 | None) else row), line
            if more := window.peek() == ",":
                window.step()
        if (mark := window.peek()) != "]":
            raise window.invalid("Expecting ',' or ']'" if mark else "the array is cut short")
        window.step()


def all_values(reading: Reading, chunks: Iterator[bytes]) -> Iterator[Any]:
    return (row for row, _ in _rows(_TextWindow(reading, chunks), text_name(reading)))


def first_values(reading: Reading, chunks: Iterator[bytes]) -> Iterator[Any]:
    """Parse the objects near the start of the file."""
    window = _TextWindow(reading, chunks)
    for row, _ in _rows(window, text_name(reading)):
        if isinstance(row, dict):
            yield row
        if window.consumed > limits.PROBE_BYTES:
            return


class _Chunks(Iterator[bytes]):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._returned: list[bytes] = []

    def __next__(self) -> bytes:
        return self._returned.pop() if self._returned else next(self._chunks)

    def put_back(self, chunks: list[bytes]) -> None:
        self._returned += reversed(chunks)


class _TextWindow:
    """The part of a JSON file that has been decoded but not yet parsed."""

    def __init__(self, reading: Reading, chunks: Iterator[bytes]) -> None:
        self._reading, self._chunks = reading, _Chunks(chunks)
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._text, self._at, self._line = "", 0, 1
        self._undecodable = False
        self.consumed = 0

    def peek(self) -> str:
        """Skip white space, and give the next character. It is empty at the end of the file."""
        while True:
            self._move(skip_space(self._text, self._at))
            if self._at < len(self._text) or not self._grow():
                return self._text[self._at : self._at + 1]

    def step(self) -> None:
        self._move(self._at + 1)

    def value(self) -> tuple[Any, int]:
        """Parse the next value, and give it with the line that it starts on."""
        self.peek()
        line = self._line
        while True:
            try:
                value, end = parse_value(self._text, self._at)
            except TooDeep as error:
                raise Damage(str(error), place=f"line {line}") from None
            except json.JSONDecodeError as error:
                at_edge = error.pos + _LONGEST_TOKEN > len(self._text)
                if at_edge or error.msg.startswith("Unterminated"):
                    if self._is_huge():
                        return self._huge_value(), line
                    if self._grow():
                        continue
                self._move(error.pos)
                raise self.invalid(error.msg.removesuffix(" at")) from None
            if not isinstance(value, int | float) or end + 2 < len(self._text) or not self._grow():
                self._move(end)  # only a number can go on past the edge unnoticed
                return value, line

    def invalid(self, cause: str) -> Damage:
        return Damage(f"it is not valid JSON ({cause})", place=f"line {self._line}")

    def _is_huge(self) -> bool:
        long = len(self._text) - self._at > limits.HUGE_BYTES
        return long and self._text[self._at] in '"[{' and not self._undecodable

    def _huge_value(self) -> Any:
        """Parse a huge value from bytes, and put back what was read past its end."""
        data = bytearray(self._text[self._at :].encode() + self._decoder.getstate()[0])
        self._text, self._at, place = "", 0, f"line {self._line}"
        self._decoder.reset()
        while (end := value_end(data)) is None:
            if (size := len(data)) > limits.DOCUMENT_BYTES:
                raise too_long("the JSON value", place)
            for chunk in self._chunks:
                data += chunk
                if len(data) > min(2 * size, limits.DOCUMENT_BYTES):
                    break
            if len(data) == size:
                raise self.invalid("the value is cut short")
        step = limits.CHUNK_BYTES
        self._chunks.put_back([bytes(data[at : at + step]) for at in range(end, len(data), step)])
        del data[end:]
        self._line += data.count(b"\n")
        self.consumed += end
        try:
            return parse_huge(data)[0]
        except UnicodeDecodeError:
            raise self._reading.undecodable(place) from None
        except ValueError as error:
            raise Damage(str(error), place=place) from None

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self.consumed += to - self._at
        self._at = to

    def _grow(self) -> bool:
        """Read on until the unparsed text has doubled. Return False at the end of the file."""
        unread = len(self._text) - self._at
        if unread > limits.DOCUMENT_BYTES:
            raise too_long("the JSON value", f"line {self._line}")
        if self._undecodable:
            self._move(len(self._text))
            raise self._reading.undecodable(f"line {self._line}")
        more: list[str] = []
        wanted = min(unread, limits.DOCUMENT_BYTES - unread)
        try:
            for chunk in self._chunks:
                more.append(self._decoder.decode(chunk))
                if (wanted := wanted - len(more[-1])) < 0:
                    break
            else:
                self._decoder.decode(b"", True)
                if not any(more):
                    return False
        except UnicodeDecodeError as error:
            more.append(bytes(error.object[: error.start]).decode())
            self._undecodable = True
        self._text, self._at = "".join([self._text[self._at :], *more]), 0
        return True
