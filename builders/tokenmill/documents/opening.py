"""Find out what format a file is in, and open its reader. Everything that reads rows starts here.

A stored table is told by its name or its first bytes. Any other file is decompressed, and told by
its first bytes if its format has a signature. The rest is decoded as text, and told by its name.
"""

import contextlib
import dataclasses
import functools
import importlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from tokenmill.documents import content, kinds, limits
from tokenmill.documents.json_values import is_spread
from tokenmill.documents.kinds import Kind
from tokenmill.documents.markup import begins_with_json_line, looks_like_json
from tokenmill.documents.options import WHOLE_FILE
from tokenmill.documents.prefetch import read_in_threads
from tokenmill.documents.reading import FileReader, Reading
from tokenmill.storage import signatures


class OpenFile(NamedTuple):
    kind: Kind
    reader: FileReader


@contextlib.contextmanager
def open_file(reading: Reading, preview: bool = False) -> Iterator[OpenFile | None]:
    """Open the piece of a file that `reading` names. With `preview`, only its start is fetched.

    If the file turns out not to be one that can be cut, its first piece reads all of it, and its
    other pieces get None.
    """
    file, piece = reading.file, reading.piece
    if table := kinds.table_kind(file.name):
        yield _opened(table, reading)
        return
    if not piece.whole:
        head = content.utf8_head(reading)
        if head is not None and _can_be_cut(reading, head):
            chunks = content.owned_text(reading, piece.start, piece.stop)
            yield _opened(_text_kind(reading, head), reading, head, chunks)
            return
        if piece.start:
            yield None
            return
        reading.piece = dataclasses.replace(piece, stop=file.size)
    wanted = min(file.size, limits.CHUNK_BYTES) if preview else file.size
    with content.ByteStream(reading, 0, wanted) as stream:
        if not (table := kinds.table_kind(file.name, stream.peek(signatures.HEAD_BYTES))):
            first, rest = content.unpacked(reading, stream)
            if binary := kinds.binary_kind(file.name, first):
                yield _opened(binary, reading, first, itertools.chain([first], rest))
                return
            head, text = content.as_utf8(reading, first, rest)
            if reading.threads:
                text = read_in_threads([text], len, limits.BATCH_BYTES)
            with contextlib.closing(text):
                yield _opened(_text_kind(reading, head), reading, head, text)
            return
    yield _opened(table, reading)


def _opened(kind: Kind, *arguments: Any) -> OpenFile:
    return OpenFile(kind, _reader_class(kind.value.reader)(*arguments))


@functools.cache
def _reader_class(path: str) -> Any:
    """Import a format's reader on its first use, since some are slow to import."""
    module, _, name = path.partition(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)


def _text_kind(reading: Reading, head: bytes) -> Kind:
    """Tell the format of decoded text by the file's name.

    A file that begins as JSON does is read as JSON if its name says nothing, as `part-00000` does,
    or if the user has named one of its fields.
    """
    name, options = reading.file.name, reading.options
    named = kinds.named_kind(name)
    if named.value.takes == "text" and named.value.has_fields:
        return named
    unnamed = not kinds.suffix(name)[1:].isalpha()
    may_be_json = unnamed or options.text_field or options.messages
    if options.separator == WHOLE_FILE:  # it speaks of plain text, and `part-00000` may not be that
        is_json = named is not Kind.TEXT and begins_with_json_line(head)
    else:
        is_json = options.separator is None and looks_like_json(head)
    return Kind.JSON if may_be_json and is_json else Kind.TEXT


def _can_be_cut(reading: Reading, head: bytes) -> bool:
    """Tell whether a reader can enter this UTF-8 file at any line."""
    kind = _text_kind(reading, head)
    if kind is Kind.TEXT:
        return reading.options.line_separator is not None
    return not (kind is Kind.JSON and is_spread(reading.file.name, head))
