"""Walk a token sequence in blocks of whole documents, holding one block at a time.

Bounds come from the index if there is one. Otherwise each block is cut after each EOS as it is
read, so nothing is kept about other documents. A document's *body* is its ids less an EOS at either
end, which makes formats that put the delimiter first comparable with those that put it last.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tokenmill.errors import DataError
from tokenmill.formats.protocol import Ids, Offsets, Tokens
from tokenmill.storage.read_ahead import ReadAhead
from tokenmill.tokenizer.decoding import body_ranges
from tokenmill.tokens.compose import scan_bounds

BLOCK_TOKENS = 1 << 20
MAX_UNDELIMITED = 1 << 27


class DocumentBlock(NamedTuple):
    first: int  # the number of its first document
    offset: int  # where it starts in the sequence; the arrays below count from here
    ids: Ids
    bounds: Offsets
    starts: Offsets  # of the bodies
    stops: Offsets


@dataclass(frozen=True)
class Side:
    """One of two sequences that are compared, with the `dtype` in which both are read."""

    tokens: Tokens
    dtype: np.dtype[Any]
    eos_id: int | None
    may_be_one_document: bool = False  # if it has no index, and no EOS either

    def read(self, start: int, stop: int) -> Ids:
        ids: Ids = self.tokens[start:stop].astype(self.dtype, copy=False)
        return ids

    def blocks(self, first: int = 0, last: int | None = None) -> Iterator[DocumentBlock]:
        """Yield the blocks of all documents or, if there is an index, of `first` to `last - 1`."""
        tokens = self.tokens
        offset = int(tokens.bounds(first, first)[0]) if first else 0
        ahead = ReadAhead(tokens, None if last is None else int(tokens.bounds(last, last)[0]))
        indexed = tokens.num_documents is not None
        for ids, bounds in self._by_index(first, last) if indexed else self._by_eos():
            ahead.reached(offset + len(ids))
            yield self._block(first, offset, ids, bounds)
            first, offset = first + len(bounds) - 1, offset + len(ids)

    def _block(self, first: int, offset: int, ids: Ids, bounds: Offsets) -> DocumentBlock:
        return DocumentBlock(first, offset, ids, bounds, *body_ranges(ids, bounds, self.eos_id))

    def _by_index(self, first: int, last: int | None) -> Iterator[tuple[Ids, Offsets]]:
        for _, bounds in scan_bounds(self.tokens, first, last):
            while len(bounds) > 1:
                fit = max(1, int(np.searchsorted(bounds, bounds[0] + BLOCK_TOKENS, "right")) - 1)
                yield self.read(int(bounds[0]), int(bounds[fit])), bounds[: fit + 1] - bounds[0]
                bounds = bounds[fit:]

    def _by_eos(self) -> Iterator[tuple[Ids, Offsets]]:
        offset, size, total = 0, BLOCK_TOKENS, len(self.tokens)
        while offset < total:
            ids = self.read(offset, offset + size)
            ends = np.flatnonzero(ids == self.eos_id) + 1
            if offset + len(ids) == total and ids[-1] != self.eos_id:
                if not offset and not len(ends) and not self.may_be_one_document:
                    raise self._no_eos(0, total)
                ends = np.append(ends, len(ids))
            if len(ends):
                yield ids[: ends[-1]], np.append(0, ends)
                offset, size = offset + int(ends[-1]), BLOCK_TOKENS
            elif size < MAX_UNDELIMITED:
                size *= 2
            else:
                raise self._no_eos(offset, size)

    def _no_eos(self, offset: int, size: int) -> DataError:
        file, start = self.tokens.locate(offset)
        return DataError(
            f"{file} has no EOS (id {self.eos_id}) in the {size:,} tokens from token {start:,} on. "
            "Pass the id that ends its documents as --eos-id."
        )
