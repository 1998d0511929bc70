"""Documents from plain text: the whole file, each line, or what lies between separator lines.

A separator takes along the line end before it, as does the end of a file that has separators. A
piece owns the documents that follow its separators, so it reads on to the next piece's first one.
Lines are matched and cut inside Arrow: the Python work is per block.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenmill.counts import format_bytes
from tokenmill.documents import arrays, limits
from tokenmill.documents.content import Block, blocks, line_offsets, owned_text
from tokenmill.documents.reading import Reading, Rows, too_long

_HINT_BYTES = 1_000_000
_SPLIT_IT = "If it holds many, name the line between them with --separator"


def read_plain(reading: Reading, chunks: Iterator[bytes]) -> Iterator[Rows]:
    separator = reading.options.separator
    if separator is None:
        found = _whole_file(reading, chunks)
    elif separator == "\n":
        found = (lines_of(reading, block) for block in blocks(reading, chunks))
    else:
        found = _separated(reading, chunks, separator.strip())
    for texts in found:
        yield Rows(texts, columns={n: pa.nulls(len(texts), t) for n, t in reading.keep.items()})


def lines_of(reading: Reading, block: Block) -> pa.LargeStringArray:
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
            given = self.reading.options.separator is not None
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
    document.hint_if_big()
    yield document.end(drop_line_end=False)


def _separated(
    reading: Reading, chunks: Iterator[bytes], separator: str
) -> Iterator[pa.LargeStringArray]:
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
    if (inline and not document.size) if separated else document.holds(separator):
        reading.note(
            f"holds {separator!r} only inside lines, so it was read as one document. --separator "
            "splits at a line that holds nothing else: put a line break on each side of it."
        )
    elif not separated:
        document.hint_if_big()
    if document.size or not separated:
        yield document.end()


def _separators(data: bytes, pattern: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Where the lines start, and which of them are separators."""
    offsets = line_offsets(data)
    lines = arrays.strings(data, offsets).view(pa.large_binary())
    found = pc.indices_nonzero(pc.match_substring_regex(lines, pattern))
    return offsets, arrays.integers(found).astype(np.int64)


def _cut(data: bytes, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> pa.LargeStringArray:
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
