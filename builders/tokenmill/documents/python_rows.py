"""Take documents from rows that Python parsed: the plain way, which the fast ways must equal."""

import array
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.documents import arrays, limits
from tokenmill.documents.fields import (
    MESSAGES,
    FieldPaths,
    extra_names,
    find,
    follow,
    not_ids,
    not_text,
    text_name,
)
from tokenmill.documents.json_parsing import Utf8
from tokenmill.documents.keeping import check_other_fields, kept_columns
from tokenmill.documents.reading import Damage, Reading, Refusal, Rows

_CONVERSATION_BYTES = 4096  # assumed of each, until it is rendered
_ROW_BYTES = 64  # counted for each, so that rows without text fill a batch too
_JSON_NAMES = {
    dict: "an object",
    list: "a list",
    str: "a string",
    Utf8: "a string",
    bool: "true or false",
    int: "a number",
    float: "a number",
}


def described(value: Any) -> str:
    """Name the sort of a value, for an error."""
    if value is None:
        return "null"
    return _JSON_NAMES.get(type(value), f"a Python {type(value).__name__}")


class Collector:
    """Gathers parsed rows one by one, and hands them on as `Rows`."""

    def __init__(
        self, reading: Reading, paths: FieldPaths, place: Callable[[int], str] | None = None
    ) -> None:
        self._reading, self._paths = reading, paths
        self._place = place or reading.line  # names a row's number in an error
        self._contents: list[Any] = []
        self._kept: dict[str, list[Any]] = {name: [] for name in reading.keep}
        extras = [name for name in extra_names(reading) if name in paths.fields]
        self._extras: dict[str, list[Any]] = {name: [] for name in extras}
        self._passes: list[list[bool]] = []
        self._numbers: list[int] = []
        self._lines: list[int] = []
        self._size = 0
        uses_fields = reading.filters or reading.keep or reading.keeps_rest or self._extras
        self._wants_only_text = not (
            uses_fields or reading.ids or reading.options.messages or paths.explode is not None
        )

    def gather(self, rows: Iterable[tuple[Any, int]]) -> Iterator[Rows]:
        """Collect rows, each given with its line, into chunks. Those before any damage are kept."""
        try:
            for number, (row, line) in enumerate(rows):
                self.add(row, line, number)
                if self._size >= limits.CHUNK_BYTES:
                    yield self.take()
        except Damage:
            yield self.take()
            raise
        yield self.take()

    def add(self, row: Any, line: int, number: int) -> None:
        """Add all of a row's documents, or none of them. It is row `number` of the file."""
        # The usual row is spared the lists that `_add_any` makes for each.
        if self._wants_only_text and type(text := follow(row, self._paths.text)) is str:
            self._contents.append(data := self._encoded(text))
            self._numbers.append(number)
            self._lines.append(line)
            self._size += _ROW_BYTES + len(data)
        else:
            self._add_any(row, line, number)

    def _add_any(self, row: Any, line: int, number: int) -> None:
        reading = self._reading
        try:
            elements = self._elements(row)
            passes = [self._verdicts(row, element) for element in elements]
            contents = [self._content(element) for element in elements]
            extras = {
                name: [self._extra(name, row, e) for e in elements]
                for name in self._extras
                if self._paths.explode or self._paths.bare or self._paths.fields[name][1][0] in row
            }
        except Damage as damage:
            damage.place = self._place(line)
            reading.lose(damage, "the row")
            return
        check_other_fields(reading, self._paths, row)
        self._passes += passes
        self._numbers += [number] * len(elements)
        self._lines += [line] * len(elements)
        absent = [None] * len(elements)
        for name, values in self._extras.items():
            values += extras.get(name, absent)
        if reading.options.messages:
            self._contents += contents
            self._size += _CONVERSATION_BYTES * len(contents)
            contents = []
        for content in contents:
            data = self._encoded(content) if isinstance(content, str | Utf8) else content
            self._contents.append(data)
            self._size += _ROW_BYTES
            self._size += 0 if data is None else len(data) * (8 if reading.ids else 1)
        for name, values in self._kept.items():
            values += (with_str(self._field(name, row, element)) for element in elements)

    def take(self) -> Rows:
        """Hand over the rows that were added since the last call."""
        reading, filters = self._reading, self._reading.filters
        passes = np.array(self._passes, np.bool_).reshape(len(self._contents), len(filters))
        if reading.options.messages:
            content = pa.nulls(len(self._contents), pa.large_string())
            found = {MESSAGES: self._contents, **self._extras}
            extras = {name: arrays.objects(values) for name, values in found.items()}
        else:
            content = (arrays.id_lists if reading.ids else arrays.from_bytes)(self._contents)
            extras = {name: arrays.id_lists(values) for name, values in self._extras.items()}
        self._extras = {name: [] for name in self._extras}
        kept = self._kept
        numbers, lines = np.array(self._numbers, np.int64), self._lines
        self._contents, self._passes, self._numbers, self._lines, self._size = [], [], [], [], 0
        self._kept = {name: [] for name in kept}
        columns = kept_columns(reading, kept, lambda index: self._place(lines[index]))
        verdicts = dict(zip(filters, passes.T, strict=True))
        return Rows(content, verdicts, columns, numbers, extras, np.array(lines, np.int64))

    def _elements(self, row: Any) -> list[Any]:
        """List what a row's documents come from: the row, or the items of its exploded list."""
        if self._paths.bare and isinstance(row, str | Utf8):
            return [{text_name(self._reading): row}]
        if not isinstance(row, dict):
            cause = f"the row is {described(row)}, not an object"
            if self._paths.bare:
                raise Refusal(cause, 'Write each row as {"text": "..."} or {"tokens": [1, 2, 3]}')
            raise Damage(cause)
        if self._paths.explode is None:
            return [row]
        elements = follow(row, self._paths.explode)
        if not isinstance(elements, list | None):
            raise Damage(f"{self._reading.options.explode!r} is {described(elements)}, not a list")
        return elements or []

    def _field(self, name: str, row: Any, element: Any) -> Any:
        inner, path = self._paths.fields[name]
        value = follow(element if inner else row, path)
        if value is None and "." in name and path == (name,):  # the first rows lacked this field
            value = follow(element, find(name, element) or path)
        return value.data.decode() if isinstance(value, Utf8) else value

    def _extra(self, name: str, row: Any, element: Any) -> Any:
        value = self._field(name, row, element)
        return _mask_values(name, value) if self._reading.ids else with_str(value)

    def _verdicts(self, row: Any, element: Any) -> list[bool]:
        try:
            return [t.passes(self._field(t.field, row, element)) for t in self._reading.filters]
        except ValueError as error:
            raise Damage(str(error)) from None

    def _content(self, element: Any) -> Any:
        name, value = text_name(self._reading), follow(element, self._paths.text)
        if value is None and (path := find(name, element)):
            value = follow(element, path)  # this row spells the key another way
        if self._reading.ids:
            return _ids(name, value)
        if self._reading.options.messages:
            return None if value != value or value == "" else with_str(value)
        if isinstance(value, str | Utf8 | None):
            return value
        if isinstance(value, bytes):
            try:
                return value.decode()
            except UnicodeDecodeError:
                raise Damage("the text is not valid UTF-8", "Decode it first") from None
        if value != value:  # pandas writes a missing value as NaN
            return None
        if isinstance(value, list):
            kinds = set(map(described, value))
            inner = {"a string": "strings", "a number": "ids"}.get(min(kinds, default=""), "values")
            raise not_text(name, "a list", inner)
        if isinstance(value, dict):
            raise not_text(name, "an object")
        raise Damage(f"{name!r} is {described(value)}, not a string")

    def _encoded(self, text: str | Utf8) -> bytes:
        if isinstance(text, str):
            try:
                return text.encode()
            except UnicodeEncodeError:
                text = Utf8.of(text)
        self._reading.report.surrogates += text.surrogates
        return text.data


