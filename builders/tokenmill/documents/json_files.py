"""The reader of JSON files, which hold either one value a line or values spread over lines."""

from collections.abc import Iterator
from typing import Any

from tokenmill.documents import json_lines, json_values
from tokenmill.documents.reading import Reading, Rows


class JsonReader:
    def __init__(self, reading: Reading, head: bytes, chunks: Iterator[bytes]) -> None:
        self._reading, self._chunks = reading, chunks
        self._spread = json_values.is_spread(reading.file.name, head)

    def documents(self) -> Iterator[Rows]:
        read = json_values.read_json_values if self._spread else json_lines.read_json_lines
        return read(self._reading, self._chunks)

    def first_rows(self) -> Iterator[Any]:
        read = json_values.first_values if self._spread else json_lines.first_lines
        return read(self._reading, self._chunks)

    def all_rows(self) -> Iterator[Any]:
        read = json_values.all_values if self._spread else json_lines.all_lines
        return read(self._reading, self._chunks)
