"""Read a small file's rows with all of their fields, as Python values."""

from collections.abc import Iterator
from typing import Any

from tokenmill import storage
from tokenmill.documents.opening import open_file
from tokenmill.documents.options import ReadOptions, ReadReport
from tokenmill.documents.python_rows import with_str
from tokenmill.documents.reading import Damage, Reading
from tokenmill.documents.units import Piece


def read_rows(file: storage.File) -> Iterator[Any]:
    """Read a file in any format that a build reads. A line of text is a row with a field `text`."""
    options = ReadOptions(text_field="text")  # so that JSON is read as JSON under any name
    reading = Reading(Piece(file, 0, file.size), options, ReadReport(), has_flags=False)
    try:
        with open_file(reading) as opened:
            assert opened is not None
            yield from map(with_str, opened.reader.all_rows())
    except Damage as damage:
        reading.lose(damage)
