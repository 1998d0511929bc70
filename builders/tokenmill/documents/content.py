"""Turn a file's bytes into UTF-8, in blocks of whole lines.

Bytes are decompressed, decoded and cut a chunk at a time, so memory is one chunk plus the longest
line. A piece of a file owns the lines that start in it: it skips to the first LF and reads on past
its end to finish the last.
"""

import codecs
import functools
import itertools
import json
import re
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.documents import kinds, limits
from tokenmill.documents.compression import decompress
from tokenmill.documents.reading import FETCH_AGAIN, Damage, Reading, Refusal, too_long
from tokenmill.errors import StorageError
from tokenmill.memory import retain_freed_memory
from tokenmill.storage import signatures

_MARKED = ("utf-8-sig", "utf-16", "utf-32")  # what `detect_encoding` answers for a byte order mark
# Matches binary numbers, which have control characters all through. Text has only a few.
_NUMBERS = re.compile(rb"(?:[\0-\7\x0e-\x1a]{1,7}+[^\0-\7\x0e-\x1a]{1,15}+){8}")

# Bytes that do not decode become bytes that are not UTF-8. Each reader then finds them as it finds
# any others, in a line or row that it can name and skip.
codecs.register_error("tokenmill.mark", lambda error: ("\udcff", error.end))


class LineBlock(NamedTuple):
    data: bytes
    first_line: int
    lines: int  # how many line ends it holds


class ByteStream:
    """Reads a file forwards. No read is short, so chunks are cut alike on any storage."""

    def __init__(self, reading: Reading, start: int, stop: int, counted: bool = True) -> None:
        retain_freed_memory()
        self._reading, self._counted = reading, counted
        if reading.likely_bytes is not None:
            stop = min(stop, start + reading.likely_bytes)
        self._source = storage.open_read(reading.file, start, stop)
        self._held = b""
        self.position = start

    def __enter__(self) -> "ByteStream":
        return self

    def __exit__(self, *error: object) -> None:
        self._source.close()

    def peek(self, size: int) -> bytes:
        size = min(size, self._reading.file.size - self.position)
        while len(self._held) < size:
            try:
                more = self._source.read(size - len(self._held))
            except OSError as error:
                raise StorageError(f"Cannot read {self._reading.file.name}: {error}.") from error
            if not more:
                raise StorageError(f"{self._reading.file.name} shrank after it was listed.")
            self._held += more
        return self._held[:size]

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self._held = self._held[len(data) :]
        piece, start = self._reading.piece, self.position
        self.position += len(data)
        if self._counted:  # what is read past the piece's ends is its neighbours' to count
            self._reading.advance(max(0, min(self.position, piece.stop) - max(start, piece.start)))
        return data


def utf8_head(reading: Reading) -> bytes | None:
    """Read the start of a file, if it is plain UTF-8 and so can be entered at any line."""
    head = storage.read_bytes(reading.file.url, 0, limits.HEAD_BYTES)
    if signatures.by_content(head) or _encoding(reading, head) not in ("utf-8", "utf-8-sig"):
        return None
    return _checked(reading, head.removeprefix(codecs.BOM_UTF8))


def _encoding(reading: Reading, head: bytes) -> str:
    found = json.detect_encoding(head)
    if found in _MARKED:
        return found
    # Token ids can look like UTF-16 with no mark, so the file must also be named as text. UTF-8
    # with a stray NUL in front looks so too, which is why the next four bytes must agree.
    named = kinds.named_kind(reading.file.name) is not kinds.Kind.OTHER
    holds = named and json.detect_encoding(head[4:]) == found
    return reading.options.encoding or (found if holds else "utf-8")


def refuse_other_format(name: str, head: bytes) -> None:
    """Refuse a file that its name or first bytes show to be something that is not read here."""
    found = signatures.recognise(name, head)
    if found is signatures.PAGE:
        if kinds.named_kind(name) is not kinds.Kind.OTHER or not kinds.suffix(name):
            way_out = "Download it again. If the page is the text that you want, name it *.html"
            raise Refusal(f"it is {found.what}", way_out)
    elif found and found.role in ("compressed", "documents"):
        raise Refusal(f"it is {found.what}, which cannot be read as it is", "Unpack it first")
    elif found:
        raise Refusal(f"it is {found.what}", found.way_out.removesuffix("."))


def _checked(reading: Reading, head: bytes) -> bytes:
    """Return the head of a text file, unless it shows the file to be something else."""
    refuse_other_format(reading.file.name, head)
    named_ids = kinds.suffix(reading.file.name) in kinds.TOKEN_SUFFIXES
    if _NUMBERS.search(head, 0, 2048) or (named_ids and not signatures.is_plain_text(head)):
        raise Refusal(
            "it holds token ids or other binary data, not text",
            "Name ids *.bin, and build from them without any text. Save text as UTF-8",
        )
    return head