def with_str(value: Any) -> Any:
    """Return `value`, with each `Utf8` that a huge line left in it turned into a `str`."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else with_str(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(with_str, value))
    return value.data.decode() if isinstance(value, Utf8) else value


def _mask_values(name: str, value: Any) -> NDArray[np.int64] | None:
    if not isinstance(value, list):
        return None
    with contextlib.suppress(OverflowError):
        if set(map(type, value)) <= {int, bool, float}:
            numbers = np.array(value, np.float64)
            if (np.abs(numbers) < 2**53).all() and not (numbers % 1).any():
                return numbers.astype(np.int64)
    raise Damage(f"{name!r} holds more than whole numbers, so it is no mask of the ids")


def _ids(name: str, value: Any) -> NDArray[np.int64]:
    if isinstance(value, str | Utf8):
        cause = f"{name!r} is a string, not token ids as in the first input"
        raise Refusal(cause, "Build text and token ids separately")
    if not isinstance(value, list):
        raise not_ids(f"the row is {described(value)}", "")
    with contextlib.suppress(TypeError, OverflowError):
        ids = np.frombuffer(array.array("q", value), np.int64)
        small = np.flatnonzero(ids < 2).tolist()  # `array` takes true and false for 1 and 0
        if not any(value[at] < 0 or isinstance(value[at], bool) for at in small):
            return ids
    wrong = next(item for item in value if type(item) is not int or not 0 <= item < 2**63)
    raise not_ids(f"it holds {'a null' if wrong is None else repr(wrong)[:40]}", "")
