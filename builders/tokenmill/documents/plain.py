"""Documents from plain text: the whole file, each line, or what lies between separator lines.

A separator takes along the line end before it, as does the end of a file that has separators. A
piece owns the documents that follow its separators, so it reads on to the next piece's first one.
Lines are matched and cut inside Arrow: the Python work is per block.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.counts import format_bytes
from tokenmill.documents import arrays, limits, markup
from tokenmill.documents.content import LineBlock, blocks, line_offsets, owned_text
from tokenmill.documents.options import INLINE, WHOLE_FILE
from tokenmill.documents.reading import Reading, Rows, too_long

_HINT_BYTES = 1_000_000
_SPLIT_IT = "If it holds many, name the line between them with --separator"


class TextReader:
    def __init__(self, reading: Reading, head: bytes, chunks: Iterator[bytes]) -> None:
        self._reading, self._head, self._chunks = reading, head, chunks

    def documents(self) -> Iterator[Rows]:
        kept = self._reading.keep
        for texts in self._texts():
            yield Rows(texts, columns={name: pa.nulls(len(texts), kept[name]) for name in kept})

    def first_rows(self) -> Iterator[Any]:
        return iter(())

    def all_rows(self) -> Iterator[Any]:
        for lines in self._lines():
            yield from ({"text": line} for line in lines.to_pylist() if line)

    def _lines(self) -> Iterator[pa.LargeStringArray]:
        return (lines_of(self._reading, block) for block in blocks(self._reading, self._chunks))

    def _texts(self) -> Iterator[pa.LargeStringArray]:
        reading, separator = self._reading, self._reading.options.separator
        if separator is None:
            markup.refuse_json(reading, self._head)
        if separator is None or separator == WHOLE_FILE:
            return _whole_file(reading, self._chunks)
        if separator == "\n":
            return self._lines()
        if separator.startswith(INLINE):
            return _split_inline(reading, self._chunks, separator.removeprefix(INLINE).strip())
        return _separated(reading, self._chunks, separator.strip())


def lines_of(reading: Reading, block: LineBlock) -> pa.LargeStringArray:
    offsets = line_offsets(block.data)
    ends = offsets[1:].copy()
    ends[: block.lines] -= 1
    lines = _cut(block.data, offsets[:-1], ends)
    return _checked(reading, lines, block.first_line + np.arange(len(lines)))


class _Document:
    """A document whose end has not been seen yet."""

    def __init__(self, reading: Reading, line: int) -> None:
        self.reading, self.line, self.size = reading, line, 0
        self.parts: list[bytes] = []

    def add(self, data: bytes) -> None:
        self.size += len(data)
        if self.size > limits.DOCUMENT_BYTES:
            given = self.reading.options.line_separator is not None
            way_out = (
                "Give the --separator a line of its own between documents" if given else _SPLIT_IT
            )
            raise too_long("the document", self.reading.line(self.line), way_out)
        self.parts.append(data)

    def end(self, drop_line_end: bool = True) -> pa.LargeStringArray:
        data = b"".join(self.parts)
        self.parts.clear()
        size = len(data) - (drop_line_end and data.endswith(b"\n"))
        texts = arrays.strings(data, np.array([0, size], np.int64))
        return _checked(self.reading, texts, np.array([self.line]))

    def holds(self, separator: str) -> bool:
        return bool(separator) and any(separator.encode() in part for part in self.parts)

    def hint_if_big(self) -> None:
        """Tell the user of a file so big that it may be many documents."""
        if self.size >= _HINT_BYTES:
            self.reading.note(
                f"was read as one document of {format_bytes(self.size)}. {_SPLIT_IT}."
            )


def _whole_file(reading: Reading, chunks: Iterator[bytes]) -> Iterator[pa.LargeStringArray]:
    if reading.file.size > limits.DOCUMENT_BYTES:
        raise too_long("as one document, it", way_out=_SPLIT_IT)
    document = _Document(reading, 1)
    for block in blocks(reading, chunks):
        document.add(block.data)
    if reading.options.separator is None:
        document.parts = [b"".join(document.parts)]
        markup.refuse_end_tokens(reading, document.parts[0])
        document.hint_if_big()
    yield document.end(drop_line_end=False)


def _split_inline(
    reading: Reading, chunks: Iterator[bytes], separator: str
) -> Iterator[pa.LargeStringArray]:
    """Split wherever `separator` stands. It takes along one line end on each side."""
    document = _Document(reading, 1)
    for block in blocks(reading, chunks):
        first, *others = block.data.split(separator.encode())
        document.add(first)
        if not others:
            continue
        if document.size:
            yield document.end()
        ends = [part.count(b"\n") for part in (first, *others[:-1])]
        lines = block.first_line + np.cumsum(ends) + [part[:1] == b"\n" for part in others]
        *whole, last = (part.removeprefix(b"\n") for part in others)
        texts = arrays.from_bytes([part.removesuffix(b"\n") for part in whole])
        yield _checked(reading, texts, lines[:-1])
        document = _Document(reading, int(lines[-1]))
        document.add(last)
    if document.size:
        yield document.end()


def _separated(
    reading: Reading, chunks: Iterator[bytes], separator: str
) -> Iterator[pa.LargeStringArray]:
    """Give the documents between separator lines that this piece owns."""
    piece = reading.piece
    spelled = "".join(f"\\x{byte:02x}" for byte in separator.encode())
    pattern = rf"^[ \t]*{spelled}[ \t]*\n?$"
    document = _Document(reading, 1) if piece.start == 0 else None
    separated = inline = False
    for block in blocks(reading, chunks):
        offsets, at = _separators(block.data, pattern)
        if document:
            document.add(block.data[: offsets[at[0]]] if len(at) else block.data)
        if not len(at):
            continue
        # A separator line at the very end of a file does not make the others any less inline.
        inline = bool(document and not separated and len(at) == 1 and document.holds(separator))
        if document and (separated or document.size):
            yield document.end()
        starts = offsets[at[:-1] + 1]
        between = _cut(block.data, starts, np.maximum(starts, offsets[at[1:]] - 1))
        yield _checked(reading, between, block.first_line + at[:-1] + 1)
        document, separated = _Document(reading, block.first_line + int(at[-1]) + 1), True
        document.add(block.data[offsets[at[-1] + 1] :])
    if not document:
        return
    if piece.stop < piece.file.size:
        for block in blocks(reading, owned_text(reading, piece.stop, piece.file.size, False)):
            offsets, at = _separators(block.data, pattern)
            document.add(block.data[: offsets[at[0]]] if len(at) else block.data)
            if len(at):
                if separated or document.size:
                    yield document.end()
                return
    only_inline = (inline and not document.size) if separated else document.holds(separator)
    # A small file may well be one document that holds a separator such as `---` by chance.
    if only_inline and (markup.is_token(separator) or reading.file.size >= _HINT_BYTES):
        raise markup.separator_only_inline(separator)
    if only_inline:
        reading.note(
            f"holds {separator!r} only inside lines, so it was read as one document. To split it "
            f"there, pass --separator '{INLINE}{separator}'."
        )
    elif not separated:
        document.hint_if_big()
    if document.size or not separated:
        yield document.end()


def _separators(data: bytes, pattern: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Find where the lines start, and which of them are separators."""
    import pyarrow.compute as pc  # a slow import

    offsets = line_offsets(data)
    lines = arrays.strings(data, offsets).view(pa.large_binary())
    found = pc.indices_nonzero(pc.match_substring_regex(lines, pattern))
    return offsets, arrays.integers(found).astype(np.int64)


def _cut(data: bytes, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> pa.LargeStringArray:
    """Copy the ranges of `data` from `starts` to `ends` into an array of strings."""
    if not len(starts):
        return arrays.from_bytes([])
    with_gaps = arrays.strings(data, np.column_stack([starts, ends]).ravel())
    return arrays.keep(with_gaps, np.arange(len(with_gaps)) % 2 == 0)


def _checked(
    reading: Reading, texts: pa.LargeStringArray, lines: NDArray[np.int64]
) -> pa.LargeStringArray:
    """Drop or refuse the documents that are not UTF-8. `lines` says where each starts."""
    if not (invalid := arrays.invalid_utf8(texts)):
        return texts
    good = np.ones(len(texts), np.bool_)
    for index, offset in invalid:
        line = lines[index] + texts[index].as_buffer()[:offset].to_pybytes().count(b"\n")
        reading.lose(reading.undecodable(reading.line(int(line))), "its document")
        good[index] = False
    return arrays.keep(texts, good)