def unpacked(reading: Reading, stream: ByteStream) -> tuple[bytes, Iterator[bytes]]:
    """Decompress a whole file if need be. Return its first chunk, and the chunks after that."""
    found = signatures.recognise(reading.file.name, stream.peek(signatures.HEAD_BYTES))
    size = functools.partial(reading.step, limits.CHUNK_BYTES)
    if found and found.role == "compressed":
        chunks = decompress(found.key, stream.read, reading.threads, size)
    elif kinds.named_compressed(reading.file.name) and reading.file.size < 10:
        raise Damage("it is too short to be a compressed file", FETCH_AGAIN)
    else:
        chunks = iter(lambda: stream.read(size()), b"")
    return next(chunks, b""), chunks


def as_utf8(
    reading: Reading, first: bytes, rest: Iterator[bytes]
) -> tuple[bytes, Generator[bytes, None, None]]:
    """Decode an unpacked file to UTF-8 with no byte order mark. Return its head, and all chunks."""
    encoding = _encoding(reading, first)
    if encoding in ("utf-8", "utf-8-sig"):
        first = first.removeprefix(codecs.BOM_UTF8)
    else:
        refuse_other_format(reading.file.name, first)
        if encoding not in (*_MARKED, reading.options.encoding):
            reading.note(f"has no byte order mark, and was read as {encoding.upper()}.")
        rest = _transcode(reading, itertools.chain([first], rest), encoding)
        first = next(rest)
    head = _checked(reading, first[: limits.HEAD_BYTES])
    return head, (chunk for chunk in itertools.chain([first], rest))


def _transcode(reading: Reading, chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)("tokenmill.mark")
    try:
        for chunk in chunks:
            yield decoder.decode(chunk).encode("utf-8", "surrogatepass")
        yield decoder.decode(b"", True).encode("utf-8", "surrogatepass")
    except UnicodeError:  # an encoding with escape sequences can lose its way for good
        raise reading.undecodable("") from None


def owned_text(reading: Reading, start: int, stop: int, counted: bool = True) -> Iterator[bytes]:
    """Read, in chunks, the lines of a plain UTF-8 file that start in [start, stop).

    A look at another piece's lines is not `counted` as progress, and is read in small steps.
    """
    stop = min(stop, reading.file.size)
    step = min(limits.HEAD_BYTES, limits.CHUNK_BYTES)
    begin = max(start - 1, 0)
    with ByteStream(reading, begin, stop + step if counted else begin + step, counted) as stream:
        chunk = b""
        if start:
            while not (found := chunk.find(b"\n") + 1):
                if stream.position >= stop:
                    return
                chunk = stream.read(min(step, stop - stream.position))
            chunk = chunk[found:]
            if stream.position - len(chunk) >= stop:
                return
            if counted:
                reading.origin = stream.position - len(chunk)
        elif stream.peek(3) == codecs.BOM_UTF8:
            stream.read(3)
        while stream.position < stop:
            if chunk:
                yield chunk
            largest = reading.step(limits.CHUNK_BYTES)
            step = largest if counted else min(2 * step, largest)
            chunk = stream.read(min(step, stop - stream.position))
        step = min(limits.HEAD_BYTES, limits.CHUNK_BYTES)
        while not chunk.endswith(b"\n") and (more := stream.read(step)):
            yield chunk
            chunk = more[: more.find(b"\n") + 1 or None]
            step = min(2 * step, limits.CHUNK_BYTES)
        yield chunk


def blocks(
    reading: Reading, chunks: Iterator[bytes], translate: bool = True
) -> Iterator[LineBlock]:
    """Recut chunks at line ends, which become LF if `translate`. The last line may have none."""
    held: list[bytes | memoryview] = []
    held_bytes, line = 0, 1

    def take() -> LineBlock:
        data = b"".join(held)
        held.clear()
        if translate:
            data = with_lf(data)
        return LineBlock(data, line, int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10)))

    for chunk in chunks:
        # A CR at the very end of a chunk may be half of a CRLF.
        cut = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
        if held_bytes + len(chunk) > limits.DOCUMENT_BYTES:
            ends = [at for end in b"\n\r" if (at := chunk.find(end)) >= 0]
            if held_bytes + min(ends, default=len(chunk)) > limits.DOCUMENT_BYTES:
                raise too_long("the line", reading.line(line))
        if cut:
            held.append(chunk if cut == len(chunk) else memoryview(chunk)[:cut])
            block = take()
            held_bytes, line, chunk = 0, line + block.lines, chunk[cut:]
            yield block
            del block
        if chunk:
            held.append(chunk)
            held_bytes += len(chunk)
    if held:
        yield take()


def with_lf(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def line_offsets(data: bytes) -> NDArray[np.int64]:
    """Find where each line starts. The last offset is the size of the data."""
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 10) + 1
    last = [len(data)] if data and not data.endswith(b"\n") else []
    return np.concatenate([[0], ends, np.array(last, np.int64)])
