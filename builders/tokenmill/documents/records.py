"""Take documents from rows that Python parsed: the plain way, which the fast ways must equal."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tokenmill.documents import arrays, limits
from tokenmill.documents.fields import Layout, find, follow, text_name
from tokenmill.documents.json_strings import Utf8
from tokenmill.documents.reading import Damage, Reading, Rows

_JSON_NAMES = {
    dict: "an object",
    list: "a list",
    str: "a string",
    Utf8: "a string",
    bool: "true or false",
}


def described(value: Any) -> str:
    return "null" if value is None else _JSON_NAMES.get(type(value), "a number")


class Collector:
    def __init__(self, reading: Reading, layout: Layout) -> None:
        self._reading, self._layout = reading, layout
        self._texts: list[bytes | None] = []
        self._passes: list[list[bool]] = []
        self._size = 0

    def gather(self, rows: Iterable[tuple[Any, int]]) -> Iterator[Rows]:
        """Rows with their lines, in chunks. What came before any damage is not lost."""
        try:
            for row, line in rows:
                self.add(row, line)
                if self._size >= limits.CHUNK_BYTES:
                    yield self.take()
        except Damage:
            yield self.take()
            raise
        yield self.take()

    def add(self, row: Any, line: int) -> None:
        """Add all of a row's documents, or none of them."""
        try:
            elements = self._elements(row)
            passes = [self._verdicts(row, element) for element in elements]
            texts = [self._text(element) for element in elements]
        except ValueError as error:
            self._reading.lose(Damage(str(error), place=self._reading.line(line)), "the row")
            return
        self._passes += passes
        for text in texts:
            data = None if text is None else self._encoded(text)
            self._texts.append(data)
            self._size += len(data or b"") + 64  # so that rows without text fill a batch too

    def take(self) -> Rows:
        filters = self._reading.filters
        passes = np.array(self._passes, np.bool_).reshape(len(self._texts), len(filters))
        rows = Rows(arrays.from_bytes(self._texts), dict(zip(filters, passes.T, strict=True)))
        self._texts, self._passes, self._size = [], [], 0
        return rows

    def _elements(self, row: Any) -> list[Any]:
        if not isinstance(row, dict):
            raise ValueError(f"the row is {described(row)}, not an object")
        if self._layout.explode is None:
            return [row]
        elements = follow(row, self._layout.explode)
        if not isinstance(elements, list | None):
            name = self._reading.options.explode
            raise ValueError(f"{name!r} is {described(elements)}, not a list")
        return elements or []

    def _verdicts(self, row: Any, element: Any) -> list[bool]:
        verdicts = []
        for test in self._reading.filters:
            inner, path = self._layout.filters[test.field]
            value = follow(element if inner else row, path)
            verdicts.append(test.passes(value.data.decode() if isinstance(value, Utf8) else value))
        return verdicts

    def _text(self, element: Any) -> str | Utf8 | None:
        text = follow(element, self._layout.text)
        if text is None and (path := find(text_name(self._reading), element)):
            text = follow(element, path)  # this row spells the key another way
        if isinstance(text, str | Utf8 | None):
            return text
        if text != text:  # pandas writes a missing value as NaN
            return None
        raise ValueError(f"{text_name(self._reading)!r} is {described(text)}, not a string")

    def _encoded(self, text: str | Utf8) -> bytes:
        encoded = Utf8.of(text) if isinstance(text, str) else text
        self._reading.report.surrogates += encoded.surrogates
        return encoded.data
