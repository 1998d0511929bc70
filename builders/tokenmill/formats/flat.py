"""Ids that lie end to end in one file, behind an optional header. A read is one ranged read."""

import itertools
from collections.abc import Callable
from typing import Protocol, TypeGuard

import numpy as np

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Backing, Ids, Offsets, Place, TokenInfo, Tokens
from tokenmill.storage.checksums import digest

_SAMPLE = 1 << 16
_INDEX_BYTES = 20  # for a document, in a Megatron index
_PROBE = 512  # documents whose bounds cost about as much as one

ByteRanges = tuple[list[storage.Blob], list[int], list[int]]  # files, offsets and sizes
OffsetTable = tuple[storage.Blob, int]  # a file, and the byte at which the table begins


class Bounds(Protocol):
    def bounds(self, first: int, last: int) -> Offsets: ...


class FlatTokens(Tokens):
    """`length` ids from byte `header` of `blob` on. Making one reads nothing.

    `blob` and `identity` may be functions, which are called on first use. Without `identity`, the
    size and three samples are hashed. Without `num_documents`, the index is asked for it. Without
    `backing`, the files are taken for one of our shards.
    """

    def __init__(
        self,
        blob: storage.Blob | Callable[[], storage.Blob],
        info: TokenInfo,
        *,
        name: str,
        length: int,
        header: int = 0,
        index: Bounds | None = None,
        num_documents: int | None = None,
        identity: str | Callable[[], str] | None = None,
        backing: Backing | None = None,
    ) -> None:
        self._blob = blob
        self.info = info
        self.name = name
        self.header = header
        self._length = length
        self._index = index
        self._documents = num_documents
        self._identity = identity
        self._backing = backing

    @lazy
    def blob(self) -> storage.Blob:
        return self._blob() if callable(self._blob) else self._blob

    def __len__(self) -> int:
        return self._length

    def read_into(self, out: Ids, start: int) -> None:
        if out.size:
            self.blob.read_into(out, self._byte(start))

    def gather(self, starts: Offsets, out: Ids) -> None:
        self.blob.gather(starts * out.itemsize + self.header, out)

    def prefetch(self, start: int, stop: int) -> None:
        self.blob.prefetch(self._byte(start), (stop - start) * self.dtype.itemsize)

    def read_ranges(self, starts: Offsets, lengths: Offsets, out: Ids) -> None:
        storage.read_ranges(*self._in_bytes(starts, lengths), out)

    def prefetch_ranges(self, starts: Offsets, lengths: Offsets) -> None:
        storage.prefetch_ranges(*self._in_bytes(starts, lengths))

    def _in_bytes(self, starts: Offsets, lengths: Offsets) -> ByteRanges:
        width = self.info.dtype.itemsize
        offsets, sizes = starts * width + self.header, lengths * width
        return [self.blob] * len(starts), offsets.tolist(), sizes.tolist()

    def backing(self) -> Backing:
        if self._backing is not None:
            return self._backing
        if self._index is None:
            return Backing(1)
        return Backing(2, _INDEX_BYTES * (self.num_documents or 0))

    def locate(self, offset: int) -> Place:
        return Place(self.name, offset)

    @property
    def num_documents(self) -> int | None:
        if self._documents is not None:
            return self._documents
        if self._index is None and self.info.row_length:
            return self._length // self.info.row_length
        return getattr(self._index, "num_documents", None)

    def bounds(self, first: int, last: int) -> Offsets:
        if self._index is None:
            if not self.info.row_length:
                return super().bounds(first, last)
            return np.arange(first, last + 1, dtype=np.int64) * self.info.row_length
        found = self._index.bounds(first, last)
        end = int(found[-1])
        if end > self._length or (last == self.num_documents and end != self._length):
            raise DataError(
                f"{self.name} holds {self._length:,} tokens, but by its index the first {last:,} "
                f"documents end at {end:,}. The two files do not belong together: fetch both again."
            )
        return found

    def offset_table(self) -> OffsetTable | None:
        """Say where the index lists each document's byte offset in 8 bytes, if it does."""
        table: OffsetTable | None = getattr(self._index, "offset_table", lambda: None)()
        return table

    def document_at(self, offset: int) -> int:
        """Guess from the mean length, which takes a read or two. Bisect if guessing fails."""
        low, high, start, stop = 0, self.num_documents or 0, 0, self._length
        for attempt in itertools.count():
            share = (offset - start) / max(stop - start, 1) if attempt < 4 else 0.5
            first = max(low, min(low + int(share * (high - low)) - _PROBE // 2, high - _PROBE))
            last = min(first + _PROBE, high)
            bounds = self.bounds(first, last)
            if offset < bounds[0] and first > low:
                high, stop = first, int(bounds[0])
            elif offset >= bounds[-1] and last < high:
                low, start = last, int(bounds[-1])
            else:
                break
        return first + int(bounds.searchsorted(offset, "right")) - 1

    def identity(self) -> str:
        if not isinstance(self._identity, str):
            self._identity = (self._identity or self._sampled)()
        return self._identity

    def _sampled(self) -> str:
        starts = (0, self._length // 2, max(self._length - _SAMPLE, 0))
        samples = b"".join(self[start : start + _SAMPLE].tobytes() for start in starts)
        return digest(f"{self.dtype} {self._length} {self.num_documents}".encode() + samples)

    def _byte(self, offset: int) -> int:
        return self.header + offset * self.info.dtype.itemsize


def is_plain_file(tokens: Tokens) -> TypeGuard[FlatTokens]:
    """Tell whether reading the bytes of the file gives the same ids as `tokens.read_into`."""
    return type(tokens).read_into is FlatTokens.read_into
