"""Megatron's `.idx`: a header, then each sequence's length and byte offset, then each document's
first sequence. Where that table is absent (fairseq) or holds only its leading 0 (a writer that
never ended a document), each sequence is a document.

Nothing is loaded whole. The bounds of *n* documents cost three ranged reads of O(*n*) bytes, and
the offsets that are read are held to the lengths, which say the same thing twice.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tokenmill import storage
from tokenmill.errors import DataError, UsageError
from tokenmill.formats.layout import Layout, UnknownFile, check_size
from tokenmill.formats.lazy import lazy
from tokenmill.formats.parts import PartedFile
from tokenmill.formats.protocol import Offsets
from tokenmill.storage import shown, signatures
from tokenmill.storage.checksums import BLOCK

MAGIC = b"MMIDIDX\0\0"
HEADER = struct.Struct("<9sQBQQ")
MAX_LENGTH = 2**31 - 1

Peek = Callable[[int, int], bytes]  # so many bytes from an offset

_FAIRSEQ_HEADER_BYTES = HEADER.size - 8  # it counts no documents
_ENTRIES_AT_ONCE = 1 << 20
_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
_ENTRIES_A_READ = 1 << 18
_FLOAT_CODES = (6, 7)
# Megatron has no uint32. Below 2**31, int32 is the same bytes.
_CODES = {np.dtype(name): code for code, name in _DTYPES.items()} | {np.dtype("<u4"): 4}


def index_chunks(
    lengths: Callable[[], Iterable[ArrayLike]], documents: int, dtype: DTypeLike
) -> Iterator[bytes]:
    """Yield in pieces the index of documents laid end to end. `lengths` is called twice."""
    code = _CODES.get(np.dtype(dtype))
    if code is None:
        raise UsageError(f"A Megatron index cannot describe {np.dtype(dtype)}. Use uint32.")
    yield HEADER.pack(MAGIC, 1, code, documents, documents + 1)
    for sizes in map(np.asarray, lengths()):
        if len(sizes) and sizes.max() > MAX_LENGTH:
            raise DataError(
                f"A document has {sizes.max():,} tokens; a Megatron index allows {MAX_LENGTH:,}."
            )
        yield sizes.astype("<i4").tobytes()
    start = 0
    for batch in lengths():
        sizes = np.asarray(batch, "<i8") * np.dtype(dtype).itemsize
        yield (start + np.cumsum(sizes) - sizes).astype("<i8").tobytes()
        start += int(sizes.sum())
    for first in range(0, documents + 1, _ENTRIES_AT_ONCE):
        yield np.arange(first, min(first + _ENTRIES_AT_ONCE, documents + 1), dtype="<i8").tobytes()


def index_bytes(lengths: ArrayLike, dtype: DTypeLike) -> bytes:
    sizes = np.asarray(lengths, np.int64)
    return b"".join(index_chunks(lambda: [sizes], len(sizes), dtype))


class _IndexHeader(NamedTuple):
    dtype: np.dtype[Any]
    sequences: int
    entries: int  # of the document table
    size: int = HEADER.size

    @property
    def has_table(self) -> bool:
        return self.entries > 1


class MegatronIndex:
    """Document bounds from an `.idx`. Nothing is read until it is asked for."""

    def __init__(self, blob: storage.Blob, name: str) -> None:
        self._blob = blob
        self._name = name

    def check(self, peek: Peek) -> None:
        """Read and check the header and the last entries now, through `peek`.

        For so few bytes, the blob would fetch whole blocks or keep the file open.
        """

        def whole(offset: int, size: int) -> bytes:
            data = peek(offset, size)
            return data if len(data) == size else self._blob.read(offset, size)

        self._header = self._read_header(whole)
        self.tokens = self._read_tokens(whole)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._header.dtype

    @property
    def num_documents(self) -> int:
        return self._header.entries - 1 if self._header.has_table else self._header.sequences

    @lazy
    def tokens(self) -> int:
        """How many tokens the `.bin` must hold."""
        return self._read_tokens(self._blob.read)

    def _read_tokens(self, peek: Peek) -> int:
        dtype, sequences, entries, _ = self._header
        if entries:
            (end,) = struct.unpack("<q", peek(self._firsts_at + 8 * (entries - 1), 8))
            if end != (sequences if self._header.has_table else 0):
                raise self._damaged(f"its documents end at sequence {end:,} of {sequences:,}")
        if not sequences:
            return 0
        (length,) = struct.unpack("<i", peek(self._offsets_at - 4, 4))
        (offset,) = struct.unpack("<q", peek(self._firsts_at - 8, 8))
        if length < 0 or offset < 0 or offset % dtype.itemsize:
            raise self._damaged(f"its last sequence has length {length:,} at byte {offset:,}")
        return int(offset // dtype.itemsize + length)

    def bounds(self, first: int, last: int) -> Offsets:
        dtype, sequences, _, lengths_at = self._header
        if self._header.has_table:
            firsts = self._read("<i8", self._firsts_at + 8 * first, last - first + 1)
        else:
            firsts = np.arange(first, last + 1, dtype=np.int64)
        low, high = int(firsts[0]), int(firsts[-1])
        in_order = 0 <= low <= high <= sequences and (firsts[1:] >= firsts[:-1]).all()
        if not in_order or (first == 0 and low != 0):
            raise self._damaged(f"documents {first:,} to {last:,} are out of order")
        if not sequences:
            return np.zeros(len(firsts), np.int64)

        # One sequence more on each side, so that the outer offsets have a neighbour to agree with.
        begin, end = max(low - 1, 0), min(high + 1, sequences)
        lengths = self._read("<i4", lengths_at + 4 * begin, end - begin)
        offsets = self._read("<i8", self._offsets_at + 8 * begin, end - begin)
        starts = np.empty(end - begin + 1, np.int64)
        starts[0] = offsets[0] // dtype.itemsize if begin else 0
        starts[1:] = lengths
        np.cumsum(starts, out=starts)
        inside = 0 <= starts[0] <= starts[-1] <= self.tokens and lengths.min() >= 0
        if not inside or (starts[:-1] * dtype.itemsize != offsets).any():
            raise self._damaged(
                f"the lengths and offsets of sequences {begin:,} to {end - 1:,} disagree"
            )
        found: Offsets = starts[firsts - begin]
        return found

    def offset_table(self) -> tuple[storage.Blob, int] | None:
        """Say where the sequences' byte offsets are, if each document is one sequence."""
        _, sequences, entries, _ = self._header
        if self.num_documents != sequences:
            return None
        for first in range(0, entries if self._header.has_table else 0, _ENTRIES_A_READ):
            count = min(entries - first, _ENTRIES_A_READ)
            firsts = self._read("<i8", self._firsts_at + 8 * first, count)
            if (firsts != np.arange(first, first + count)).any():
                return None
        return self._blob, self._offsets_at

    @lazy
    def _header(self) -> _IndexHeader:
        return self._read_header(self._blob.read)

    def _read_header(self, peek: Peek) -> _IndexHeader:
        size = self._blob.size
        head = peek(0, min(size, HEADER.size))
        if not MAGIC.startswith(head[: len(MAGIC)]):
            signatures.refuse_lfs_pointer(self._name, head)
            raise DataError(
                f"{self._name} is not a Megatron index: it starts with {head[:9]!r}, not "
                f"{MAGIC!r}. Move it aside to read the .bin as plain ids."
            )
        if len(head) < HEADER.size:
            raise self._damaged(f"it is {size} bytes, less than a header")
        _, version, code, sequences, entries = HEADER.unpack(head)
        if version != 1:
            raise DataError(f"{self._name} is a version {version} index; only version 1 is known.")
        if code in _FLOAT_CODES:
            raise DataError(f"{self._name} describes floating-point numbers, not token ids.")
        if code not in _DTYPES:
            raise self._damaged(f"its dtype code is {code}")
        dtype = np.dtype(_DTYPES[code])
        if size == _FAIRSEQ_HEADER_BYTES + 12 * sequences:
            return _IndexHeader(dtype, sequences, 0, _FAIRSEQ_HEADER_BYTES)
        expected = HEADER.size + 12 * sequences + 8 * entries
        # A multimodal index ends with one more byte a sequence.
        if size not in (expected, expected + sequences):
            raise self._damaged(f"it is {size:,} bytes, and its header describes {expected:,}")
        return _IndexHeader(dtype, sequences, entries)

    @property
    def _offsets_at(self) -> int:
        return self._header.size + 4 * self._header.sequences

    @property
    def _firsts_at(self) -> int:
        return self._header.size + 12 * self._header.sequences

    def _read(self, dtype: str, offset: int, count: int) -> Offsets:
        out = np.empty(count, dtype)
        self._blob.read_into(out, offset)
        return out

    def _damaged(self, cause: str) -> DataError:
        return DataError(f"{self._name} is damaged: {cause}. Fetch it again, or rebuild it.")


def _read_at(stream: BinaryIO, offset: int, size: int) -> bytes:
    try:
        stream.seek(offset)
        return stream.read(size)
    except OSError:
        return b""  # the blob tries again, and names the cause


def read(found: UnknownFile) -> Layout | None:
    """Recognise a `.bin` by the `.idx` beside it."""
    if found.suffix != ".bin":
        return None
    index_file = found.beside(found.stem + (".IDX" if found.name.endswith("N") else ".idx"))
    if index_file is None:
        return None
    file, options, url = found.file, found.options, index_file.url
    index = MegatronIndex(options.blob(index_file), shown(url))
    if not storage.is_remote(url):
        with storage.open_read(index_file) as stream:  # a blob would keep every index open
            index.check(partial(_read_at, stream))
    elif index_file.size > BLOCK:  # a blob would fetch whole blocks
        index.check(lambda offset, size: options.read(index_file, offset, offset + size))
    check_size(file, index.tokens, index.dtype, "its index")
    stated_by = "the .idx"
    if isinstance(file, PartedFile):
        stated_by += f" of a .bin in {len(file.parts):,} parts"
    return Layout(file, "megatron", index.dtype, stated_by, bounds=index, index_file=index_file)
